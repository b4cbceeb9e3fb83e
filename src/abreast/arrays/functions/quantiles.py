"""Medians, quantiles and percentiles: each slice is sorted, and a few of its elements are read."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from abreast.arrays.array import Array
from abreast.arrays.dispatch import Function
from abreast.arrays.functions.adapters import implements_borrowing
from abreast.arrays.functions.fallback import Inferred, NeedsNumPy
from abreast.arrays.functions.primitives import axis_of, copied, mapped, positions, reals
from abreast.arrays.skeletons.sorting import sort
from abreast.arrays.views import orders
from abreast.errors import ConfigError
from abreast.patterns import quantiles

_METHODS = {
    name: getattr(quantiles, name) for name in ("linear", "lower", "higher", "midpoint", "nearest")
}


def _picked(method: Function, skips_nans: bool, a: Any, q: Any, axis: Any, keepdims: Any) -> Array:
    """The quantiles of each slice. `q` is a Python float, or an array whose axes come first."""
    array = reals(a)
    given = range(array.ndim) if axis is None else axis if type(axis) is tuple else [axis]
    taken = sorted(normalize_axis_tuple([axis_of(array, each) for each in given], array.ndim))
    if not array.size or array.dtype == bool:
        raise NeedsNumPy
    others = [axis for axis in range(array.ndim) if axis not in taken]
    lengths = [1 if axis in taken else length for axis, length in enumerate(array.shape)]
    shape = tuple(lengths if keepdims else [lengths[axis] for axis in others])
    length = array.size // math.prod(shape)
    ordered = sort(array.transpose(*others, *taken).reshape(-1, length)).reshape(-1)
    fractions = q if type(q) is float else q.reshape(q.shape + (1,) * len(shape))
    of_line = functools.partial(quantiles.of_line, method, skips_nans, ordered, length)
    result: Array = mapped(of_line, positions(shape), fractions)
    if method is quantiles.median and len(others) > 1:
        kept = array._extent.transposed(range(array.ndim) if keepdims else others)
        if order := orders.by_strides(kept._replace(shape=shape)):
            return copied(result, order=order)
    return result


def _median(original: Function, skips_nans: bool) -> Inferred:
    @implements_borrowing(original)
    def function(
        a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        return _picked(quantiles.median, skips_nans, a, 0.5, axis, keepdims)

    return function


def _quantile(original: Function, whole: int, skips_nans: bool) -> Inferred:
    @implements_borrowing(original)
    def function(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        given = np.asarray(reals(q))
        fractions = given if whole == 1 else np.asarray(given / whole)
        if method not in _METHODS or fractions.dtype != float or fractions.ndim > 1:
            raise NeedsNumPy
        if not ((fractions >= 0) & (fractions <= 1)).all():
            cause = f"{'Quant' if whole == 1 else 'Percent'}iles must be in the range [0, {whole}]"
            raise ConfigError(cause, remedy="Quantiles go up to 1, and percentiles up to 100.")
        q = float(fractions) if type(q) in (int, float) else fractions
        return _picked(_METHODS[method], skips_nans, a, q, axis, keepdims)

    return function


median, nanmedian = _median(np.median, skips_nans=False), _median(np.nanmedian, skips_nans=True)
quantile = _quantile(np.quantile, 1, skips_nans=False)
percentile = _quantile(np.percentile, 100, skips_nans=False)
nanquantile = _quantile(np.nanquantile, 1, skips_nans=True)
nanpercentile = _quantile(np.nanpercentile, 100, skips_nans=True)
