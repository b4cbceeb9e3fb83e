"""The memory orders that NumPy gives new arrays. They decide whether a later `reshape` is a view.

A node's elements are always in C order, so an array in any other is a transposed view of one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.arrays.graph import Handle
from abreast.arrays.layouts import Layout
from abreast.patterns.jobs import Shape

Order = tuple[int, ...]
"""The axes, outermost first. It is empty for C order."""


def layout_of(array: Any) -> Layout:
    """Of an `Array` or of NumPy's. Only the ranks of its strides mean anything."""
    return array._extent if isinstance(array, Handle) else Layout(0, array.shape, array.strides)


def are_all_c(operands: Sequence[Any]) -> bool:
    """A quick test that settles most cases."""
    for x in operands:
        if isinstance(x, Handle):
            if x._layout and len(x._layout.shape) > 1 and of_elementwise(x._layout):
                return False
        elif isinstance(x, np.ndarray) and x.ndim > 1 and not x.flags.c_contiguous:
            return False
    return True


@functools.lru_cache(maxsize=1024)
def of_elementwise(*operands: Layout) -> Order:
    """That of a ufunc's result: the one that its operands agree on, and C's where they do not."""
    ndim = max([len(x.shape) for x in operands], default=0)
    strides = [
        [0] * (ndim - len(x.shape)) + [abs(s) * (n > 1) for n, s in zip(*x[1:], strict=True)]
        for x in operands
    ]

    def is_inside(axis: int, other: int) -> list[bool]:
        return [x[axis] < x[other] for x in strides if x[axis] and x[other]]

    lengths = [max([(*[1] * ndim, *x.shape)[i - ndim] for x in operands]) for i in range(ndim)]
    return _unless_c(_by_votes(range(ndim)[::-1], is_inside)[::-1], lengths)


def of_join(parts: Sequence[Layout]) -> Order:
    """That of a concatenation."""

    def is_outside(axis: int, other: int) -> list[bool]:
        voters = [x.strides for x in parts if 1 not in (x.shape[axis], x.shape[other])]
        return [abs(strides[axis]) > abs(strides[other]) for strides in voters]

    ndim = len(parts[0].shape)
    return _unless_c(_by_votes(range(ndim), is_outside), [2] * ndim)


def of_copy(source: Any, letter: str | None = "K") -> Order:
    """That which the `order` argument of a copy asks for."""
    if (ndim := len(source.shape)) < 2 or letter == "C":
        return ()
    if letter == "F" or (letter == "A" and source.flags.fnc):
        return _unless_c(range(ndim)[::-1], source.shape)
    return () if letter == "A" else by_strides(layout_of(source))


@functools.lru_cache(maxsize=1024)
def by_strides(layout: Layout) -> Order:
    _, shape, strides = layout
    return _unless_c(sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])), shape)


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def permuted(array: Any, order: Order) -> Any:
    """An operand with its axes in an order, after any that broadcasting would add."""
    if not (order and getattr(array, "shape", ())):
        return array
    missing = len(order) - len(array.shape)
    return (array[(None,) * missing] if missing else array).transpose(order)


def restored(result: Any, order: Order) -> Any:
    """The result of `permuted` operands, with the axes that its user expects."""
    return result.transpose(inverse(order)) if order else result


def _by_votes(axes: range, precedes: Callable[[int, int], list[bool]]) -> list[int]:
    """NumPy's insertion sort. An axis passes another if all who have a say want it to."""
    order: list[int] = []
    for axis in axes:
        place = len(order)
        for position in reversed(range(place)):
            if not all(votes := precedes(axis, order[position])):
                break
            place = position if votes else place
        order.insert(place, axis)
    return order


def _unless_c(axes: Sequence[int], shape: Shape | list[int]) -> Order:
    moving = [axis for axis in axes if shape[axis] > 1]
    return () if moving == sorted(moving) or 0 in shape else tuple(axes)
