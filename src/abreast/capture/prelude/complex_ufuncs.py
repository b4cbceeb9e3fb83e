"""NumPy's ufuncs on complex numbers. The operands have the loop's types."""

import numpy as np

from abreast.capture.intrinsics import compose
from abreast.capture.prelude.generic import Generic


def add(a: Generic, b: Generic) -> Generic:
    return compose(a.real + b.real, a.imag + b.imag)


def subtract(a: Generic, b: Generic) -> Generic:
    return compose(a.real - b.real, a.imag - b.imag)


def multiply(a: Generic, b: Generic) -> Generic:
    return compose(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def absolute(z: Generic) -> Generic:
    return np.hypot(z.real, z.imag)


def equal(a: Generic, b: Generic) -> Generic:
    return (a.real == b.real) & (a.imag == b.imag)
