"""Finding where things are: extremes, true elements, and places in a sorted array."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.dispatch import Function
from abreast.arrays.functions.borrowing import as_numpys
from abreast.arrays.functions.fallback import Inferred, NeedsNumPy
from abreast.arrays.functions.primitives import in_order, mapped, numbers, positions
from abreast.arrays.functions.reductions import can_be_nan, reduced, without_nans
from abreast.arrays.functions.slices import Slices, axes_of, slices_of
from abreast.arrays.skeletons.folding import Fold, fold, folded
from abreast.errors import ConfigError, ShapeError
from abreast.frontend.tracing.intrinsics import select
from abreast.frontend.tracing.values import BOOL_, DType, limits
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
