"""Copying IR with new names: inlining as it stands, and the base of every pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.nodes import (
    Apply,
    Assume,
    Atomic,
    Barrier,
    Block,
    Buffer,
    Check,
    Fence,
    Function,
    If,
    Jump,
    Label,
    Load,
    Loop,
    Scope,
    Statement,
    Store,
    Value,
    Var,
    WarpOp,
    fresh,
)
from abreast.ir.ops import Op
from abreast.ir.types import Type


class Rewriter:
    """Writes a copy of what it visits to `out`. A pass overrides the parts that it changes."""

    def __init__(self, out: Builder | None = None) -> None:
        self.out = out or Builder()
        self.values: dict[Var, Value] = {}
        self.buffers: dict[Buffer, Buffer] = {}
        self.labels: dict[Label, Label] = {}

    def function(self, function: Function) -> Function:
        done = self.label(function.done)
        return Function(function.params, self.block(function.body), done)

    def value(self, value: Value) -> Value:
        return self.values.get(value, value) if isinstance(value, Var) else value

    def each(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(map(self.value, values))

    def bind(self, old: Sequence[Var], new: Sequence[Value]) -> None:
        self.values.update(zip(old, new, strict=True))

    def label(self, label: Label) -> Label:
        self.labels[label] = renamed = fresh(label.params)
        return renamed

    def block(self, block: Block) -> Block:
        return self.out.block(lambda: self.splice(block))

    def splice(self, block: Block) -> Jump | None:
        """Copy a block's statements into the block being written, and return its exit."""
        for statement in block.statements:
            self.out.span = statement.span
            self.statement(statement)
        return block.exit and self.jump(block.exit)

    def jump(self, jump: Jump) -> Jump:
        return Jump(self.labels[jump.target], self.each(jump.values))

    def apply(self, op: Op, args: tuple[Value, ...], type: Type) -> Value:
        return self.out.apply(op, *args, type=type)

    def address(self, buffer: Buffer, index: Value) -> tuple[Buffer, Value]:
        return self.buffers.get(buffer, buffer), self.value(index)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Apply(result, op, args):
                self.values[result] = self.apply(op, self.each(args), result.type)
            case Load(results, buffer, index):
                self.bind(results, self.out.load(*self.address(buffer, index), len(results)))
            case Store(buffer, index, values):
                self.out.store(*self.address(buffer, index), self.each(values))
            case Atomic(result, update, buffer, index, values):
                at = self.address(buffer, index)
                self.values[result] = self.out.atomic(update, *at, self.each(values))
            case Check(condition, fault, details):
                self.out.check(self.value(condition), fault, self.each(details))
            case Assume(condition):
                self.out.statements.append(replace(statement, condition=self.value(condition)))
            case WarpOp(results, operation, args):
                self.bind(results, self.out.warp(operation, *self.each(args)))
            case Barrier() | Fence():
                self.out.statements.append(statement)
            case _:
                self.bind(statement.done.params, self.region(statement))

    def region(self, region: If | Scope | Loop) -> Sequence[Value]:
        """Copy a region, and return what now stands for its results."""
        done, span = self.label(region.done), region.span
        match region:
            case If(condition, then, otherwise):
                condition = self.value(condition)
                region = If(condition, self.block(then), self.block(otherwise), done, span)
            case Scope(body):
                region = Scope(self.block(body), done, span)
            case Loop(initial, head, body):
                initial, new_head = self.each(initial), self.label(head)
                self.bind(head.params, new_head.params)
                region = Loop(initial, new_head, self.block(body), done, span, region.is_open)
        return self.out.region(region)


def inline(out: Builder, function: Function, args: Sequence[Value | Buffer]) -> Sequence[Value]:
    """Write the body of `function` to `out`, and return its results."""
    copier, span = Rewriter(out), out.span
    for param, arg in zip(function.params, args, strict=True):
        if isinstance(param, Buffer):
            assert isinstance(arg, Buffer)
            copier.buffers[param] = arg
        else:
            assert not isinstance(arg, Buffer)
            copier.values[param] = arg
    return copier.region(Scope(function.body, function.done, span))
