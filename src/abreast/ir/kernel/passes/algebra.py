"""Identities between ops. Each keeps every bit of the result, and says when it holds.

A rule is given the operands of one op, with any constant of a commutative op on the right, and
returns something better or None.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.analyses.facts import Facts
from abreast.ir.kernel.nodes import Const, Value
from abreast.ir.types import BOOL, F32, F64, Type


class Term(NamedTuple):
    """An op that is still to be applied. Its result has the type of the one that it replaces."""

    op: ops.Op
    args: tuple[Value, ...]


Args = tuple[Value, ...]
Rule = Callable[[Args, Type, Facts], Value | Term | None]


def drop_zero(args: Args, type: Type, facts: Facts) -> Value | None:
    """x + 0 is x for integers only: -0.0 + 0.0 is 0.0."""
    match args:
        case (x, Const(0)) if not type.is_float:
            return x
    return None


def drop_one(args: Args, type: Type, facts: Facts) -> Value | None:
    match args:
        case (x, Const(1)):
            return x
    return None


def absorb_into_zero(args: Args, type: Type, facts: Facts) -> Value | None:
    """x * 0 is 0 for integers only: inf * 0 is nan."""
    match args:
        case (_, Const(0) as zero) if not type.is_float:
            return zero
    return None


def settle_logic(identity: bool) -> Rule:
    """The rule that folds `and` or `or` of a bool and a constant."""

    def rule(args: Args, type: Type, facts: Facts) -> Value | None:
        match args:
            case (x, Const(value) as constant) if type is BOOL:
                return x if value == identity else constant
        return args[0] if args[0] is args[1] else None

    return rule


def cancel_negations(args: Args, type: Type, facts: Facts) -> Value | None:
    match facts.definitions.get(args[0]):
        case (ops.NOT, (x,), _):
            return x
    return None


def settle_select(args: Args, type: Type, facts: Facts) -> Value | Term | None:
    match args:
        case (Const(holds), a, b):
            return a if holds else b
        case (_, a, b) if a == b:
            return a
        case (condition, a, Const(False)) if type is BOOL:
            return Term(ops.AND, (condition, a))
        case (condition, Const(True), b) if type is BOOL:
            return Term(ops.OR, (condition, b))
    return None


def shorten_casts(args: Args, type: Type, facts: Facts) -> Value | Term | None:
    """Skip a cast that loses nothing on the way to another."""
    (x,) = args
    if x.type is type:
        return x
    match facts.definitions.get(x):
        case (ops.CAST, (first,), _) if _holds_exactly(x.type, first, facts):
            if not (x.type.is_float and type.is_integer):
                return Term(ops.CAST, (first,))
    return None


def _holds_exactly(type: Type, value: Value, facts: Facts) -> bool:
    if value.type.is_float:
        return type is F64
    low, high = facts.interval(value)
    if type.is_float:
        return max(-low, high) <= 2 ** (24 if type is F32 else 53)
    return type.min <= low and high <= type.max


def multiply_by_exact_reciprocal(args: Args, type: Type, facts: Facts) -> Term | None:
    """x / 2**n is x * 2**-n for a modest n: both round alike."""
    match args:
        case (x, Const(divisor)) if 2.0**-100 < abs(divisor) < 2.0**100:
            if abs(math.frexp(divisor)[0]) == 0.5:
                return Term(ops.MULTIPLY, (x, Const(1 / divisor, type)))
    return None


def divide_by_shifting(args: Args, type: Type, facts: Facts) -> Term | None:
    """x // 2**n is an arithmetic shift, which rounds down as // does."""
    match args:
        case (x, Const(int(divisor))) if divisor > 0 and divisor.bit_count() == 1:
            return Term(ops.SHIFT_RIGHT, (x, Const(divisor.bit_length() - 1, type)))
    return None


def take_remainder_by_masking(args: Args, type: Type, facts: Facts) -> Term | None:
    """x % 2**n is the low bits of x, which have the divisor's sign, as % has."""
    match args:
        case (x, Const(int(divisor))) if divisor > 0 and divisor.bit_count() == 1:
            return Term(ops.AND, (x, Const(divisor - 1, type)))
    return None


RULES: dict[ops.Op, tuple[Rule, ...]] = {
    ops.ADD: (drop_zero,),
    ops.SUBTRACT: (drop_zero,),
    ops.MULTIPLY: (drop_one, absorb_into_zero),
    ops.DIVIDE: (multiply_by_exact_reciprocal,),
    ops.FLOOR_DIVIDE: (divide_by_shifting,),
    ops.REMAINDER: (take_remainder_by_masking,),
    ops.SHIFT_LEFT: (drop_zero,),
    ops.SHIFT_RIGHT: (drop_zero,),
    ops.AND: (settle_logic(identity=True),),
    ops.OR: (settle_logic(identity=False), drop_zero),
    ops.XOR: (drop_zero,),
    ops.NOT: (cancel_negations,),
    ops.SELECT: (settle_select,),
    ops.CAST: (shorten_casts,),
}
