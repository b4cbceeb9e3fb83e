"""The least time that a job could take: its bytes over bandwidth, or its operations over the peak.

The bytes are the fewest possible: each input is read once and each result written once, even in a
sort or in jacobi's sweeps. The operations are counted as below. Starting a job costs nothing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

# An addition, a multiplication or a comparison is one operation, and so a fused multiply-add is
# two. The rest are conventions: about what a short vectorised routine takes, in float32.
DIVISION = SQUARE_ROOT = 8
EXP = LOG = ERF = 20
NORMAL_DRAW = 50

KEY = (
    "A floor is the longer of two times: to read each input and write each result once at the "
    "measured bandwidth, and to do the operations at the measured peak. A division or a square "
    f"root counts as {DIVISION} operations, exp, log or erf as {EXP}, and a normal draw as "
    f"{NORMAL_DRAW}. The share is the floor over abreast's time. It can pass 100% where the data "
    "stays in a cache."
)

Place = Literal["host", "gpu", "bus", "both"]
"""On the host; on a GPU that has the data; on a GPU, from the host and back; on either or both."""


@dataclass(frozen=True)
class Work:
    read: float
    """In bytes, as is `written`."""
    written: float
    operations: float
    precision: str = "float32"


@dataclass(frozen=True, order=True)
class Floor:
    seconds: float
    bound: str
    """What sets it: memory, arithmetic or the bus."""


def floor(work: Work, place: Place, rates: Callable[[str], Mapping[str, float]]) -> Floor | None:
    """`rates` gives the ceilings of "host" or "gpu". There is no floor if one is missing."""
    try:
        if place in ("host", "gpu"):
            return _resident(work, rates(place))
        host, gpu = rates("host"), rates("gpu")
        bus = Floor(max(work.read / gpu["upload"], work.written / gpu["download"]), "bus")
        over_the_bus = max(bus, _resident(work, gpu))
        if place == "both":
            alone = _resident(work, host), over_the_bus
            over_the_bus = Floor(1 / sum(1 / each.seconds for each in alone), min(alone).bound)
        return max(over_the_bus, _memory(work, host))
    except KeyError:
        return None


def _resident(work, rates):
    return max(_memory(work, rates), Floor(work.operations / rates[work.precision], "arithmetic"))


def _memory(work, rates):
    """A copy's rate counts both its reading and its writing, and may be above that of reading."""
    traffic = (work.read + work.written) / max(rates["read"], rates["copy"])
    return Floor(max(work.read / rates["read"], traffic), "memory")
