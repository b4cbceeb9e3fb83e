"""`asarray`."""

from __future__ import annotations

from typing import Any

from abreast.arrays import intake, skeletons
from abreast.arrays.array import Array, holding
from abreast.arrays.recording import Recording
from abreast.errors import ConfigError, public


@public
def asarray(data: Any, /, dtype: Any = None, *, copy: bool | None = None) -> Array:
    """Return `data` as an `Array`, which stays on a device between the steps that use it.

    `data` is anything that `numpy.asarray` takes, or `bytes`. It is copied, so that changing it
    later changes nothing, unless its memory is immutable. With `copy=False` the array reads the
    caller's memory whenever its elements are needed, and so sees any change made before then.
    """
    with Recording():
        wanted = None if dtype is None else intake.device_dtype(dtype)
        if isinstance(data, Array) and not copy:
            if wanted is None or wanted == data.dtype:
                return data
            if copy is None and (data.dtype.kind != "c" or wanted.kind == "c"):
                converted: Array = skeletons.map(wanted.type, data)
                return converted
        source = intake.as_numpy(data, wanted)
        found = intake.device_dtype(source.dtype) if wanted is None else wanted
        if not copy and intake.is_usable_in_place(source, found):
            output, buffer = intake.borrow(source)
            if copy is False or not buffer.volatile:
                return Array(output)
        if copy is False:
            raise ConfigError(
                f"this data cannot be used without a copy: it is not contiguous, aligned {found}",
                remedy="Leave out copy=False.",
            )
        if source.dtype.kind not in "biufc":
            intake.device_dtype(source.dtype)
        return holding(intake.copied(source, found))
