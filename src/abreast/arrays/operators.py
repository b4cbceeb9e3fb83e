"""The operators of `Array`, each of which is `map` of a ufunc."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.arrays import skeletons
from abreast.arrays.array import Array

_UNARY = "neg pos abs invert"
_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor"
_COMPARISONS = "eq ne lt le gt ge"
_OPERANDS = (Array, np.ndarray, np.generic, int, float, complex, list, tuple, range)


def _method(name: str, reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def method(self: Array, *others: object) -> Any:
        if not all(isinstance(other, _OPERANDS) for other in others):
            return NotImplemented
        return skeletons.map(function, *((*others, self) if reflected else (self, *others)))

    return method


def install() -> None:
    """Done from outside, because `map` has to know `Array` first."""
    for name in f"{_UNARY} {_BINARY} {_COMPARISONS}".split():
        setattr(Array, f"__{name}__", _method(name))
    for name in _BINARY.split():
        setattr(Array, f"__r{name}__", _method(name, reflected=True))
