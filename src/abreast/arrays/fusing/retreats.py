"""Leaving a function to NumPy where its last call, with like arguments, was mostly small steps.

Each step on a lazy array costs microseconds, and no kernel repays a Python loop over short rows.
So that no result depends on a retreat, that call's kernels must all have given NumPy's own bits,
and it must stand for the later ones: they have the same numbers, and there is no other branch.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from abreast.arrays import uncompiled
from abreast.arrays.fusing.bytecode import code_of
from abreast.arrays.fusing.surveying import Survey, uses_abreast
from abreast.arrays.passes import Pass
from abreast.arrays.small import Tally

_OPERATIONS_FOR_A_STEP = 2000
"""NumPy does an operation to so many elements in the time that is lost by one small step."""

_STEPS_FOR_A_CALL = 50
_MAX_KEPT = 64
_NUMBERS = (np.number, np.bool_)


class Account(Tally):
    """Of one call."""

    def __init__(self, reads_scalars: bool) -> None:
        super().__init__(reads_scalars)
        self._operations, self._is_exact = 0, True

    def note(self, each: Pass) -> None:
        self._operations += each.size * max(len(each.tape.nodes), 1)
        if each.first.fastmath or not (
            each.only_stores and uncompiled.can_compute(each.tape.nodes)
        ):
            self._is_exact = False

    @property
    def is_a_loss(self) -> bool:
        lost = (self.steps + _STEPS_FOR_A_CALL) * _OPERATIONS_FOR_A_STEP
        return self._is_exact and lost > self._operations


class Retreats(dict[Hashable, float]):
    """By `likeness`, how many seconds the call took that made a loss."""

    def begin(self, key: Hashable, seconds: float) -> None:
        if len(self) >= _MAX_KEPT:
            self.clear()
        self[key] = seconds

    def review(self, key: Hashable, seconds: float) -> None:
        """If NumPy took far longer, the work has grown by something that the arguments hide."""
        if seconds > 4 * self.get(key, seconds):
            self.pop(key, None)


def is_predictable(found: Survey) -> bool:
    """Whether one call shows what others like it will do. A branch may turn on any element."""
    branches = any(code_of(function.__code__).branches for function in found.functions)
    return not (branches or uses_abreast(found))


def likeness(arguments: Iterable[Any]) -> Hashable:
    """The same for calls that are likely to take the same steps, or None if there is no telling."""
    key: list[Any] = []
    for given in arguments:
        if (kind := type(given)) is np.ndarray:
            key.append((given.shape, given.dtype))
        elif kind in (int, float, complex, bool, str, type(None)) or isinstance(given, _NUMBERS):
            key.append((kind, given))
        else:
            return None
    return tuple(key)
