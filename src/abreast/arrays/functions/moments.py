"""Means and variances. As in NumPy, a variance takes a second pass, which keeps it accurate."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.dispatch import Function
from abreast.arrays.functions.borrowing import as_numpys, implements_in_place
from abreast.arrays.functions.fallback import Inferred, NeedsNumPy
from abreast.arrays.functions.primitives import filled, mapped, numbers
from abreast.arrays.functions.reductions import can_be_nan, reduced, without_nans
from abreast.arrays.functions.slices import Slices, axes_of, slices_of, working_dtype
from abreast.arrays.functions.views import broadcast_to
from abreast.arrays.skeletons.folding import Fold, fold, folded
from abreast.errors import ConfigError
from abreast.frontend.tracing.intrinsics import select
from abreast.frontend.tracing.values import DType

_FLOAT64 = np.dtype(np.float64)


def _mean(original: Function, skips_nans: bool) -> Inferred:
    @as_numpys(original)
    def function(
        a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
    ) -> Array:
        slices = slices_of(a, axis, keepdims, where)
        slices = without_nans(slices) if skips_nans else slices
        return slices.finished(_mean_and_count(slices, _inexact(slices.elements, dtype))[0])

    return function


def _spread(original: Function, skips_nans: bool, root: bool) -> Inferred:
    @as_numpys(original)
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
        correction: float | None = None,
    ) -> Array:
        if correction is not None and ddof != 0:
            cause = "ddof and correction can't be provided simultaneously."
            raise ConfigError(cause, remedy="They mean the same, so give one.")
        slices = slices_of(a, axis, keepdims, where)
        elements = slices.elements
        working = _inexact(elements, dtype)
        if working.kind == "c" and dtype is not None:
            raise NeedsNumPy
        skipping = skips_nans and can_be_nan(elements)
        slices = without_nans(slices) if skipping else slices
        centre, count = _mean_and_count(slices, working)
        squares = mapped(_squared_distance, elements, slices.spread(centre))
        total = reduced(np.add, slices, squares, np.finfo(working).dtype)
        lost = float(ddof if correction is None else correction)
        variance = mapped(_shared_or_nan if skipping else _shared, total, count, lost)
        return slices.finished(np.sqrt(variance) if root else variance)

    return function


mean, nanmean = _mean(np.mean, skips_nans=False), _mean(np.nanmean, skips_nans=True)
var = _spread(np.var, skips_nans=False, root=False)
std = _spread(np.std, skips_nans=False, root=True)
nanvar = _spread(np.nanvar, skips_nans=True, root=False)
nanstd = _spread(np.nanstd, skips_nans=True, root=True)


@implements_in_place(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """As `numpy.average`. The weights are summed at once, since a sum of zero is an error."""
    array = numbers(a)
    if weights is None:
        result = mean(array, axis, keepdims=keepdims)
        if not returned:
            return result
        counts = filled(result.dtype.type(array.size / result.size), result.shape)
        return result, counts if result.shape else counts[()]
    slices, given = Slices(array, axes_of(array, axis), bool(keepdims)), numbers(weights)
    if given.shape != array.shape:
        if axis is None or len(slices.axes) != 1 or given.shape != (slices.length,):
            raise NeedsNumPy
        given = given[(..., *[None] * (array.ndim - 1 - slices.axes[0]))]
    dtype = np.result_type(_inexact(array, None), array.dtype, given.dtype)
    scale = reduced(np.add, slices, broadcast_to(given, array.shape), dtype)
    if not scale.all():
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    total = reduced(np.add, slices, mapped(_product, array, given, dtype.type(0)), dtype)
    result = slices.finished(total / scale)
    return (result, slices.finished(scale)) if returned else result


def _inexact(array: Array, wanted: Any) -> DType:
    dtype = working_dtype(array.dtype, wanted, array.dtype if can_be_nan(array) else _FLOAT64)
    if dtype.kind not in "fc":
        raise NeedsNumPy
    return dtype


def _mean_and_count(slices: Slices, dtype: DType) -> tuple[Array, Array | int]:
    if slices.mask is None:
        length = slices.length
        return reduced(np.add, slices, slices.elements, dtype) / length, length
    elements = slices.masked(slices.elements, dtype.type(0))
    total, count = folded(_counting(dtype), (elements, slices.mask), slices.axes)
    return mapped(_shared, total, count, 0), count


@functools.cache
def _counting(dtype: DType) -> Fold:
    return fold(_added, dtype.type(0), np.int64(0))


def _added(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1]


def _product(x: Any, weight: Any, like: Any) -> Any:
    return type(like)(x) * type(like)(weight)


def _squared_distance(x: Any, centre: Any) -> Any:
    distance = x - centre
    if distance.dtype.kind == "c":
        return distance.real * distance.real + distance.imag * distance.imag
    return distance * distance


def _shared(total: Any, count: Any, lost: Any) -> Any:
    kind = type(total.real)
    return total / np.maximum(kind(count) - kind(lost), 0)


def _shared_or_nan(total: Any, count: Any, lost: Any) -> Any:
    return select(type(total)(count) > lost, _shared(total, count, lost), np.nan)
