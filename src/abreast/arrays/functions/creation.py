"""Arrays that are made from nothing. Each is a formula, which is stored only if it has to be."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.arrays import intake, orders
from abreast.arrays.array import Array
from abreast.arrays.creation import asarray
from abreast.arrays.functions.fallback import NeedsNumPy, implements
from abreast.arrays.functions.primitives import (
    as_array,
    copied,
    elements_for,
    filled,
    generated,
    with_values,
)
from abreast.arrays.layouts import MAX_AXES
from abreast.frontend.tracing.intrinsics import select
from abreast.frontend.tracing.values import DType
from abreast.patterns.jobs import Shape
from abreast.runtime import registry


def made_on(device: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if device is None else registry.on(device)


def native(given: Any) -> DType:
    """The dtype, if devices hold exactly that."""
    if (dtype := intake.device_dtype(given)) != np.dtype(given):
        raise NeedsNumPy
    return dtype


def _shape(given: Any) -> Shape:
    lengths = tuple(given) if np.iterable(given) else (given,)
    shape = tuple(map(operator.index, lengths))
    if bool in map(type, lengths) or min(shape, default=0) < 0 or len(shape) > MAX_AXES:
        raise NeedsNumPy
    return shape


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Array:
    """Return an array that has `fill_value`, a number or an array that broadcasts, everywhere."""
    if order not in ("C", "F"):
        raise NeedsNumPy
    shape = _shape(shape)
    with made_on(device):
        if isinstance(fill_value, Array) or np.ndim(fill_value):
            everywhere: Any = np.broadcast_to(as_array(fill_value), shape)
            axes = orders.of_copy(everywhere, order)
            return copied(everywhere, None if dtype is None else native(dtype), axes)
        element: Any = np.full((), fill_value, dtype)
        native(element.dtype)
        return filled(element[()], shape) if order == "C" else filled(element[()], shape[::-1]).T


@implements(np.zeros)
def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    """Return an array of zeros."""
    return full(shape, np.zeros((), native(dtype)), dtype, order, device=device)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    """Return an array of ones."""
    return full(shape, np.ones((), native(dtype)), dtype, order, device=device)


@implements(np.empty)
def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
    """Return an array that is to be written to. It holds zeros, which cost nothing until then."""
    return zeros(shape, dtype, order, device=device)


def _like(make: Callable[..., Array], model: Any, dtype: Any, shape: Any, *fill: Any) -> Array:
    """A new array with its model's memory order, if it has as many axes."""
    if type(model) is not np.ndarray:
        model = as_array(model)
    shape, dtype = model.shape if shape is None else shape, model.dtype if dtype is None else dtype
    if (order := orders.of_copy(model)) and len(order) == len(shape := _shape(shape)):
        given = [np.broadcast_to(x, shape).transpose(order) if np.ndim(x) else x for x in fill]
        made = make([shape[axis] for axis in order], *given, dtype=dtype)
        restored: Array = orders.restored(made, order)
        return restored
    return make(shape, *fill, dtype=dtype)


@implements(np.full_like)
def full_like(
    x: Any, /, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Array:
    """As `full`, with the shape and dtype of `x`, which is not computed."""
    with made_on(device):
        return _like(full, x, dtype, shape, fill_value)


@implements(np.zeros_like)
def zeros_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Array:
    """As `zeros`, with the shape and dtype of `x`, which is not computed."""
    with made_on(device):
        return _like(zeros, x, dtype, shape)


@implements(np.ones_like)
def ones_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Array:
    """As `ones`, with the shape and dtype of `x`, which is not computed."""
    with made_on(device):
        return _like(ones, x, dtype, shape)


@implements(np.empty_like)
def empty_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Array:
    """As `empty`, with the shape and dtype of `x`, which is not computed."""
    with made_on(device):
        return _like(empty, x, dtype, shape)


def _numbers(*given: Any) -> tuple[Any, ...]:
    numbers: tuple[Any, ...] = with_values(given)
    if not all(isinstance(x, int | float | np.integer | np.floating) for x in numbers):
        raise NeedsNumPy
    return numbers


@implements(np.arange)
def arange(
    start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    """Return the numbers from `start` up to `stop`, `step` apart, with NumPy's bits."""
    if stop is None:
        start, stop = None, start
    start, stop, step = _numbers(0 if start is None else start, stop, 1 if step is None else step)
    if dtype is None:
        dtype = np.result_type(np.intp, *map(np.asarray, (start, stop, step)))
    dtype, steps = native(dtype), (stop - start) / step
    if dtype.kind not in "iuf" or not abs(steps) < 2**63 or (not steps and stop != start):
        raise NeedsNumPy
    length, kind = max(math.ceil(steps), 0), dtype.type
    first = elements_for(dtype, start if length else 0)[()]
    second = elements_for(dtype, start + step)[()] if length > 1 else first

    def element(i: int) -> Any:
        usual = first + kind(np.int64(i)) * (second - first)
        if isinstance(usual, np.integer):
            return usual
        return select(i > 1, usual, select(i == 0, first, second))

    with made_on(device):
        result: Array = generated(element, (length,))
        return result


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    *,
    device: Any = None,
) -> Any:
    """Return `num` evenly spaced numbers from `start` to `stop`, with the bits that NumPy gives."""
    start, stop = _numbers(start, stop)
    kind, num = native(np.result_type(start, stop, 0.0)).type, operator.index(num)
    intervals, first, last = num - bool(endpoint), kind(start), kind(stop)
    with np.errstate(all="ignore"):
        if intervals < 1 or not ((step := (last - first) / intervals) or first == last):
            raise NeedsNumPy
    with made_on(device):
        points = generated(lambda i: select(i == intervals, last, kind(i) * step + first), (num,))
        if dtype is not None:
            points = copied(
                np.floor(points) if native(dtype).kind in "iu" else points, native(dtype)
            )
    return (points, step) if retstep else points


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: float = 10.0
) -> Any:
    """Return `base` to the powers that `linspace` gives."""
    start, stop, base = _numbers(start, stop, base)
    return np.power(base, linspace(start, stop, num, endpoint))


def _by_diagonal(compare: np.ufunc, rows: Any, columns: Any, k: Any, dtype: Any) -> Array:
    """Ones where the number of an element's diagonal compares with `k`, and zeros elsewhere."""
    shape, kind = _shape((rows, rows if columns is None else columns)), native(dtype).type
    if kind is np.void or not np.issubdtype(type(k), np.integer):
        raise NeedsNumPy
    k = max(-shape[0], min(int(k), shape[1]))
    result: Array = generated(lambda i, j: kind(compare(j - i, k)), shape)
    return result


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Array:
    """Return a matrix of `N` rows and `M` columns, with ones on the diagonal `k`."""
    with made_on(device):
        return _by_diagonal(np.equal, N, M, k, dtype)


@implements(np.identity)
def identity(n: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """Return the identity matrix of `n` rows."""
    return eye(n, dtype=dtype, device=device)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Array:
    """Return a matrix with ones on and below the diagonal `k`."""
    with made_on(device):
        return _by_diagonal(np.less_equal, N, M, k, dtype)


def _triangle(compare: np.ufunc, array: Array, k: Any) -> Any:
    if not array.ndim:
        raise NeedsNumPy
    kept = _by_diagonal(compare, array.shape[-2:][0], array.shape[-1], k, bool)
    return np.where(kept, array, np.zeros((), array.dtype))


@implements(np.tril)
def tril(x: Any, /, k: Any = 0) -> Any:
    """Return matrices with zeros in place of the elements above the diagonal `k`."""
    return _triangle(np.less_equal, as_array(x), k)


@implements(np.triu)
def triu(x: Any, /, k: Any = 0) -> Any:
    """Return matrices with zeros in place of the elements below the diagonal `k`."""
    return _triangle(np.greater_equal, as_array(x), k)


@implements(np.diag)
def diag(x: Any, /, k: Any = 0) -> Any:
    """Return a view of a matrix's diagonal `k`, or the matrix that has a vector there."""
    array, k = as_array(x), operator.index(k)
    if array.ndim == 2:
        return array.diagonal(k)
    if array.ndim != 1:
        raise NeedsNumPy
    columns = np.pad(array, (max(k, 0), max(-k, 0)))
    return np.where(eye(len(columns), k=k, dtype=bool), columns, np.zeros((), array.dtype))


@implements(np.meshgrid)
def meshgrid(
    *arrays: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    """Return the coordinates of a grid's points, from those along each of its axes."""
    if indexing not in ("xy", "ij"):
        raise NeedsNumPy
    axes = [*range(len(arrays))]
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shapes = [[-1 if other == axis else 1 for other in sorted(axes)] for axis in axes]
    grids: list[Any] = [asarray(x).reshape(shape) for x, shape in zip(arrays, shapes, strict=True)]
    if not sparse:
        grids = [*np.broadcast_arrays(*grids)]
    return tuple(map(copied, grids) if copy else grids)
