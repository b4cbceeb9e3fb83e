"""A site's list of versions, as the native entry reads it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Exit, Input
from abreast.runtime.entry import abi, machine
from abreast.runtime.entry.native import read, runtime, write
from abreast.runtime.entry.tables import Table, of_call, of_exit, of_inputs, of_watches

T = TypeVar("T")


class Compiled:
    """A callable whose regions are compiled. Another region may inline its `__wrapped__`."""

    __slots__ = ()


class Tables(NamedTuple):
    """A version's instructions. With no exits, the entry calls its fallback or its callee."""

    guards: Table
    watches: Table
    exits: Sequence[Table] = ()
    calls: Sequence[Table] = ()
    is_plain: bool = False


class Interface(NamedTuple):
    """All that the entry needs to know of a region, besides its code."""

    inputs: Sequence[Input]
    exits: Sequence[Exit] = ()
    """With none, the entry's fallback is called."""
    calls: Sequence[ir.Call] = ()
    written: Collection[int] = ()
    """The inputs that are arrays which it may write to."""
    apart: bool = True
    is_plain: bool = False
    """Whether, with no exits, the callee itself is called."""

    def tables(self, objects: Sequence[Any]) -> Tables:
        """For the objects that its inputs hold."""
        guards = of_inputs(self.inputs, objects, self.written, self.apart)
        watches = of_watches(self.inputs, objects, guards.registers)
        exits = [of_exit(exit, guards.registers) for exit in self.exits]
        calls = [of_call(call, guards.registers) for call in self.calls]
        return Tables(guards, watches, exits, calls, self.is_plain)


def _row(words: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(words))(*words)


class Versions(Generic[T]):
    """Each has a note of the owner's. Versions are never removed, since one may be running."""

    def __init__(self) -> None:
        self._site = _row([0] * (abi.Site.SIZE // 8))
        self._notes: dict[int, T] = {}
        self._kept: list[object] = []

    def __len__(self) -> int:
        return len(self._notes)

    def entry(
        self, callee: object, miss: Callable[..., bool], fallback: Callable[..., Any]
    ) -> Callable[..., Any]:
        """`miss` must keep this object alive."""
        return runtime().entry(ctypes.addressof(self._site), callee, miss, fallback)

    def add(self, note: T, mode: int, arity: int, tables: Tables, code: int = 0) -> None:
        """The note must keep the code alive."""
        guards, watches, exits, calls, is_plain = tables
        rows = [_row([table.address for table in group]) for group in (exits, calls)]
        address = ctypes.addressof(memory := _row([0] * (abi.Version.SIZE // 8)))
        fields = {
            abi.Version.MODE: mode,
            abi.Version.ARITY: arity,
            abi.Version.REGISTERS: guards.registers,
            abi.Version.CODE: code,
            abi.Version.DELEGATE: machine.CALLEE if is_plain else machine.FALLBACK,
            abi.Version.GUARDS: guards.address,
            abi.Version.WATCHES: watches.address,
            abi.Version.EXITS: ctypes.addressof(rows[0]) if exits else 0,
            abi.Version.CALLS: ctypes.addressof(rows[1]),
            abi.Version.NEXT: read(abi.Site.FIRST, ctypes.addressof(self._site)),
        }
        for field, word in fields.items():
            write(field, address, word)
        self._kept.append((tables, rows, memory))
        self._notes[address] = note
        write(abi.Site.FIRST, ctypes.addressof(self._site), address)

    def latest(self) -> T | None:
        """That of the version which the site last entered."""
        return self._notes.get(read(abi.Site.LATEST, ctypes.addressof(self._site)))
