"""Using a number whose type depends on the path that it came by, or that a 0-D array holds.

In general whatever uses it is traced once for each type, behind a branch. Mostly all the types are
converted to one anyway, and then there is no branch.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from abreast.errors import TypingError
from abreast.frontend.tracing import flow, numbers, ufuncs, views
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.merging import options_of
from abreast.frontend.tracing.values import (
    UINT64,
    DType,
    Number,
    UnionValue,
    Value,
    ZeroDArray,
    python_type,
    tuple_like,
)

_MAX_CASES = 64


def by_option(ctx: Context, function: Callable[[Value], Value], value: Value) -> Value:
    """`function` of whichever option is chosen. As in Python, a misuse fails only if it happens."""
    if not isinstance(value, UnionValue):
        return function(value)
    errors: list[TypingError] = []

    def case(option: Value) -> Value:
        try:
            return function(option)
        except TypingError as error:
            errors.append(error)
            if len(errors) == len(value.options):
                raise
            ctx.fail(TypeError, error.cause)

    return flow.switch(ctx, [functools.partial(case, x) for x in value.options], value.chosen)


def by_type(ctx: Context, function: Callable[..., Value], args: Sequence[Value]) -> Value:
    """`function(*args)`, with a plain number for each indirect one, also inside tuples."""
    pending = [*dict.fromkeys(_indirect(args))]
    if not pending:
        return function(*args)
    if math.prod(len(options_of(each)) for each in pending) > _MAX_CASES:
        ctx.unsupported(
            "too many of these numbers have a type that depends on the path that they came by",
            "Convert each to one type, as with np.float32(x).",
        )

    def case(option: Value) -> Value:
        number = views.load(ctx, option.element) if isinstance(option, ZeroDArray) else option
        return by_type(ctx, function, _replaced(args, pending[0], number))

    return by_option(ctx, case, pending[0])


def converted_for(ctx: Context, ufunc: np.ufunc, args: Sequence[Value]) -> Sequence[Value] | None:
    """The operands of a ufunc, if it computes in the same types whichever options are chosen."""
    cases = [*itertools.product(*map(options_of, args))]
    if len(args) != ufunc.nin or not all(map(_is_plain, itertools.chain(*cases))):
        return None
    loop, *others = {ufuncs.loop_for(ufunc, case) for case in cases}
    if others or loop is None:
        return None
    pairs = zip(args, loop, strict=False)
    return [numbers.convert(ctx, x, dtype) if numbers.is_indirect(x) else x for x, dtype in pairs]


def as_element(ctx: Context, value: Value) -> Number:
    """A number in a dtype that holds every option, as an array's elements must be.

    That is NumPy's promotion of their types, but that a Python number counts as 64 bits unless it
    is sure to fit. So `max(x, 0)` has the type of `x`, and `max(x, 0.1)` is a float64. Where signed
    integers meet uint64 they are not rounded to floats, but must fit that.
    """
    if not numbers.is_indirect(value):
        return numbers.number(ctx, value)
    options = options_of(value)
    dtype, weak = numbers.promote(options)
    for option in filter(numbers.is_weak, options):
        if not (weak or dtype == UINT64 or numbers.holds(dtype, option)):
            dtype = np.promote_types(dtype, numbers.dtype_of(option))
    if dtype.kind == "f" and all(numbers.dtype_of(option).kind in "biu" for option in options):
        return fitted(ctx, value, UINT64)
    return Number(numbers.convert(ctx, value, dtype).parts, weak)


def fitted(ctx: Context, value: Value, dtype: DType) -> Number:
    """Convert a number that must fit: even one of NumPy's integers does not wrap."""

    def convert(number: Value) -> Value:
        if isinstance(number, Number) and number.dtype.kind in "iu":
            number = replace(number, weak=True)
        return numbers.convert(ctx, number, dtype)

    if dtype.kind not in "iu":
        return numbers.convert(ctx, value, dtype)
    return numbers.number(ctx, by_type(ctx, convert, [value]))


def _is_plain(option: Value) -> bool:
    """Whether a number has no rules of its own for NumPy's scalars, as complex and enums have."""
    is_special = numbers.is_weak(option) and python_type(option) not in (bool, int, float)
    return numbers.is_number(option) and not is_special


def _indirect(values: Sequence[Value]) -> Iterator[Value]:
    for value in values:
        if isinstance(value, tuple):
            yield from _indirect(value)
        elif numbers.is_indirect(value):
            yield value


def _replaced(values: Sequence[Value], old: Value, new: Value) -> list[Value]:
    return [
        tuple_like(x, _replaced(x, old, new)) if isinstance(x, tuple) else new if x is old else x
        for x in values
    ]
