"""Reductions that skip NaNs, and others that are written in terms of the basic ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.numpy import primitives, reductions, scalars
from abreast.numpy.primitives import as_tensor
from abreast.numpy.trace import Trace, implements, invoke, unsupported
from abreast.numpy.values import BOOL, INT64, as_axis, require

_COUNTS_IN_PYTHON = not isinstance(np.count_nonzero(0), np.generic)
"""Whether a whole array's count is Python's int, as before NumPy 2.3, in code that replaces it."""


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


@implements(np.ptp)
def ptp(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_tensor(t, a)
    ends = (each(t, a, axis, keepdims=keepdims) for each in (reductions.max, reductions.min))
    return t.call(np.subtract, *ends)


@implements(np.count_nonzero)
def count_nonzero(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    flags = primitives.cast(t, as_tensor(t, a), BOOL)
    count = reductions.sum(t, flags, axis, INT64, keepdims=keepdims)
    is_pythons = _COUNTS_IN_PYTHON and t.calls_numpy(np.count_nonzero)
    return t.call(int, count) if is_pythons and axis is None and not keepdims else count


@implements(np.trace, method="trace")
def trace(
    t: Trace, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None
) -> Any:
    return reductions.sum(t, t.call(np.diagonal, a, offset, axis1, axis2), -1, dtype)


def _cumulative(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
    """Implement one of the Array API's running totals, and return NumPy's function for it."""

    def cumulative(
        t: Trace, x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
    ) -> Any:
        x = x if (x := as_tensor(t, x)).ndim else x[None]
        if x.ndim > 1 and axis is None:
            unsupported("an array with several axes needs `axis`")
        totals = reductions.accumulate(t, ufunc, x, axis := 0 if axis is None else axis, dtype)
        if not include_initial:
            return totals
        along = as_axis(axis, x.ndim)
        shape = [1 if k == along else length for k, length in enumerate(x.shape)]
        initial = t.call(np.full_like, totals, ufunc.identity, shape=shape)
        return t.call(np.concatenate, [initial, totals], along)

    def stand_in(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Any:
        """The function itself, which NumPy has only from 2.1."""
        totals = ufunc.accumulate(np.atleast_1d(x), axis, dtype)
        totals = np.insert(totals, 0, ufunc.identity, axis) if include_initial else totals
        return totals if out is None else np.positive(totals, out=out, casting="unsafe")

    stand_in.__name__ = name
    implements(original := getattr(np, name, stand_in))(cumulative)
    return original


CUMULATIVE_SUM = _cumulative("cumulative_sum", np.add)
CUMULATIVE_PROD = _cumulative("cumulative_prod", np.multiply)
