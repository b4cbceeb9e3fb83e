"""The methods of `Array` whose arguments are not those of a function of NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np

from abreast.arrays import execution, intake, layouts, windows
from abreast.arrays.array import Array, mutable
from abreast.arrays.dispatch import IMPLEMENTATIONS
from abreast.arrays.functions.fallback import NeedsNumPy, implements
from abreast.arrays.functions.flags import set_writeable
from abreast.arrays.functions.primitives import as_array, assign, copied, rearranged
from abreast.arrays.graph import Ready
from abreast.arrays.interop import exports
from abreast.arrays.recording import Recording
from abreast.backends.device import Device
from abreast.errors import ConfigError
from abreast.runtime import registry


@implements(np.ndarray.reshape)
def reshape(array: Array, /, *shape: Any, order: Any = "C", copy: bool | None = None) -> Any:
    if order not in ("C", "F"):
        raise NeedsNumPy
    wanted = layouts.phantom(layouts.contiguous(array.shape)).reshape(*shape).shape
    if order == "F":
        return reshape(array.T, wanted[::-1], copy=copy).T
    result = rearranged(copied(array) if copy else array, lambda phantom: phantom.reshape(wanted))
    if copy is False and result._owner is not array._owner and not array._is_scalar:
        cause = f"this view of shape {array.shape} cannot take the shape {wanted} without a copy"
        raise ConfigError(cause, remedy="Leave out copy=False.")
    return result


@implements(np.ravel)
def ravel(array: Any, order: Any = "C") -> Any:
    """Return the elements along one axis: as a view if that is contiguous, or else as a copy."""
    ordered = as_array(array).T if order == "F" else as_array(array)
    if order not in ("C", "F"):
        raise NeedsNumPy
    return reshape(ordered, -1, copy=None if ordered._extent.is_contiguous else True)


@implements(np.ndarray.flatten)
def flatten(array: Array, order: Any = "C") -> Any:
    return reshape(array, -1, order=order, copy=True)


@implements(np.ndarray.transpose)
def transpose(array: Array, /, *axes: Any) -> Any:
    return rearranged(array, lambda phantom: phantom.transpose(*axes))


@implements(np.ndarray.copy)
def copy(array: Array, order: Any = "C") -> Any:
    return copied(array.T).T if order == "F" else copied(array)


@implements(np.ndarray.astype)
def astype(
    array: Array, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Array:
    wanted = intake.device_dtype(dtype)
    if np.dtype(dtype) != wanted or not np.can_cast(array.dtype, wanted, casting):
        raise NeedsNumPy
    if copy or wanted != array.dtype:
        return copied(array, wanted)
    return array


@implements(np.ndarray.fill)
def fill(array: Array, value: Any) -> None:
    if np.ndim(value):
        raise NeedsNumPy
    assign(array, value)


@implements(np.ndarray.clip)
def clip(array: Array, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return np.clip(array, min, max, out=out)


@implements(np.ndarray.conjugate)
def conjugate(array: Array, /, *out: Any) -> Any:
    return np.conjugate(array, *out) if out or array.dtype.kind == "c" else array


@implements(np.ndarray.sort)
def sort(array: Array, /, *args: Any, **kwargs: Any) -> None:
    assign(array, np.sort(array, *args, **kwargs))


@implements(np.ndarray.setflags)
def setflags(array: Array, write: Any = None, align: Any = None, uic: Any = None) -> None:
    if write is not None:
        set_writeable(array, write)


@implements(np.ndarray.resize)
def resize(array: Array, /, *shape: Any, refcheck: bool = True) -> None:
    if shape not in (array.shape, (array.shape,), (), (None,)):
        cause = "an ab.Array cannot be resized in place"
        raise ConfigError(cause, remedy="Use reshape, or np.resize(array, shape).")


def device(array: Array) -> Device:
    """Where the elements are, or where they must be computed. Otherwise it is the CPU."""
    output = array._owner._output
    state = output.node.state
    homes = state.buffers[output.position].homes if isinstance(state, Ready) else []
    return next(iter(homes), None) or output.node.device or registry.find("cpu")


def to_device(array: Array, target: Device | str, /, *, stream: None = None) -> Array:
    with Recording() as recording:
        if stream is not None:
            raise ConfigError("abreast orders its own copies", remedy="Leave out `stream`.")
        if registry.resolve(target) in (registry.AUTO, device(array).name):
            return array
        with registry.on(target):
            moved = windows.copied(recording.array(array), array.shape, recording.site)
        execution.read(moved)
        return mutable(moved)


IMPLEMENTATIONS.update(device=device, to_device=to_device)
IMPLEMENTATIONS.update(dlpack=exports.dlpack, dlpack_device=exports.dlpack_device)
IMPLEMENTATIONS.update(cuda_array_interface=exports.cuda_array_interface)
