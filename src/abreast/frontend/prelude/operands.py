"""Giving operands the types in which a function computes, and its result the type it returns.

All of this is decided while tracing, and leaves nothing behind but conversions.
"""

import numpy as np

from abreast.frontend.prelude.generic import Generic

_NUMPY_TYPES = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


def is_number(x: Generic) -> Generic:
    return isinstance(x, int | float | complex | np.generic)


def typed(x: Generic) -> Generic:
    """The NumPy scalar that `np.asarray` would make of a Python number. Anything else is kept."""
    if is_number(x) and not isinstance(x, np.generic):
        return _NUMPY_TYPES[type(x)](x)
    return x


def promoted_zero(*numbers: Generic) -> Generic:
    """A zero of the type to which the numbers promote, which is Python's if all of theirs are."""
    zero: Generic = False
    for x in numbers:
        if not is_number(x):
            raise TypeError("this function takes single numbers")
        zero = zero + type(x)(0)
    return zero


def integer(x: Generic) -> Generic:
    """The operand itself, if Python would take it for an index."""
    if not isinstance(x, int | np.integer):
        raise TypeError("this object cannot be interpreted as an integer")
    return x
