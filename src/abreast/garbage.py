"""Keeping the garbage collector, and so other people's finalisers, out of a delicate step."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from abreast.locks import after_fork, fork_safe_lock

_pauses: set[object] = set()
_threshold = 0
"""What the collector's first was before the pauses that are in force."""
_lock = fork_safe_lock()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """In all threads, until the last such block has ended. `gc.collect` still works.

    It goes by the threshold, so that `gc.enable` and `gc.disable` are left to the program.
    """
    global _threshold
    pause = object()
    try:
        with _lock:
            if not _pauses:
                _threshold = gc.get_threshold()[0]
            _pauses.add(pause)
            gc.set_threshold(0)
        yield
    finally:
        try:
            _end({pause})
        finally:
            _end({pause})  # Ctrl-C may have cut the first short.


def _end(pauses: set[object]) -> None:
    with _lock:
        if _pauses and _pauses <= pauses and not gc.get_threshold()[0]:
            gc.set_threshold(_threshold)
        _pauses.difference_update(pauses)


after_fork(lambda: _end({*_pauses}))
