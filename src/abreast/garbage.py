"""Keeping the garbage collector, and so other people's finalisers, out of a delicate step."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from abreast.locks import after_fork, fork_safe_lock

_pauses: set[object] = set()
"""Those in force. None is noted if the program itself has turned the collector off."""
_lock = fork_safe_lock()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """In all threads, until the last such block has ended. `gc.collect` still works."""
    pause = object()
    try:
        with _lock:
            if _pauses or gc.isenabled():
                _pauses.add(pause)
                gc.disable()
        yield
    finally:
        _end({pause})


def _end(pauses: set[object]) -> None:
    with _lock:
        if _pauses:
            _pauses.difference_update(pauses)
            if not _pauses:
                gc.enable()


after_fork(lambda: _end({*_pauses}))
