"""A place at which a region may begin, and what happens when none of its versions applies."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from abreast import config
from abreast.backends.cpu.regions import ENTRY
from abreast.errors import CompileError, InternalError
from abreast.garbage import collector_paused
from abreast.ir.program.outcomes import Outcome
from abreast.locks import fork_safe_lock
from abreast.regions.versions import MAX_VERSIONS, Version, VersionStore
from abreast.runtime.entry.abi import Mode
from abreast.runtime.entry.entry import Versions
from abreast.runtime.entry.guards import Roots

if TYPE_CHECKING:
    from abreast.regions.tracing.syntax import Syntax

_compiling = fork_safe_lock()


class Site:
    def __init__(
        self, identity: str, fastmath: bool, start: tuple[Syntax, ast.stmt] | None = None
    ) -> None:
        """A site at the statement `start`, or with none a whole call."""
        self._fastmath, self._start = fastmath, start
        self._identity = identity, fastmath, start and start[0].numbers[start[1]]
        self._versions: Versions[tuple[Outcome, object]] = Versions()
        self.failure: str | None = None
        """Why no more versions are made, once that is so."""

    def entry(self, callee: object, fallback: Callable[..., Any]) -> Callable[..., Any]:
        return self._versions.entry(callee, self._miss, fallback)

    def outcome(self) -> Outcome | None:
        """The outcome of the version that was last entered."""
        latest = self._versions.latest()
        return latest[0] if latest else None

    def _miss(self, mode: int, callee: object, args: tuple[Any, ...]) -> bool:
        """Handle a call that no version's guards admit, and say if there is a new one to try."""
        known = len(self._versions)
        if known >= MAX_VERSIONS:
            self.failure = f"it has met more than {MAX_VERSIONS} kinds of values"
        if self.failure:
            return False
        with _compiling:
            if len(self._versions) == known:
                self._extend(Mode(mode), Roots(callee, args))
        return len(self._versions) > known

    def _extend(self, mode: Mode, roots: Roots) -> None:
        """Add a version. Nothing has run yet, so if this fails, Python can do all the work."""
        try:
            with collector_paused():
                version, objects = self._version(mode, roots)
            code = version.load()
            address = code.address(ENTRY) if code else 0
            self._versions.add(
                (version.outcome, code),
                mode,
                len(roots.arguments),
                version.interface.tables(objects),
                address,
            )
        except CompileError as error:
            self.failure = error.cause
        except Exception as error:
            if config.VERIFY.get():
                raise
            self.failure = f"abreast has a bug: {error!r}"
            message = str(
                InternalError(f"a region failed to compile, and runs in Python: {error!r}")
            )
            warnings.warn(message, stacklevel=3)

    def _version(self, mode: Mode, roots: Roots) -> tuple[Version, Any]:
        store = VersionStore(self._identity, int(mode), len(roots.arguments))
        if found := store.find(roots):
            return found
        # A process that finds all its regions on disk does not pay for importing the compiler.
        from abreast.regions import compiling  # noqa: PLC0415
        from abreast.regions.tracing import tracer  # noqa: PLC0415

        if self._start:
            region = tracer.trace_statements(*self._start, roots)
        else:
            region = tracer.trace_call(roots)
        store.add(version := compiling.version_of(region, mode, not self._start, self._fastmath))
        return version, region.objects
