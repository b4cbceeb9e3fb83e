"""NumPy's ways to make an array of data. Unlike `asarray`, they leave to it what devices lack."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.creation import asarray
from abreast.arrays.functions import methods
from abreast.arrays.functions.fallback import NeedsNumPy, implements
from abreast.arrays.functions.primitives import as_array
from abreast.arrays.memory import intake
from abreast.arrays.nesting import leaves


@implements(np.array)
def array(
    data: Any,
    /,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    device: Any = None,
) -> Any:
    """Return a new array with the elements of `data`, which may be nested lists of arrays."""
    if isinstance(data, bytes) or order not in (None, "K", "A", "C", "F"):
        raise NeedsNumPy
    if dtype is not None and (dtype := np.dtype(dtype)) != intake.device_dtype(dtype):
        raise NeedsNumPy
    if not isinstance(data, Array):
        if copy is False:
            raise NeedsNumPy
        data, copy = _gathered(data, dtype), None
    if order in ("C", "F") and not methods.has_order(data, order):
        if copy is False:
            raise NeedsNumPy
        data, copy = methods.copy(data, order), None
    elif order == "A" and copy:
        data, copy = methods.copy(data, order), None
    result = asarray(data, dtype, copy=copy, device=device)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def _gathered(data: Any, dtype: Any) -> Any:
    if not isinstance(data, list | tuple) or not any(isinstance(x, Array) for x in leaves(data)):
        return asarray(data, dtype)
    if dtype is not None and dtype.names:
        raise NeedsNumPy
    items = [_gathered(item, dtype) for item in data]
    if len({item.shape for item in items}) > 1:
        raise NeedsNumPy
    common = functools.reduce(np.promote_types, [item.dtype for item in items])
    return array(np.stack(items, dtype=common), copy=None, order="C")


@implements(np.asarray)
def _asarray(data: Any, /, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(data, dtype, copy=copy, order=order)


@implements(np.asanyarray)
def asanyarray(data: Any, /, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    """As `asarray`, but a masked array or another of NumPy's subclasses is returned as it is."""
    if isinstance(data, np.ndarray) and type(data) is not np.ndarray:
        raise NeedsNumPy
    return array(data, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(data: Any, /, dtype: Any = None) -> Any:
    """Return an array of at least one axis whose elements lie in C order, copying if need be."""
    return array(data, dtype, copy=None, order="C", ndmin=1)


@implements(np.copy)
def copy(x: Any, /, order: str = "K") -> Any:
    """Return a copy, which costs nothing until one of the two arrays is written to."""
    return array(x, order=order)


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    """Return the elements converted to a dtype."""
    result = as_array(x).astype(dtype, copy=copy)
    return result if device is None else result.to_device(device)
