"""What the runtime has done, in numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from abreast.locks import fork_safe_lock


class Stats(NamedTuple):
    """A snapshot of the counters, which start at zero with the process."""

    compiles: int = 0
    """Kernels that were compiled, and not found in a cache."""
    launches: Mapping[str, int] = Counter()
    """The launches, by the name of the device. A device that was never used counts 0."""
    bytes_to_device: int = 0
    bytes_to_host: int = 0
    device_bytes: int = 0
    """The bytes that live arrays hold now, in the memory of devices that have their own."""
    host_bytes: int = 0
    """The bytes that live arrays hold now, which abreast allocated in the host's memory."""
    evictions: int = 0
    """Arrays moved off a device to make room."""
    fallbacks: int = 0
    """Attempts that left a job to Python. A skeleton never is: it runs compiled, or raises."""


_lock = fork_safe_lock()
_totals: Counter[str] = Counter()
_launches: Counter[str] = Counter()
native_counts: list[Callable[[], Counter[str]]] = []
"""Functions that give the launches that native code has counted for itself."""
gauges: list[tuple[str, Callable[[], int]]] = []
"""Functions that each give a part of the figure with some name."""


def count(name: str, amount: int = 1) -> None:
    with _lock:
        _totals[name] += amount


def count_launch(device: str, amount: int = 1) -> None:
    with _lock:
        _launches[device] += amount


def stats() -> Stats:
    """Return a snapshot of what abreast has compiled, launched, moved and allocated."""
    with _lock:
        totals = _totals.copy()
        for name, gauge in gauges:
            totals[name] += gauge()
        return Stats(launches=sum((f() for f in native_counts), _launches.copy()), **dict(totals))


class Census:
    """Tells `fuse` whether a call has made lazy arrays, without its importing the graph."""

    __slots__ = ("newest",)

    def __init__(self) -> None:
        self.newest = -1
        """The serial number of the newest node."""


census = Census()
