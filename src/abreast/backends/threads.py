"""Running a few Python functions at once, for work that spends its time without the GIL."""

from __future__ import annotations

import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from abreast.locks import after_fork

T = TypeVar("T")

NAME = "abreast"
"""That of each helper thread."""

_IDLE_SECONDS = 5.0
"""How long an idle helper thread waits before it ends."""

Outcomes = queue.SimpleQueue[BaseException | None]
Inbox = queue.SimpleQueue[tuple[Callable[[], object], contextvars.Context, Outcomes]]

_idle: dict[Inbox, None] = {}
after_fork(_idle.clear)


def in_parallel(tasks: Sequence[Callable[[], object]]) -> None:
    """Run tasks at once, the first on this thread. All end before this returns or raises."""
    outcomes: Outcomes = queue.SimpleQueue()
    errors: list[BaseException] = []
    running, own = 0, [tasks[0]]
    try:
        for task in tasks[1:]:
            if helper := _helper():
                helper.put((task, contextvars.copy_context(), outcomes))
                running += 1
            else:
                own.append(task)
        for task in own:
            task()
    except BaseException as error:
        errors.append(error)
    while running:
        try:
            errors += filter(None, [outcomes.get()])
            running -= 1
        except KeyboardInterrupt as error:  # They are using memory that the caller would free.
            errors.insert(0, error)
    if errors:
        del errors[1:]
        raise errors.pop()


def on_a_helper(task: Callable[[], T]) -> T:
    """Run a task on the helper that worked last, so that successive calls all get the same."""
    results: list[T] = []
    in_parallel([lambda: None, lambda: results.append(task())])
    return results[0]


def _helper() -> Inbox | None:
    """An idle helper's inbox, or None if no thread starts, as in 3.12 after the main one ends."""
    with contextlib.suppress(KeyError):
        return _idle.popitem()[0]
    inbox: Inbox = queue.SimpleQueue()
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=_serve, args=[inbox], name=NAME, daemon=True).start()
        return inbox
    return None


def _serve(inbox: Inbox) -> None:
    while True:
        try:
            task, context, outcomes = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            if _idle.pop(inbox, True) is None:
                return
            continue
        errors: list[BaseException | None] = [None]
        try:
            context.run(task)
        except BaseException as error:
            errors.append(error)
        del task, context
        _idle[inbox] = None
        outcomes.put(errors.pop())
