"""Making an `Array`: `asarray`, `from_dlpack`, and copies in the same dtype or another."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from abreast.arrays.array import Array, adopting, mutable
from abreast.arrays.graph import Output, holding, share
from abreast.arrays.interop import imports
from abreast.arrays.memory import intake
from abreast.arrays.memory.intake import footprint_of
from abreast.arrays.recording import Recording
from abreast.arrays.running import backlog, execution
from abreast.arrays.views import orders, reading, strided_access
from abreast.backends.device import Device
from abreast.errors import ConfigError, a_kind_of, public
from abreast.frontend.tracing.values import DType
from abreast.patterns.compiling import Trusting
from abreast.runtime import registry
from abreast.runtime.floating_point import errors_are_acted_on

_ON_HOST = (1, 3, 11)
"""DLPack's kinds of device for plain memory, and for what CUDA or ROCm has pinned."""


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
        return asarray(data, dtype, copy=copy).to_device(device)
    if dtype is None and not copy and isinstance(data, Array) and not data._is_scalar:
        return data
    with Recording() as recording:
        wanted = None if dtype is None else intake.device_dtype(dtype)
        if not isinstance(data, Array) and hasattr(data, "__cuda_array_interface__"):
            data, copy = imports.from_cuda(data), copy is not False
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
        return orders.restored(mutable(output), order)


def converted(recording: Recording, data: object, dtype: DType) -> Output:
    """The present elements, in a dtype, and safe from any later write."""
    array = recording.handle(data)
    if array.dtype == dtype:
        output = recording.array(array)
        if array is data and not array._is_volatile:
            return output
        node = strided_access.copied(output, array.shape, recording.site).node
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


@public
def from_dlpack(
    x: Any, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """Return an `Array` in the memory of another library's array, on the host or a CUDA device.

    Each sees the other's writes. An operation on it runs at once, so that a later write cannot
    change the result. With `copy=False` operations stay lazy, and see any write before they run.
    """
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"{a_kind_of(x)} has no __dlpack__. Use ab.asarray for it.")
    array = x if isinstance(x, Array) else _taken(x, copy)
    if device is not None and registry.resolve(device) not in (registry.AUTO, array.device.name):
        if copy is False:
            cause = f"an array on {array.device.name} cannot go to {device} without a copy"
            raise ConfigError(cause, remedy="Leave out copy=False.")
        return asarray(array, device=device)
    if copy is None and array is not x and array._is_volatile:
        buffer = execution.read(array._root._output)
        buffer.expose(buffer.anchor)
    return asarray(array, copy=copy or None)


def _taken(x: Any, copy: bool | None) -> Array:
    if (array := imports.by_dlpack(x)) is not None:
        return array
    if (kind := x.__dlpack_device__()[0]) in _ON_HOST:
        data = np.from_dlpack(x)
        return asarray(data, copy=False if copy is False or footprint_of([data]) else None)
    if copy is False:
        raise BufferError(f"abreast cannot use the memory of a device of DLPack's kind {kind}")
    return asarray(np.from_dlpack(x, device="cpu"))
