"""Finding where things are: extremes, true elements, and places in a sorted array."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.arrays import layouts
from abreast.arrays.array import Array
from abreast.arrays.dispatch import Function
from abreast.arrays.functions.borrowing import as_numpys, implements_in_place
from abreast.arrays.functions.fallback import Inferred, NeedsNumPy
from abreast.arrays.functions.primitives import in_order, mapped, numbers, positions, reals
from abreast.arrays.functions.reductions import can_be_nan, reduced, without_nans
from abreast.arrays.functions.slices import Slices, axes_of, slices_of
from abreast.arrays.skeletons.folding import Fold, fold, folded
from abreast.errors import ConfigError, ShapeError
from abreast.frontend.tracing.intrinsics import select
from abreast.frontend.tracing.values import BOOL_, DType, limits
from abreast.patterns import searching
from abreast.patterns.reduce.axis_driver import around


def _first_least(a: Any, b: Any) -> Any:
    return _either(a, b, (a[0] <= b[0]) | np.isnan(a[0]))


def _first_greatest(a: Any, b: Any) -> Any:
    return _either(a, b, (a[0] >= b[0]) | np.isnan(a[0]))


def _either(a: Any, b: Any, keeps_first: Any) -> Any:
    return select(keeps_first, a[0], b[0]), select(keeps_first, a[1], b[1])


@functools.cache
def _locating(combine: Callable[[Any, Any], Any], dtype: DType) -> Fold:
    """The identity wins only against its equals, and then the first element is the answer."""
    return fold(combine, limits(dtype)[combine is _first_least], np.int64(0))


def _arg(original: Function, combine: Function, skips_nans: bool = False) -> Inferred:
    @as_numpys(original)
    def function(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
        array = numbers(a)
        if type(axis) is tuple:
            raise NeedsNumPy
        flattened = Slices(array, axes_of(array, None), bool(keepdims))
        slices = flattened if axis is None else slices_of(array, axis, keepdims)
        if not (length := slices.length):
            cause = f"attempt to get {original.__name__} of an empty sequence"
            raise ShapeError(cause, remedy="Check for an empty array first.")
        how, elements = _locating(combine, array.dtype), slices.elements
        if skips_nans and can_be_nan(array):
            if reduced(np.logical_and, slices, elements != elements, BOOL_).any():
                raise ConfigError("All-NaN slice encountered", remedy="Leave such slices out.")
            elements = without_nans(slices).masked(elements, how.identity[0])
        _, found = folded(how, (elements, positions(elements.shape)), slices.axes)
        if found.shape:
            inner = around(elements.shape, slices.axes[0], slices.axes[0] + 1).inner
            found = mapped(_index_along, found, inner, length)
        return in_order(slices.finished(found), ())

    return function


def _index_along(position: Any, inner: int, length: int) -> Any:
    return position // inner % length


argmin, argmax = _arg(np.argmin, _first_least), _arg(np.argmax, _first_greatest)
nanargmin = _arg(np.nanargmin, _first_least, skips_nans=True)
nanargmax = _arg(np.nanargmax, _first_greatest, skips_nans=True)


@implements_in_place(np.flatnonzero)
def flatnonzero(a: Any) -> Array:
    """As `numpy.flatnonzero`. The elements are computed at once, since the length follows them."""
    array = numbers(a)
    flags = array if array.dtype == bool else mapped(np.bool_, array)
    found: Array = positions(array.shape)[flags]
    return found


@implements_in_place(np.nonzero)
def nonzero(a: Any) -> tuple[Array, ...]:
    """As `numpy.nonzero`."""
    if not (array := numbers(a)).shape:
        raise NeedsNumPy
    places = flatnonzero(array)
    if array.ndim == 1:
        return (places,)
    axes = zip(layouts.contiguous(array.shape).strides, array.shape, strict=True)
    return tuple([mapped(_index_along, places, inner, length) for inner, length in axes])


@implements_in_place(np.argwhere)
def argwhere(a: Any) -> Array:
    """As `numpy.argwhere`."""
    if not (array := numbers(a)).shape:
        raise NeedsNumPy
    strides, lengths = np.array([layouts.contiguous(array.shape).strides, array.shape])[..., None]
    indices: Array = mapped(_index_along, flatnonzero(array), strides, lengths).T
    return indices


@implements_in_place(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    """As `numpy.searchsorted`."""
    ordered, values = reals(a), reals(v)
    if ordered.ndim != 1 or side not in ("left", "right"):
        raise NeedsNumPy
    if sorter is not None:
        if (order := reals(sorter)).shape != ordered.shape or order.dtype.kind not in "iu":
            raise NeedsNumPy
        if ((order < 0) | (order >= ordered.size)).any():
            raise ConfigError("Sorter index out of range.", remedy="Give what `argsort` returns.")
        ordered = ordered[order]
    search = searching.leftmost if side == "left" else searching.rightmost
    return looked_up(search, ordered, values)


def looked_up(search: Function, ordered: Array, values: Array) -> Array:
    """`search(ordered, value)` for each value, with both in the dtype that NumPy compares in."""
    dtype = np.promote_types(ordered.dtype, values.dtype)
    table, kind = ordered.astype(dtype, copy=False), dtype.type
    found: Array = mapped(lambda value: search(table, kind(value)), values)
    return found


@implements_in_place(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Array:
    """As `numpy.digitize`. The edges are read at once, to see which way they go."""
    x, edges, side = reals(x), reals(bins), "left" if right else "right"
    known = np.asarray(edges).astype(float)
    if known.ndim == 1 and (known[:-1] <= known[1:]).all():
        return searchsorted(edges, x, side)
    if known.ndim != 1 or not (known[:-1] >= known[1:]).all():
        raise NeedsNumPy
    found: Array = len(edges) - searchsorted(edges[::-1], x, side)
    return found


@implements_in_place(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Array:
    """As `numpy.interp`."""
    xs, ys = (reals(each).astype(float, copy=False) for each in (xp, fp))
    if xs.ndim != 1 or xs.shape != ys.shape or not xs.size:
        raise NeedsNumPy
    ends = [ys[i] if end is None else float(end) for i, end in ((0, left), (-1, right))]
    values: Array = mapped(functools.partial(searching.interpolated, xs, ys), reals(x), *ends)
    return values
