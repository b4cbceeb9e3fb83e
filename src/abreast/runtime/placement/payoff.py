"""Whether compiling pays: the one rule, and the prices. Callers only measure or estimate.

A compile is paid for once and may be repaid only by many runs, whose number nobody knows. That is
the rent-or-buy problem, and its rule is to buy once what has been lost by not buying covers the
price. It never costs more than twice the best choice in hindsight. Nothing here reads a clock.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class SetUp(NamedTuple):
    """The seconds that a kind of device takes before it first runs something."""

    start: float
    """The time to load its compiler or driver, once in a process."""
    compile: float
    """The time to compile each kernel."""


CPU, GPU = SetUp(0.05, 0.06), SetUp(0.6, 0.15)
COMPILE_SECONDS = 0.12
"""The price of a process's first kernel: the CPU's set-up, and tracing."""
LAUNCH_SECONDS = 200e-6
"""The price of each compiled run of a comprehension, with room for doubt."""
TUNING_OPERATIONS = 10**12
"""The price of compiling and trying each tile of a matrix product, in the product's operations."""

_OPERATIONS_FOR_A_SESSION = 3
_FAILURE_SHARE = 32


def outstanding(price: float, lost: float) -> float:
    """The part of a price that a run has to save by itself, after earlier runs lost so much."""
    return max(price - lost, 0)


@dataclass(slots=True)
class Account:
    """What one piece of code has lost by not being compiled, against the price of compiling it.

    Both are in one unit, which is seconds unless the price says otherwise.
    """

    price: float = COMPILE_SECONDS
    lost: float = 0.0

    def repays(self, saving: float = 0.0) -> bool:
        """Whether to compile now, for a run that would be quicker by so much."""
        return saving >= outstanding(self.price, self.lost)

    def note_loss(self, saving: float) -> None:
        """Count a run that was not compiled, and would have been quicker by so much."""
        self.lost += saving

    def note_purchase(self) -> None:
        """Count the code as compiled, so that nothing is left to repay."""
        self.price = self.lost = 0.0

    def note_failure(self, seconds: float, saving: float) -> None:
        """Raise the price, so that failed attempts stay a small and shrinking part of the time."""
        doubled = 2 * max(self.price, self.lost + saving)
        self.price = max(doubled, _FAILURE_SHARE * seconds, LAUNCH_SECONDS)


def may_repay(*, has_arrays: bool, has_loops: bool, is_recursive: bool = False) -> bool:
    """Whether code that has not been timed may repay the entry that each of its calls would cost.

    Only arrays and loops can save more than that, and a recursive function is called too often.
    """
    return has_arrays or (has_loops and not is_recursive)


def repays_on_lazy_arrays(operations: int) -> bool:
    """Whether a region is quicker than Python on `ab.Array`s, which are fused either way.

    Python records a few operations in less time than a session takes to open and close.
    """
    return operations >= _OPERATIONS_FOR_A_SESSION
