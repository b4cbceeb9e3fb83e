"""Functions of arrays that have no ufunc in NumPy. Each takes the type to compute in, first."""

import math

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, primitive
from abreast.ir import ops


def power(kind: Generic, exponent: Generic, x: Generic) -> Generic:
    """x**exponent, for an exponent that is known when the kernel is compiled."""
    if exponent == 0.5:
        return np.sqrt(kind(x))
    return np.reciprocal(kind(x)) if exponent == -1 else kind(x) ** exponent


def erf(kind: Generic, x: Generic) -> Generic:
    return primitive(ops.MATH["erf"], kind(x))


def erfc(kind: Generic, x: Generic) -> Generic:
    return primitive(ops.MATH["erfc"], kind(x))


def ndtr(kind: Generic, x: Generic) -> Generic:
    """The standard normal distribution function, by way of `erfc` for the sake of its left tail."""
    return 0.5 * erfc(kind, kind(x) * -math.sqrt(0.5))


def expit(kind: Generic, x: Generic) -> Generic:
    return 1 / (1 + np.exp(-kind(x)))


BY_SCIPYS_NAME = {function.__name__: function for function in (erf, erfc, ndtr, expit)}
