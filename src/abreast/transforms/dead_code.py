"""Remove what nothing needs: values, arrays, and the checkpoints that nothing can leave by."""

from __future__ import annotations

from dataclasses import replace

from abreast.ir.kernel.nodes import Apply
from abreast.ir.program import nodes as ir
from abreast.ir.program.rewriter import with_blocks

_ONLY_COMPUTES = (
    Apply | ir.Read | ir.Allocate | ir.Alias | ir.Map | ir.Fold | ir.Reduce | ir.Scan | ir.Nonzero
)


def remove_dead_code(program: ir.Program) -> ir.Program:
    return replace(program, body=_Sweeper().block(program.body))


def pruned(formula: ir.Formula) -> ir.Formula:
    sweeper = _Sweeper()
    sweeper.live.update(ir.names_in(formula.values))
    return replace(formula, statements=sweeper.block(ir.Block(formula.statements, None)).statements)


def _only_computes(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.If):
        arms = ir.blocks(statement)
        stays = all(arm.exit and arm.exit.target is statement.done for arm in arms)
        return stays and all(_only_computes(each) for arm in arms for each in arm.statements)
    is_total = isinstance(statement, ir.Evaluate) and not ir.can_fail(statement)
    return is_total or isinstance(statement, _ONLY_COMPUTES)


class _Sweeper:
    """Removes dead statements, going backwards, and renames nothing."""

    def __init__(self) -> None:
        self.live: set[ir.Name] = set()
        self._needs_checkpoint = False

    def block(self, block: ir.Block) -> ir.Block:
        after, self._needs_checkpoint = self._needs_checkpoint, False
        self.live.update(ir.names_in(block.exit.values if block.exit else ()))
        kept = [x for each in reversed(block.statements) if (x := self._statement(each))]
        self._needs_checkpoint |= after
        return ir.Block(tuple(reversed(kept)), block.exit)

    def _statement(self, statement: ir.Statement) -> ir.Statement | None:
        if isinstance(statement, ir.Checkpoint):
            is_needed, self._needs_checkpoint = self._needs_checkpoint, False
            if not is_needed:
                return None
        elif self.live.isdisjoint(ir.defined(statement)) and _only_computes(statement):
            return None
        elif isinstance(statement, ir.Control):
            statement = with_blocks(statement, self.block)
        elif isinstance(statement, ir.Map):
            statement = self._without_dead_results(statement)
        elif isinstance(statement, ir.Nest):
            statement = replace(statement, formula=pruned(statement.formula))
        self._needs_checkpoint |= ir.can_fail(statement)
        self.live |= ir.used(statement)
        return statement

    def _without_dead_results(self, made: ir.Map) -> ir.Map:
        kept = {x: values for x, values in ir.values_by_result(made).items() if x in self.live}
        values = tuple(value for values in kept.values() for value in values)
        return ir.Map(tuple(kept), pruned(replace(made.formula, values=values)))
