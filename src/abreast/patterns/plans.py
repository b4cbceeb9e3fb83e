"""A plan: what a kernel computes for each element. It has structure and types, and is a key.

Sizes, numbers and buffers are arguments, in the order of the steps that declare them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from abreast.frontend.tracing.specs import NumberSpec
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import DType
from abreast.ir.kernel.analyses.work import ASSUMED_TRIPS, Work
from abreast.ir.ops import DIVIDE

SHORTEST_ROW = 8
"""The shortest row along which a vector can go."""

StepResult = tuple[int, int]
"""A step, and which of its results."""


class Read(NamedTuple):
    """An array with an element for each position."""

    dtype: DType


class Given(NamedTuple):
    """A number that is the same at every position."""

    spec: NumberSpec


class Table(NamedTuple):
    """A buffer for functions to index."""

    dtype: DType
    whole: bool = True
    """A field that is only there to make it unequal to a `Read`."""


class Formula(NamedTuple):
    """A traced function as a step. It takes what it captured, and then its operands."""

    traced: Traced
    rank: int = 0
    """How many indices the function takes between those. A single one is the position."""


class Loop(NamedTuple):
    """A rolled loop, from a count, first values and invariants to its variables' last values.

    Inside it, step 0 gives the number of the iteration, the variables and the invariants.
    """

    steps: tuple[Compute, ...]
    invariant: frozenset[int]
    """The steps that need to run only once."""
    following: tuple[StepResult, ...]
    """Each variable's value in the next iteration."""


class Compute(NamedTuple):
    operation: Formula | Loop
    inputs: tuple[StepResult, ...]


Step = Read | Given | Table | Compute


class Plan(NamedTuple):
    rank: int
    """The rank of the index space, or 0 if positions are enough."""
    steps: tuple[Step, ...]
    outputs: tuple[StepResult, ...]
    fastmath: bool = False
    partial: bool = False
    """Whether it runs from a given position on, and is told where each table's part begins."""
    narrow: bool = False
    """Whether the last axis of the index space is much shorter than a vector."""
    has_rows: bool = False
    """Whether that axis is also the last of the pattern that asks for the elements."""

    @property
    def can_fail(self) -> bool:
        return any(formula.traced.faults for formula in formulas(self.steps))


def formulas(steps: Iterable[Step]) -> Iterator[Formula]:
    for step in steps:
        if isinstance(step, Compute):
            operation = step.operation
            yield from formulas(operation.steps) if isinstance(operation, Loop) else [operation]


@functools.lru_cache(maxsize=1024)
def work_of(part: Plan | Loop | Formula) -> Work:
    if isinstance(part, Formula):
        return part.traced.work
    works = (work_of(step.operation) for step in part.steps if isinstance(step, Compute))
    work = functools.reduce(Work.then, works, Work())
    if isinstance(part, Plan):
        return work
    return work._replace(cost=ASSUMED_TRIPS * work.cost, loops=True)


def is_a_short_recurrence(plan: Plan) -> bool:
    """Whether it is one loop of a few steps on one float, each of which waits for the last."""
    match [step.operation for step in plan.steps if isinstance(step, Compute)]:
        case [Loop(steps, _, [_])]:
            work = work_of(Plan(0, steps, ()))
            return bool(work.widest_float) and not work.loops and work.cost < DIVIDE.cost
    return False
