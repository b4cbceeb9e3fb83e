"""Pointing a symbol's entries at another function, and back.

A call to another library goes through an entry in the caller's global offset table, so after the
entry is rewritten the call costs exactly what it did.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from abreast.errors import ConfigError
from abreast.locks import fork_safe_lock
from abreast.switching.relink.memory import MemoryMap
from abreast.switching.relink.processes import Process

_BINDING_SECONDS = 0.02


class _Change(NamedTuple):
    path: str
    original: int
    written: int


class _Relink(NamedTuple):
    target: str
    changes: dict[int, _Change]
    """The entries that were rewritten, by their addresses."""
    skipped: list[str]


class Relinker:
    def __init__(self, process: Process) -> None:
        self.process = process
        self._lock = fork_safe_lock()
        self._relinks: dict[str, _Relink] = {}

    def relink(self, symbol: str, library: str, replacement: str) -> dict[str, Any]:
        with self._lock, _explained():
            address = self.process.locate(library, replacement)
            target = f"{library}:{replacement}"
            if self._point(symbol, address, target):
                # A first call may have been in the lazy binder, which then writes the entry too.
                time.sleep(_BINDING_SECONDS)
                self._point(symbol, address, target)
            return self._describe(symbol)

    def restore(self, symbol: str) -> None:
        with self._lock, _explained():
            if symbol not in self._relinks:
                raise ConfigError(f"{symbol} is not relinked", remedy="`list` shows what is.")
            changes = self._relinks[symbol].changes
            with self.process.holding({change.path for change in changes.values()}):
                self._undo(changes, MemoryMap(self.process.pid))
            del self._relinks[symbol]

    def describe(self) -> list[dict[str, Any]]:
        with self._lock:
            return [*map(self._describe, self._relinks)]

    def _describe(self, symbol: str) -> dict[str, Any]:
        target, changes, skipped = self._relinks[symbol]
        callers = sorted({change.path for change in changes.values()})
        return {"name": symbol, "target": target, "callers": callers, "skipped": skipped}

    def _point(self, symbol: str, address: int, target: str) -> bool:
        """Point a symbol's entries at an address.

        Return whether any may have been unbound, and so led back into its own file.
        """
        process = self.process
        # The files are read first, so that the process is held for as short a time as can be.
        with process.holding({*self._slots(symbol, address, MemoryMap(process.pid)).values()}):
            slots = self._slots(symbol, address, maps := MemoryMap(process.pid))
            found = {slot: process.read(slot) for slot in slots}
            if not all(map(maps.is_code, found.values())):
                cause = f"a library that calls {symbol} is still being loaded"
                raise ConfigError(cause, remedy="Try again.")
            earlier = self._relinks[symbol].changes if symbol in self._relinks else {}
            skipped = [image.path for image in maps.images if image.file is None]
            changes: dict[int, _Change] = {}
            for slot, path in slots.items():
                is_ours = slot in earlier and earlier[slot].written == found[slot]
                original = earlier[slot].original if is_ours else found[slot]
                changes[slot] = _Change(path, original, address)
            self._undo({x: earlier[x] for x in earlier.keys() - slots.keys()}, maps)
            for slot in slots:
                process.write(slot, address, maps)
            self._relinks[symbol] = _Relink(target, changes, skipped)
        return any(_path_at(maps, found[slot]) == path for slot, path in slots.items())

    def _slots(self, symbol: str, address: int, maps: MemoryMap) -> dict[int, str]:
        """The entries through which a symbol is called, each with the path of its file.

        Those of the replacement's own library are left out, since it may well call the original. An
        empty entry is that of a weak symbol which nothing defines.
        """
        home = _path_at(maps, address)
        slots = {
            image.start + offset: image.path
            for image in maps.images
            if image.file and image.path != home
            for offset in image.file.slots(symbol)
            if self.process.read(image.start + offset)
        }
        if not slots:
            raise ConfigError(
                f"nothing in the program calls a function {symbol!r} through a global offset table",
                remedy="`objdump -R` lists those that a file does. A call that was inlined, or is "
                "to a function in the caller's own file, cannot be relinked.",
            )
        return slots

    def _undo(self, changes: dict[int, _Change], maps: MemoryMap) -> None:
        """Restore entries, unless their library has been unloaded and its addresses put to another
        use.
        """
        for slot, (path, original, written) in changes.items():
            if _path_at(maps, slot) == path and self.process.read(slot) == written:
                self.process.write(slot, original, maps)


def _path_at(maps: MemoryMap, address: int) -> str | None:
    mapping = maps.at(address)
    return mapping.path if mapping else None


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"the program's memory cannot be reached: {error}",
            remedy="It may have ended or changed its user, or the system may forbid /proc/PID/mem.",
        ) from None
