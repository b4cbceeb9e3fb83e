"""Turn cheap branches into selects, by computing both sides.

Ops are total, so that is always safe. It pays because threads that disagree run both sides anyway.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from abreast.ir import ops
from abreast.ir.kernel.nodes import (
    FALSE,
    TRUE,
    Apply,
    Assume,
    Block,
    Function,
    If,
    Jump,
    Label,
    Loop,
    Scope,
    Value,
    walk,
)
from abreast.ir.kernel.rewriter import Rewriter


def flatten_branches(function: Function, max_cost: int = 16) -> Function:
    """If-convert the branches that cost at most `max_cost`, by default about a misprediction."""
    return _Flattener(max_cost).function(function)


def _is_pure_within(region: If | Scope | Loop, budget: int) -> bool:
    for part in walk(Block((region,), None)):
        if not isinstance(part, Apply | Assume | If | Scope | Jump):
            return False
        budget -= part.op.cost if isinstance(part, Apply) else 0
        if budget < 0:
            return False
    return True


class _Flattener(Rewriter):
    def __init__(self, max_cost: int) -> None:
        super().__init__()
        self.max_cost = max_cost
        self.arrivals: dict[Label, list[tuple[Value, tuple[Value, ...]]]] = defaultdict(list)
        """For each label, the condition under which each jump is taken, and its values."""

    def region(self, region: If | Scope | Loop) -> Sequence[Value]:
        if region.escapes() or not _is_pure_within(region, self.max_cost):
            return super().region(region)
        return self.predicate_region(region, TRUE)[1]

    def predicate_region(
        self, region: If | Scope | Loop, entered: Value
    ) -> tuple[Value, Sequence[Value]]:
        """Emit a region without branches, and return whether it completes, and its results."""
        apply = self.out.apply
        if isinstance(region, If):
            condition = self.value(region.condition)
            self.predicate(region.then, apply(ops.AND, entered, condition))
            self.predicate(region.otherwise, apply(ops.AND, entered, apply(ops.NOT, condition)))
        else:
            self.predicate(region.body, entered)
        if not (arrivals := self.arrivals.pop(region.done, None)):
            return FALSE, ()
        completed, values = arrivals.pop()
        for taken, chosen in reversed(arrivals):
            completed = apply(ops.OR, completed, taken)
            values = tuple(apply(ops.SELECT, taken, *p) for p in zip(chosen, values, strict=True))
        return completed, values

    def predicate(self, block: Block, reached: Value) -> None:
        for statement in block.statements:
            if isinstance(statement, If | Scope) and statement.escapes():
                reached, values = self.predicate_region(statement, reached)
                if not statement.completes():
                    return
                self.bind(statement.done.params, values)
            elif not isinstance(statement, Assume):
                self.statement(statement)
        if block.exit:
            self.arrivals[block.exit.target].append((reached, self.each(block.exit.values)))
