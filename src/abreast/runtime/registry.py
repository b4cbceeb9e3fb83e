"""The machine's devices, which of them the user has asked for, and `configure`.

A back end is imported when one of its devices is first wanted, and not before.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from abreast import config
from abreast.backends.device import Device, Missing, Program
from abreast.errors import InternalError, UnknownDeviceError, public
from abreast.ir.kernel.nodes import Kernel
from abreast.locks import after_fork, fork_safe_lock

AUTO = "auto"


_BACKENDS = {
    "cpu": "cpu.device",
    "cuda": "cuda.discovery",
    "opencl": "opencl.discovery",
    "reference": "reference",
}
"""The module whose `discover` finds each kind of device."""
ACCELERATORS = ("cuda", "opencl")
"""The kinds of GPU, in order of preference."""
HARDWARE = ("cpu", *ACCELERATORS)
_GPU_FILES = ("accel", "dri", "dxg", "galcore", "kfd", "kgsl", "mali", "nvhost", "nvidia")
"""How the names begin that Linux's drivers give their devices."""

_discovered: dict[str, list[Device] | Missing] = {}
_discovering = fork_safe_lock()
_named: dict[str | None, Device | None] = {}
"""What each name given to `on` stands for. None is for the default."""
choice: ContextVar[str | None] = ContextVar("abreast.device", default=None)
asked_for = choice.get
"""The name that the innermost `on` was given, if there is one."""


set_aside: set[Device] = set()
"""The devices that have failed, which `auto` no longer chooses."""


class Team(Device):
    """Devices among which each job is split. It compiles nothing itself."""

    def __init__(self, members: tuple[Device, ...]) -> None:
        self.members, self.name = members, "+".join(member.name for member in members)
        self.description = "side by side"
        self.time_slice = min(member.time_slice for member in members)

    def build(self, kernel: Kernel) -> Program:
        raise InternalError(f"a kernel was given to {self.name}, and not to one of them")

    def synchronize(self) -> None:
        for member in self.members:
            member.synchronize()


_team = functools.cache(Team)


def is_team(device: Device | None) -> bool:
    return isinstance(device, Team)


def members(device: Device | None) -> tuple[Device, ...]:
    return device.members if isinstance(device, Team) else (device,) if device else ()


def is_discovered(kind: str) -> bool:
    return kind in _discovered


def discover(kind: str) -> list[Device] | Missing:
    if kind not in _discovered:
        with _discovering:
            if kind not in _discovered:
                backend = importlib.import_module(f"abreast.backends.{_BACKENDS[kind]}")
                _discovered[kind] = backend.discover()
    return _discovered[kind]


def present(kinds: tuple[str, ...]) -> list[Device]:
    return [d for found in map(discover, kinds) if not isinstance(found, Missing) for d in found]


@functools.cache
def _has_gpu_files() -> bool:
    """Whether the system shows any sign of a GPU. Only Linux is asked."""
    return sys.platform != "linux" or any(x.startswith(_GPU_FILES) for x in os.listdir("/dev"))


def may_have_gpu(kind: str) -> bool:
    """Whether it is worth loading a driver to look, which can take a hundred megabytes."""
    return kind != "opencl" or _has_gpu_files()


def lacks_gpus() -> bool:
    """Whether the machine is known to have no GPU, without loading any driver to look."""
    found = (device for kind in ACCELERATORS if kind in _discovered for device in present((kind,)))
    return not _has_gpu_files() and all(device.uses_host_cores for device in found)


def devices() -> list[Device]:
    """Return the machine's devices, the CPU first. `abreast devices` says why any is missing."""
    return present(HARDWARE)


def kind_of(device: Device) -> str:
    return device.name.partition(":")[0]


def is_usable_accelerator(device: Device) -> bool:
    kind = kind_of(device)
    return kind in ACCELERATORS and device in present((kind,))


def _forget_accelerators() -> None:
    """Hide the GPUs from a forked child, which cannot use its parent's."""
    for kind in ACCELERATORS:
        if isinstance(_discovered.get(kind), list):
            reason = "this process was forked from one that had started it"
            _discovered[kind] = Missing(kind, reason, 'Use multiprocessing\'s "spawn" method.')


after_fork(_forget_accelerators)


def find(name: str) -> Device:
    """The device with a name. That of a kind, such as "cuda", means its first. "a+b" is a team."""
    if "+" in name:
        first, *others = dict.fromkeys(map(find, name.split("+")))
        return _team((first, *others)) if others else first
    kind = name.partition(":")[0]
    found = discover(kind) if kind in _BACKENDS else []
    if isinstance(found, Missing):
        raise UnknownDeviceError(f"{name!r} is not available: {found.reason}", remedy=found.remedy)
    for device in found:
        if name in (kind, device.name):
            return device
    names = ", ".join([AUTO, *(device.name for device in devices()), "reference"])
    raise UnknownDeviceError(f"there is no device {name!r}", remedy=f"Choose one of: {names}.")


def resolve(device: str | Device | Sequence[str | Device]) -> str:
    name = config.DEVICE.parse(device)
    return name if name == AUTO else find(name).name


def chosen() -> Device | None:
    """The device that work written at this line must run on, or None if abreast is to choose."""
    try:
        return _named[choice.get()]
    except KeyError:
        name = (asked := choice.get()) or config.DEVICE.get()
        return _named.setdefault(asked, None if name == AUTO else find(name))


config.listeners.append(lambda: _named.pop(None, None))


@public
def on(device: str | Device, /, *others: str | Device) -> contextlib.AbstractContextManager[None]:
    """Run the work written inside a `with` block on one device, or split among several.

    `device` is "cpu", "cuda", "cuda:1", "opencl", "reference", "auto", or one of `devices()`. The
    choice holds for the current thread or asyncio task, and stays with each array that is written
    under it, even if that is read after the block.
    """
    return _choosing(resolve((device, *others)))


@contextlib.contextmanager
def _choosing(name: str) -> Iterator[None]:
    token = choice.set(name)
    try:
        yield
    finally:
        choice.reset(token)


@public
def configure(
    *,
    device: str | Device | Sequence[str | Device] | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> None:
    """Change settings for the whole process. Those not given stay as they are.

    `device` is where work runs outside any `on` block, or a list to split it among. `threads` is
    how many cores the CPU uses. `memory_limit` caps the arrays on each GPU: bytes, text such as
    "512MB", or "none". `cache_dir` is where compiled kernels are kept. If any value is wrong,
    nothing is changed.
    """
    given: dict[config.Setting[Any], object] = {
        config.DEVICE: None if device is None else resolve(device),
        config.THREADS: threads,
        config.MEMORY_LIMIT: memory_limit,
        config.CACHE_DIR: cache_dir,
    }
    parsed = {
        setting: setting.parse(value) for setting, value in given.items() if value is not None
    }
    for setting, value in parsed.items():
        setting.set(value)
