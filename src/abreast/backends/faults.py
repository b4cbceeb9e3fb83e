"""How a GPU's kernel tells the host of a failed check.

Its last parameter is the *report*: zeroed words, for 1 + the number of a fault, and its details.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.backends.cancelling import cancellable
from abreast.backends.device import SLOT, Failure, Memory
from abreast.ir.kernel.analyses.trips import may_never_end
from abreast.ir.kernel.nodes import MAX_DETAILS, Kernel, faults_of

_REPORT_WORDS = 1 + MAX_DETAILS
REPORT_BYTES = SLOT * _REPORT_WORDS
CLEAR, STOP = bytes(REPORT_BYTES), b"\xff"

_WATCHED, _UNWATCHED = b"F", b"-"


def needs_report(kernel: Kernel) -> bool:
    """Whether a launch is waited for: to hear of a failed check, or to stop it at Ctrl-C."""
    function = kernel.function
    return bool(faults_of(function)) or (kernel.may_stop and may_never_end(function))


def mark(is_watched: bool) -> bytes:
    """The first byte of a kernel's binary. Only a watched one has a report, and is waited for."""
    return _WATCHED if is_watched else _UNWATCHED


def is_watched(binary: bytes) -> bool:
    return binary.startswith(_WATCHED)


class Report(ABC):
    """A watched kernel's report: it tells the host of a failed check, or the kernel to stop."""

    def __init__(self, memory: Memory, buffer: Any) -> None:
        self._memory, self.buffer = memory, buffer
        self._is_clear = True

    def watch(self, launch: Callable[[], None]) -> Failure | None:
        """Launch the kernel and wait for it. If the wait is interrupted, so is the kernel."""
        if not self._is_clear:
            self._clear()
        self._is_clear = False

        def run() -> Failure | None:
            launch()
            self._memory.download(self.buffer, words := np.empty(_REPORT_WORDS, np.int64))
            number, *details = words.tolist()
            return Failure(number - 1, details) if number else None

        try:
            failure = cancellable(run, self._stop)
        except BaseException:
            self._stop()
            raise
        self._is_clear = failure is None
        return failure

    @abstractmethod
    def _clear(self) -> None:
        """Write `CLEAR` at once, since a queued write could wipe out a later request to stop."""

    @abstractmethod
    def _stop(self) -> None:
        """Write `STOP` while the kernel runs. Any thread may call this."""
