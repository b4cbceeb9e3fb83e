"""Locks that a forked child can use, whichever thread held them in the parent."""

from __future__ import annotations

import os
import threading


def fork_safe_lock() -> threading.RLock:
    """Reentrant, because finalisers and signal handlers can run while their thread holds it."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
