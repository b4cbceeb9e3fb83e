"""A call that launches kernels, and the programs of launches that it has turned out to be.

It goes by Python at first, and is traced if it comes again. Until then nothing loads the compiler.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from abreast.errors import UnsupportedError
from abreast.runtime import timeline
from abreast.runtime.floating_point import errors_are_acted_on

if TYPE_CHECKING:
    from abreast.ir.program.boundary import Box
    from abreast.runtime.entry.entry import Versions
    from abreast.runtime.entry.launches import Apart
    from abreast.runtime.entry.tracing import LaunchTrace

_PATIENCE = 2
"""The calls that go by Python before each new version. Most kernels are launched only once."""
_MAX_VERSIONS = 16


def _nothing(*args: object, **kwargs: object) -> None:
    """What an entry gives if no version is for its arguments."""


class LaunchSite:
    """The versions of one call, each for other types or sizes."""

    def __init__(self) -> None:
        self.enter: Callable[..., Any] = _nothing
        """Runs the version whose guards pass, or else returns None."""
        self._versions: Versions[None] | None = None
        self._wait = self._pause = _PATIENCE
        self.covered: set[Hashable] = set()
        """The owner's keys for calls that have a version, though it may not always take them."""

    def trace(self) -> LaunchTrace | None:
        """Count a call that no version was for, and begin a trace if one is due."""
        self._wait -= 1
        if self._wait >= 0 or timeline.profiles or errors_are_acted_on():
            return None
        from abreast.runtime.entry import native, tracing  # noqa: PLC0415

        self._wait = self._pause = 2 * self._pause  # Unless the trace comes to something.
        try:
            native.runtime()
        except UnsupportedError:
            self._wait = sys.maxsize
            return None
        return tracing.LaunchTrace()

    def add(self, trace: LaunchTrace, result: Box, arity: int, apart: Apart = ()) -> None:
        """Make a version of a finished trace, for calls with so many arguments."""
        from abreast.runtime.entry import entry, launches, native  # noqa: PLC0415

        try:
            tables = trace.is_whole and launches.assemble(
                trace.program(result), trace.objects, apart
            )
        except UnsupportedError:
            return
        if tables:
            self._versions = versions = self._versions or entry.Versions()
            versions.add(None, native.runtime().read_settings(), arity + 1, tables)
            self.enter, self._pause = self.entry(None, _nothing), _PATIENCE
            self._wait = _PATIENCE if len(versions) < _MAX_VERSIONS else sys.maxsize

    def entry(self, callee: object, fallback: Callable[..., Any]) -> Callable[..., Any]:
        """As `enter`, with a callee for guards to look at, and a function for the other calls."""
        if not (versions := self._versions):
            return fallback
        return versions.entry(callee, lambda *_: not versions, fallback)
