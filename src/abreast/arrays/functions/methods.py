"""The methods and attributes of `Array` that are not simply one of NumPy's functions."""

from __future__ import annotations

import contextlib
import functools
import operator
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.dispatch import IMPLEMENTATIONS, Function
from abreast.arrays.functions.fallback import NeedsNumPy, implements, on_numpy
from abreast.arrays.functions.primitives import as_array, assign, copied, rearranged
from abreast.arrays.functions.retyping import retyped
from abreast.arrays.interop import exports
from abreast.arrays.memory import intake, layouts
from abreast.arrays.views import orders
from abreast.arrays.views.orders import Order
from abreast.errors import ConfigError, DTypeError

_LOCKED = object()
"""The mark of a view that the user made read-only. Any other may be a copy, and lose writes."""


def _is_fortran(array: Array, order: Any) -> bool:
    if order not in ("C", "F", "A"):
        raise NeedsNumPy
    return bool(order == "F" or (order == "A" and array.ndim > 1 and array.flags.fnc))


def is_contiguous(array: Array) -> bool:
    """Whether an array is contiguous in C order."""
    return bool(array.flags.c_contiguous if array._lens else array._extent.is_contiguous)


def copy_order(array: Any, letter: Any) -> Order:
    if letter not in (None, "K", "A", "C", "F"):
        raise NeedsNumPy
    return orders.of_copy(array, letter)


@implements(np.ndarray.reshape)
def reshape(array: Array, /, *shape: Any, order: Any = "C", copy: bool | None = None) -> Any:
    wanted = layouts.phantom(layouts.contiguous(array.shape)).reshape(*shape).shape
    if _is_fortran(array, order):
        return reshape(array.T, wanted[::-1], copy=copy).T
    result = rearranged(copied(array) if copy else array, lambda phantom: phantom.reshape(wanted))
    if copy is False and result._owner is not array._owner and not array._is_scalar:
        cause = f"this view of shape {array.shape} cannot take the shape {wanted} without a copy"
        raise ConfigError(cause, remedy="Leave out copy=False.")
    return result


@implements(np.ravel)
def ravel(array: Any, order: Any = "C") -> Any:
    """Return the elements along one axis: as a view if that is contiguous, or else as a copy."""
    array = as_array(array)
    if order == "K" and 0 not in array._extent.strides:
        ordered = orders.permuted(array, orders.of_copy(array))
    else:
        ordered = array.T if _is_fortran(array, order) else array
    return reshape(ordered, -1, copy=None if is_contiguous(ordered) else True)


@implements(np.ndarray.flatten)
def flatten(array: Array, order: Any = "C") -> Any:
    return (
        copied(ravel(array, order)) if order == "K" else reshape(array, -1, order=order, copy=True)
    )


@implements(np.ndarray.transpose)
def transpose(array: Array, /, *axes: Any) -> Any:
    return rearranged(array, lambda phantom: phantom.transpose(*axes))


@implements(np.ndarray.copy)
def copy(array: Array, order: Any = "C") -> Any:
    return copied(array, order=() if order in ("C", None) else copy_order(array, order))


@implements(np.ndarray.astype)
def astype(
    array: Array, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Array:
    wanted = intake.device_dtype(dtype)
    if np.dtype(dtype) != wanted or not np.can_cast(array.dtype, wanted, casting):
        raise NeedsNumPy
    if copy or wanted != array.dtype or not has_order(array, order):
        return copied(array, wanted, copy_order(array, order))
    return array


def has_order(array: Array, letter: Any) -> bool:
    """Whether a conversion with `copy=False` can leave an array as it is."""
    if letter in (None, "K"):
        return True
    return (letter != "F" and is_contiguous(array)) or (letter != "C" and is_contiguous(array.T))


def _retyping(name: str) -> Function:
    """A method that views the bytes as another dtype.

    What devices cannot hold, and NumPy's subclasses, are views of `np.asarray(array)`.
    """

    def method(array: Array, /, *args: Any, **kwargs: Any) -> Any:
        operation = operator.methodcaller(name, *args, **kwargs)
        if array._is_scalar:
            return on_numpy(operation, array)
        classes = [x for x in (*args, *kwargs.values()) if isinstance(x, type)]
        if not any(issubclass(x, np.ndarray) for x in classes):
            with contextlib.suppress(DTypeError):
                return retyped(array, operation)
        return operation(np.asarray(array))

    return method


def _setting(name: str) -> Function:
    def setter(array: Array, value: Any) -> None:
        if array._is_scalar or (name == "imag" and array.dtype.kind != "c"):
            setattr(array._as_numpy(), name, value)  # It raises NumPy's error.
        assign(getattr(array, name), value)

    return setter


IMPLEMENTATIONS.update({getattr(np.ndarray, x): _retyping(x) for x in ("view", "getfield")})
IMPLEMENTATIONS.update({getattr(np.ndarray, x): _setting(x) for x in ("real", "imag")})


@implements(np.ndarray.fill)
def fill(array: Array, value: Any) -> None:
    if np.ndim(value):
        raise NeedsNumPy
    assign(array, value)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    """Copy elements into an array, everywhere or where a mask is true."""
    if not isinstance(dst, Array) or dst._is_scalar:
        raise NeedsNumPy
    if type(src) in (int, float, complex):
        np.copyto(element := np.empty((), dst.dtype), src, casting)
        src = element
    if not np.can_cast((src := as_array(src)).dtype, dst.dtype, casting):
        raise NeedsNumPy
    if where is not True:
        if (where := as_array(where)).dtype != bool:
            raise NeedsNumPy
        src = np.where(np.broadcast_to(where, dst.shape), copied(src, dst.dtype), dst)
    assign(dst, src)


@implements(np.ndarray.clip)
def clip(array: Array, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return np.clip(array, min, max, out=out)


@implements(np.ndarray.conjugate)
def conjugate(array: Array, /, *out: Any) -> Any:
    return np.conjugate(array, *out) if out or array.dtype.kind == "c" else array


@implements(np.ndarray.sort)
def sort(array: Array, /, *args: Any, **kwargs: Any) -> None:
    assign(array, np.sort(array, *args, **kwargs))


def _set_writeable(array: Array, write: object) -> None:
    if not write:
        array._read_only = array._read_only or _LOCKED
    elif array._read_only is _LOCKED and (array._base is None or not array._root._read_only):
        array._read_only = False


class Flags:
    """The flags of a NumPy array with the same strides. Only `writeable` has an effect.

    Dask asks often, so nothing is computed.
    """

    __slots__ = ("_array",)
    _array: Array

    def __init__(self, array: Array) -> None:
        object.__setattr__(self, "_array", array)

    def _numpys(self) -> Any:
        array = self._array
        _, shape, steps = array._byte_layout
        one, writeable = np.empty(1, array.dtype), not array._read_only
        return np.lib.stride_tricks.as_strided(one, shape, steps, writeable=writeable).flags

    def __getattr__(self, name: str) -> Any:
        return getattr(object() if name.startswith("_") else self._numpys(), name)

    def __getitem__(self, key: str) -> Any:
        return self._numpys()[key]

    def __setattr__(self, name: str, value: object) -> None:
        if name == "writeable":
            _set_writeable(self._array, value)
        else:
            setattr(self._numpys(), name, value)

    def __setitem__(self, key: str, value: object) -> None:
        if key in ("W", "WRITEABLE"):
            _set_writeable(self._array, value)
        else:
            self._numpys()[key] = value

    def __eq__(self, other: object) -> bool:
        return bool(self._numpys() == (other._numpys() if isinstance(other, Flags) else other))

    def __repr__(self) -> str:
        return repr(self._numpys())


def attribute(array: Array, name: str) -> Any:
    """An attribute of NumPy's arrays that `Array` lacks."""
    if name == "flags" and not array._is_scalar:
        return Flags(array)
    if name == "strides":
        return array._byte_layout.strides
    if callable(found := getattr(array.dtype.type if array._is_scalar else np.ndarray, name)):
        return functools.partial(on_numpy, found, array)
    return getattr(array._as_numpy() if array._is_scalar else np.asarray(array), name)


IMPLEMENTATIONS[getattr] = attribute


@implements(np.ndarray.setflags)
def setflags(array: Array, write: Any = None, align: Any = None, uic: Any = None) -> None:
    if write is not None:
        _set_writeable(array, write)


@implements(np.ndarray.resize)
def resize(array: Array, /, *shape: Any, refcheck: bool = True) -> None:
    if shape not in (array.shape, (array.shape,), (), (None,)):
        cause = "an ab.Array cannot be resized in place"
        raise ConfigError(cause, remedy="Use reshape, or np.resize(array, shape).")


IMPLEMENTATIONS.update(dlpack=exports.dlpack, dlpack_device=exports.dlpack_device)
IMPLEMENTATIONS.update(cuda_array_interface=exports.cuda_array_interface)
