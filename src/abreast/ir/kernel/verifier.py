"""The rules of well-formed IR, checked between passes when `verify` is set."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.errors import InternalError
from abreast.ir import ops
from abreast.ir.kernel.nodes import (
    MAX_DETAILS,
    Apply,
    Assume,
    Atomic,
    Block,
    Buffer,
    Check,
    Function,
    If,
    Jump,
    Label,
    Load,
    Loop,
    Region,
    Statement,
    Store,
    Value,
    Var,
    WarpOp,
    operands,
    results,
)
from abreast.ir.kernel.printer import show
from abreast.ir.types import BOOL, I64, U32, Type


def verify(function: Function) -> None:
    """Raise `InternalError` unless the function is well scoped and well typed."""
    _Verifier(function).block(function.body, set(function.params), {function.done})


class _Verifier:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.defined: set[Var] = set()

    def require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise InternalError(f"ill-formed IR: {rule}\n{show(self.function)}")

    def define(self, values: Sequence[Var], visible: set[Var | Buffer]) -> None:
        self.require(self.defined.isdisjoint(values), "a value is assigned twice")
        self.defined.update(values)
        visible.update(values)

    def use(self, user: Statement | Jump, visible: set[Var | Buffer]) -> None:
        used = [value for value in operands(user) if isinstance(value, Var)]
        self.require(visible.issuperset(used), "a value is used where it is not visible")

    def typed(self, values: Sequence[Value], types: Sequence[Type], what: str) -> None:
        self.require([v.type for v in values] == list(types), f"{what} must be {list(types)}")

    def block(self, block: Block, outer: set[Var | Buffer], labels: set[Label]) -> None:
        visible = set(outer)
        for statement in block.statements:
            self.use(statement, visible)
            self.statement(statement, visible)
            if isinstance(statement, Region):
                inside = set(visible)
                if isinstance(statement, Loop):
                    self.define(statement.head.params, inside)
                for inner in statement.blocks():
                    self.block(inner, inside, labels.union(statement.labels()))
            self.define(results(statement), visible)
        if exit := block.exit:
            self.use(exit, visible)
            self.require(exit.target in labels, "a jump goes to no enclosing region")
            self.typed(exit.values, [p.type for p in exit.target.params], "a jump's values")

    def statement(self, statement: Statement, visible: set[Var | Buffer]) -> None:
        match statement:
            case Apply():
                self.require(_well_typed(statement), f"{statement.op} is given the wrong types")
            case (
                Load(buffer=buffer, index=index)
                | Store(buffer, index)
                | Atomic(_, _, buffer, index)
            ):
                values = (*results(statement), *operands(statement)[1:])
                known = buffer in visible or buffer.space != "global"
                self.require(known, "a global buffer is not a parameter")
                self.typed([index], [I64], "an index")
                self.typed(values, [buffer.element] * len(values), "a buffer's elements")
            case Check(condition, _, details):
                self.typed([condition], [BOOL], "a condition")
                self.typed(details, [I64] * min(len(details), MAX_DETAILS), "a check's details")
            case WarpOp([result], "shuffle", args):
                self.typed(args, [result.type, U32], "a shuffle's value and lane")
            case WarpOp(_, "ballot", [condition]) | If(condition) | Assume(condition):
                self.typed([condition], [BOOL], "a condition")
            case Loop(initial, head):
                self.typed(initial, [p.type for p in head.params], "a loop's initial values")


def _well_typed(apply: Apply) -> bool:
    op, result, types = apply.op, apply.result.type, [arg.type for arg in apply.args]
    if len(types) != len(op.operands) or not all(map(frozenset.__contains__, op.operands, types)):
        return False
    if op.typing:
        return op.typing(types) is result
    return result is not BOOL and (op is ops.CAST or types[0].bits == result.bits)
