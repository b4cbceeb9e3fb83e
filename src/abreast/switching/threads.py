"""Naming a thread, from inside the process or from outside."""

from __future__ import annotations

import threading
from threading import Thread

from abreast.errors import ConfigError


def has_ended(thread: Thread) -> bool:
    return thread.ident is not None and thread not in threading.enumerate()


def find(given: Thread | str | int) -> Thread:
    """A `Thread`, which may be yet to start, or the name, `native_id` or `ident` of a live one."""
    if isinstance(given, Thread) and not has_ended(given):
        return given
    living = threading.enumerate()
    found = [t for t in living if str(given) in (t.name, str(t.native_id), str(t.ident))]
    if len(found) == 1:
        return found[0]
    cause = "several threads are named" if found else "there is no running thread"
    listed = ", ".join(f"{thread.name} ({thread.native_id})" for thread in found or living)
    raise ConfigError(f"{cause} {given!r}", remedy=f"Give the name or number of one of: {listed}.")
