"""Reductions that skip NaNs, and others that are written in terms of the basic ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.numpy import primitives, reductions, scalars, ufuncs
from abreast.numpy.primitives import as_tensor
from abreast.numpy.registry import implements, invoke
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import BOOL, FLOAT64, INT64, Tensor, as_axes, as_axis, require

_COUNTS_IN_PYTHON = not isinstance(np.count_nonzero(0), np.generic)
"""Before NumPy 2.3, the count of a whole array is Python's int."""


def _without_nans(t: Trace, a: Any, fill: float) -> Any:
    if (a := as_tensor(t, a)).dtype.kind not in "fc":
        return a
    instead = a.dtype.type(fill)
    return primitives.elementwise(t, lambda x: scalars.select(t, x != x, instead, x), a, dense=True)


def _skipping(reduction: Callable[..., Any], neutral: float) -> Callable[..., Any]:
    def skipping(t: Trace, a: Any, *args: Any, **kwargs: Any) -> Any:
        return invoke(t, reduction, (_without_nans(t, a, neutral), *args), kwargs)

    return skipping


def _position(reduction: Callable[..., Any], worst: float) -> Callable[..., Any]:
    def position(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        if (a := as_tensor(t, a)).dtype.kind in "fc":
            require(t, reductions.all(t, reductions.any(t, a == a, axis)))
        return reduction(t, _without_nans(t, a, worst), axis, keepdims=keepdims)

    return position


implements(np.nansum)(_skipping(reductions.sum, 0))
implements(np.nanprod)(_skipping(reductions.prod, 1))
implements(np.nancumsum)(_skipping(reductions.cumsum, 0))
implements(np.nancumprod)(_skipping(reductions.cumprod, 1))
implements(np.nanmin)(reductions.extremum_by(np.fmin))
implements(np.nanmax)(reductions.extremum_by(np.fmax))
implements(np.nanargmin)(_position(reductions.argmin, np.inf))
implements(np.nanargmax)(_position(reductions.argmax, -np.inf))


@implements(np.nanmean)
def nanmean(t: Trace, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    if (a := as_tensor(t, a)).dtype.kind not in "fc":
        return reductions.mean(t, a, axis, dtype, keepdims=keepdims)
    kind = reductions.mean_type(a, dtype)
    total = reductions.sum(t, _without_nans(t, a, 0), axis, kind, keepdims=keepdims)
    return reductions.divided(t, total, reductions.sum(t, a == a, axis, keepdims=keepdims))


@implements(np.nanvar)
def nanvar(t: Trace, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    if (a := as_tensor(t, a)).dtype.kind not in "fc":
        return reductions.var(t, a, axis, ddof=ddof, keepdims=keepdims)
    mean = nanmean(t, a, axis, keepdims=len(as_axes(axis, a.ndim)) < a.ndim)
    squares = reductions.squared(t, ufuncs.where(t, a == a, a - mean, 0))
    total = reductions.sum(t, squares, axis, keepdims=keepdims)
    freedom = reductions.sum(t, a == a, axis, keepdims=keepdims) - ddof

    def defined(variance: Any, freedom: Any) -> Any:
        return scalars.select(t, freedom > 0, variance, total.dtype.type(np.nan))

    return primitives.elementwise(t, defined, reductions.divided(t, total, freedom), freedom)


@implements(np.nanstd)
def nanstd(t: Trace, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return t.call(np.sqrt, nanvar(t, a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.ptp)
def ptp(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_tensor(t, a)
    ends = (each(t, a, axis, keepdims=keepdims) for each in (reductions.max, reductions.min))
    return t.call(np.subtract, *ends)


@implements(np.average)
def average(
    t: Trace, a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False
) -> Any:
    if weights is None:
        require(t, (a := as_tensor(t, a)).size > 0)
        return reductions.mean(t, a, axis, keepdims=keepdims)
    a = as_tensor(t, a)
    weights = _aligned(t, as_tensor(t, weights), a, axis)
    dtype = np.result_type(a.dtype, weights.dtype, *[FLOAT64] * (a.dtype.kind in "biu"))
    scale = reductions.sum(t, weights, axis, dtype, keepdims=keepdims)
    require(t, reductions.all(t, scale != 0))
    products = ufuncs.compute(t, np.multiply, [a, weights], dtype)
    return reductions.sum(t, products, axis, keepdims=keepdims) / scale


def _aligned(t: Trace, weights: Tensor, a: Tensor, axis: Any) -> Tensor:
    """Weights for each element, or for each position along one axis, with the axes of `a`."""
    axes = as_axes(None if weights.ndim == a.ndim else axis, a.ndim)
    if weights.ndim != len(axes):
        unsupported("the weights do not have the axes that are averaged")
    own = dict(zip(axes, weights.axes, strict=True))
    for k, each in own.items():
        primitives.same_extent(t, a.extents[k], each.extent)
    return weights.viewed(own.get(k, weights.new_axis()) for k in range(a.ndim))


@implements(np.count_nonzero)
def count_nonzero(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    flags = primitives.cast(t, as_tensor(t, a), BOOL)
    count = reductions.sum(t, flags, axis, INT64, keepdims=keepdims)
    return t.call(int, count) if _COUNTS_IN_PYTHON and axis is None and not keepdims else count


@implements(np.trace, method="trace")
def trace(
    t: Trace, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None
) -> Any:
    return reductions.sum(t, t.call(np.diagonal, a, offset, axis1, axis2), -1, dtype)


def _cumulative(ufunc: np.ufunc) -> Callable[..., Any]:
    def cumulative(
        t: Trace, x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
    ) -> Any:
        if (x := as_tensor(t, x)).ndim > 1 and axis is None:
            unsupported("an array with several axes needs `axis`")
        along = as_axis(0 if axis is None else axis, x.ndim)
        totals = reductions.accumulate(t, ufunc, x, along, dtype)
        if not include_initial:
            return totals
        shape = [1 if k == along else length for k, length in enumerate(x.shape)]
        initial = t.call(np.full_like, totals, ufunc.identity, shape=shape)
        return t.call(np.concatenate, [initial, totals], along)

    return cumulative


if hasattr(np, "cumulative_sum"):  # Since NumPy 2.1.
    implements(np.cumulative_sum)(_cumulative(np.add))
    implements(np.cumulative_prod)(_cumulative(np.multiply))
