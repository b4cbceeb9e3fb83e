"""What the kernel language has beyond Python and NumPy. Most of it runs only when traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from abreast.errors import UnsupportedError
from abreast.ir import exact

Generic: TypeAlias = Any
"""A value whose type the tracer infers for each call."""

F = TypeVar("F", bound=Callable[..., Any])

_TRANSPARENT: set[object] = set()


def transparent(function: F) -> F:
    """Mark a function that passes numbers on, as `max` does, so that they keep their own types.

    Any other is traced for each type of its arguments, and promotes numbers where paths meet.
    """
    _TRANSPARENT.add(function)
    return function


def is_transparent(function: object) -> bool:
    return callable(function) and function in _TRANSPARENT


class ComputedAttribute:
    """An attribute of a module whose value a function of the kernel language gives."""

    def __init__(self, function: Callable[[], Generic]) -> None:
        self.function = function


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once, in the type to which NumPy would promote the three."""
    return exact.fma(*np.array([[a], [b], [c]], np.result_type(a, b, c)))[0]


def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise` with both sides computed, so that nothing branches."""
    return np.result_type(chosen, otherwise).type(chosen if condition else otherwise)


def by_type(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, traced for each type that they can have, so that it may ask which."""
    return function(*operands)


def _intrinsic(name: str) -> Callable[..., Any]:
    def function(*args: object) -> NoReturn:
        remedy = "Call it inside a kernel, which is launched as `kernel[blocks, threads](...)`."
        raise UnsupportedError(f"this needs `{name}`, which only device code has", remedy=remedy)

    function.__name__ = function.__qualname__ = name
    return function


primitive = _intrinsic("primitive")
"""primitive(op, *operands) applies an op of the IR, with no promotion and no checks."""

of_floats = _intrinsic("of_floats")
"""of_floats(op, *operands) applies an op to `float` of each, and gives a Python float.

If they are float32s and the result is only ever rounded to one, it is computed in float32.
"""

forbid = _intrinsic("forbid")
"""forbid(condition, exception, message) raises if the condition holds, unless checks are off."""

unchecked_cast = _intrinsic("unchecked_cast")
"""unchecked_cast(x, dtype) is the IR's cast, which is only good for values that fit."""

compose = _intrinsic("compose")
"""compose(real, imag) is the complex number whose parts have the type of `real`."""

assume = _intrinsic("assume")
"""assume(condition) promises the compiler something that it could not prove."""

refuse = _intrinsic("refuse")
"""refuse(cause, remedy) stops the compiler with an `UnsupportedError`, if it gets that far."""

thread_index = _intrinsic("thread_index")
block_index = _intrinsic("block_index")
block_shape = _intrinsic("block_shape")
grid_shape = _intrinsic("grid_shape")
"""The shapes of a block and of the grid, which are refused outside a user's kernel."""

is_known = _intrinsic("is_known")
"""is_known(x) says whether x is a constant."""

barrier = _intrinsic("barrier")
"""barrier() waits for the block's other threads. All of them must reach it."""

fence = _intrinsic("fence")
"""fence() lets no thread see this one's later accesses before its earlier ones."""

shuffle = _intrinsic("shuffle")
"""shuffle(x, lane) is the x of a lane of the warp, from 0 to 31, or its own if that is not here.

x is a number, a record or a tuple of them. Only a device that `has_warps` does this quickly.
"""

warp = _intrinsic("warp")
"""warp(name, *operands) is the IR's `WarpOp` "ballot", "absent" or "sync". A mask is a uint32."""

rotate = _intrinsic("rotate")
"""rotate(x, n) is the x of the lane n further on, in a vector whose lanes are all active."""

compress = _intrinsic("compress")
"""compress(x, keep) moves the x of each lane that keeps it to the front of such a vector."""

shared_array = _intrinsic("shared_array")
"""shared_array(shape, dtype) is an array that the threads of one block share."""

local_array = _intrinsic("local_array")
"""local_array(shape, dtype) is an array of each thread's own."""

atomic = _intrinsic("atomic")
"""atomic(name, array, index, *values) updates an element, and returns what it held before.

The names are "add", "min", "max", "and", "or", "xor", "exchange" and "compare_exchange", which
takes the expected value first. Floats have only "add" and the last two.
"""

load_pair = _intrinsic("load_pair")
"""load_pair(row, i) is (row[i], row[i + 1]), read in one access from a contiguous row."""
