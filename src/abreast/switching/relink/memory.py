"""A process's address space, as /proc shows it."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import NamedTuple

from abreast.switching.relink import elf

_DELETED = " (deleted)"


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    inode: int
    path: str
    is_deleted: bool


class Image(NamedTuple):
    """A program or library that is loaded."""

    path: str
    start: int
    file: elf.ElfFile | None
    """The image's file, or None if that has been deleted or replaced since."""


class MemoryMap:
    """A snapshot of a process's mappings."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        lines = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).split("\n")
        self.mappings = [_parse(line) for line in lines if line]

    def at(self, address: int) -> Mapping | None:
        return next((x for x in self.mappings if x.start <= address < x.end), None)

    def is_code(self, address: int) -> bool:
        mapping = self.at(address)
        return mapping is not None and "x" in mapping.permissions

    @functools.cached_property
    def images(self) -> list[Image]:
        """The programs and libraries that are loaded.

        A file that is only mapped to be read has no code after its first mapping.
        """
        firsts: dict[str, Mapping] = {}
        loaded: dict[Mapping, None] = {}
        for mapping in self.mappings:
            if mapping.inode and not mapping.offset:
                firsts[mapping.path] = mapping
            if "x" in mapping.permissions and mapping.path in firsts:
                loaded[firsts[mapping.path]] = None
        return [Image(x.path, x.start, self._file(x)) for x in loaded]

    def _file(self, mapping: Mapping) -> elf.ElfFile | None:
        program = f"/proc/{self._pid}/exe"  # It can be read even after it has been rebuilt.
        is_program = mapping.path == os.readlink(program).removesuffix(_DELETED)
        if mapping.is_deleted and not is_program:
            return None
        path = program if is_program else mapping.path
        try:
            return _read(path, mapping.inode, os.stat(path).st_mtime_ns)
        except OSError:
            return None


def _parse(line: str) -> Mapping:
    addresses, permissions, offset, _, inode, *rest = line.split(maxsplit=5)
    start, end = (int(address, 16) for address in addresses.split("-"))
    path = (name := "".join(rest)).removesuffix(_DELETED)
    return Mapping(start, end, permissions, int(offset, 16), int(inode), path, path != name)


@functools.lru_cache(maxsize=1024)
def _read(path: str, *version: int) -> elf.ElfFile | None:
    return elf.read(path)
