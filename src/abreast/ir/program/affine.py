"""Integers as sums of multiples of others, which is how indices and lengths are compared.

The identities hold even where the arithmetic wraps.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.analyses.facts import Expression
from abreast.ir.kernel.nodes import Apply, Const, Value, Var
from abreast.ir.program.nodes import Statement, walk
from abreast.ir.types import I64

_MAX_TERMS = 8
_MAX_FACTOR = 2**32


class Affine(NamedTuple):
    terms: Mapping[Var, int]
    constant: int = 0

    def plus(self, other: Affine, times: int = 1) -> Affine:
        terms = dict(self.terms)
        for value, factor in other.terms.items():
            terms[value] = terms.get(value, 0) + times * factor
        kept = {value: factor for value, factor in terms.items() if factor}
        return Affine(kept, self.constant + times * other.constant)

    def minus(self, other: Affine) -> Affine:
        return self.plus(other, -1)

    def factor(self, value: Var) -> int:
        return self.terms.get(value, 0)

    def without(self, *values: Var) -> Affine:
        return Affine({x: n for x, n in self.terms.items() if x not in values}, self.constant)

    @property
    def key(self) -> tuple[frozenset[tuple[Var, int]], int]:
        return frozenset(self.terms.items()), self.constant


ZERO = Affine({})


class AffineForms:
    """The affine form of each integer. What is no sum or constant multiple is its own term."""

    def __init__(self, statements: tuple[Statement, ...] = ()) -> None:
        self._forms: dict[Var, Affine] = {}
        self.learn(statements)

    def learn(self, statements: tuple[Statement, ...]) -> None:
        for each in walk(statements):
            if isinstance(each, Apply):
                self.define(each.result, self.of_expression((each.op, each.args, each.result.type)))

    def define(self, value: Var, form: Affine | None) -> None:
        if form:
            self._forms[value] = form

    def __call__(self, value: Value) -> Affine:
        if isinstance(value, Const):
            return Affine({}, value.value)
        return self._forms.get(value) or Affine({value: 1})

    def of_expression(self, expression: Expression) -> Affine | None:
        match expression:
            case (_, _, type) if type is not I64:
                return None
            case (ops.ADD, (a, b), _):
                form = self(a).plus(self(b))
            case (ops.SUBTRACT, (a, b), _):
                form = self(a).minus(self(b))
            case (ops.NEGATE, (a,), _):
                form = ZERO.minus(self(a))
            case (ops.MULTIPLY, (a, Const(times)) | (Const(times), a), _):
                form = ZERO.plus(self(a), times)
            case _:
                return None
        is_modest = all(abs(factor) < _MAX_FACTOR for factor in form.terms.values())
        fits = is_modest and len(form.terms) <= _MAX_TERMS and abs(form.constant) < 2**62
        return form if fits else None
