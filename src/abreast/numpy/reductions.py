"""Sums, extrema and their positions, and running totals."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.frontend.tracing.intrinsics import select
from abreast.frontend.tracing.values import limits
from abreast.ir.kernel.nodes import ONE
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import DType
from abreast.numpy import library, primitives, scalars, views
from abreast.numpy.primitives import as_tensor
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import (
    BOOL,
    FLOAT64,
    INT64,
    Tensor,
    as_axes,
    as_dtype,
    as_index,
    python_int,
    require,
)

_ASSOCIATIVE = {
    *(np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax),
    *(np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}
_MOST_TESTED, _MOST_RANKED = 2**15, 2**10
"""The elements past which a call of NumPy's `any` or `argmax` repays its cost."""


def _total_type(ufunc: np.ufunc, array: Tensor, dtype: Any) -> DType:
    if ufunc not in _ASSOCIATIVE:
        unsupported(f"the reductions of np.{ufunc.__name__} are left to NumPy")
    if dtype is not None and array.dtype.kind == "c" and as_dtype(dtype).kind not in "bc":
        unsupported("NumPy warns when it drops an imaginary part", "Take .real first.")
    try:
        return as_dtype(ufunc.reduce(np.ones(1, array.dtype), dtype=dtype).dtype)
    except TypeError:
        unsupported(f"np.{ufunc.__name__} does not reduce {array.dtype}")


def _neutral(ufunc: np.ufunc, dtype: DType) -> Any:
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)[()]
    if ufunc in (np.fmin, np.fmax) and dtype.kind in "fc":
        return dtype.type(np.nan)
    return limits(dtype)[ufunc in (np.minimum, np.fmin)]


def reduced_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """The axes of a reduction, which takes neither a list nor a bool."""
    given = axis if isinstance(axis, tuple) else [axis]
    if [x for x in given if isinstance(x, list | bool) or getattr(x, "dtype", None) is BOOL]:
        unsupported("an axis is given as a list or a bool")
    return as_axes(axis, ndim)


def slice_length(t: Trace, array: Tensor, axes: Sequence[int]) -> Any:
    """How many elements go into each total."""
    return python_int(t, t.count(array.extents[axis] for axis in axes))


def as_mask(t: Trace, where: Any, array: Tensor) -> Tensor:
    """A reduction's `where`, broadcast to the array."""
    if (mask := as_tensor(t, where)).dtype != BOOL or mask.ndim > array.ndim:
        unsupported("`where` is not a mask of the array")
    fitted: Tensor = primitives.fitted(t, mask, array.extents)
    return fitted


def _masked(t: Trace, array: Tensor, mask: Tensor, filler: np.generic) -> Tensor:
    """The elements in the filler's dtype, and the filler where the mask is false."""

    def element(x: Any, is_wanted: Any) -> Any:
        return scalars.select(t, is_wanted, scalars.convert(t, x, filler.dtype), filler)

    result: Tensor = primitives.elementwise(t, element, array, mask, dense=True)
    return result


def reduce(
    t: Trace,
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """`ufunc.reduce`."""
    array = as_tensor(t, array)
    axes, kind = reduced_axes(axis, array.ndim), _total_type(ufunc, array, dtype)
    if ufunc.identity is None and initial is None:
        require(t, slice_length(t, array, axes) > 0 if where is True else False)
    if where is not True:
        array = _masked(t, array, as_mask(t, where, array), _neutral(ufunc, kind))
    keeps = bool(keepdims) and array.ndim > 0
    if initial is None:
        return _combined(t, ufunc, array, axes, kind, keeps)
    start = scalars.stored(t, initial, kind)
    if not _rounds(ufunc, kind) or _is_pairwise(ufunc, array, axes):
        return t.call(ufunc, start, _combined(t, ufunc, array, axes, kind, keeps))

    # NumPy goes on from `initial` one by one, which can keep a total from overflowing.
    def element(*at: Any) -> Any:
        x = scalars.convert(t, array.at(*at), kind)
        is_later = python_int(t, t.add(*(as_index(t, at[axis]) for axis in axes)))
        return scalars.select(t, is_later, x, t.call(ufunc, start, x))

    terms = primitives.tabulate(t, array.extents, element, array.order)
    totals, length = _combined(t, ufunc, terms, axes, kind, keeps), slice_length(t, array, axes)
    return primitives.elementwise(t, lambda x: scalars.select(t, length, x, start), totals)


def _rounds(ufunc: np.ufunc, dtype: DType) -> bool:
    return ufunc in (np.add, np.multiply) and dtype.kind in "fc"


def _is_pairwise(ufunc: np.ufunc, array: Tensor, axes: Sequence[int]) -> bool:
    """Whether NumPy takes the total in a tree, as it does a sum along the inner axis."""
    inner = [axis for axis in array.order if array.extents[axis] != ONE][-1:]
    return ufunc is np.add and {*inner} <= {*axes}


def _combined(
    t: Trace, ufunc: np.ufunc, array: Tensor, axes: Sequence[int], dtype: DType, keepdims: bool
) -> Any:
    wide, in_order = dtype, False
    if not t.reduces_in_a_tree:
        is_whole = len(axes) == array.ndim and not keepdims and dtype == array.dtype
        if is_whole and dtype.kind == "f" and ufunc in (np.minimum, np.maximum):
            return _extreme_float(t, ufunc, array)
        if _rounds(ufunc, dtype) and _is_pairwise(ufunc, array, axes):
            wide = np.promote_types(dtype, FLOAT64)  # At least as accurate as NumPy's tree.
        in_order = _rounds(ufunc, dtype) and ufunc is np.multiply
    monoid = scalars.monoid(t, ufunc, _neutral(ufunc, wide), in_order=in_order)

    def element(*at: Any) -> Any:
        return scalars.convert(t, scalars.convert(t, array.at(*at), dtype), wide)

    return primitives.reduce(t, array, axes, element, monoid, [dtype], keepdims)[0]


def _extreme_float(t: Trace, ufunc: np.ufunc, array: Tensor) -> Any:
    """The least or greatest float. NaNs are flagged apart, so a step waits on one op, not three."""
    dtype = array.dtype
    combine = _flagged_best(np.less if ufunc is np.minimum else np.greater)
    monoid = scalars.monoid(t, combine, _neutral(ufunc, dtype), np.False_)

    def element(*at: Any) -> Any:
        return (x := array.at(*at)), x != x

    best, has_nan = primitives.reduce(t, array, range(array.ndim), element, monoid, [dtype, BOOL])
    return scalars.select(t, has_nan, dtype.type(np.nan), best)


def accumulate(t: Trace, ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    """`ufunc.accumulate`. A region takes it in NumPy's own order, and so has its bits."""
    array = as_tensor(t, array)
    (along,), kind = reduced_axes((axis,), array.ndim), _total_type(ufunc, array, dtype)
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
        where: Any = True,
    ) -> Any:
        return reduce(t, ufunc, a, axis, dtype, keepdims=keepdims, initial=initial, where=where)

    return total


def extremum_by(ufunc: np.ufunc) -> Callable[..., Any]:
    def extremum(
        t: Trace,
        a: Any,
        axis: Any = None,
        *,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        if initial is not None and not (a := as_tensor(t, a)).ndim:
            unsupported("`np.nanmin` of a lone NaN ignores `initial`, so this is left to NumPy")
        return reduce(t, ufunc, a, axis, keepdims=keepdims, initial=initial, where=where)

    return extremum


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    def running(t: Trace, a: Any, axis: Any = None, dtype: Any = None) -> Any:
        if axis is None:
            a, axis = views.flat(t, a), 0
        return accumulate(t, ufunc, a, axis, dtype)

    return running


def _is_stored(t: Trace, a: Tensor) -> bool:
    """Whether it lies densely in memory already, so that there is nothing to fuse with."""
    return a.base not in t.fresh and a.base not in t.contents and a.is_contiguous(range(a.ndim))


def _quantifier(ufunc: np.ufunc, method: Any) -> Callable[..., Any]:
    """Implement `any` or `all`. Among stored bools NumPy's stops at the first that decides."""

    def quantifier(
        t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False, where: Any = True
    ) -> Any:
        a = as_tensor(t, a)
        compiled = functools.partial(reduce, t, ufunc, a, axis, keepdims=keepdims, where=where)
        is_plain = axis is None and not keepdims and where is True
        if not (is_plain and a.dtype == BOOL and _is_stored(t, a)):
            return compiled()
        is_small = t.at_most(t.count(a.extents), _MOST_TESTED)
        return library.unless_small(t, is_small, compiled, library.Fallback(method, [a], BOOL))

    return quantifier


def _position(ufunc: np.ufunc, method: Any) -> Callable[..., Any]:
    """Implement `argmin` or `argmax`. Along stored rows NumPy's is quicker: ties need no test."""

    def position(t: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        a = as_tensor(t, a)
        if axis is None and not keepdims and _is_stored(t, a):
            a = views.flat(t, a)
        axes = reduced_axes(axis if axis is None else (axis,), a.ndim)
        require(t, slice_length(t, a, axes) > 0)
        compiled = functools.partial(
            _first_extreme, t, ufunc, a, axes, bool(keepdims) and a.ndim > 0
        )
        if keepdims or a.ndim - 1 not in axes or not _is_stored(t, a):
            return compiled()
        large = library.Fallback(method, [a, axis], INT64, a.extents[: -len(axes)])
        return library.unless_small(t, t.at_most(t.count(a.extents), _MOST_RANKED), compiled, large)

    return position


def _first_extreme(
    t: Trace, ufunc: np.ufunc, a: Tensor, axes: Sequence[int], keepdims: bool
) -> Any:
    """The first extreme's position in C order among some axes. An array of those is in C order."""
    is_ordered = t.reduces_in_a_tree and a.order == tuple(axes)
    holds_against = np.less_equal if ufunc is np.minimum else np.greater_equal
    nowhere = np.int64(0) if is_ordered else limits(INT64)[1]
    combine = _first_best(holds_against, is_ordered)
    monoid = scalars.monoid(t, combine, _neutral(ufunc, a.dtype), nowhere)

    def element(*at: Any) -> Any:
        return a.at(*at), functools.reduce(lambda index, k: index * a.shape[k] + at[k], axes, 0)

    _, found = primitives.reduce(t, a, axes, element, monoid, [a.dtype, INT64], keepdims)
    is_c = not isinstance(found, Tensor) or found.is_contiguous(range(found.ndim))
    return found if is_c else primitives.cast(t, found, INT64, range(found.ndim))


sum = implements(np.sum, method="sum")(_total(np.add))
prod = implements(np.prod, method="prod")(_total(np.multiply))
min = implements(np.min, np.amin, method="min")(extremum_by(np.minimum))
max = implements(np.max, np.amax, method="max")(extremum_by(np.maximum))
any = implements(np.any, method="any")(_quantifier(np.logical_or, np.ndarray.any))
all = implements(np.all, method="all")(_quantifier(np.logical_and, np.ndarray.all))
cumsum = implements(np.cumsum, method="cumsum")(_running(np.add))
cumprod = implements(np.cumprod, method="cumprod")(_running(np.multiply))
argmin = implements(np.argmin, method="argmin")(_position(np.minimum, np.ndarray.argmin))
argmax = implements(np.argmax, method="argmax")(_position(np.maximum, np.ndarray.argmax))


# Functions in the kernel language, for monoids


@functools.cache
def _first_best(holds_against: np.ufunc, is_ordered: bool) -> Callable[..., Any]:
    """A function that picks one of two elements with its position. A NaN beats any number.

    If the pair `is_ordered`, the earlier comes first, and the positions need not be compared.
    """

    def combine(a: Any, i: Any, b: Any, j: Any) -> Any:
        wins = holds_against(a, b) | (a != a)
        if not is_ordered:
            wins &= (i < j) | ~(holds_against(b, a) | (b != b))
        return select(wins, a, b), select(wins, i, j)

    return combine


@functools.cache
def _flagged_best(beats: np.ufunc) -> Callable[..., Any]:
    """A function that picks one of two floats, blind to NaNs, and joins the flags for those."""

    def combine(a: Any, has_nan: Any, b: Any, meets_nan: Any) -> Any:
        return select(beats(a, b), a, b), has_nan | meets_nan

    return combine
