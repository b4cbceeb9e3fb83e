"""NumPy's rules for the memory order of a new array: its operands vote, by their strides.

The rules only compare strides, so they serve for actual ones and for symbolic ones alike.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

Strides = Sequence[Any]
"""For each axis, a key that sorts as the size of its stride does.

It is None if the axis has length 1, and otherwise false only if the stride is 0.
"""


def of_elementwise(operands: Sequence[Strides], ndim: int) -> tuple[int, ...]:
    """The axes of a ufunc's result, outermost first: as its operands agree, or else in C order."""

    def is_inside(axis: int, other: int) -> list[bool]:
        return [x[axis] < x[other] for x in operands if x[axis] and x[other]]

    return _by_votes(reversed(range(ndim)), is_inside)[::-1]


def of_join(parts: Sequence[Strides]) -> tuple[int, ...]:
    """The axes of a concatenation, outermost first. Here a stride of 0 has a vote."""

    def is_outside(axis: int, other: int) -> list[bool]:
        return [x[axis] > x[other] for x in parts if None not in (x[axis], x[other])]

    return _by_votes(range(len(parts[0])), is_outside)


def _by_votes(axes: Iterable[int], precedes: Callable[[int, int], list[bool]]) -> tuple[int, ...]:
    """NumPy's insertion sort. An axis passes another if all who have a say want it to."""
    order: list[int] = []
    for axis in axes:
        place = len(order)
        for position in reversed(range(place)):
            if not all(votes := precedes(axis, order[position])):
                break
            place = position if votes else place
        order.insert(place, axis)
    return tuple(order)
