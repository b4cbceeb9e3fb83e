"""`profile`: a timeline of compiles, copies and kernels, in the format that Perfetto opens."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from time import perf_counter
from typing import Any, Literal

from abreast.errors import ConfigError, public
from abreast.span import Span, users_frame

Kind = Literal["compile", "upload", "download", "kernel"]

profiles: list[list[dict[str, Any]]] = []
"""The events of each profile that is open."""
_written_at: ContextVar[Span | None] = ContextVar("abreast.written_at", default=None)
_PYTHON = re.compile(rb"^(#!.*python|import \w|from [\w.]+ import |(def|class) \w+[(:])", re.M)


class Line:
    """A scope whose work is put down to its line, and not the running one. The outermost wins."""

    def __init__(self, span: Span | None) -> None:
        self._token = _written_at.set(span) if profiles and not _written_at.get() else None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        if self._token:
            _written_at.reset(self._token)


def note(kind: Kind, device: str, started: float, **details: object) -> None:
    """Record an event that has taken from `started`, by `time.perf_counter`, until now."""
    if not profiles:
        return
    seconds, span = perf_counter() - started, _written_at.get() or _running_line()
    name = f"{kind} {os.path.basename(span.filename)}:{span.line}"
    place = {"device": device, "file": span.filename, "line": span.line}
    event = {"ph": "X", "name": name, "cat": kind, "ts": 1e6 * started, "dur": 1e6 * seconds}
    for events in profiles:
        events.append(event | {"tid": threading.get_native_id(), "args": place | details})


def _running_line() -> Span:
    frame = users_frame(sys._getframe(1))
    return Span(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno)


@public
def profile(path: str | os.PathLike[str]) -> contextlib.AbstractContextManager[None]:
    """Write a timeline of all threads' work inside a `with` block to a file, for Perfetto.

    Each launch is waited for meanwhile, so that its time is its own.
    """
    return profiling(checked_file(path))


def checked_file(path: str | os.PathLike[str]) -> Path:
    """A file that a timeline can be written to. It is left as it was."""
    file = Path(path).absolute()
    try:
        if _is_python(file):
            cause = f"the profile would overwrite {file}, which is Python source"
            raise ConfigError(cause, remedy="Give the profile its own file, such as trace.json.")
        is_new = not os.path.lexists(file)
        file.open("a").close()
        if is_new:
            file.unlink(missing_ok=True)
    except OSError as error:
        cause = f"the profile cannot be written to {file}: {error.strerror}"
        raise ConfigError(cause, remedy="Give a file in a folder that can be written.") from None
    return file


def _is_python(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        start = opened.read(2**16)
    if not start or start.startswith(b'{"traceEvents"'):
        return False
    return file.resolve().suffix.lower() in (".py", ".pyw") or bool(_PYTHON.search(start))


@contextlib.contextmanager
def profiling(file: Path, is_wanted: Callable[[], bool] = lambda: True) -> Iterator[None]:
    events: list[dict[str, Any]] = []
    profiles.append(events)
    process = os.getpid()
    try:
        yield
    finally:
        profiles[:] = [other for other in profiles if other is not events]
        if os.getpid() == process and is_wanted():
            file.write_text(json.dumps({"traceEvents": _by_device(events)}), encoding="utf-8")


def _by_device(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Events with a process for each device, which is how Perfetto shows them."""
    names = dict.fromkeys(event["args"]["device"] for event in events)
    numbers = {name: number for number, name in enumerate(names, 1)}
    titles = [
        {"ph": "M", "name": "process_name", "pid": numbers[x], "args": {"name": x}} for x in names
    ]
    return titles + [event | {"pid": numbers[event["args"]["device"]]} for event in events]
