"""Which implementation a call runs: its block's, or else its thread's, or else the process's."""

from __future__ import annotations

import threading
from contextvars import ContextVar

from abreast.switching.implementations import Implementation


class Block:
    """The selection of a `with` block. It lives until the block and the tasks made in it end."""

    def __init__(self, implementation: Implementation, outer: Block | None) -> None:
        around = outer.selected if outer else []
        self.selected: list[Implementation] = [*around, implementation]
        """Those of the blocks around it come first, for a removal to fall back on."""


class _Here(threading.local):
    """Quicker than asking at each call."""

    def __init__(self) -> None:
        self.thread = threading.current_thread()


_here = _Here()


class Selections:
    """Calling it calls the current one. That is looked up by a property, so it adds no frame."""

    def __init__(self, process: Implementation) -> None:
        self.process = process
        self.threads: dict[threading.Thread, Implementation] = {}
        self.block: ContextVar[Block | None] = ContextVar("block", default=None)

    def current(self) -> Implementation:
        if (block := self.block.get()) and (selected := block.selected):
            return selected[-1]
        return self.threads.get(_here.thread, self.process)

    __call__ = property(current)
