"""The two ways in which passes change a program: block by block, and by copying with new names."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from abreast.ir.kernel.nodes import Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.boundary import Array, Object
from abreast.ir.program.builder import Builder

T = TypeVar("T")
Forwarded = Callable[[Array, Sequence[Value]], Sequence[Value] | None]
"""Gives an element that is known without reading its array, and None for any other."""


def with_blocks(statement: ir.Statement, change: Callable[[ir.Block], ir.Block]) -> ir.Statement:
    if isinstance(statement, ir.If):
        then, otherwise = change(statement.then), change(statement.otherwise)
        return replace(statement, then=then, otherwise=otherwise)
    if isinstance(statement, ir.Scope | ir.Loop | ir.For | ir.Parallel):
        return replace(statement, body=change(statement.body))
    return statement


def rewrite_blocks(
    program: ir.Program, change: Callable[[ir.Block], Iterable[ir.Statement]]
) -> ir.Program:
    """Give each block new statements, the inner blocks first."""

    def visit(block: ir.Block) -> ir.Block:
        statements = tuple(with_blocks(each, visit) for each in block.statements)
        return ir.Block(tuple(change(ir.Block(statements, block.exit))), block.exit)

    return replace(program, body=visit(program.body))


def rewrite_statements(
    program: ir.Program, write: Callable[[Builder, ir.Statement], object]
) -> ir.Program:
    """Give each block the statements that `write` emits for its own, the inner blocks first."""
    forms = AffineForms(program.body.statements)

    def change(block: ir.Block) -> Iterable[ir.Statement]:
        out = Builder(forms)
        for statement in block.statements:
            write(out, statement)
        return out.statements

    return rewrite_blocks(program, change)


class Copier:
    """Writes copies of statements to a builder. Names from outside them stay, unless bound."""

    def __init__(self, out: Builder, forwarded: Forwarded = lambda array, indices: None) -> None:
        self.out, self._forwarded = out, forwarded
        self.names: dict[Any, Any] = {}

    def bind(self, old: Sequence[object], new: Sequence[object]) -> None:
        self.names.update(zip(old, new, strict=True))

    def nested(self, forwarded: Forwarded | None = None) -> Copier:
        """A plain copier that begins with this one's names, and keeps its own to itself."""
        inner = Copier(self.out, forwarded or self._forwarded)
        inner.names = dict(self.names)
        return inner

    def renamed(self, part: T) -> T:
        """Any part of the IR that defines nothing, with the names that now stand for its own."""
        copy: Any = part
        if type(part) is tuple:
            copy = tuple(map(self.renamed, copy))
        elif isinstance(part, Var | Array | Object | ir.Label):
            copy = self.names.get(part, part)
        elif fields := ir.fields_of(part):
            if part not in self.names or isinstance(part, ir.Jump):
                changes = {name: self.renamed(getattr(part, name)) for name in fields}
                self.names[part] = dataclasses.replace(copy, **changes)
            copy = self.names[part]
        result: T = copy
        return result

    def define(self, names: Sequence[ir.Name]) -> None:
        """Give new names to these, the scalars first, since the arrays' shapes may use them."""
        for name in sorted(names, key=lambda name: isinstance(name, Array)):
            if isinstance(name, Array):
                shape, strides = self.renamed((name.shape, name.strides))
                self.names[name] = replace(name, shape=shape, strides=strides)
            else:
                self.names[name] = replace(name)

    def label(self, label: ir.Label) -> ir.Label:
        self.define(label.params)
        self.names[label] = copy = ir.Label(self.renamed(label.params))
        return copy

    def block(self, block: ir.Block) -> ir.Block:
        def write() -> ir.Jump | None:
            self.statements(block.statements)
            return self.renamed(block.exit)

        return self.out.block(write)

    def statements(self, statements: Iterable[ir.Statement]) -> None:
        for statement in statements:
            self.statement(statement)

    def values(self, formula: ir.Formula, indices: Sequence[Value]) -> tuple[Value, ...]:
        """Compute a formula at one position."""
        self.bind(formula.indices, indices)
        self.statements(formula.statements)
        return self.renamed(formula.values)

    def formula(self, formula: ir.Formula) -> ir.Formula:
        shape = self.renamed(formula.shape)
        return self.out.formula(shape, lambda at: self.values(formula, at), formula.lines)

    def statement(self, statement: ir.Statement) -> None:
        out, renamed = self.out, self.renamed
        match statement:
            case Apply(result, op, args):
                self.names[result] = out.apply(op, *renamed(args), type=result.type)
            case ir.Evaluate(results, function, args):
                self.bind(results, out.evaluate(function, renamed(args)))
            case ir.Read(results, array, indices):
                array, indices = renamed(array), renamed(indices)
                self.bind(results, self._forwarded(array, indices) or out.read(array, indices))
            case ir.If(condition, then, otherwise, done):
                condition, done = renamed(condition), self.label(done)
                out.emit(ir.If(condition, self.block(then), self.block(otherwise), done))
            case ir.Scope(body, done):
                done = self.label(done)
                out.emit(replace(statement, body=self.block(body), done=done))
            case ir.Parallel(result, blocks, block, body, done, allowance):
                self.define([result, block])
                names, done = renamed((result, blocks, block)), self.label(done)
                out.emit(ir.Parallel(*names, self.block(body), done, renamed(allowance)))
            case ir.Loop(initial, head, body):
                out.emit(ir.Loop(renamed(initial), self.label(head), self.block(body)))
            case ir.For(count, counter, initial, head, body):
                count, initial, head = renamed(count), renamed(initial), self.label(head)
                self.names[counter] = counter = out.counter(count)
                out.varies(counter, *head.params)
                out.emit(ir.For(count, counter, initial, head, self.block(body)))
            case _:
                if isinstance(statement, ir.Nest):
                    self.names[statement.formula] = self.formula(statement.formula)
                self.define(ir.defined(statement))
                out.emit(renamed(statement))
