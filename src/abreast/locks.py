"""Locks that a forked child can use, whichever thread held them, and other state to reset there."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    """Have each forked child call a function, on the systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def fork_safe_lock() -> threading.RLock:
    """Reentrant, because finalisers and signal handlers can run while their thread holds it."""
    lock = threading.RLock()
    after_fork(lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
