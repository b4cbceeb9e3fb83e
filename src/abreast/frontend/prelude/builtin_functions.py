"""Python's builtins."""

import numpy as np

from abreast.frontend.prelude import integers, rounding, summation
from abreast.frontend.tracing.intrinsics import Generic, transparent

_MISSING = object()

sum = summation.sum


@transparent
def any(items: Generic, /) -> Generic:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


@transparent
def all(items: Generic, /) -> Generic:
    return not any(not item for item in items)


@transparent
def min(*args: Generic, key: Generic = None, default: Generic = _MISSING) -> Generic:
    if len(args) == 2 and key is None and default is _MISSING:
        return args[1] if args[1] < args[0] else args[0]
    return best_of(args, lambda a, b: a < b, key, default)


@transparent
def max(*args: Generic, key: Generic = None, default: Generic = _MISSING) -> Generic:
    if len(args) == 2 and key is None and default is _MISSING:
        return args[1] if args[1] > args[0] else args[0]
    return best_of(args, lambda a, b: a > b, key, default)


@transparent
def best_of(args: Generic, beats: Generic, key: Generic, default: Generic) -> Generic:
    """The first item that no later one beats, which is Python's rule for NaN too."""
    if len(args) != 1 and default is not _MISSING:
        raise TypeError("min() and max() take a default only with a single iterable")
    empty = True
    best: Generic
    best_score: Generic
    for item in args[0] if len(args) == 1 else args:
        score = item if key is None else key(item)
        if empty or beats(score, best_score):  # noqa: F821
            best, best_score = item, score
        empty = False
    if not empty:
        return best
    if default is _MISSING:
        raise ValueError("min() or max() of an empty sequence")
    return default


@transparent
def divmod(a: Generic, b: Generic, /) -> Generic:
    return a // b, a % b


def pow(base: Generic, exp: Generic, mod: Generic = None) -> Generic:
    if mod is None:
        return base**exp
    if not (isinstance(base, int) and isinstance(exp, int) and isinstance(mod, int)):
        raise TypeError("pow() with a modulus takes Python ints: convert each with int()")
    if mod == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    modulus = integers.wide_magnitude(mod)
    residue = integers.residue(np.int64(base), modulus)
    if exp < 0:
        residue = integers.modular_inverse(residue, modulus)
    power = int(integers.modular_power(residue, integers.wide_magnitude(exp), modulus))
    return power + mod if mod < 0 and power else power


def round(number: Generic, ndigits: Generic = None) -> Generic:
    if not isinstance(number, int | float | np.integer | np.floating):
        raise TypeError("this type doesn't define __round__ method")
    if ndigits is None:
        return int(number if isinstance(number, int | np.integer) else np.rint(number))
    places = int(integers.checked_index(ndigits))
    if isinstance(number, np.generic):
        return rounding.numpy_number(number, places)
    if isinstance(number, int):
        return rounding.python_int(number, places)
    return rounding.python_float(number, places)
