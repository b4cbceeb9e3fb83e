"""Cutting a tape that should not be one kernel into stages that each store their results."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from abreast.arrays.graph import Node, Output, Scalar, Whole
from abreast.arrays.planning.repeats import Repeat, has_duplicates, repeats
from abreast.arrays.planning.tapes import Input, Item, last_uses
from abreast.patterns.plans import work_of

_MAX_SIZE = 2000
"""The most additions in a kernel's code, which keeps compiling to a fraction of a second."""
_MAX_ARGUMENTS = 88
"""The most arguments of a plan. OpenCL promises 128, and a pattern has some of its own."""
_MAX_UNROLLED_TRIPS = 8


def fits_a_kernel(items: Sequence[Item]) -> bool:
    return next(_overflows(items), None) is None


def stages(items: list[Item], wanted: Sequence[Output]) -> list[list[Node]]:
    """The nodes to run, in order, before what is left is fit for one kernel."""
    cuts = [*_between_iterations(items)] or [*_overflows(items)]
    if not cuts:
        return []
    last_use = last_uses(items, wanted)
    return [
        [*{x.node: None for i in items[start:end] for x in i.outputs if last_use.get(x, 0) >= end}]
        for start, end in itertools.pairwise([0, *cuts])
    ]


def _overflows(items: Sequence[Item]) -> Iterator[int]:
    size, arguments, known = 0, 0, set[Input]()
    for position, item in enumerate(items):
        own = 1 + work_of(item.operation).size
        size += own
        arguments += sum([type(x) is Scalar or x not in known for x in item.inputs])
        if known and (size > _MAX_SIZE or arguments > _MAX_ARGUMENTS):
            yield position
            size, arguments, known = own, len(item.inputs), set()
        known.update(item.inputs, item.outputs)


def _between_iterations(items: list[Item]) -> Iterator[int]:
    """The cuts between the iterations of a loop that was not rolled, so one kernel serves all."""
    for repeat in repeats(items, innermost=False) if has_duplicates(items) else ():
        trips = repeat.trips
        if trips > _MAX_UNROLLED_TRIPS or (trips > 1 and _is_stepped(items, repeat)):
            yield from range(repeat.start + repeat.period, repeat.end, repeat.period)


def _is_stepped(items: list[Item], repeat: Repeat) -> bool:
    """Whether an iteration goes on from the one before, with an array stored in between."""
    first, second = items[repeat.iteration(0)], items[repeat.iteration(1)]
    taken = {x.output if isinstance(x, Whole) else x for item in second for x in item.inputs}
    earlier = {x for item in first for x in item.outputs}
    stored = taken - earlier - {x for item in second for x in item.outputs}
    is_new = (isinstance(x, Output) and x.node.serial > first[0].serial for x in stored)
    return not taken.isdisjoint(earlier) and any(is_new)
