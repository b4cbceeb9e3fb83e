"""The memory orders that NumPy gives copies. Those of other results are in `ir.program.orders`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from abreast.ir.kernel.nodes import ONE, Value
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import Tensor


def order_of(letter: Any, ndim: int, like: Tensor | None = None) -> Sequence[int]:
    """The axes, outermost first, that an `order` argument asks for."""
    if not (isinstance(letter, str) and letter in ("C", "F", "K" if like is not None else "C")):
        unsupported("this memory order is left to NumPy")
    if letter == "K" and like is not None and like.ndim == ndim:
        return kept_order(like)
    return range(ndim)[:: -1 if letter == "F" else 1]


def kept_order(a: Tensor) -> Sequence[int]:
    """The order of a copy, in which an axis that was broadcast is innermost."""
    return sorted(a.order, key=lambda axis: a.extents[axis] != ONE and not a.stride_rank(axis))


def fortran_or_c_order(t: Trace, a: Tensor) -> Sequence[int]:
    """Fortran order for an array that is contiguous in that order alone, and else C order."""
    c, fortran = range(a.ndim), range(a.ndim)[::-1]
    moving = [axis for axis in a.order if a.extents[axis] != ONE]
    if moving == sorted(moving):
        return c
    if a.is_contiguous(fortran):
        return fortran
    require_gaps(t, a, fortran)
    return c


def require_gaps(t: Trace, a: Tensor, order: Sequence[int]) -> None:
    """Go on only if an array is not contiguous in an order, which its lengths may decide."""
    dense = t.array(a.dtype, a.extents, order)

    def is_dense(axis: int) -> Value:
        is_next = t.equal(a.stride(a.axes[axis]), dense.strides[axis])
        return t.any([t.equal(a.extents[axis], 1), is_next])

    t.check(t.negated(t.any([t.equal(t.count(a.extents), 0), t.all(map(is_dense, order))])))
