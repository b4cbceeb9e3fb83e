"""Exact reductions that pass through a loop's inner loops and branches, taken out of them.

Each iteration reduces its own values from a neutral one, and only its last step joins the result to
what the loop carries. `sums` and `selections` find the variables that allow it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from abreast.ir import ops
from abreast.ir.kernel.nodes import FALSE, TRUE, Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import exits_of
from abreast.ir.program.builder import Builder
from abreast.ir.types import BOOL
from abreast.transforms.parallel.distribution import Unsaved
from abreast.transforms.parallel.predication import predicated
from abreast.transforms.parallel.selections import Choice, Flow, Selection
from abreast.transforms.parallel.sums import is_a_sum
from abreast.transforms.parallel.tags import Tags
from abreast.transforms.stretches import opening_of


class Version(NamedTuple):
    """A loop that does what the user's does."""

    loop: ir.For
    holds: Value = TRUE
    """The condition on which it does."""
    settled: tuple[tuple[int, Const], ...] = ()
    """It does so only once the variables at these positions have these values, which they keep."""
    is_regrouped: bool = False


def regrouped(out: Builder, loop: ir.For, may_settle: bool) -> Version | None:
    """A loop with its reductions apart."""
    params = loop.head.params
    if exits_of(loop.body) != {loop.head}:
        return None
    sums = [x for x in params if isinstance(x, Var) and is_a_sum(loop, x)]
    if len(sums) < len(params) and _passed_through_loops(loop):
        tags = Tags(loop)
        if found := _with_selections(out, loop, sums, tags, {}):
            return found
        settled = tags.settled() if may_settle else {}
        if settled and (found := _with_selections(out, loop, sums, tags, settled)):
            return found
    return Version(whole, is_regrouped=True) if (whole := _apart(out, loop, sums, [])) else None


def _with_selections(
    out: Builder, loop: ir.For, sums: Sequence[Var], tags: Tags, settled: Mapping[Any, Const]
) -> Version | None:
    """The version in which nothing is left to pass through the inner loops, if there is one."""
    if not (simpler := predicated(out, loop, tags, settled)):
        return None
    params, flow, nested = loop.head.params, Flow(simpler), _passed_through_loops(simpler)
    found, sums = flow.selections(), [x for x in sums if is_a_sum(simpler, x)]
    chosen = {x for each in found for x in (each.key, *each.followers)}
    through = {x for x, versions in flow.versions.items() if not nested.isdisjoint(versions)}
    if not (through & chosen and through <= chosen.union(sums)):
        return None
    whole = _apart(out, simpler, [x for x in sums if x not in chosen], found)
    tests = (out.any(out.equal(x, tag) for tag in each) for x, each in tags.assumed.items())
    ends = tuple((position, settled[x]) for position, x in enumerate(params) if x in settled)
    return Version(whole, out.all(tests), ends, is_regrouped=True) if whole else None


def _passed_through_loops(loop: ir.For) -> set[object]:
    """The results of the inner loops, and of the statements that have loops inside."""
    return {
        param
        for each in ir.walk(loop.body.statements)
        if isinstance(each, ir.Control)
        and any(isinstance(x, ir.Loop | ir.For | ir.Nest) for x in ir.walk((each,)))
        for param in ir.label_of(each).params
    }


def _apart(
    out: Builder, loop: ir.For, sums: Sequence[Var], selections: Sequence[Selection]
) -> ir.For | None:
    """A body that has a `continue` becomes one scope, and then the loop may carry nothing else."""
    opening, params = opening_of(loop), loop.head.params
    rest = ir.Block(loop.body.statements[len(opening) :], loop.body.exit)
    zeroed = [*sums, *(x for each in selections for x in each.followers)]
    neutral = {x: Const.of(0, x.type) for x in zeroed}
    neutral |= {each.key: each.rule.neutral(each.key.type) for each in selections}
    is_straight = not exits_of(ir.Block(rest.statements, None))
    if not (neutral if is_straight else len(neutral) == len(params)):
        return None
    copier = _Flagging(out, selections)

    def iteration() -> ir.Jump:
        out.statements += opening
        flagged = copier.with_flags(loop.head, params)
        done = None if is_straight else copier.label(loop.head)
        copier.names |= neutral | dict.fromkeys(flagged[len(params) :], FALSE)
        if done:
            out.emit(ir.Scope(copier.block(rest), done))
        else:
            copier.statements(rest.statements)
        passed = () if done else copier.with_flags(loop.head, cast(ir.Jump, rest.exit).values)
        own: dict[Any, Any] = dict(
            zip(flagged, done.params if done else copier.renamed(passed), strict=True)
        )
        for total in sums:
            out.check(out.negated(out.apply(ops.ADD_OVERFLOWS, total, own[total])))
            own[total] = out.add(total, own[total])
        for key, followers, rule, _, heeds_nans in selections:
            if heeds_nans:
                out.check(out.equal(key, key))
            takes = out.all([own.get(copier.flags.get(key), TRUE), rule.takes(out, key, own[key])])
            own |= {x: out.select(takes, own[x], x) for x in (key, *followers)}
        return ir.Jump(loop.head, tuple(own[param] for param in params))

    return replace(loop, body=out.block(iteration))


class _Flagging(Unsaved):
    """Copies an iteration, with a flag beside each key that says whether it has taken anything.

    A strict rule needs none. A candidate that is a NaN fails a check, if the rule cannot serve it.
    """

    def __init__(self, out: Builder, selections: Sequence[Selection]) -> None:
        super().__init__(out)
        self._versions = {x: y for each in selections for x, y in each.versions.items()}
        self._ordered = {x for each in selections if each.heeds_nans for x in each.versions}
        lenient = (x for each in selections if not each.rule.is_strict for x in each.versions)
        self.flags: dict[Any, Var] = {version: Var(BOOL) for version in lenient}

    def with_flags(self, label: ir.Label, values: Sequence[Any]) -> tuple[Any, ...]:
        pairs = zip(label.params, values, strict=True)
        return *values, *(self._flag(value) for param, value in pairs if param in self.flags)

    def _flag(self, value: Value) -> Value:
        return self.flags.get(value, TRUE)

    def label(self, label: ir.Label) -> ir.Label:
        self.names[label] = copy = super().label(ir.Label(self.with_flags(label, label.params)))
        return copy

    def block(self, block: ir.Block) -> ir.Block:
        if exit := block.exit:
            exit = ir.Jump(exit.target, self.with_flags(exit.target, exit.values))
        return super().block(ir.Block(block.statements, exit))

    def statement(self, statement: ir.Statement) -> None:
        out = self.out
        if isinstance(statement, ir.Loop | ir.For):
            statement = replace(
                statement, initial=self.with_flags(statement.head, statement.initial)
            )
        super().statement(statement)
        for name in ir.defined(statement):
            if not (isinstance(name, Var) and isinstance(made := self._versions.get(name), Choice)):
                continue
            if name in self.flags and isinstance(statement, Apply):
                flags = made.condition, self._flag(made.then), self._flag(made.otherwise)
                self.names[self.flags[name]] = out.select(*self.renamed(flags))
            if name in self._ordered:
                for new in self.renamed(tuple(x for x in made[1:] if x not in self._versions)):
                    out.check(out.equal(new, new))
