"""Which implementation a call runs: its block's, or else its thread's, or else the process's."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from threading import Thread

from abreast.errors import ConfigError
from abreast.switching.implementations import Implementation


class BlockSelection:
    """The selection of a `with` block. It lives until the block and the tasks made in it end."""

    def __init__(self, implementation: Implementation, outer: BlockSelection | None) -> None:
        around = outer.selected if outer else []
        self.selected: list[Implementation] = [*around, implementation]
        """The implementations of the blocks around it, for a removal to fall back on, then its own.
        """


class _Here(threading.local):
    """The current thread, which is quicker to keep than to ask for at each call."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()


_here = _Here()


class Selections:
    """A switchable's selections.

    Calling this calls the current one, which a property looks up so that it adds no frame.
    """

    def __init__(self, process: Implementation) -> None:
        self.process = process
        self.threads: dict[threading.Thread, Implementation] = {}
        self.block: ContextVar[BlockSelection | None] = ContextVar("block", default=None)

    def current(self) -> Implementation:
        if (block := self.block.get()) and (selected := block.selected):
            return selected[-1]
        return self.threads.get(_here.thread, self.process)

    __call__ = property(current)


def has_ended(thread: Thread) -> bool:
    return thread.ident is not None and thread not in threading.enumerate()


def find_thread(given: Thread | str | int) -> Thread:
    """The thread for a `Thread`, which may be yet to start, or a live one's name or number."""
    if isinstance(given, Thread) and not has_ended(given):
        return given
    living = threading.enumerate()
    found = [t for t in living if str(given) in (t.name, str(t.native_id), str(t.ident))]
    if len(found) == 1:
        return found[0]
    cause = "several threads are named" if found else "there is no running thread"
    listed = ", ".join(f"{thread.name} ({thread.native_id})" for thread in found or living)
    raise ConfigError(f"{cause} {given!r}", remedy=f"Give the name or number of one of: {listed}.")
