"""Cutting a tape that should not be one kernel into stages that each store their results."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from abreast.arrays.graph import Node, Output, Scalar, Whole
from abreast.arrays.planning.repeats import Repeat, has_duplicates, repeats
from abreast.arrays.planning.tapes import Input, Item, last_uses
from abreast.patterns.plans import work_of

_MAX_SIZE = 2000
"""Of a kernel's code, in additions. It keeps compiling to a fraction of a second."""
_MAX_ARGUMENTS = 88
"""OpenCL promises room for 128, and a pattern has some of its own."""
_MAX_UNROLLED_TURNS = 8


def fits_a_kernel(items: Sequence[Item]) -> bool:
    return next(_overflows(items), None) is None


def stages(items: list[Item], wanted: Sequence[Output]) -> list[list[Node]]:
    """The nodes to run, in order, before what is left is fit for one kernel."""
    cuts = [*_between_turns(items)] or [*_overflows(items)]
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


def _between_turns(items: list[Item]) -> Iterator[int]:
    """A loop that could not be rolled runs a turn at a time, so that one kernel serves them all."""
    for repeat in repeats(items, innermost=False) if has_duplicates(items) else ():
        if repeat.trips > _MAX_UNROLLED_TURNS or (repeat.trips > 1 and _is_stepped(items, repeat)):
            yield from range(repeat.start + repeat.period, repeat.end, repeat.period)


def _is_stepped(items: list[Item], repeat: Repeat) -> bool:
    """Whether a turn goes on from the one before, with an array that was stored in between."""
    first, second = items[repeat.turn(0)], items[repeat.turn(1)]
    taken = {x.output if isinstance(x, Whole) else x for item in second for x in item.inputs}
    earlier = {x for item in first for x in item.outputs}
    stored = taken - earlier - {x for item in second for x in item.outputs}
    is_new = (isinstance(x, Output) and x.node.serial > first[0].serial for x in stored)
    return not taken.isdisjoint(earlier) and any(is_new)
