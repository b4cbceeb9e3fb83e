"""How a GPU's kernel tells the host of a failed check.

Its last parameter is the *report*: zeroed words, for 1 + the number of a fault, and its details.
"""

from __future__ import annotations

import numpy as np

from abreast.backends.device import Failure, Memory
from abreast.backends.packing import SLOT
from abreast.ir.nodes import MAX_DETAILS, Kernel, faults_of

_REPORT_WORDS = 1 + MAX_DETAILS
REPORT_BYTES = SLOT * _REPORT_WORDS

_CAN_FAIL, _CANNOT_FAIL = b"F", b"-"


def mark_for(kernel: Kernel) -> bytes:
    """The first byte of its binary. Only a launch that can fail has to be waited for."""
    return _CAN_FAIL if faults_of(kernel.function) else _CANNOT_FAIL


def can_fail(binary: bytes) -> bool:
    return binary.startswith(_CAN_FAIL)


def read_report(memory: Memory, report: object) -> Failure | None:
    memory.download(report, words := np.empty(_REPORT_WORDS, np.int64))
    number, *details = words.tolist()
    return Failure(number - 1, details) if number else None
