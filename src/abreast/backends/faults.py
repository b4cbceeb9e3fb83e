"""How a GPU's kernel tells the host of a failed check.

Its last parameter is the *report*: zeroed words, for 1 + the number of a fault, and its details.
"""

from __future__ import annotations

import numpy as np

from abreast.backends.device import Failure, Memory
from abreast.backends.packing import SLOT
from abreast.ir.analyses.trips import may_never_end
from abreast.ir.nodes import MAX_DETAILS, Kernel, faults_of

_REPORT_WORDS = 1 + MAX_DETAILS
REPORT_BYTES = SLOT * _REPORT_WORDS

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


def read_report(memory: Memory, report: object) -> Failure | None:
    memory.download(report, words := np.empty(_REPORT_WORDS, np.int64))
    number, *details = words.tolist()
    return Failure(number - 1, details) if number else None
