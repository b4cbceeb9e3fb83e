"""Python ints that pass 64 bits on their way to a `% m` or an `& mask`, as in hashes.

A sum, product or left shift is not checked where it is made, but where its whole value is needed.
A mask needs only the low bits, and a modulus only the residues of the operands.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from abreast.frontend.prelude import integers, python_operators
from abreast.frontend.tracing import flow, numbers, operators, ufuncs
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.operators import Operator
from abreast.frontend.tracing.values import INT64, UINT64, Known, Number, Value, Wide, python_number
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import I64, U64
from abreast.span import Span

_MAX_DEPTH = 6
_RING = {
    "+": (ops.ADD, ops.ADD_OVERFLOWS, integers.modular_sum),
    "-": (ops.SUBTRACT, ops.SUBTRACT_OVERFLOWS, integers.modular_difference),
    "*": (ops.MULTIPLY, ops.MULTIPLY_OVERFLOWS, integers.modular_product),
}
_BITWISE = {"^": ops.XOR, "|": ops.OR}


def operate(ctx: Context, op: Operator, left: Value, right: Value) -> Value:
    """A binary operator, whose operands and result may be `Wide`."""
    known = isinstance(left, Known) and isinstance(right, Known)
    if ctx.checks and not known and (result := _on_integers(ctx, op.symbol, left, right)):
        return result
    return ctx.operate(op, settled(ctx, left), settled(ctx, right))


def settled(ctx: Context, value: Value) -> Value:
    """The value, checked to fit in 64 bits if that was in doubt."""
    if not isinstance(value, Wide):
        return value
    here = ctx.span
    for overflows, place in value.overflows:
        ctx.span = place
        ctx.forbid(overflows, OverflowError, python_operators.TOO_LARGE)
    ctx.span = here
    return python_number(value.low)


def _on_integers(ctx: Context, symbol: str, left: Value, right: Value) -> Value | None:
    match symbol, right:
        case "%", Known(int(modulus)) if 0 < modulus <= 2**64 and modulus.bit_count() == 1:
            symbol, right = "&", Known(modulus - 1)
    if not (_is_integer(left) and _is_integer(right)):
        return None
    doubtful = any(isinstance(x, Wide) for x in (left, right))
    if symbol in _RING:
        return _combined(ctx, symbol, _widened(ctx, left), _widened(ctx, right))
    if symbol == "<<":
        return _shifted(ctx, _widened(ctx, left), settled(ctx, right))
    if symbol in _BITWISE and doubtful:
        a, b = _widened(ctx, left), _widened(ctx, right)
        low = ctx.apply(_BITWISE[symbol], a.low, b.low)
        return Wide(low, _either(a, b), None, 1 + max(a.depth, b.depth))
    if symbol == "&" and (doubtful or UINT64 in map(numbers.dtype_of, (left, right))):
        left, right = (right, left) if isinstance(left, Known) else (left, right)
        return _masked(ctx, _widened(ctx, left), numbers.number(ctx, settled(ctx, right)))
    if symbol == "%" and isinstance(left, Wide) and left.residue:
        return _reduced(ctx, left, left.residue, settled(ctx, right))
    return None


def _is_integer(value: Value) -> bool:
    match value:
        case Known(known):
            return type(known) is int and I64.min <= known <= U64.max
        case Number(weak=True, enum=None):
            return value.dtype.kind in "iu"
    return isinstance(value, Wide)


def _widened(ctx: Context, value: Value) -> Wide:
    if isinstance(value, Wide) and value.depth < _MAX_DEPTH:
        return value
    number = numbers.number(ctx, settled(ctx, value))
    low = numbers.cast(ctx, number.value, I64)
    overflows = [(ctx.apply(ops.LESS, low, ir.ZERO), ctx.span)] if number.dtype == UINT64 else []
    residue = functools.partial(ctx.run, integers.residue, Number(number.parts))
    return Wide(low, tuple(overflows), residue)


def _either(a: Wide, b: Wide) -> tuple[tuple[ir.Value, Span | None], ...]:
    return tuple(dict.fromkeys(a.overflows + b.overflows))


def _combined(ctx: Context, symbol: str, a: Wide, b: Wide) -> Wide:
    op, overflows, modular = _RING[symbol]

    def residue(modulus: Number) -> Value:
        assert a.residue and b.residue
        return ctx.run(modular, a.residue(modulus), b.residue(modulus), modulus)

    return Wide(
        ctx.apply(op, a.low, b.low),
        (*_either(a, b), (ctx.apply(overflows, a.low, b.low), ctx.span)),
        residue if a.residue and b.residue else None,
        1 + max(a.depth, b.depth),
    )


def _shifted(ctx: Context, a: Wide, count: Value) -> Wide:
    count = numbers.convert(ctx, count, INT64)
    ctx.forbid(ctx.apply(ops.LESS, count.value, ir.ZERO), ValueError, "negative shift count")
    low = numbers.number(ctx, ufuncs.compute(ctx, "left_shift", [Number((a.low,)), count]))
    back = numbers.number(ctx, ufuncs.compute(ctx, "right_shift", [low, count]))
    lost = ctx.apply(ops.NOT_EQUAL, back.value, a.low)
    return Wide(low.value, (*a.overflows, (lost, ctx.span)), None, a.depth + 1)


def _masked(ctx: Context, a: Wide, mask: Number) -> Value:
    """`a & mask`. Only a negative mask lets the high bits through."""
    low = ctx.apply(ops.AND, numbers.cast(ctx, a.low, mask.value.type), mask.value)
    if mask.dtype == UINT64 or (negative := ctx.apply(ops.LESS, mask.value, ir.ZERO)) == ir.FALSE:
        return python_number(low)
    overflows = tuple((ctx.apply(ops.AND, negative, each), at) for each, at in a.overflows)
    return Wide(low, overflows, None, a.depth + 1)


def _reduced(ctx: Context, a: Wide, residue: Callable[[Number], Value], modulus: Value) -> Value:
    def by_residues() -> Value:
        unsigned = numbers.convert(ctx, modulus, UINT64)
        ctx.run(integers.check_modulus, unsigned)
        return python_number(numbers.convert(ctx, residue(unsigned), INT64).value)

    if numbers.dtype_of(modulus) == UINT64:
        return by_residues()
    conditions = [ir.FALSE, *(each for each, _ in a.overflows)]
    overflows = functools.reduce(functools.partial(ctx.apply, ops.OR), conditions)
    plainly = functools.partial(
        operators.operate, ctx, operators.MOD, python_number(a.low), modulus
    )
    return flow.branch(ctx, overflows, by_residues, plainly)
