"""What the ways to share a batch among the cores have in common: `blocks` and `wavefronts`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from abreast.ir.kernel.nodes import Apply, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.outcomes import Arrangement
from abreast.transforms.parallel.distribution import Unsaved
from abreast.transforms.parallel.planning import Plan
from abreast.transforms.parallel.proofs import proven_indices
from abreast.transforms.parallel.undoing import Snapshots
from abreast.transforms.stretches import opening_of


class Batch(NamedTuple):
    first: Value
    length: Value
    cores: Value
    shares: Value
    """The blocks that each core should have."""
    allowance: Value
    terms: Sequence[Array]
    """Where each iteration leaves what the ordered part needs."""
    snapshots: Snapshots


def iteration_of(plan: Plan) -> tuple[ir.Statement, ...]:
    """All that a core runs of an iteration: its opening's arithmetic, and its independent part."""
    opening = (each for each in opening_of(plan.bounds.loop) if isinstance(each, Apply))
    return *opening, *plan.parts.independent


class Sharing(ABC):
    """A way to run the independent parts of a batch's iterations."""

    arrangement = Arrangement.PLAIN
    lanes = 1
    grain = 1
    """What a core's iterations should be a multiple of."""

    def __init__(self, plan: Plan, statements: tuple[ir.Statement, ...]) -> None:
        """The statements are those of `iteration_of`, or others that do the same."""
        self.plan, self.out, self.cannot_fail = plan, plan.bounds.out, plan.cannot_fail
        self.statements, self.proven = statements, proven_indices(plan, statements)
        self.is_possible = self.out.all(dict.fromkeys(self.proven.values()))
        """The condition on which those indices need no checks."""

    @abstractmethod
    def emit(self, batch: Batch) -> Value:
        """Emit a batch's independent parts, and return what a `Parallel` statement gives."""


class Iteration(Unsaved):
    """Copies an iteration for a core: with the marks that undoing needs, and with fewer checks."""

    def __init__(self, sharing: Sharing, batch: Batch) -> None:
        super().__init__(sharing.out)
        self._proven, self._snapshots = sharing.proven, batch.snapshots

    def statement(self, statement: ir.Statement) -> None:
        self._snapshots.mark(statement, self)
        if isinstance(statement, ir.Index) and statement in self._proven:
            self.bind([statement.result], [self.renamed(statement.value)])
        else:
            super().statement(statement)
