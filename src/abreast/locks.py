"""Locks that a forked child can use, whichever thread held them, and other state to reset there."""

from __future__ import annotations

import importlib._bootstrap
import os
import sys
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


def _forget_stranded_imports() -> None:
    """abreast imports its parts at their first use, and so any thread may be in the middle of one.

    A child would wait for that thread for ever. It starts the import again, as after a failure.
    """
    references = getattr(importlib._bootstrap, "_module_locks", {})
    owners = {name: getattr(lock(), "owner", None) for name, lock in [*references.items()]}
    gone = {owner for name, owner in owners.items() if name.startswith("abreast.")}
    for name, owner in owners.items():
        if owner in gone - {None, threading.get_ident()}:
            del references[name]
            sys.modules.pop(name, None)


after_fork(_forget_stranded_imports)
