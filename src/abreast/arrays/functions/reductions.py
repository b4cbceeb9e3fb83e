"""Sums, products, extremes and truth: the reductions that one ufunc does."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.dispatch import Function
from abreast.arrays.functions.borrowing import as_numpys, implements_in_place
from abreast.arrays.functions.fallback import Inferred, NeedsNumPy
from abreast.arrays.functions.primitives import elements_for, mapped, numbers
from abreast.arrays.functions.slices import Slices, slices_of, working_dtype
from abreast.arrays.functions.traced import sum
from abreast.arrays.skeletons.folding import Fold, both_ends, fold, folded
from abreast.errors import ShapeError
from abreast.frontend.tracing.values import BOOL_, INT64, UINT64, DType, limits


def widened(dtype: DType) -> DType:
    """In which NumPy adds and multiplies."""
    return {"b": INT64, "i": INT64, "u": UINT64}.get(dtype.kind, dtype)


@functools.cache
def fold_by(ufunc: np.ufunc, dtype: DType) -> Fold:
    if ufunc.identity is not None:
        return fold(ufunc, dtype.type(ufunc.identity))
    if ufunc in (np.fmin, np.fmax) and dtype.kind in "fc":
        return fold(ufunc, dtype.type(np.nan))
    return fold(ufunc, limits(dtype)[ufunc in (np.minimum, np.fmin)])


def reduced(
    ufunc: np.ufunc, slices: Slices, values: Array, dtype: DType, initial: Any = None
) -> Array:
    """One element for each slice of `values`, which stand in the place of the slices' own."""
    how = fold_by(ufunc, dtype)
    start = () if initial is None else (_start(initial, dtype),)
    values, axes = slices.masked(values, how.identity[0]), slices.axes
    if ufunc is np.multiply and dtype.kind in "fc" and axes and axes[-1] - axes[0] >= len(axes):
        # Axes that are apart would take a pass each, and one's overflow meet the next's zero.
        kept = [axis for axis in range(values.ndim) if axis not in axes]
        values, axes = values.transpose([*kept, *axes]), tuple(range(len(kept), values.ndim))
    return folded(how, (values,), axes, start)[0]


def _start(initial: Any, dtype: DType) -> np.generic:
    if np.ndim(initial):
        raise NeedsNumPy
    start: np.generic = elements_for(dtype, initial).flat[0]
    return start


def without_nans(slices: Slices) -> Slices:
    return (
        slices.only(slices.elements == slices.elements) if can_be_nan(slices.elements) else slices
    )


def can_be_nan(array: Array) -> bool:
    return array.dtype.kind in "fc"


def _total(original: Function, ufunc: np.ufunc, skips_nans: bool = False) -> Inferred:
    @as_numpys(original)
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        slices = slices_of(a, axis, keepdims, where)
        given = slices.elements.dtype
        working = working_dtype(given, dtype, widened(given))
        slices = without_nans(slices) if skips_nans else slices
        return slices.finished(reduced(ufunc, slices, slices.elements, working, initial))

    return function


def _extreme(original: Function, ufunc: np.ufunc, *aliases: object) -> Inferred:
    @as_numpys(original, *aliases)
    def function(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Array:
        slices = slices_of(a, axis, keepdims, where)
        if initial is None:
            _check_has_extreme(slices, ufunc)
        elements = slices.elements
        return slices.finished(reduced(ufunc, slices, elements, elements.dtype, initial))

    return function


def _check_has_extreme(slices: Slices, ufunc: np.ufunc) -> None:
    if slices.mask is not None:
        cause = f"reduction operation '{ufunc.__name__}' does not have an identity"
        raise ShapeError(cause, remedy="To use `where`, give `initial` too.")
    if not slices.length:
        cause = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        raise ShapeError(cause, remedy="Give `initial`, or check for an empty array first.")


def _truth(original: Function, ufunc: np.ufunc) -> Inferred:
    @as_numpys(original)
    def function(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Array:
        slices = slices_of(a, axis, keepdims, where)
        return slices.finished(reduced(ufunc, slices, slices.elements, BOOL_))

    return function


nansum = _total(np.nansum, np.add, skips_nans=True)
prod, nanprod = _total(np.prod, np.multiply), _total(np.nanprod, np.multiply, skips_nans=True)
min = amin = _extreme(np.min, np.minimum, np.amin)
max = amax = _extreme(np.max, np.maximum, np.amax)
nanmin, nanmax = _extreme(np.nanmin, np.fmin), _extreme(np.nanmax, np.fmax)
any, all = _truth(np.any, np.logical_or), _truth(np.all, np.logical_and)


@implements_in_place(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """As `numpy.count_nonzero`."""
    slices = slices_of(a, axis, keepdims)
    elements = slices.elements
    flags = elements if elements.dtype == bool else mapped(np.bool_, elements)
    return slices.finished(reduced(np.add, slices, flags, INT64))


@implements_in_place(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """As `numpy.ptp`, in one pass."""
    slices = slices_of(a, axis, keepdims)
    _check_has_extreme(slices, np.maximum)
    least, most = folded(both_ends(slices.elements.dtype), (slices.elements,) * 2, slices.axes)
    return slices.finished(most - least)


@implements_in_place(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    """As `numpy.trace`."""
    total: Array = sum(numbers(a).diagonal(offset, axis1, axis2), -1, dtype)
    return total
