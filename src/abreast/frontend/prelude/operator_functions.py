"""The `operator` module, but for the plain operators, which the tracer carries out itself."""

import operator

import numpy as np

from abreast.frontend.prelude import integers
from abreast.frontend.tracing.intrinsics import Generic, refuse, transparent


def _in_place(plain: Generic) -> Generic:
    """An operator in place, which for numbers and tuples is the plain one: they cannot change."""

    @transparent
    def function(a: Generic, b: Generic, /) -> Generic:
        if isinstance(a, np.ndarray | list):
            refuse("this would write to an array", "Use the operator that makes a new one.")
        return plain(a, b)

    return function


iadd, isub, imul, ipow = map(_in_place, (operator.add, operator.sub, operator.mul, operator.pow))
itruediv, ifloordiv, imod = map(_in_place, (operator.truediv, operator.floordiv, operator.mod))
iand, ior, ixor = map(_in_place, (operator.and_, operator.or_, operator.xor))
ilshift, irshift = map(_in_place, (operator.lshift, operator.rshift))


def index(a: Generic, /) -> Generic:
    return int(integers.checked_index(a))


@transparent
def inv(a: Generic, /) -> Generic:
    return ~a


def not_(a: Generic, /) -> Generic:
    return not a


def is_(a: Generic, b: Generic, /) -> Generic:
    return a is b


def is_not(a: Generic, b: Generic, /) -> Generic:
    return a is not b


@transparent
def call(function: Generic, /, *args: Generic, **kwargs: Generic) -> Generic:
    return function(*args, **kwargs)


@transparent
def contains(a: Generic, b: Generic, /) -> Generic:
    return b in a


@transparent
def countOf(a: Generic, b: Generic, /) -> Generic:
    return sum(bool(item == b) for item in a)


@transparent
def indexOf(a: Generic, b: Generic, /) -> Generic:
    for position, item in enumerate(a):
        if item == b:
            return position
    raise ValueError("sequence.index(x): x not in sequence")
