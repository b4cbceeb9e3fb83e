"""Histograms. The bins are found in vectors and on all cores, and then counted one by one."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.ir import ops
from abreast.ir.kernel.nodes import Value
from abreast.ir.program.boundary import DType
from abreast.ir.types import I32
from abreast.numpy import primitives, reductions, scalars, searching, views
from abreast.numpy.primitives import as_tensor
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import (
    FLOAT64,
    INT64,
    Tensor,
    as_extent,
    as_scalar,
    is_number,
    python_int,
    require,
    scalar,
)

_INT32 = np.dtype(np.int32)
_MOST_BINS = 2**30

_Binning = tuple[Tensor, Callable[[Any], Any]]
"""The edges, and the function from a number to its bin: for those outside, one past the last."""


def _totals(t: Trace, bins: Tensor, length: Value, weights: Tensor | None) -> Tensor:
    """The count or the weight of each bin. The bins must be known to be in range."""
    totals = primitives.allocate(t, [length], INT64 if weights is None else FLOAT64, zeroed=True)

    def element(i: Any) -> tuple[Any, Any]:
        return [scalars.convert(t, bins.at(i), INT64)], 1 if weights is None else weights.at(i)

    primitives.scatter(t, totals, bins.extents, element, np.add)
    return totals


@implements(np.bincount)
def bincount(t: Trace, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if not np.can_cast((x := searching.as_row(t, x)).dtype, INT64):
        unsupported(f"NumPy does not count {x.dtype}")
    if weights is not None:
        weights = searching.as_row(t, weights)
        # The weights of no elements come out as integers.
        t.check(t.less(0, primitives.same_extent(t, x.extents[0], weights.extents[0])))
    # As an unsigned number, a negative one is larger than any length.
    most = reductions.reduce(t, np.maximum, x, dtype=np.uint64, initial=0)
    length = t.select(t.less(0, x.extents[0]), t.add(as_extent(t, most), 1), 0)
    return _totals(t, x, t.count([t.maximum(length, as_extent(t, minlength))]), weights)


@implements(np.histogram)
def histogram(
    t: Trace, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if (a := as_tensor(t, a)).dtype.kind in "bc":
        unsupported(f"a histogram of {a.dtype} is left to NumPy")
    if weights is not None:
        weights = _weights(t, a, as_tensor(t, weights), are_cumulated=not is_number(bins))
    a = views.flat(t, a)
    edges, bin_of = _equal(t, a, bins, range) if is_number(bins) else _given(t, a, bins)
    found = primitives.elementwise(t, bin_of, a)
    # A view of them is not fused into the count, which would find them one at a time.
    stored = Tensor(t, found.alias(t.array(found.dtype, found.extents, [0])))
    totals = _totals(t, stored, edges.extents[0], weights)[:-1]
    totals = primitives.cast(t, totals, INT64 if weights is None else weights.dtype)
    if density is not None and density:
        widths = primitives.cast(t, edges[1:] - edges[:-1], FLOAT64)
        totals = totals / widths / reductions.sum(t, totals)
    return totals, edges


def _weights(t: Trace, a: Tensor, weights: Tensor, are_cumulated: bool) -> Tensor:
    if weights.ndim != a.ndim or weights.dtype.kind != "f":
        unsupported("the weights are not a float for each element")
    for pair in zip(a.extents, weights.extents, strict=True):
        primitives.same_extent(t, *pair)
    if are_cumulated:
        # Between given edges, NumPy lets a weight that is not finite spoil all the later bins.
        primitives.require_all(t, functools.partial(t.call, np.isfinite), weights)
    return views.flat(t, weights)


def _given(t: Trace, a: Tensor, bins: Any) -> _Binning:
    if (edges := searching.as_row(t, bins)).dtype.kind == "b":
        unsupported("edges that are bools are left to NumPy")
    dtype, count = np.result_type(a.dtype, edges.dtype), t.subtract(edges.extents[0], 1)
    t.check(t.all([t.less(0, count), t.less(count, _MOST_BINS)]))
    require(t, reductions.all(t, edges[:-1] <= edges[1:]))
    first, last = (scalars.convert(t, edges[end], dtype) for end in (0, -1))

    def bin_of(x: Any) -> Any:
        x = scalars.convert(t, x, dtype)
        passed = searching.bisect(t, count, lambda i: scalars.convert(t, edges.at(i), dtype) <= x)
        found = t.select(scalars.truth(t, (x >= first) & (x <= last)), t.subtract(passed, 1), count)
        return scalars.convert(t, scalar(t, [found], INT64), _INT32)

    return edges, bin_of


def _equal(t: Trace, a: Tensor, bins: Any, range: Any) -> _Binning:
    """Bins of equal width. A bin is estimated, and moved by one if the rounded edges disagree."""
    count = as_extent(t, bins)
    t.check(t.all([t.less(0, count), t.less(count, _MOST_BINS)]))
    start, stop, dtype = _ends(t, a, range)
    number = scalars.convert(t, scalar(t, [count], INT64), _INT32)
    step = (stop - start) / scalars.convert(t, number, start.dtype)
    first, last = (scalars.convert(t, end, dtype) for end in (start, stop))

    def edge(i: Any) -> Any:
        inner = scalars.convert(t, scalars.convert(t, i, start.dtype) * step + start, dtype)
        return scalars.select(t, i == number, last, inner)

    edges = primitives.tabulate(t, [t.add(count, 1)], lambda i: edge(scalars.convert(t, i, _INT32)))
    require(t, reductions.all(t, edges[:-1] < edges[1:]))
    origin = scalars.convert(t, first, FLOAT64)
    scale = python_int(t, count) / (last - origin)
    require(t, (scale > 0) & (scale < np.inf))

    def bin_of(x: Any) -> Any:
        x = scalars.convert(t, x, dtype)
        is_inside = (x >= first) & (x <= last)
        (estimate,) = as_scalar(t, (scalars.select(t, is_inside, x, first) - origin) * scale).parts
        i = t.call(
            np.minimum, scalar(t, [t.apply(ops.CAST, estimate, type=I32)], _INT32), number - 1
        )
        moved = i - (x < edge(i)) + ((x >= edge(i + 1)) & (i + 1 < number))
        return scalars.select(t, is_inside, moved, number)

    return edges, bin_of


def _ends(t: Trace, a: Tensor, range: Any) -> tuple[Any, Any, DType]:
    """The outer edges, in the type in which NumPy spaces the others, and the type of them all."""
    if range is None:
        range = reductions.min(t, a), reductions.max(t, a)
    if not (isinstance(range, tuple | list) and len(range) == 2 and all(map(is_number, range))):
        unsupported("`range` is not a pair of numbers")
    spaced, *others = {primitives.result_type(t, end, 1.0) for end in range}
    dtype = primitives.result_type(t, a, *range, 1.0)
    has_integers = any(np.dtype(primitives.promoted_as(t, x)).kind != "f" for x in range)
    is_weak = all(as_scalar(t, end).weak for end in range)
    if others or dtype.kind != "f" or (has_integers and dtype != FLOAT64 and not is_weak):
        unsupported("this mixture of types in `range` is left to NumPy")
    start, stop = (scalars.convert(t, end, spaced) for end in range)
    if has_integers:
        require(t, (abs(start) < 2.0**53) & (abs(stop) < 2.0**53))
    margin = scalars.select(t, start == stop, spaced.type(0.5), spaced.type(0))
    return start - margin, scalars.select(t, start == stop, stop + margin, stop), dtype
