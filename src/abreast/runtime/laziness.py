"""What `fuse` shares with the lazy graph, which a program that has no `ab.Array` never imports."""

from __future__ import annotations

from contextvars import ContextVar

fastmath = ContextVar("abreast.fastmath", default=False)
"""Whether the nodes that are recorded may have the last bits that `fastmath=True` allows."""


class Census:
    """One look at it before a call, and one after, tell whether the call has made lazy arrays."""

    __slots__ = ("newest",)

    def __init__(self) -> None:
        self.newest = -1
        """The serial number of the newest node."""


census = Census()
