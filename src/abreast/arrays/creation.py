"""`asarray`, and copies of arrays in the same dtype or another."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from abreast.arrays import backlog, intake, orders, reading, windows
from abreast.arrays.array import Array, adopting, mutable
from abreast.arrays.footprints import footprint_of
from abreast.arrays.graph import Output, holding, share
from abreast.arrays.interop.imports import from_cuda
from abreast.arrays.recording import Recording
from abreast.errors import ConfigError
from abreast.frontend.tracing.values import DType
from abreast.patterns.specs import Trusting
from abreast.runtime.floating_point import errors_are_acted_on


def asarray(
    data: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    """Return `data` as an `Array`, which stays on a device between the steps that use it.

    `data` is anything that `numpy.asarray` takes, `bytes`, or an array on a CUDA device. It is
    copied, so that changing it later changes nothing, unless it is `bytes`. With
    `copy=False` the array reads the caller's memory whenever its elements are needed, and so sees
    any change made before then.
    """
    if device is not None:
        placed: Array = asarray(data, dtype, copy=copy).to_device(device)
        return placed
    if dtype is None and not copy and isinstance(data, Array) and not data._is_scalar:
        return data
    with Recording() as recording:
        wanted = None if dtype is None else intake.device_dtype(dtype)
        if not isinstance(data, Array) and hasattr(data, "__cuda_array_interface__"):
            data, copy = from_cuda(data), copy is not False
        if not isinstance(data, Array):
            return _from_host(data, wanted, copy)
        same = wanted is None or wanted == data.dtype
        if same and not copy and not data._is_scalar:
            return data
        if not same and copy is False:
            cause = f"an array of {data.dtype} cannot become one of {wanted} without a copy"
            raise ConfigError(cause, remedy="Leave out copy=False.")
        order, dtype = orders.of_copy(data), data.dtype if wanted is None else wanted
        output = converted(recording, orders.permuted(data, order), dtype)
        copied: Array = orders.restored(mutable(output), order)
        return copied


def converted(recording: Recording, data: object, dtype: DType) -> Output:
    """The present elements, in a dtype, and safe from any later write."""
    array = recording.handle(data)
    if array.dtype == dtype:
        output = recording.array(array)
        if array is data and not array._is_volatile:
            return output
        node = windows.copied(output, array.shape, recording.site).node
    elif dtype.names or array.dtype.names or _must_report(array.dtype, dtype):
        return holding(reading.elements(array).astype(dtype, order="C"))
    else:
        if array.dtype.kind == "c" and dtype.kind not in "bc":
            message = "Casting complex values to real discards the imaginary part"
            warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=3)
            array = Array(Output(recording.map(np.real, [array])))
        node = recording.map(dtype.type, [array], Trusting)
    recording.settle(node, at_once=array._is_volatile)
    return Output(node)


def _must_report(given: DType, wanted: DType) -> bool:
    """Whether a cast could meet a floating-point error that is to be acted on."""
    is_risky = given.kind in "fc" and wanted.kind != "b" and not np.can_cast(given, wanted)
    return is_risky and errors_are_acted_on()


def _from_host(data: object, wanted: DType | None, copy: bool | None) -> Array:
    source = intake.as_numpy(data, wanted)
    converts = wanted is not None and source.dtype.kind in "biufc"
    dtype = intake.device_dtype(wanted if converts else source.dtype)
    immutable = intake.is_immutable(source)
    if not copy and immutable and intake.is_usable_in_place(source, dtype):
        return mutable(share(holding(source)))
    if copy is not False:
        backlog.note_stored(source.nbytes)
        if orders.are_all_c([source]):
            return mutable(holding(intake.copied(source, dtype)))
        order = orders.of_elementwise(orders.layout_of(source))
        return adopting(
            orders.restored(intake.copied(orders.permuted(source, order), dtype), order)
        )
    if source.dtype != dtype or not (footprint := footprint_of([source])):
        cause = f"this data cannot be used without a copy: it is not aligned {dtype}"
        raise ConfigError(cause, remedy="Leave out copy=False.")
    memory, (layout,) = footprint
    owner = Array(holding(memory, volatile=not immutable))
    return Array._viewing(owner, layout, read_only=not source.flags.writeable)
