"""The two processes whose tables abreast will write: its own, and the child that it started."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import signal
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from abreast.errors import ConfigError
from abreast.switching.libraries import Library, anchored, no_such_function
from abreast.switching.relink.memory import Image, MemoryMap

_POINTER_BYTES = 8
_STOP_SECONDS = 5.0
_PROTECTIONS = {"r": mmap.PROT_READ, "w": mmap.PROT_WRITE, "x": mmap.PROT_EXEC}


class Process(ABC):
    @property
    @abstractmethod
    def pid(self) -> int: ...

    @abstractmethod
    def locate(self, library: str, symbol: str) -> int:
        """The address of a function, which stays valid for as long as the process runs."""

    @abstractmethod
    def holding(self, paths: Iterable[str]) -> contextlib.AbstractContextManager[object]:
        """A context in which none of these libraries is unloaded, and `write` is safe."""

    @abstractmethod
    def write(self, slot: int, pointer: int, maps: MemoryMap) -> None:
        """Write a pointer, even to a read-only page, and so that no thread sees half of it."""

    def read(self, slot: int) -> int:
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            return int.from_bytes(os.pread(memory.fileno(), _POINTER_BYTES, slot), sys.byteorder)


class ThisProcess(Process):
    def __init__(self) -> None:
        self._kept: dict[str, Library] = {}
        """The libraries that stay loaded for good: there is no knowing when threads have left one.
        """

    @property
    def pid(self) -> int:
        return os.getpid()

    def locate(self, library: str, symbol: str) -> int:
        path = anchored(library)
        opened = self._kept.get(path) or Library(path)
        if not MemoryMap(self.pid).is_code(address := opened.address(symbol)):
            raise no_such_function(path, symbol)
        self._kept[path] = opened
        return address

    @contextlib.contextmanager
    def holding(self, paths: Iterable[str]) -> Iterator[list[Library]]:
        held = []
        for path in paths:
            with contextlib.suppress(ConfigError):  # It is gone, or it is the program itself.
                held.append(Library(path, os.RTLD_NOLOAD))
        yield held

    def write(self, slot: int, pointer: int, maps: MemoryMap) -> None:
        mapping = maps.at(slot)
        assert mapping is not None
        protection = sum(_PROTECTIONS.get(letter, 0) for letter in mapping.permissions)
        _protect(slot, protection | mmap.PROT_WRITE)
        ctypes.c_void_p.from_address(slot).value = pointer
        _protect(slot, protection)


def _protect(address: int, protection: int) -> None:
    page, size = ctypes.c_void_p(address - address % mmap.PAGESIZE), ctypes.c_size_t(mmap.PAGESIZE)
    if ctypes.CDLL(None, use_errno=True).mprotect(page, size, protection):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Child(Process):
    """The program that `abreast exec` started.

    The kernel may copy to /proc/PID/mem a byte at a time, so the child is stopped meanwhile.
    """

    def __init__(self, pid: int, libraries: Mapping[str, str]) -> None:
        self._pid, self._libraries = pid, libraries

    @property
    def pid(self) -> int:
        return self._pid

    def locate(self, library: str, symbol: str) -> int:
        path = self._libraries.get(library) or anchored(library)
        image = _image(self.pid, path)
        if not (export := image.file and image.file.export(symbol)):
            raise no_such_function(image.path, symbol)
        return image.start + (_chosen(image.path, symbol) if export.is_indirect else export.offset)

    @contextlib.contextmanager
    def holding(self, paths: Iterable[str]) -> Iterator[None]:
        if self._is_stopped():
            yield
            return
        os.kill(self.pid, signal.SIGSTOP)
        try:
            deadline = time.monotonic() + _STOP_SECONDS
            while not self._is_stopped():
                if time.monotonic() > deadline:
                    cause = f"the program did not pause within {_STOP_SECONDS:g} seconds"
                    raise ConfigError(cause, remedy="Try again when it is not waiting for a disk.")
                time.sleep(0.0002)
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def write(self, slot: int, pointer: int, maps: MemoryMap) -> None:
        with open(f"/proc/{self.pid}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), pointer.to_bytes(_POINTER_BYTES, sys.byteorder), slot)

    def _is_stopped(self) -> bool:
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (thread / "stat").read_bytes().rpartition(b") ")[2][:1] not in b"TtZX":
                    return False
        return True


def _image(pid: int, library: str) -> Image:
    for image in MemoryMap(pid).images:
        if image.path == os.path.realpath(library) or os.path.basename(image.path) == library:
            if image.file is None:
                cause = f"{image.path} has been replaced or deleted since the program loaded it"
                raise ConfigError(cause, remedy="Start the program again.")
            return image
    remedy = "Name it with --library when `abreast exec` starts the program."
    raise ConfigError(f"the program has not loaded {library}", remedy=remedy)


def _chosen(path: str, symbol: str) -> int:
    """The offset of what an indirect function chooses. It chooses the same here as in the child."""
    library = Library(path)
    address = library.address(symbol)
    mapping = MemoryMap(os.getpid()).at(address)
    if mapping is None or mapping.path != path:
        cause = f"{path} hands {symbol} over to another library"
        raise ConfigError(cause, remedy="Relink to a function of your own that calls it.")
    return address - _image(os.getpid(), path).start
