"""Writing IR in the order in which it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from abreast.errors import InternalError
from abreast.ir.kernel.nodes import (
    FALSE,
    TRUE,
    Apply,
    Atomic,
    Block,
    Buffer,
    Check,
    Fault,
    If,
    Jump,
    Label,
    Load,
    Loop,
    Scope,
    Statement,
    Store,
    Update,
    Value,
    Var,
    WarpOp,
    WarpOperation,
    folded,
)
from abreast.ir.ops import Op
from abreast.ir.types import U32, Type
from abreast.span import Span


class Leave(Exception):
    """Ends the block being written here and now, so that nothing unreachable is ever written."""

    def __init__(self, exit: Jump | None) -> None:
        self.exit = exit


class Builder:
    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.span: Span | None = None

    def block(self, write: Callable[[], Jump | None]) -> Block:
        """Collect what `write` emits into a block, which ends in the jump that it returns."""
        outer, span, self.statements = self.statements, self.span, []
        try:
            try:
                exit = write()
            except Leave as leave:
                exit = leave.exit
            return Block(tuple(self.statements), exit)
        finally:
            self.statements, self.span = outer, span

    def apply(self, op: Op, *args: Value, type: Type | None = None) -> Value:
        """Emit an op, or fold it if its operands are constants. Conversions need `type`."""
        if op.typing:
            type = op.typing([arg.type for arg in args])
        if type is None:
            raise InternalError(f"{op} of {[arg.type for arg in args]} has no type", self.span)
        if constant := folded(op, args, type):
            return constant
        result = Var(type)
        self.statements.append(Apply(result, op, args, self.span))
        return result

    def load(self, buffer: Buffer, index: Value, count: int = 1) -> tuple[Var, ...]:
        results = tuple(Var(buffer.element) for _ in range(count))
        self.statements.append(Load(results, buffer, index, self.span))
        return results

    def store(self, buffer: Buffer, index: Value, values: Sequence[Value]) -> None:
        self.statements.append(Store(buffer, index, tuple(values), self.span))

    def atomic(self, update: Update, buffer: Buffer, index: Value, values: Sequence[Value]) -> Var:
        before = Var(buffer.element)
        self.statements.append(Atomic(before, update, buffer, index, tuple(values), self.span))
        return before

    def warp(self, operation: WarpOperation, *args: Value) -> tuple[Var, ...]:
        results = () if operation == "sync" else (Var(args[0].type if args[1:] else U32),)
        self.statements.append(WarpOp(results, operation, args, self.span))
        return results

    def check(self, condition: Value, fault: Fault, details: Sequence[Value] = ()) -> None:
        if condition != TRUE:
            self.statements.append(Check(condition, fault, tuple(details), self.span))
        if condition == FALSE:
            raise Leave(None)

    def jump_unless(self, condition: Value, jump: Jump) -> None:
        stays = Label()
        self.region(If(condition, Block((), Jump(stays)), Block((), jump), stays, self.span))

    def region(self, region: If | Scope | Loop) -> tuple[Value, ...]:
        """Emit a region and return its results. A scope that is not needed is dissolved."""
        match region:
            case Scope(Block(statements, exit) as body, done) if done not in body.early_targets():
                self.statements += statements
                if exit is None or exit.target is not done:
                    raise Leave(exit)
                return exit.values
            case Scope(Block((*before, Loop() as loop), None), done) if not loop.completes():
                if done not in Block(tuple(before), None).targets:
                    self.statements += before
                    region = replace(loop, done=done)
        self.statements.append(region)
        if not region.completes():
            raise Leave(None)
        return region.done.params
