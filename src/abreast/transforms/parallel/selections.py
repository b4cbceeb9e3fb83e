"""Variables that keep one of the values offered to them: extrema, their positions, and flags.

    if d < best:            `best` is the *key*, whose rule decides whether a candidate is taken.
        best, at = d, j     `at` is a *follower*, which changes just when the key does.

Each iteration can then choose among its own candidates, and offer only the winner to the loop's
variables. Nothing is computed from the values, so signed zeros and first positions are kept.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.nodes import FALSE, TRUE, Apply, Const, Value, Var, folded
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import jumps_in
from abreast.ir.program.builder import Builder
from abreast.ir.types import BOOL, Type
from abreast.transforms.parallel.predication import results_of

_LOGIC = ops.AND, ops.OR, ops.NOT, ops.SELECT
_COMPARISONS = ops.LESS, ops.LESS_EQUAL, ops.EQUAL, ops.NOT_EQUAL
_SPECULABLE = Apply | ir.Evaluate | ir.Check | ir.Index | ir.Read | ir.If | ir.Scope
_MAX_OTHER_TESTS = 3


class Rule(NamedTuple):
    """When a key takes a candidate."""

    takes: Callable[[Builder, Value, Value], Value]
    """Given the key and the candidate."""
    begins_high: bool
    """Whether it is the greatest value, and not the least, that refuses no candidate of use."""
    is_strict: bool = False
    """Whether that value is never taken as a candidate."""

    def neutral(self, type: Type) -> Const:
        low, high = (-math.inf, math.inf) if type.is_float else (type.min, type.max)
        return Const.of(high if self.begins_high else low, type)


_LAST = Rule(lambda out, key, new: TRUE, False)
_OF_FLAGS = (
    Rule(lambda out, key, new: out.negated(key), False),
    Rule(lambda out, key, new: key, True),
)
_OF_NUMBERS = (
    Rule(lambda out, key, new: out.less(new, key), True, is_strict=True),
    Rule(lambda out, key, new: out.less(key, new), False, is_strict=True),
    Rule(lambda out, key, new: out.at_most(new, key), True),
    Rule(lambda out, key, new: out.at_most(key, new), False),
)


class Choice(NamedTuple):
    """A value that is one of two, whether by a select, by a branch, or by `and` or `or`."""

    condition: Value
    then: Value
    otherwise: Value


Versions = Mapping[Value, Choice | Sequence[Any]]
"""The values that a variable has in an iteration, and what each is chosen or passed from."""


class Selection(NamedTuple):
    key: Var
    followers: list[Var]
    rule: Rule
    versions: Versions
    """Those of the key."""
    heeds_nans: bool
    """Whether the rule is the program's only where neither value is a NaN."""


class Flow:
    """How the values of a loop's variables pass through its body."""

    def __init__(self, loop: ir.For) -> None:
        self._inside = [*ir.walk(loop.body.statements)]
        self._steps: dict[Value, Apply] = {
            x.result: x for x in self._inside if isinstance(x, Apply)
        }
        self._labels: dict[Value, ir.Label] = {}
        self._sources: dict[Any, Any] = {}
        for label, values in jumps_in(loop.body):
            for param, value in zip(label.params, values, strict=True):
                if isinstance(param, Var):
                    self._labels[param] = label
                    self._sources.setdefault(param, []).append(value)
        self._passed = [(x, y) for x, values in self._sources.items() for y in values]
        for each in self._inside:
            if isinstance(each, ir.If) and (pairs := results_of(each)):
                choices = (Choice(each.condition, *pair) for pair in pairs)
                self._sources.update(zip(each.done.params, choices, strict=True))
        self.versions = {x: self._versions(x) for x in loop.head.params if isinstance(x, Var)}

    def _versions(self, variable: Var) -> Versions:
        """The values that come from a variable's first, and lead to its next."""
        reached: dict[Value, Any] = {variable: self._sources.get(variable, [])}
        while more := {
            value: source
            for value in (*self._sources, *self._steps)
            if value not in reached
            and (source := self._source(value, reached))
            and any(x in reached for x in _inputs(source))
        }:
            reached |= more
        found, pending = {}, list[Value]([variable])
        while pending:
            if (value := pending.pop()) in reached and value not in found:
                found[value] = source = self._source(value, reached) or []
                pending += _inputs(source)
        return found

    def _source(self, value: Value, versions: Versions) -> Choice | Sequence[Any] | None:
        match self._steps.get(value):
            case Apply(_, ops.SELECT, args):
                return Choice(*args)
            case Apply(_, ops.AND | ops.OR as op, (a, b)) if value.type is BOOL:
                old, test = (a, b) if a in versions else (b, a)
                return Choice(test, TRUE, old) if op is ops.OR else Choice(test, old, FALSE)
        return self._sources.get(value)

    def selections(self) -> list[Selection]:
        return [*filter(None, map(self._selection, self.versions))]

    def _selection(self, key: Var) -> Selection | None:
        versions, everyones = self.versions[key], {x for y in self.versions.values() for x in y}
        tests: set[Value] = set()
        for step in self._steps.values():
            looks = any(x in tests or x in versions for x in step.args)
            if looks and step.result not in everyones:
                tests.add(step.result)
        deciding = tests.union(versions)
        followers = [
            other
            for other, own in self.versions.items()
            if other is not key
            and any(isinstance(x, Choice) and x.condition in deciding for x in own.values())
        ]
        group = [self.versions[x] for x in (key, *followers)]
        if not (
            all(len(own.keys() & self.versions.keys()) == 1 for own in group)
            and all(self._follows(x, key, self.versions[x], versions, set()) for x in followers)
            and self._is_private(group, tests)
        ):
            return None
        rules = {*self._rules(versions, deciding.union(*group))}
        if len({rule for rule, _ in rules}) != 1 or not (rule := next(iter(rules))[0]):
            return None
        return Selection(key, followers, rule, versions, any(nans for _, nans in rules))

    def _follows(
        self, value: Value, leader: Value, own: Versions, leaders: Versions, seen: set[object]
    ) -> bool:
        """Whether a version of a follower is chosen just as one of the key is."""
        if value not in own or leader not in leaders:
            return value not in own and leader not in leaders
        if (value, leader) in seen:
            return True
        seen.add((value, leader))
        a, b = own[value], leaders[leader]
        if isinstance(a, Choice) or isinstance(b, Choice):
            is_alike = type(a) is type(b) and a[0] == b[0]
        else:
            is_alike = self._labels.get(value) is self._labels.get(leader)
        pairs = zip(_inputs(a), _inputs(b), strict=True)
        return is_alike and all(self._follows(x, y, own, leaders, seen) for x, y in pairs)

    def _is_private(self, group: Sequence[Versions], tests: set[Value]) -> bool:
        """Whether nothing but some variables' own choices depends on them."""
        members = {value for own in group for value in own}
        secret = members | tests
        live = {value for _, value in self._passed}.union(*map(ir.used, self._inside))

        def is_harmless(statement: ir.Statement) -> bool:
            if isinstance(statement, ir.If):
                results = live.intersection(statement.done.params)
                return results <= members and _offers(statement, group[0])
            if isinstance(statement, ir.For):
                return statement.count not in secret
            is_own = isinstance(statement, Apply) and statement.result in secret
            return is_own or isinstance(statement, ir.Loop | ir.Checkpoint)

        offered = (x for own in group for y in own.values() for x in _inputs(y) if x not in own)
        return (
            secret.isdisjoint(offered)
            and all(param in members for param, value in self._passed if value in secret)
            and all(is_harmless(x) for x in self._inside if not secret.isdisjoint(ir.used(x)))
        )

    def _rules(
        self, versions: Versions, deciding: set[Value]
    ) -> Iterator[tuple[Rule | None, bool]]:
        """The rule at each place where a key may change, and whether NaNs break it there."""
        for source in versions.values():
            fresh = [x for x in _inputs(source) if x not in versions]
            if not (isinstance(source, Choice) and source.condition in deciding):
                yield from [(_LAST, False)] * len(fresh)
            elif len(fresh) != 1:
                yield None, False
            else:
                yield from self._rules_at(source, versions, deciding)

    def _rules_at(
        self, choice: Choice, versions: Versions, deciding: set[Value]
    ) -> Iterator[tuple[Rule | None, bool]]:
        """Find a rule by its truth table, for each answer to the tests that ignore the key."""
        on_true = choice.otherwise in versions
        new, old = choice[1:] if on_true else choice[:0:-1]
        steps, others, pending = set[Value](), dict[Value, None](), [choice.condition]
        while pending:
            if (value := pending.pop()) in (old, new):
                continue
            step = None if value in versions else self._steps.get(value)
            matters = step and (value in deciding or {*step.args} == {new})
            if step and matters and value.type is BOOL and step.op in (*_LOGIC, *_COMPARISONS):
                steps.add(value)
                pending += step.args
            else:
                others[value] = None
        are_free = all(x.type is BOOL and x not in deciding for x in others)
        if not are_free or len(others) > _MAX_OTHER_TESTS:
            yield None, False
            return

        def takes(given: dict[Value, Any]) -> bool:
            for step in (x for x in self._steps.values() if x.result in steps):
                given[step.result] = folded(step.op, [given[x] for x in step.args], BOOL)
            return bool(given[choice.condition].value == on_true)

        samples = [Const.of(x, old.type) for x in (0, 1, *[math.nan] * old.type.is_float)]
        pairs = [*itertools.product(samples, repeat=2)]
        rules = _OF_FLAGS if old.type is BOOL else _OF_NUMBERS
        for answers in itertools.product((FALSE, TRUE), repeat=len(others)):
            known = dict(zip(others, answers, strict=True))
            table = {pair: takes(known | {old: pair[0], new: pair[1]}) for pair in pairs}
            if any(table.values()):
                yield _rule_of(table, rules)


def _offers(branch: ir.If, versions: Versions) -> bool:
    """Whether a branch only gives a key a candidate, and so may be taken more often than it was."""
    choices = [versions[x] for x in branch.done.params if isinstance(x, Var) and x in versions]
    if not (choices and isinstance(choice := choices[0], Choice)):
        return False
    keeping = branch.then if choice.then in versions else branch.otherwise
    return not keeping.statements and all(isinstance(x, _SPECULABLE) for x in ir.walk((branch,)))


def _rule_of(table: Mapping[Any, bool], rules: Sequence[Rule]) -> tuple[Rule | None, bool]:
    for rule in rules:
        wrong = [x for x, takes in table.items() if (rule.takes(Builder(), *x) == TRUE) != takes]
        if all(math.isnan(key.value + new.value) for key, new in wrong):
            return rule, bool(wrong)
    return None, False


def _inputs(source: Choice | Sequence[Any]) -> Sequence[Any]:
    return source[1:] if isinstance(source, Choice) else source
