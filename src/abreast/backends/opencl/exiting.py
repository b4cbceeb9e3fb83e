"""Keeping daemon threads out of pyopencl while Python shuts down.

Before 3.14, Python ends such a thread wherever it next asks for the GIL. Inside pyopencl's C++,
that aborts the process.
"""

from __future__ import annotations

import atexit
import contextlib
import threading
from time import monotonic, sleep

from abreast.locks import after_fork

_PATIENCE_SECONDS = 10.0
"""For a thread that is compiling, or waiting for a kernel that may never end."""


class _Gate:
    """Every call to a driver is made inside this. Once it has closed, other threads stop at it."""

    def __init__(self) -> None:
        self._inside: list[int] = []
        """Each thread, as often as it has entered."""
        self._stopped: set[int] = set()
        self._closer: int | None = None
        after_fork(self._inside.clear)

    def __enter__(self) -> None:
        self._inside.append(thread := threading.get_ident())
        if self._closer not in (None, thread):
            self._stopped.add(thread)
            threading.Event().wait()

    def __exit__(self, *_: object) -> None:
        self._inside.remove(threading.get_ident())

    def close(self) -> None:
        self._closer, deadline = threading.get_ident(), monotonic() + _PATIENCE_SECONDS
        with contextlib.suppress(KeyboardInterrupt):
            while {*self._inside} - {*self._stopped, self._closer} and monotonic() < deadline:
                sleep(0.001)


class _AfterExitHandlers:
    """`atexit` drops this once all have run. They may need a lock that a stopped thread holds."""

    is_due = False

    def __call__(self) -> None:
        self.is_due = True

    def __del__(self) -> None:
        if self.is_due:
            gate.close()


gate = _Gate()
atexit.register(_AfterExitHandlers())
