"""The calls of NumPy's own code that have a counterpart for lazy arrays, and so need no host."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import IsArray, Literal
from abreast.numpy.products import _large_product

_TRANSFORMS = "fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
COUNTERPARTS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((_large_product, operator.matmul), np.matmul),
    **{each: each for each in (np.matmul, np.dot, np.sort)},
    **{each: each for each in (getattr(np.fft, name) for name in _TRANSFORMS.split())},
}
"""For the calls that are exact, or whose bits may be a device's own: what takes `ab.Array`s."""


def function_of(call: ir.Call) -> Any:
    return call.call.function.value if isinstance(call.call.function, Literal) else None


def lazy_counterpart(call: ir.Call) -> Callable[..., Any] | None:
    """What makes a call on the device, if anything does. Its result is an array in C order."""
    match call.results:
        case [IsArray(layout)] if layout.order and [*layout.order] == sorted(layout.order):
            return COUNTERPARTS.get(function_of(call))
    return None


def reads_nothing(call: ir.Call) -> bool:
    """Whether it only makes, measures or adds to a list, and so needs no elements."""
    return function_of(call) in (list, len, list.append)
