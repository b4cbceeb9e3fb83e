"""Whether a loop's iterations touch different elements, and whether any of them can fail.

Each answer is a condition on the actual bounds and addresses, which is often a constant. Two
accesses to one array are apart if they are along any one axis: either their ranges do not meet, or
they advance by the same step, which is longer than all that they cover within an iteration.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from abreast.ir.kernel.nodes import FALSE, ONE, TRUE, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import Affine
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import integer
from abreast.transforms.formulas import split_values, writes_each_once
from abreast.transforms.overlap import byte_range, meet
from abreast.transforms.parallel.bounds import Bounds

_MAX_PAIRS = 400


class Access(NamedTuple):
    array: Array
    indices: Sequence[Value]
    is_write: bool
    line: ir.Line | None


class Conflict(NamedTuple):
    """A write, and an access that another iteration may make to the same element."""

    write: Access
    other: Access


def accesses(statements: Sequence[ir.Statement], line: ir.Line | None = None) -> Iterator[Access]:
    for each in statements:
        if isinstance(each, ir.Read | ir.Write):
            yield Access(each.array, each.indices, isinstance(each, ir.Write), line or each.line)
        elif isinstance(each, ir.Nest):
            last = max(each.formula.lines, default=None)
            yield from accesses(each.formula.statements, last)
            if isinstance(each, ir.Assign | ir.Scatter):
                yield Access(each.array, split_values(each)[0], True, last)
        for block in ir.blocks(each):
            yield from accesses(block.statements, line)


class Dependences:
    def __init__(self, bounds: Bounds, aliasing: Aliasing) -> None:
        self._bounds, self._aliasing, self._out = bounds, aliasing, bounds.out
        self._own = ir.defined_within(bounds.loop.body.statements)

    def shared(self, statements: Sequence[ir.Statement]) -> list[Access]:
        """The different accesses to memory that an iteration has not allocated for itself."""
        forms, origins = self._out.forms, self._aliasing.origins
        distinct = {
            (x.array, x.is_write, *(forms(index).key for index in x.indices)): x
            for x in accesses(statements)
        }
        return [x for x in distinct.values() if not origins(x.array) <= self._own]

    def independence(self, writes: Sequence[Access], others: Sequence[Access]) -> Value | Conflict:
        """The condition on which no iteration writes what another accesses, or else a conflict."""
        pairs = itertools.product(writes, others)
        conflicts = [
            Conflict(*x) for x in pairs if self._aliasing.may_alias(x[0].array, x[1].array)
        ]
        if len(conflicts) > _MAX_PAIRS:
            return conflicts[0]
        tests = []
        for conflict in conflicts:
            tests.append(self._are_apart(*conflict))
            if tests[-1] == FALSE:
                return conflict
        return self._out.all(dict.fromkeys(tests))

    def of_parts(self, early: Sequence[Access], late: Sequence[Access]) -> Value | Conflict:
        """The same, where the `late` accesses are made in order, after all the `early` ones."""
        ours = self.independence([x for x in early if x.is_write], [*early, *late])
        if isinstance(ours, Conflict):
            return ours
        theirs = self.independence([x for x in late if x.is_write], early)
        return theirs if isinstance(theirs, Conflict) else self._out.all([ours, theirs])

    def _are_apart(self, a: Access, b: Access) -> Value:
        out = self._out
        if a.array in self._own or b.array in self._own:
            return FALSE
        if a.array is not b.array:
            return out.negated(meet(out, byte_range(out, a.array), byte_range(out, b.array)))
        return out.any(map(self._are_apart_along, a.indices, b.indices))

    def _are_apart_along(self, first: Value, second: Value) -> Value:
        if (lookup := self._bounds.lookups.get(first)) and lookup is self._bounds.lookups.get(
            second
        ):
            return lookup.holds
        (a, is_a), (b, is_b) = map(self._bounds.unwrapped, (first, second))
        tests = self._never_meet(a, b), self._cover_less_than_a_step(a, b)
        return self._out.all([is_a, is_b, self._out.any(tests)])

    def _never_meet(self, a: Affine, b: Affine) -> Value:
        out, first, second = self._out, self._bounds.span(a), self._bounds.span(b)
        if not (first and second) or a.key == b.key or self._is_near(a, b):
            return FALSE
        return out.all([first.holds, second.holds, out.negated(meet(out, first[:2], second[:2]))])

    def _is_near(self, a: Affine, b: Affine) -> bool:
        """Whether two moving indices are a fixed way apart, which only a short loop allows."""
        return bool(a.factor(self._bounds.loop.counter)) and not a.minus(b).terms

    def _cover_less_than_a_step(self, a: Affine, b: Affine) -> Value:
        out, bounds = self._out, self._bounds
        term, step = self._leading(a)
        if not step or a.factor(term) != b.factor(term):
            return FALSE
        first, second = (bounds.span(form.without(term)) for form in (a, b))
        if not (first and second and (moving := bounds.span(Affine({term: a.factor(term)})))):
            return FALSE
        if step == ONE and (first.low != first.high or second.low != second.high):
            return FALSE  # Or the loop would be parallel only where an inner one is trivial.
        reaches = (out.subtract(x.high, y.low) for x, y in ((first, second), (second, first)))
        is_narrow = out.all(out.less(reach, step) for reach in reaches)
        return out.all([first.holds, second.holds, moving.holds, is_narrow])

    def _leading(self, form: Affine) -> tuple[Var, Value | None]:
        """The term that moves an index from one iteration to the next, and how far it does."""
        counter = self._bounds.loop.counter
        for term, factor in form.terms.items():
            if (product := self._bounds.as_product(term)) and (step := product[0].factor(counter)):
                return term, self._out.multiply(product[1], abs(step * factor))
        return counter, integer(abs(form.factor(counter))) if form.factor(counter) else None

    def infallibility(self, statements: Sequence[ir.Statement]) -> Value:
        """The condition on which some of the loop's statements pass all their checks."""
        inside = (each for each in ir.walk(tuple(statements)) if ir.can_fail(each))
        return self._out.all(dict.fromkeys(map(self._passes, inside)))

    def _passes(self, statement: ir.Statement) -> Value:
        out, bounds = self._out, self._bounds
        match statement:
            case ir.Poll() | ir.Fold():
                return TRUE
            case ir.Check(condition):
                return bounds.before(condition) or FALSE
            case ir.Index(result) if result in bounds.lookups:
                return bounds.lookups[result].holds
            case ir.Index(_, value, extent):
                if (n := bounds.before(extent)) and (span := bounds.span(out.forms(value))):
                    is_inside = out.at_most(out.subtract(0, n), span.low), out.less(span.high, n)
                    return out.all([span.holds, *is_inside])
            case ir.Assign() | ir.Scatter() if not self._may_need_a_copy(statement):
                return TRUE
        return FALSE

    def _may_need_a_copy(self, nest: ir.Assign | ir.Scatter) -> bool:
        forms = self._out.forms
        place = nest.array, [*map(forms, split_values(nest)[0])]
        is_in_place = isinstance(nest, ir.Assign) or (
            not nest.combine and writes_each_once(nest, forms)
        )
        return any(
            not (is_in_place and (read.array, [*map(forms, read.indices)]) == place)
            for read in ir.reads(nest.formula)
            if self._aliasing.may_alias(read.array, nest.array)
        )
