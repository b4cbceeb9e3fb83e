"""What the kernel language has beyond Python and NumPy. These mean something only when traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from abreast.errors import UnsupportedError


def _intrinsic(name: str) -> Callable[..., Any]:
    def function(*args: object) -> NoReturn:
        raise UnsupportedError(f"`{name}` can only be called in device code")

    function.__name__ = function.__qualname__ = name
    return function


fma = _intrinsic("fma")
"""fma(a, b, c) is a * b + c, rounded once."""

select = _intrinsic("select")
"""select(condition, a, b) is `a if condition else b`, but computes both and never branches."""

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
