"""Sums, extrema, moments and running totals."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.ir.nodes import ONE
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import DType
from abreast.numpy import elements, primitives, scalars, ufuncs, views
from abreast.numpy.primitives import as_tensor
from abreast.numpy.registry import implements
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import (
    BOOL,
    FLOAT64,
    INT64,
    Tensor,
    as_axes,
    as_axis,
    as_dtype,
    python_int,
    require,
)

_ASSOCIATIVE = {
    *(np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax),
    *(np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}


def _total_type(ufunc: np.ufunc, array: Tensor, dtype: Any) -> DType:
    if ufunc not in _ASSOCIATIVE:
        unsupported(f"the reductions of np.{ufunc.__name__} are left to NumPy")
    try:
        return as_dtype(ufunc.reduce(np.ones(1, array.dtype), dtype=dtype).dtype)
    except TypeError:
        unsupported(f"np.{ufunc.__name__} does not reduce {array.dtype}")


def _neutral(ufunc: np.ufunc, dtype: DType) -> Any:
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)[()]
    if dtype.kind == "c":
        unsupported("the extrema of complex numbers are left to NumPy")
    if ufunc in (np.fmin, np.fmax) and dtype.kind == "f":
        return dtype.type(np.nan)
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    least, most = (
        (limits.min, limits.max) if limits else (0, 1) if dtype == BOOL else (-np.inf, np.inf)
    )
    return dtype.type(most if ufunc in (np.minimum, np.fmin) else least)


def _count(t: Trace, array: Tensor, axes: Sequence[int]) -> Any:
    return python_int(t, t.count(array.extents[axis] for axis in axes))


def reduce(
    t: Trace,
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
) -> Any:
    """`ufunc.reduce`."""
    array = as_tensor(t, array)
    axes, kind = as_axes(axis, array.ndim), _total_type(ufunc, array, dtype)
    if ufunc.identity is None and initial is None:
        require(t, _count(t, array, axes) > 0)
    inner = [axis for axis in array.order if array.extents[axis] != ONE][-1:]
    # NumPy adds pairwise along the inner axis, and a wider total is at least as accurate.
    is_pairwise = ufunc is np.add and kind.kind in "fc" and {*inner} <= {*axes}
    wide = np.promote_types(kind, FLOAT64) if is_pairwise else kind
    in_order = ufunc is np.multiply and kind.kind in "fc"
    monoid = scalars.monoid(t, ufunc, _neutral(ufunc, wide), in_order=in_order)

    def element(*at: Any) -> Any:
        return scalars.convert(t, scalars.convert(t, array.at(*at), kind), wide)

    keeps = bool(keepdims) and array.ndim > 0
    (total,) = primitives.reduce(t, array, axes, element, monoid, [kind], keeps)
    return total if initial is None else t.call(ufunc, scalars.stored(t, initial, kind), total)


def accumulate(t: Trace, ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    """`ufunc.accumulate`, in NumPy's own order and so with its bits."""
    array = as_tensor(t, array)
    along, kind = as_axis(axis, array.ndim), _total_type(ufunc, array, dtype)
    made, _ = primitives.formula(
        t, array.extents, lambda *at: scalars.convert(t, array.at(*at), kind)
    )
    result = t.array(kind, array.extents, array.order)
    t.emit(ir.Scan(result, made, scalars.combiner(ufunc, kind), along))
    return Tensor(t, result)


def _total(ufunc: np.ufunc) -> Callable[..., Any]:
    def total(
        t: Trace,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: Any = False,
        initial: Any = None,
    ) -> Any:
        return reduce(t, ufunc, a, axis, dtype, keepdims=keepdims, initial=initial)

    return total


def _extremum(ufunc: np.ufunc) -> Callable[..., Any]:
    def extremum(
        t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None
    ) -> Any:
        return reduce(t, ufunc, a, axis, keepdims=keepdims, initial=initial)

    return extremum


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    def running(t: Trace, a: Any, axis: Any = None, dtype: Any = None) -> Any:
        if axis is None:
            a, axis = views.flat(t, a), 0
        return accumulate(t, ufunc, a, axis, dtype)

    return running


def _position(better: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    def position(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        a = as_tensor(t, a)
        axes = tuple(range(a.ndim)) if axis is None else (as_axis(axis, a.ndim),)
        require(t, _count(t, a, axes) > 0)
        monoid = scalars.monoid(t, better, _neutral(ufunc, a.dtype), np.iinfo(INT64).max)

        def element(*at: Any) -> Any:
            flat = functools.reduce(lambda index, k: index * a.shape[k] + at[k], axes, 0)
            return a.at(*at), flat

        keeps = bool(keepdims) and a.ndim > 0
        _, found = primitives.reduce(t, a, axes, element, monoid, [a.dtype, INT64], keeps)
        is_c = not isinstance(found, Tensor) or found.is_contiguous(range(found.ndim))
        return found if is_c else primitives.cast(t, found, INT64, range(found.ndim))

    return position


sum = implements(np.sum, method="sum")(_total(np.add))
prod = implements(np.prod, method="prod")(_total(np.multiply))
min = implements(np.min, np.amin, method="min")(_extremum(np.minimum))
max = implements(np.max, np.amax, method="max")(_extremum(np.maximum))
any = implements(np.any, method="any")(_extremum(np.logical_or))
all = implements(np.all, method="all")(_extremum(np.logical_and))
cumsum = implements(np.cumsum, method="cumsum")(_running(np.add))
cumprod = implements(np.cumprod, method="cumprod")(_running(np.multiply))
argmin = implements(np.argmin, method="argmin")(_position(elements.first_least, np.minimum))
argmax = implements(np.argmax, method="argmax")(_position(elements.first_greatest, np.maximum))


def divided(t: Trace, total: Any, count: Any) -> Any:
    """As NumPy takes a mean: in the wider type, and then rounded to that of the total."""
    divisor = scalars.convert(t, count, FLOAT64) if not isinstance(count, Tensor) else count
    quotient = ufuncs.compute(t, np.divide, [total, divisor])
    return primitives.elementwise(t, lambda x: scalars.convert(t, x, total.dtype), quotient)


def mean_type(a: Tensor, dtype: Any) -> DType:
    kind = as_dtype(dtype) if dtype is not None else a.dtype if a.dtype.kind in "fc" else FLOAT64
    if kind.kind not in "fc":
        unsupported("a mean in an integer type is left to NumPy")
    return kind


@implements(np.mean, method="mean")
def mean(t: Trace, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = as_tensor(t, a)
    total = sum(t, a, axis, mean_type(a, dtype), keepdims=keepdims)
    return divided(t, total, _count(t, a, as_axes(axis, a.ndim)))


@implements(np.var, method="var")
def var(
    t: Trace, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    a = as_tensor(t, a)
    axes = as_axes(axis, a.ndim)
    deviations = a - mean(t, a, axis, dtype, keepdims=len(axes) < a.ndim)
    if deviations.dtype.kind == "c":
        squares = primitives.elementwise(
            t, lambda z: scalars.inline(t, elements.norm, z), deviations
        )
    else:
        squares = deviations * deviations
    freedom = t.call(np.maximum, _count(t, a, axes) - ddof, 0)
    return divided(t, sum(t, squares, axis, dtype, keepdims=keepdims), freedom)


@implements(np.std, method="std")
def std(
    t: Trace, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    return t.call(np.sqrt, var(t, a, axis, dtype, ddof=ddof, keepdims=keepdims))
