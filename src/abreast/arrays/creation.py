"""`asarray`."""

from __future__ import annotations

from typing import Any

from abreast.arrays import intake
from abreast.arrays.array import Array, owning
from abreast.arrays.graph import Output, holding, share
from abreast.arrays.recording import Recording
from abreast.capture.values import DType
from abreast.errors import ConfigError


def asarray(data: Any, /, dtype: Any = None, *, copy: bool | None = None) -> Array:
    """Return `data` as an `Array`, which stays on a device between the steps that use it.

    `data` is anything that `numpy.asarray` takes, or `bytes`. It is copied, so that changing it
    later changes nothing, unless its memory is immutable. With `copy=False` the array reads the
    caller's memory whenever its elements are needed, and so sees any change made before then.
    """
    if dtype is None and not copy and isinstance(data, Array):
        return data
    with Recording() as recording:
        wanted = None if dtype is None else intake.device_dtype(dtype)
        if isinstance(data, Array) and not copy:
            if wanted is None or wanted == data.dtype:
                return data
            if copy is None and (data.dtype.kind != "c" or wanted.kind == "c"):
                return Array(Output(recording.map(wanted.type, [data])))
        return _from_host(data, wanted, copy)


def _from_host(data: object, wanted: DType | None, copy: bool | None) -> Array:
    source = intake.as_numpy(data, wanted)
    converts = wanted is not None and source.dtype.kind in "biufc"
    dtype = intake.device_dtype(wanted if converts else source.dtype)
    if not copy and intake.is_usable_in_place(source, dtype):
        immutable = intake.is_immutable(source)
        if immutable or copy is False:
            share(borrowed := Array(holding(source, volatile=not immutable)))
            return borrowed
    if copy is False:
        cause = f"this data cannot be used without a copy: it is not contiguous, aligned {dtype}"
        raise ConfigError(cause, remedy="Leave out copy=False.")
    return owning(intake.copied(source, dtype))
