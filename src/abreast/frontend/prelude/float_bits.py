"""The functions that take a float apart, or step from it to its neighbour. All are exact."""

import numpy as np

from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import select

_WORDS: dict[Generic, Generic] = {np.float32: np.uint32, np.float64: np.uint64}


def _bits(x: Generic) -> Generic:
    return x.view(_WORDS[type(x)])


def _power_of_two(n: Generic, kind: Generic) -> Generic:
    """2**n, which must be a normal number."""
    info = np.finfo(kind)
    return (_WORDS[kind](n + (info.maxexp - 1)) << info.nmant).view(kind)


def frexp(x: Generic) -> Generic:
    info = np.finfo(x.dtype)
    subnormal = abs(x) < info.smallest_normal
    normal = select(subnormal, x * 2.0**info.nmant, x)
    field = np.int32(_bits(abs(normal)) >> info.nmant)
    exponent = field - select(subnormal, np.int32(info.nmant), 0) + info.minexp
    fraction = (_bits(normal) & ~_bits(type(x)(np.inf))) | _bits(type(x)(0.5))
    ordinary = np.isfinite(x) & (x != 0)
    return select(ordinary, fraction.view(x.dtype), x), select(ordinary, exponent, 0)


def ldexp(x: Generic, n: Generic) -> Generic:
    """In two factors, of which only the second can round or overflow."""
    reach = np.finfo(x.dtype).maxexp - 3
    fraction, exponent = frexp(x)
    exponent = _within(exponent + np.int32(_within(n, 4 * reach)), 2 * reach)
    half = exponent >> 1
    return fraction * _power_of_two(half, type(x)) * _power_of_two(exponent - half, type(x))


def _within(n: Generic, limit: Generic) -> Generic:
    return np.minimum(np.maximum(n, -limit), limit)


def nextafter(x: Generic, towards: Generic) -> Generic:
    stepped = select((x < towards) == (x > 0), _bits(x) + 1, _bits(x) - 1).view(x.dtype)
    stepped = select(x == 0, np.copysign(np.finfo(x.dtype).smallest_subnormal, towards), stepped)
    return select((x < towards) | (x > towards), stepped, select(x != x, x, towards))


def spacing(x: Generic) -> Generic:
    """The step away from zero, which is upwards from either zero."""
    start = select(x == 0, 0, x)
    return select(np.isfinite(x), (_bits(start) + 1).view(x.dtype) - start, np.nan)
