"""Means and variances. As in NumPy, a variance takes a second pass, which keeps it accurate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.ir.program.boundary import DType
from abreast.numpy import primitives, reductions, scalars, ufuncs, views
from abreast.numpy.primitives import as_tensor
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import FLOAT64, Tensor, as_axes, as_dtype, require


class _Sample:
    """The elements of an array that count, in slices along some axes."""

    def __init__(self, t: Trace, a: Any, axis: Any, where: Any, skips_nans: bool) -> None:
        self._trace, self.array = t, as_tensor(t, a)
        self.axes = reductions.reduced_axes(axis, self.array.ndim)
        self.skips_nans = skips_nans and self.array.dtype.kind in "fc"
        self._where = where if where is True else reductions.as_mask(t, where, self.array)

    def total(self, terms: Any, dtype: Any, keepdims: Any) -> Any:
        """The sum of the terms that count. Each sum has its own mask, with which it can fuse."""
        mask: Any = self._where
        if self.skips_nans:
            mask = self.array == self.array if mask is True else mask & (self.array == self.array)
        return reductions.sum(self._trace, terms, self.axes, dtype, keepdims=keepdims, where=mask)

    def count(self, keepdims: Any) -> Any:
        if self._where is True and not self.skips_nans:
            return reductions.slice_length(self._trace, self.array, self.axes)
        ones = primitives.elementwise(self._trace, lambda _: np.int64(1), self.array, dense=True)
        return self.total(ones, None, keepdims)

    def working_type(self, dtype: Any) -> DType:
        own = self.array.dtype if self.array.dtype.kind in "fc" else FLOAT64
        if (kind := own if dtype is None else as_dtype(dtype)).kind not in "fc":
            unsupported("a mean in an integer type is left to NumPy")
        return kind


def _divided(t: Trace, total: Any, count: Any, ddof: Any = 0, or_nan: bool = False) -> Any:
    """A total over its degrees of freedom. Where there are none, `or_nan` gives no infinity."""
    real = np.finfo(total.dtype).dtype if t.reduces_in_a_tree else FLOAT64
    count, ddof = (
        primitives.elementwise(t, lambda x: scalars.convert(t, x, real), x) for x in (count, ddof)
    )

    def quotient(total: Any, freedom: Any) -> Any:
        share = scalars.convert(t, t.call(np.divide, total, freedom), total.dtype)
        return scalars.select(t, freedom > 0, share, total.dtype.type(np.nan)) if or_nan else share

    return primitives.elementwise(t, quotient, total, t.call(np.maximum, count - ddof, 0))


def _mean(skips_nans: bool) -> Callable[..., Any]:
    def mean(
        t: Trace,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: Any = False,
        where: Any = True,
    ) -> Any:
        sample = _Sample(t, a, axis, where, skips_nans)
        total = sample.total(sample.array, sample.working_type(dtype), keepdims)
        return _divided(t, total, sample.count(keepdims))

    return mean


def _spread(skips_nans: bool, is_root: bool) -> Callable[..., Any]:
    def spread(
        t: Trace,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: Any = 0,
        keepdims: Any = False,
        where: Any = True,
        correction: Any = None,
    ) -> Any:
        if correction is not None:
            require(t, ddof == 0)
        sample = _Sample(t, a, axis, where, skips_nans)
        a, axes = sample.array, sample.axes
        total, count = sample.total(a, sample.working_type(dtype), False), sample.count(False)
        deviations = a - _with_axes(_divided(t, total, count), axes)
        if sample.skips_nans and deviations.dtype != a.dtype:  # NumPy subtracts in place.
            deviations = primitives.cast(t, as_tensor(t, deviations), a.dtype)
        squares = sample.total(squared(t, deviations), dtype, keepdims)
        count = _with_axes(count, axes) if keepdims else count
        lost = ddof if correction is None else correction
        variance = _divided(t, squares, count, lost, or_nan=sample.skips_nans)
        return t.call(np.sqrt, variance) if is_root else variance

    return spread


def _with_axes(result: Any, axes: Sequence[int]) -> Any:
    """A reduction's result, ready to be broadcast against what was reduced."""
    if not isinstance(result, Tensor):
        return result
    own, rank = iter(result.axes), result.ndim + len(axes)
    return result.viewed(result.new_axis() if k in axes else next(own) for k in range(rank))


def squared(t: Trace, a: Any) -> Any:
    """The square of each element's size, which is real."""
    if a.dtype.kind != "c":
        return a * a

    def norm(z: Any) -> Any:
        x, y = views.real(t, z), views.imag(t, z)
        return x * x + y * y

    return primitives.elementwise(t, norm, a)


mean = implements(np.mean, method="mean")(_mean(skips_nans=False))
implements(np.var, method="var")(_spread(skips_nans=False, is_root=False))
implements(np.std, method="std")(_spread(skips_nans=False, is_root=True))
implements(np.nanmean)(_mean(skips_nans=True))
implements(np.nanvar)(_spread(skips_nans=True, is_root=False))
implements(np.nanstd)(_spread(skips_nans=True, is_root=True))


@implements(np.average)
def average(
    t: Trace,
    a: Any,
    axis: Any = None,
    weights: Any = None,
    returned: Any = False,
    *,
    keepdims: Any = False,
) -> Any:
    axes = as_axes(axis, (a := as_tensor(t, a)).ndim)
    if weights is None:
        require(t, a.size > 0)
        result, scale = mean(t, a, axes, keepdims=keepdims), reductions.slice_length(t, a, axes)
    else:
        weights = _aligned(t, as_tensor(t, weights), a, axis)
        dtype = np.result_type(a.dtype, weights.dtype, *[FLOAT64] * (a.dtype.kind in "biu"))
        scale = reductions.sum(t, weights, axes, dtype, keepdims=keepdims)
        require(t, reductions.all(t, scale != 0))
        products = ufuncs.compute(t, np.multiply, [a, weights], dtype)
        result = reductions.sum(t, products, axes, keepdims=keepdims) / scale
    if not returned:
        return result
    if not isinstance(result, Tensor):
        return result, scalars.convert(t, scale, result.dtype)
    if not (isinstance(scale, Tensor) and weights.extents == a.extents):
        each = primitives.stretched(as_tensor(t, scale), result.extents)
        scale = primitives.cast(t, each, result.dtype, range(result.ndim))
    return result, scale


def _aligned(t: Trace, weights: Tensor, a: Tensor, axis: Any) -> Tensor:
    """Weights for each element, or for each position along some axes, with the axes of `a`."""
    axes = as_axes(None if weights.ndim == a.ndim else axis, a.ndim)
    if weights.ndim != len(axes):
        unsupported("the weights do not have the axes that are averaged")
    own = {
        k: each._replace(extent=primitives.same_extent(t, a.extents[k], each.extent))
        for k, each in zip(axes, weights.axes, strict=True)
    }
    return weights.viewed(own.get(k, weights.new_axis()) for k in range(a.ndim))
