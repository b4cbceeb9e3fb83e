"""NumPy's functions that are not ufuncs, for single numbers and 1-D rows."""

import numpy as np

from abreast.frontend.prelude import array_methods, operands, rows
from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import compose, refuse, select

sum, prod, dot = array_methods.sum, array_methods.prod, array_methods.dot
mean, var, std = array_methods.mean, array_methods.var, array_methods.std
min = amin = array_methods.min
max = amax = array_methods.max
argmin, argmax = array_methods.argmin, array_methods.argmax
any, all = array_methods.any, array_methods.all
round = around = array_methods.round
astype = array_methods.astype


def ptp(a: Generic, axis: Generic = None) -> Generic:
    return max(a, axis) - min(a, axis)


def count_nonzero(a: Generic, axis: Generic = None) -> Generic:
    row, _ = rows.as_row(a, axis)
    return rows.total(lambda i: row[i] != 0, len(row), np.int64)


def where(condition: Generic, /, *choices: Generic) -> Generic:
    if len(choices) != 2:
        refuse("np.where needs all three arguments in device code", "Loop over the row with `if`.")
    return operands.elementwise(_where, condition, *choices)


def _where(condition: Generic, chosen: Generic, otherwise: Generic) -> Generic:
    return operands.typed(select(np.bool_(condition), chosen, otherwise))


def clip(
    a: Generic,
    a_min: Generic = None,
    a_max: Generic = None,
    *,
    min: Generic = None,
    max: Generic = None,
) -> Generic:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("np.clip takes `a_min` and `a_max`, or `min` and `max`, but not both")
    return array_methods.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def real(val: Generic) -> Generic:
    return operands.elementwise(lambda z: z.real, val)


def imag(val: Generic) -> Generic:
    return operands.elementwise(lambda z: z.imag, val)


def angle(z: Generic, deg: Generic = False) -> Generic:
    radians = operands.elementwise(lambda z: np.arctan2(z.imag, z.real), z)
    return radians * select(deg, 180 / np.pi, 1.0)


def sinc(x: Generic) -> Generic:
    def of_number(x: Generic) -> Generic:
        turned = np.pi * operands.typed(x)
        return select(turned == 0, 1, np.sin(turned) / turned)

    return operands.elementwise(of_number, x)


def isclose(
    a: Generic, b: Generic, rtol: Generic = 1e-5, atol: Generic = 1e-8, equal_nan: Generic = False
) -> Generic:
    def of_numbers(a: Generic, b: Generic, rtol: Generic, atol: Generic) -> Generic:
        b = b if isinstance(b, complex | np.inexact) else b * 1.0
        near = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)
        return near | (a == b) | (np.isnan(a) & np.isnan(b) & bool(equal_nan))

    return operands.elementwise(of_numbers, a, b, rtol, atol)


def allclose(
    a: Generic, b: Generic, rtol: Generic = 1e-5, atol: Generic = 1e-8, equal_nan: Generic = False
) -> Generic:
    return bool(all(isclose(a, b, rtol, atol, equal_nan)))


def nan_to_num(
    x: Generic, *, nan: Generic = 0.0, posinf: Generic = None, neginf: Generic = None
) -> Generic:
    def of_part(x: Generic) -> Generic:
        kind, largest = type(x), np.finfo(x.dtype).max
        above = largest if posinf is None else kind(posinf)
        below = -largest if neginf is None else kind(neginf)
        return select(np.isnan(x), kind(nan), select(np.isinf(x), select(x > 0, above, below), x))

    def of_number(x: Generic) -> Generic:
        x = operands.typed(x)
        if isinstance(x, np.complexfloating):
            return compose(of_part(x.real), of_part(x.imag))
        return of_part(x) if isinstance(x, np.floating) else x

    return operands.elementwise(of_number, x)


def isposinf(x: Generic) -> Generic:
    return np.isinf(x) & ~np.signbit(np.float64(x))


def isneginf(x: Generic) -> Generic:
    return np.isinf(x) & np.signbit(np.float64(x))
