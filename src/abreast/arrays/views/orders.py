"""The memory orders of lazy arrays, which decide whether a later `reshape` is a view.

A node's elements are always in C order, so an array in any other is a transposed view of one.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np

from abreast.arrays.graph import Handle
from abreast.arrays.memory.layouts import Layout
from abreast.ir.program import orders
from abreast.patterns.jobs import Shape

T = TypeVar("T", bound=Any)
Order = tuple[int, ...]
"""The axes, outermost first. It is empty for C order."""


def layout_of(array: Any) -> Layout:
    """The layout of an `Array` or of a NumPy array. Only the ranks of its strides mean anything."""
    return array._extent if isinstance(array, Handle) else Layout(0, array.shape, array.strides)


def are_all_c(operands: Sequence[Any]) -> bool:
    """Whether some operands are sure to give a result in C order, which is quick to tell."""
    for x in operands:
        if isinstance(x, Handle):
            if x._layout and len(x._layout.shape) > 1 and of_elementwise(x._layout):
                return False
        elif isinstance(x, np.ndarray) and x.ndim > 1 and not x.flags.c_contiguous:
            return False
    return True


@functools.lru_cache(maxsize=1024)
def of_elementwise(*operands: Layout) -> Order:
    """The order of a ufunc's result."""
    ndim = max([len(x.shape) for x in operands], default=0)
    strides = [
        [0] * (ndim - len(x.shape)) + [abs(s) * (n > 1) for n, s in zip(*x[1:], strict=True)]
        for x in operands
    ]
    lengths = [max([(*[1] * ndim, *x.shape)[i - ndim] for x in operands]) for i in range(ndim)]
    return _unless_c(orders.of_elementwise(strides, ndim), lengths)


def of_copy(source: Any, letter: str | None = "K") -> Order:
    """The order that the `order` argument of a copy asks for."""
    if (ndim := len(source.shape)) < 2 or letter == "C":
        return ()
    if letter == "F" or (letter == "A" and source.flags.fnc):
        return _unless_c(range(ndim)[::-1], source.shape)
    return () if letter == "A" else by_strides(layout_of(source))


@functools.lru_cache(maxsize=1024)
def by_strides(layout: Layout) -> Order:
    _, shape, strides = layout
    return _unless_c(sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])), shape)


def permuted(array: Any, order: Order) -> Any:
    """An operand with its axes in an order, after any that broadcasting would add."""
    if not (order and getattr(array, "shape", ())):
        return array
    missing = len(order) - len(array.shape)
    return (array[(None,) * missing] if missing else array).transpose(order)


def restored(result: T, order: Order) -> T:
    """The result of `permuted` operands, with the axes that its user expects."""
    return cast(T, result.transpose(*map(order.index, range(len(order))))) if order else result


def _unless_c(axes: Sequence[int], shape: Shape | list[int]) -> Order:
    moving = [axis for axis in axes if shape[axis] > 1]
    return () if moving == sorted(moving) or 0 in shape else tuple(axes)
