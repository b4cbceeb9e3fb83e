"""Fold, share and prune, in one walk from the top.

Each of these feeds the others: a range decides a comparison, which drops a check or a branch,
which makes a label's parameter a constant. Doing them together needs no iteration.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

from abreast.ir.kernel.analyses.facts import Facts
from abreast.ir.kernel.analyses.intervals import Interval
from abreast.ir.kernel.analyses.trips import counted, counters_of
from abreast.ir.kernel.builder import Leave
from abreast.ir.kernel.nodes import (
    Assume,
    Block,
    Check,
    Const,
    Function,
    If,
    Jump,
    Label,
    Loop,
    Scope,
    Statement,
    Value,
    Var,
    results,
    walk,
)
from abreast.ir.kernel.passes.algebra import RULES, Term
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.ops import CAST, FLOOR_DIVIDE, LESS, NOT, QUOTIENT, REMAINDER, SELECT, Op
from abreast.ir.types import BOOL, I32, Type


def simplify(function: Function) -> Function:
    return _Simplifier().function(function)


class _Simplifier(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.facts = Facts()
        self.arrivals: dict[Var, list[tuple[Value, Interval]]] = defaultdict(list)
        self.hidden: set[Var] = set()
        """Values of blocks that have ended."""

    def value(self, value: Value) -> Value:
        value = super().value(value)
        if value.type is BOOL:
            return _pinned(self.facts.interval(value), BOOL) or value
        return value

    def apply(self, op: Op, args: tuple[Value, ...], type: Type) -> Value:
        if op.commutative and isinstance(args[0], Const):
            args = args[::-1]
        for rule in RULES.get(op, ()):
            better = rule(args, type, self.facts)
            if isinstance(better, Term):
                return self.apply(better.op, better.args, type)
            if better is not None:
                return better
        if narrow := self.narrowed(op, args, type):
            return self.apply(CAST, (self.apply(op, narrow, I32),), type)
        expression = (op, args, type)
        interval = None if type.is_float else self.facts.predict(expression)
        if interval and (constant := _pinned(interval, type)):
            return constant
        if known := self.facts.available.get(expression):
            return known
        result = super().apply(op, args, type)
        if isinstance(result, Var):
            self.facts.define(result, expression)
            if interval:
                self.facts.bound(result, interval)
        return result

    def narrowed(self, op: Op, args: tuple[Value, ...], type: Type) -> tuple[Value, ...]:
        """The operands of a division in 32 bits, if that will do. It is several times as fast.

        One by a constant is left until it is expanded, since other passes look for it.
        """
        divides = op in (FLOOR_DIVIDE, REMAINDER) and isinstance(args[1], Var)
        if not ((divides or op is QUOTIENT) and type.is_integer and type.bits == 64):
            return ()
        (a, b), limit = args, Const(I32.max, type)
        dividend, divisor = map(self.facts.interval, args)
        if dividend.low >= 0 <= divisor.low and dividend.high < I32.max < divisor.high:
            b = self.apply(SELECT, (self.apply(LESS, (b, limit), BOOL), b, limit), type)
        elif max(-dividend.low, dividend.high, -divisor.low, divisor.high) > I32.max:
            return ()
        return self.apply(CAST, (a,), I32), self.apply(CAST, (b,), I32)

    def statement(self, statement: Statement) -> None:
        super().statement(statement)
        if isinstance(statement, Check | Assume):
            self.facts.learn(self.value(statement.condition), True)

    def jump(self, jump: Jump) -> Jump:
        jump = super().jump(jump)
        for param, value in zip(jump.target.params, jump.values, strict=True):
            interval = Interval(0, 0) if value.type.is_float else self.facts.interval(value)
            self.arrivals[param].append((value, interval))
        return jump

    def block(self, block: Block, given: tuple[Value, bool] | None = None) -> Block:
        with self.facts.scope():
            if given:
                self.facts.learn(*given)
            return super().block(block)

    def region(self, region: If | Scope | Loop) -> Sequence[Value]:
        match region:
            case If():
                return self.branch(region)
            case Scope(body, done) if done not in body.early_targets():
                return self.dissolve(body, done)
            case Scope(body, done, span):
                done = self.label(done)
                return self.finish(Scope(self.block(body), done, span))
        return self.loop(region)

    def dissolve(self, block: Block, done: Label) -> Sequence[Value]:
        """Copy a block that reaches `done` only at its end, keeping what is learned in it."""
        done = self.label(done)
        exit = self.splice(block)
        if exit is None or exit.target is not done:
            raise Leave(exit)
        return exit.values

    def branch(self, branch: If) -> Sequence[Value]:
        condition, span = self.value(branch.condition), branch.span
        arms = {True: branch.then, False: branch.otherwise}
        if isinstance(condition, Const):
            return self.region(Scope(arms[condition.value], branch.done, span))
        for holds, arm in arms.items():
            if branch.done not in arm.targets:
                # This arm never comes back, so the other may follow the `if`, with its facts.
                self.leave_if(condition, holds, self.block(arm, (condition, holds)))
                return self.region(Scope(arms[not holds], branch.done, span))
        done = self.label(branch.done)
        then, otherwise = (self.block(arm, (condition, holds)) for holds, arm in arms.items())
        return self.finish(If(condition, then, otherwise, done, span))

    def leave_if(self, condition: Value, holds: bool, arm: Block) -> None:
        match arm:
            case Block((Check(Const(False), fault, details),)):
                stays = self.apply(NOT, (condition,), BOOL) if holds else condition
                self.out.check(stays, fault, details)
            case _:
                done = Label()
                stay = Block((), Jump(done))
                then, otherwise = (arm, stay) if holds else (stay, arm)
                self.finish(If(condition, then, otherwise, done, self.out.span))
        self.facts.learn(condition, not holds)

    def loop(self, loop: Loop) -> Sequence[Value]:
        """Simplify a loop. A parameter that no iteration changes is its initial value."""
        initial = self.each(loop.initial)
        head, done = self.label(loop.head), self.label(loop.done)
        repeats = [j for j in walk(loop.body) if isinstance(j, Jump) and j.target is loop.head]
        counters = counters_of(loop, repeats)
        for i, param in enumerate(loop.head.params):
            invariant = all(jump.values[i] is param for jump in repeats)
            self.values[param] = initial[i] if invariant else head.params[i]
            if param in counters:
                self.facts.bound(head.params[i], counted(self.facts.interval(initial[i])))
        self.hidden.update(head.params)
        body = self.block(loop.body)
        return self.finish(Loop(initial, head, body, done, loop.span, loop.is_open))

    def finish(self, region: If | Scope | Loop) -> Sequence[Value]:
        """Emit a region. A result that every jump gives the same outer value is that value."""
        self.hidden.update(v for b in region.blocks() for s in b.statements for v in results(s))
        pairs = zip(self.out.region(region), region.done.params, strict=True)
        return [self.settle(param) if given is param else given for given, param in pairs]

    def settle(self, param: Var) -> Value:
        values, intervals = zip(*self.arrivals.pop(param), strict=True)
        first: Value = values[0]
        if len(set(values)) == 1 and first not in self.hidden:
            return first
        if not param.type.is_float:
            self.facts.bound(param, functools.reduce(Interval.union, intervals))
        return param


def _pinned(interval: Interval, type: Type) -> Const | None:
    if interval.low != interval.high:
        return None
    return Const(bool(interval.low) if type is BOOL else interval.low, type)
