"""How fast this machine's devices are: guessed at first, then learned from runs, and remembered.

The file is `machine.json` in the cache folder. What is damaged, of another format or about
other hardware is left out, and so is learned again.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import math
import os
import platform
import threading
from contextvars import ContextVar
from pathlib import Path
from typing import Literal, NamedTuple

from abreast import config
from abreast.backends.device import Device
from abreast.runtime.disk_cache import write_atomically
from abreast.runtime.placement import payoff

FORMAT = 1
_WEIGHT = 0.3
"""The weight of a new measurement in a rate's mean."""
_LEAST_TIMED_BYTES = 2**24


class Rates(NamedTuple):
    """The speeds of one device."""

    additions: float
    """Additions a second, in the unit of the IR's costs."""
    bandwidth: float
    """Bytes a second, in its own memory. The next two are between that and the host's."""
    upload: float
    download: float
    latency: float
    """The seconds to launch or copy nothing. The next two are its `payoff.SetUp`."""
    start: float
    compile: float


Rate = Literal["additions", "bandwidth", "upload", "download", "latency", "start", "compile"]

USUAL_GPU = Rates(1e13, 1e12, 2e10, 2e10, 20e-6, *payoff.GPU)

_learned: dict[str, dict[str, float]] = {}
"""The rates that this process has measured, by `_identity`."""
own_cores: ContextVar[int | None] = ContextVar("abreast.own_cores", default=None)
"""The cores that this thread may use, while it shares a job with others."""


class _Overheads(threading.local):
    """The time that a thread has spent compiling and copying, for taking out of a job's."""

    seconds = 0.0
    are_wanted = False
    """Whether a job on a device is being timed."""


overheads = _Overheads()


def cores() -> int:
    return own_cores.get() or config.THREADS.get()


def rates_of(device: Device) -> Rates:
    return _rates(_identity(device), _guess(device))


@functools.lru_cache(maxsize=64)
def _rates(identity: str, guess: Rates) -> Rates:
    return guess._replace(**_remembered(path()).get(identity, {}) | _learned.get(identity, {}))


def learn(device: Device, rate: Rate, measured: float, weight: float = _WEIGHT) -> None:
    """Average a measurement into a rate, geometrically, so that one pause does little harm."""
    if not _learned:
        atexit.register(_save_at_exit, os.getpid())
    known = getattr(rates_of(device), rate)
    _learned.setdefault(_identity(device), {})[rate] = known * (measured / known) ** weight
    _rates.cache_clear()


def is_timed(size: int) -> bool:
    """Whether the time of a copy of so many bytes will be put to use."""
    return size >= _LEAST_TIMED_BYTES or overheads.are_wanted


def note_copy(
    device: Device, way: Literal["upload", "download"], size: int, seconds: float
) -> None:
    overheads.seconds += seconds
    if size >= _LEAST_TIMED_BYTES and not own_cores.get():
        learn(device, way, size / seconds)


def path() -> Path | None:
    root = config.CACHE_DIR.get()
    return root and root / "machine.json"


def save() -> None:
    """Add what was learned to the file, keeping other processes' rates. It may raise `OSError`."""
    if file := path():
        _remembered.cache_clear()
        known = _remembered(file)
        devices = known | {name: known.get(name, {}) | rates for name, rates in _learned.items()}
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        text = json.dumps({"format": FORMAT, "devices": devices}, indent=1)
        write_atomically(file, text.encode())


def _save_at_exit(process: int) -> None:
    with contextlib.suppress(OSError):
        if os.getpid() == process and (file := path()) and file.parent.is_dir():
            save()


@functools.lru_cache(maxsize=4)
def _remembered(file: Path | None) -> dict[str, dict[str, float]]:
    with contextlib.suppress(
        OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError
    ):
        if file and (stored := json.loads(file.read_bytes()))["format"] == FORMAT:
            return {name: rates for name, rates in stored["devices"].items() if _are_sound(rates)}
    return {}


def _are_sound(rates: dict[str, object]) -> bool:
    numbers = (type(x) is float and 1e-9 < x < 1e18 for x in rates.values())
    return rates.keys() <= {*Rates._fields} and all(numbers)


def _identity(device: Device) -> str:
    return _named(device, config.THREADS.get())


@functools.lru_cache(maxsize=64)
def _named(device: Device, threads: int) -> str:
    return f"{platform.node()} {device.name} {device.description}, {threads} threads"


def _guess(device: Device) -> Rates:
    return USUAL_GPU if device.memory and not device.uses_host_cores else usual_cpu()


def usual_cpu() -> Rates:
    threads = config.THREADS.get()
    bandwidth = 2e10 * math.sqrt(threads)
    return Rates(3e10 * threads, bandwidth, bandwidth / 2, bandwidth / 2, 10e-6, *payoff.CPU)
