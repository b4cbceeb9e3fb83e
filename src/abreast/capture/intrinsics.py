"""What the kernel language has beyond Python and NumPy."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np

from abreast.errors import UnsupportedError


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once, in the type to which NumPy would promote the three."""
    kind = np.result_type(a, b, c).type
    a, b, c = kind(a), kind(b), kind(c)
    with np.errstate(all="ignore"):
        if not (np.isfinite(a) and np.isfinite(b)):
            return a * b + c
        if not np.isfinite(c):
            return c
        exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
        if exact == 0:
            return a * b + c
        try:
            near = np.float64(float(exact))
        except OverflowError:
            return kind(np.inf if exact > 0 else -np.inf)
        if kind is np.float32 and Fraction(near) != exact and not near.view(np.int64) & 1:
            near = np.nextafter(near, np.inf if exact > Fraction(near) else -np.inf)
        return kind(near)


def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise` with both sides computed, so that nothing branches."""
    kind = np.result_type(chosen, otherwise).type
    return kind(chosen if condition else otherwise)


def _intrinsic(name: str) -> Callable[..., Any]:
    def function(*args: object) -> NoReturn:
        raise UnsupportedError(f"`{name}` can only be called in device code")

    function.__name__ = function.__qualname__ = name
    return function


primitive = _intrinsic("primitive")
"""primitive(op, *operands) applies an op of the IR, with no promotion and no checks."""

unchecked_cast = _intrinsic("unchecked_cast")
"""unchecked_cast(x, dtype) is the IR's cast, which is only good for values that fit."""

compose = _intrinsic("compose")
"""compose(real, imag) is the complex number whose parts have the type of `real`."""

elementwise = _intrinsic("elementwise")
"""elementwise(f, *operands) is f(*operands), or a row of such results if any operand is a row."""

assume = _intrinsic("assume")
"""assume(condition) promises the compiler something that it could not prove."""

refuse = _intrinsic("refuse")
"""refuse(cause, remedy) stops the compiler with an `UnsupportedError`, if it gets that far."""

thread_index = _intrinsic("thread_index")
block_index = _intrinsic("block_index")

barrier = _intrinsic("barrier")
"""barrier() waits for the block's other threads. All of them must reach it."""

shared_array = _intrinsic("shared_array")
"""shared_array(shape, dtype) is an array that the threads of one block share."""

load_pair = _intrinsic("load_pair")
"""load_pair(row, i) is (row[i], row[i + 1]), read in one access from a contiguous row."""
