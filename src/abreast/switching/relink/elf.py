"""What an ELF file imports and exports.

pyelftools finds the tables and NumPy searches them: a large library has half a million entries.
"""

from __future__ import annotations

import os
import platform
from typing import Any, NamedTuple

import numpy as np

from abreast.errors import ConfigError

_SYMBOL = np.dtype(
    [("name", "u4"), ("info", "u1"), ("", "u1"), ("section", "u2"), ("value", "u8"), ("", "u8")]
)
_RELOCATION = np.dtype([("offset", "u8"), ("kind", "u4"), ("symbol", "u4"), ("addend", "i8")])
_MACHINES = {"x86_64": ("EM_X86_64", (6, 7)), "aarch64": ("EM_AARCH64", (1025, 1026))}
"""For each processor, its name in ELF and the relocations that fill a table's entry.

Those are GLOB_DAT, as with -fno-plt, and JUMP_SLOT.
"""
_UNTYPED, _FUNCTION, _INDIRECT = 0, 2, 10
_OLD_VERSION = 0x8000


class Export(NamedTuple):
    offset: int
    is_indirect: bool
    """Whether it only chooses, when it is loaded, the function that suits the processor."""


class ElfFile:
    """An ELF file's dynamic symbols. Offsets count from the start of its first mapping."""

    def __init__(self, file: Any, slot_kinds: tuple[int, ...]) -> None:
        segments = list(file.iter_segments())
        first = next(x for x in segments if x["p_type"] == "PT_LOAD")
        self._start: int = first["p_vaddr"] - first["p_offset"]
        loaders = [x.get_interp_name() for x in segments if x["p_type"] == "PT_INTERP"]
        self.loader: str | None = loaders[0] if loaders else None
        self._names, self._symbols = b"", np.empty(0, _SYMBOL)
        versions, relocations = np.zeros(1, np.uint16), [np.empty(0, _RELOCATION)]
        for section in file.iter_sections():
            if section["sh_type"] == "SHT_DYNSYM":
                self._names = section.stringtable.data()
                self._symbols = np.frombuffer(section.data(), _SYMBOL)
            elif section["sh_type"] == "SHT_GNU_versym":
                versions = np.frombuffer(section.data(), np.uint16)
            elif section["sh_type"] == "SHT_RELA":
                table = np.frombuffer(section.data(), _RELOCATION)
                relocations.append(table[np.isin(table["kind"], slot_kinds)])
        self._slots = np.concatenate(relocations)
        self._kinds = self._symbols["info"] & 0xF
        self._exported = (self._symbols["section"] != 0) & (versions & _OLD_VERSION == 0)

    def slots(self, function: str) -> list[int]:
        """The entries of its global offset table through which it calls a function."""
        wanted = self._named(function) & np.isin(self._kinds, (_UNTYPED, _FUNCTION, _INDIRECT))
        found = self._slots[np.isin(self._slots["symbol"], np.flatnonzero(wanted))]
        return [int(address) - self._start for address in found["offset"]]

    def export(self, function: str) -> Export | None:
        wanted = self._named(function) & np.isin(self._kinds, (_FUNCTION, _INDIRECT))
        for position in np.flatnonzero(wanted & self._exported):
            offset = int(self._symbols["value"][position]) - self._start
            return Export(offset, self._kinds[position] == _INDIRECT)
        return None

    def exported_names(self) -> set[bytes]:
        starts = self._symbols["name"][self._exported].tolist()
        return {self._names[start : self._names.index(0, start)] for start in starts}

    def _named(self, name: str) -> np.ndarray[Any, np.dtype[np.bool_]]:
        """A mask of the symbols with a name, which may be stored as the end of another, and
        repeatedly.
        """
        text, starts = os.fsencode(name) + b"\0", [-1]
        while (start := self._names.find(text, starts[-1] + 1)) >= 0:
            starts.append(start)
        return np.isin(self._symbols["name"], starts[1:])


def read(path: str) -> ElfFile | None:
    """The ELF file at a path, or None if it cannot be read or is not one for this machine."""
    try:
        from elftools.common.exceptions import ELFError  # noqa: PLC0415 (an extra)
        from elftools.elf.elffile import ELFFile  # noqa: PLC0415
    except ImportError:
        remedy = 'Run: pip install "abreast[relink]"'
        raise ConfigError("relinking needs pyelftools", remedy=remedy) from None
    if platform.machine() not in _MACHINES:
        cause = f"relinking does not know the processor {platform.machine()}"
        raise ConfigError(cause, remedy="Use ab.switchable and ab.native instead.")
    machine, slot_kinds = _MACHINES[platform.machine()]
    try:
        with open(path, "rb") as stream:
            file: Any = ELFFile(stream)
            is_ours = file["e_machine"] == machine and file.elfclass == 64
            return ElfFile(file, slot_kinds) if is_ours else None
    except (OSError, ValueError, StopIteration, ELFError):
        return None
