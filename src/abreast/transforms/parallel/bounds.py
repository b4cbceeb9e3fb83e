"""The least and the greatest value of an integer in a loop nest, as they are known before it.

Inner counters are eliminated from the innermost outwards, each by the end of its range that makes
the value extreme. So `j` in `for j in range(i + 1, n)` is known to be below `n`, whatever `i` is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.nodes import Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import ZERO, Affine
from abreast.ir.program.boundary import SMALL, Array
from abreast.ir.program.builder import Builder, integer
from abreast.transforms.invariants import Invariants

_MAX_FACTOR, _MAX_TERMS = 2**10, 12
"""A form within these, whose terms are `SMALL`, is the same in 64 bits as in whole numbers."""
_MAX_STRIDE = 2**24
"""A product of two numbers within this is `SMALL`."""
_MAX_DEPTH = 8


class Span(NamedTuple):
    """The bounds of a value, wherever it is computed. They mean nothing unless `holds` is true."""

    low: Value
    high: Value
    holds: Value


class Lookup(NamedTuple):
    """The positions along an axis that an index array gives to a loop's iterations."""

    positions: Array
    holds: Value
    """Whether they are all different, and in range. If not, they may not have been computed."""


class _Limit(NamedTuple):
    """A term lies within each of some forms, or else only within the furthest of them."""

    forms: Sequence[Affine]
    is_within_each: bool = True


def wrapped(out: Builder, index: Value, extent: Value) -> Value:
    """The position of an index that may count from the end."""
    return out.select(out.less(index, 0), out.add(index, extent), index)


class Bounds(Invariants):
    """The bounds of a loop's integers. What they need is computed before the loop, in `out`."""

    def __init__(self, out: Builder, loop: ir.For) -> None:
        super().__init__(out, loop)
        self.lookups: dict[Value, Lookup] = {}
        """For the indices that are read from arrays, if those have been inspected."""
        self._ends = integer(0), out.subtract(loop.count, 1)
        self._taken_as_small = {loop.count: None}
        self._definitions: dict[Value, Apply | ir.Index] = {}
        self._counts: dict[Value, Value] = {}
        for each in ir.walk(loop.body.statements):
            if isinstance(each, Apply | ir.Index) and each.result in self._varying:
                self._definitions[each.result] = each
            elif isinstance(each, ir.For):
                self._counts[each.counter] = each.count
            elif isinstance(each, ir.Nest):
                self._counts.update(zip(each.formula.indices, each.formula.shape, strict=True))

    def _hoisted(self, statement: ir.Statement) -> bool:
        """An index's position is invariant too, wherever its check has passed."""
        if isinstance(statement, ir.Index):
            value, extent = self.before(statement.value), self.before(statement.extent)
            if value and extent:
                self._before.bind([statement.result], [wrapped(self.out, value, extent)])
                return True
        return super()._hoisted(statement)

    def unwrapped(self, value: Value) -> tuple[Affine, Value]:
        """A value's form, with indices taken not to count from the end, and whether none does."""
        form, holds = self.out.forms(value), self.out.all([])
        for term, factor in form.terms.items():
            if isinstance(index := self._definitions.get(term), ir.Index):
                given, is_plain = self.unwrapped(index.value)
                if span := self.span(given):
                    form = form.without(term).plus(given, factor)
                    tests = holds, is_plain, span.holds, self.out.at_most(0, span.low)
                    holds = self.out.all(tests)
        return form, holds

    def span(self, form: Affine, ends: tuple[Value, Value] | None = None) -> Span | None:
        """A form's bounds, over the whole loop or between two `ends` of its counter."""
        tests, ends = list[Value](), ends or self._ends
        low, high = (self._extreme(form, sign, ends, tests) for sign in (-1, 1))
        return Span(low, high, self.out.all(tests)) if low and high else None

    def highest(self, value: Value) -> Value | None:
        """The most that a value is likely to be. Nothing that must be right may rest on it."""
        return self.before(value) or self._extreme(self.out.forms(value), 1, self._ends, [])

    def are_exact(self) -> Value:
        """The condition on which none of the bounds so far has wrapped. All of them rest on it."""
        out, values = self.out, self._taken_as_small
        return out.all(x for y in values for x in (out.at_most(-SMALL, y), out.at_most(y, SMALL)))

    def _extreme(
        self, form: Affine, sign: int, ends: Sequence[Value], tests: list[Value], depth: int = 0
    ) -> Value | None:
        out, counter = self.out, self.loop.counter
        if depth > _MAX_DEPTH or not self._is_modest(form):
            return None
        if not (inner := [x for x in form.terms if x in self._varying and x is not counter]):
            step, rest = form.factor(counter), form.without(counter)
            terms = (out.multiply(self._before.renamed(x), n) for x, n in rest.terms.items())
            return out.add(*terms, out.multiply(ends[sign * step > 0], step), form.constant)
        factor = form.factor(term := max(inner, key=self._varying.__getitem__))
        if product := self.as_product(term):
            others = self._extreme(form.without(term), sign, ends, tests, depth + 1)
            own = self._of_product(*product, sign * factor, ends, tests)
            return out.add(others, out.multiply(own, factor)) if others and own else None
        limit = self._limit(term, sign * factor > 0, tests)
        found = [
            self._extreme(form.without(term).plus(each, factor), sign, ends, tests, depth + 1)
            for each in limit.forms
            if self._is_modest(each)
        ]
        known = [value for value in found if value]
        if not known or (len(known) < len(limit.forms) and not limit.is_within_each):
            return None
        pick = out.minimum if (sign > 0) == limit.is_within_each else out.maximum
        return pick(known[0], known[-1])

    def as_product(self, term: Var) -> tuple[Affine, Value] | None:
        """A term as a form of the loop's counter, times what is the same in all iterations."""
        match self._definitions.get(term):
            case Apply(_, ops.MULTIPLY, args):
                for moving, fixed in (args, args[::-1]):
                    rest = (form := self.out.forms(moving)).without(self.loop.counter)
                    if (stride := self.before(fixed)) and all(map(self.before, rest.terms)):
                        return form, stride
        return None

    def _of_product(
        self, form: Affine, stride: Value, sign: int, ends: Sequence[Value], tests: list[Value]
    ) -> Value | None:
        out = self.out
        if not (end := self._extreme(form, 1 if sign > 0 else -1, ends, tests)):
            return None
        pairs = (0, stride), (stride, _MAX_STRIDE), (-_MAX_STRIDE, end), (end, _MAX_STRIDE)
        tests += (out.at_most(*pair) for pair in pairs)
        return out.multiply(end, stride)

    def _is_modest(self, form: Affine) -> bool:
        """Whether a form's arithmetic cannot wrap, given that its terms are taken to be small."""
        self._taken_as_small |= dict.fromkeys(filter(None, map(self.before, form.terms)))
        is_short = len(form.terms) <= _MAX_TERMS and abs(form.constant) <= SMALL
        return is_short and all(abs(factor) <= _MAX_FACTOR for factor in form.terms.values())

    def _limit(self, term: Var, is_upper: bool, tests: list[Value]) -> _Limit:
        forms = self.out.forms

        def below(end: Value) -> _Limit:
            return _Limit([forms(end).plus(Affine({}, -1)) if is_upper else ZERO])

        if count := self._counts.get(term):
            return below(self._unclamped(count))
        match self._definitions.get(term):
            case ir.Index(_, _, extent):
                return below(extent)
            case Apply(_, ops.REMAINDER, (_, modulus)) if known := self.before(modulus):
                tests.append(self.out.less(0, known))
                return below(modulus)
            case Apply(_, ops.SELECT, (condition, a, b)):
                is_nearer = self._ordered(condition) == ((a, b) if is_upper else (b, a))
                return _Limit([forms(a), forms(b)], is_nearer)
        return _Limit([])

    def _ordered(self, condition: Value) -> tuple[Value, ...]:
        """The lesser and the greater of two values, if a condition says which they are."""
        match self._definitions.get(condition):
            case Apply(_, ops.LESS | ops.LESS_EQUAL, args):
                return args
        return ()

    def _unclamped(self, count: Value) -> Value:
        """`x` for `max(x, 0)`, since they are the same inside a loop of so many iterations."""
        match self._definitions.get(count):
            case Apply(_, ops.SELECT, (_, value, Const(0))):
                return value
        return count
