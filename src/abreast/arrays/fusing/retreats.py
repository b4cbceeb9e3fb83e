"""Leaving a function to NumPy where its last call, with like arguments, was mostly small steps.

Each step on a lazy array costs microseconds, and no kernel repays a Python loop over short rows.
Only a call whose kernels all gave NumPy's own bits counts, so no result depends on a retreat.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from abreast.arrays import on_host
from abreast.arrays.passes import Pass
from abreast.arrays.small import Tally

_OPERATIONS_FOR_A_STEP = 2000
"""NumPy does an operation to so many elements in the time that is lost by one small step."""

_STEPS_FOR_A_CALL = 50
_MAX_KEPT = 64


class Account(Tally):
    """Of one call."""

    def __init__(self) -> None:
        super().__init__()
        self._operations, self._is_exact = 0, True

    def note(self, each: Pass) -> None:
        self._operations += each.size * max(len(each.tape.nodes), 1)
        self._is_exact = (
            self._is_exact and each.only_stores and on_host.can_compute(each.tape.nodes)
        )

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


def likeness(arguments: Iterable[Any]) -> Hashable:
    """The same for calls that are likely to take the same steps, or None if there is no telling."""
    key: list[Any] = []
    for given in arguments:
        if (kind := type(given)) is np.ndarray:
            key.append((given.shape, given.dtype))
        elif kind in (int, bool, str, type(None)):
            key.append(given)
        elif kind in (float, complex) or isinstance(given, np.generic):
            key.append(kind)
        else:
            return None
    return tuple(key)
