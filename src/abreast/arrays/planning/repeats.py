"""Finding the stretches of a tape that one Python loop wrote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from abreast.arrays.planning.tapes import Item

_MAX_DUPLICATES = 8
"""How often a loop's body may run one expression, such as that of a helper, and be recognised."""


class Repeat(NamedTuple):
    start: int
    period: int
    trips: int
    """The number of whole iterations. If it is 1, the next has at least begun."""

    @property
    def end(self) -> int:
        return self.start + self.period * self.trips

    def iteration(self, number: int) -> slice:
        start = self.start + number * self.period
        return slice(start, start + self.period)


def has_duplicates(items: Sequence[Item]) -> bool:
    return len({item.token for item in items}) < len(items)


def repeats(items: Sequence[Item], innermost: bool) -> Iterator[Repeat]:
    """The repeats of a tape, from left to right. An innermost one's body has no token twice."""
    numbers: dict[object, int] = {}
    tokens = [numbers.setdefault(item.token, len(numbers)) for item in items]
    again = _next_occurrences(tokens)
    start = 0
    while start < len(tokens):
        found, other = None, again[start]
        for _ in range(1 if innermost else _MAX_DUPLICATES):
            if other == len(tokens) or (innermost and min(again[start:other]) < other):
                break
            repeat = Repeat(start, other - start, _trips(tokens, start, other - start))
            found = repeat if repeat.trips > 1 or not found else found
            if repeat.trips > 1:
                break
            other = again[other]
        if found:
            yield found
        start = found.end if found and found.trips > 1 else start + 1


def _next_occurrences(tokens: Sequence[int]) -> list[int]:
    following, latest = [len(tokens)] * len(tokens), dict[int, int]()
    for position, token in enumerate(tokens):
        if token in latest:
            following[latest[token]] = position
        latest[token] = position
    return following


def _trips(tokens: list[int], start: int, period: int) -> int:
    body, end = tokens[start : start + period], start + period
    while tokens[end : end + period] == body:
        end += period
    return (end - start) // period
