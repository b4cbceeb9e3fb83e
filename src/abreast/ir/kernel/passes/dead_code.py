"""Remove values that nothing needs, label parameters among them, and spent assumptions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from abreast.ir.kernel.nodes import (
    Apply,
    Assume,
    Block,
    Function,
    If,
    Jump,
    Label,
    Load,
    Loop,
    Region,
    Scope,
    Statement,
    Value,
    WarpOp,
    operands,
    results,
    walk,
)

T = TypeVar("T")


def remove_dead_code(function: Function) -> Function:
    sweeper = _Sweeper(_live_values(function), function.done)
    return replace(function, body=sweeper.block(function.body))


def _only_computes(part: Statement | Jump) -> bool:
    """Whether a statement does nothing but give its results. A loop also may never end."""
    if isinstance(part, If | Scope):
        inside = (each for block in part.blocks() for each in walk(block))
        harmless = (Apply, Load, Assume, If, Scope, Jump)
        return not part.escapes() and all(isinstance(each, harmless) for each in inside)
    return isinstance(part, Apply | Load | Assume) or (
        isinstance(part, WarpOp) and bool(part.results)
    )


def _live_values(function: Function) -> set[Value]:
    needs: dict[Value | None, list[Value]] = defaultdict(list)
    """What each value is computed from. Under None is what the function needs in any case."""

    def visit(block: Block, purpose: Sequence[Value | None]) -> None:
        for part in block.statements:
            users = results(part) if _only_computes(part) else purpose
            if isinstance(part, Loop):
                passes(part.initial, part.head)
            else:
                for user in users:
                    needs[user] += operands(part)
            if isinstance(part, Region):
                for inner in part.blocks():
                    visit(inner, users)
        if block.exit:
            passes(block.exit.values, block.exit.target)

    def passes(values: Sequence[Value], label: Label) -> None:
        for param, value in zip(label.params, values, strict=True):
            needs[param].append(value)

    visit(function.body, [None])
    live: set[Value] = set()
    pending = [*function.done.params, *needs[None]]
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            pending += needs[value]
    return live


class _Sweeper:
    """Renames nothing, so it shares the statements that it keeps."""

    def __init__(self, live: set[Value], returned: Label) -> None:
        self.live = live
        self.labels = {returned: returned}

    def needed(self, label: Label, items: Sequence[T]) -> tuple[T, ...]:
        return tuple(item for p, item in zip(label.params, items, strict=True) if p in self.live)

    def label(self, label: Label) -> Label:
        return self.labels.setdefault(label, Label(self.needed(label, label.params)))

    def block(self, block: Block) -> Block:
        statements = tuple(filter(None, map(self.statement, block.statements)))
        exit = block.exit
        if exit:
            exit = Jump(self.label(exit.target), self.needed(exit.target, exit.values))
        return Block(statements, exit)

    def statement(self, statement: Statement) -> Statement | None:
        match statement:
            case _ if self.live.isdisjoint(results(statement)) and _only_computes(statement):
                return None
            case If(condition, then, otherwise, done, span):
                return If(
                    condition, self.block(then), self.block(otherwise), self.label(done), span
                )
            case Scope(body, done, span):
                return Scope(self.block(body), self.label(done), span)
            case Loop(initial, head, body, done, span, is_open):
                initial, head = self.needed(head, initial), self.label(head)
                return Loop(initial, head, self.block(body), self.label(done), span, is_open)
        return statement
