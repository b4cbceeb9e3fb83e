"""The budget of loop iterations within which a site's elements are computed.

Elements are computed ahead of where Python would be. It might never reach one of them, because an
earlier one raises or settles an `any`, and that one might never end. So the budget grows only
for an item that Python is sure to reach.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from abreast.errors import UnsupportedError
from abreast.frontend.tracing.generators import Comprehension, Goal
from abreast.frontend.tracing.tracing import Traced
from abreast.ir.kernel.nodes import Fault, Var
from abreast.ir.kernel.passes.meter import meter_loops
from abreast.ir.types import I64
from abreast.regions.offloading.ledger import Ledger
from abreast.runtime import registry

_ADDITIONS_PER_LAP = 256
_GROWTH = 8
_PATIENCE_SECONDS = 0.25


class OverBudget(UnsupportedError):
    """An element's loops have used up the budget."""


_FAULT = Fault(OverBudget, lambda _: OverBudget("an element may never end"))


class Budget:
    """The budget of one call, which starts from what the site's earlier calls needed."""

    def __init__(self, ledger: Ledger, item_seconds: float) -> None:
        """Start a budget. `item_seconds` is Python's time for an outer item, or 0 if unknown."""
        self._ledger, self._grown = ledger, ledger.laps
        self._patience = _PATIENCE_SECONDS + item_seconds

    @property
    def laps(self) -> int:
        """The loop iterations that one element may take on the current device."""
        device = registry.chosen() or registry.find("cpu")
        return max(device.time_slice // _ADDITIONS_PER_LAP, self._grown)

    def grow(self) -> None:
        self._grown = self.laps * _GROWTH

    def is_worth_growing(self, seconds: float) -> bool:
        """Whether to try again after an attempt of so long, where Python might have ended.

        The first attempt does not count, since its time may be the compiler's.
        """
        return seconds < self._patience or self._grown == self._ledger.laps

    def keep(self) -> None:
        """Note that it has been enough."""
        self._ledger.laps = self._grown


class MeteredComprehension(Comprehension):
    """A comprehension whose last captured value is a budget."""

    def trace(self, goal: Goal, positions: int) -> Traced:
        return _metered(super().trace(goal, positions))


@functools.lru_cache(maxsize=1024)
def _metered(traced: Traced) -> Traced:
    budget, captured = Var(I64, "budget"), len(traced.captured)
    function = meter_loops(traced.function, budget, _FAULT)
    params = (*traced.captured, budget, *function.params[captured:])
    return Traced(replace(function, params=params), captured + 1, traced.result)
