"""The times of a site's runs, from which `payoff` decides. Nothing here reads a clock."""

from __future__ import annotations

import math
from collections import Counter
from typing import Literal

from abreast.errors import AbreastError
from abreast.runtime.placement.payoff import COMPILE_SECONDS, LAUNCH_SECONDS, Account

PYTHON = "Python"

PLAIN_ITEM_SECONDS = 10e-6
"""The most that an item with no loop or helper is believed to take. The rest was a pause."""
_GLIMPSE_SECONDS = 1e-3
"""The least time of a run that says enough about the rest to compile for it."""

Plan = Literal["python", "watch", "compiled"]


class Pace:
    """How fast one call is going in Python, from stretches of items that grow threefold."""

    def __init__(self) -> None:
        self.done = self._length = 0
        self._elapsed = self._rate = 0.0

    def advance(self, count: int) -> int:
        """Return the length of the next stretch."""
        self._length = min(2 * self.done + 1, count - self.done)
        self.done += self._length
        return self._length

    def rate(self, elapsed: float) -> float:
        """The seconds that an item takes. One slow stretch may be a pause, unless very long."""
        before, self._rate = self._rate, (elapsed - self._elapsed) / self._length
        self._elapsed = elapsed
        return self._rate if elapsed > COMPILE_SECONDS / 4 else min(self._rate, before)


class Ledger:
    """What one site's calls have taken, where they ran, and what keeps it in Python."""

    def __init__(self, slowest: float = math.inf) -> None:
        self.slowest = slowest
        """The most seconds that an item can take."""
        self.per_item: float | None = None
        """Seconds in Python for an item of the first iterable, when last measured."""
        self.account = Account()
        """The time of the calls in Python that were long enough to have run compiled."""
        self.floor = LAUNCH_SECONDS
        """The least time in Python of a call that is worth running compiled."""
        self.calls: Counter[str] = Counter()
        self.seconds: dict[str, float] = {}
        """The calls' time, by where they ran. The shortest in Python are not timed or counted."""
        self.reason: AbreastError | None = None
        """Why the last attempt failed."""
        self.surprises = 0
        """How many calls in a row were over at once although they were long, as a search can be."""
        self.laps = 0
        """The budget of loop iterations that its elements have needed, if they outgrew one."""
        self._streak = 0
        """How many calls in a row have run compiled."""

    @property
    def limit(self) -> int:
        """The length below which an input stays in Python, unwatched."""
        return int(self.floor / self.per_item) if self.per_item else 0

    def plan(self, count: int, is_predictable: bool) -> Plan:
        if self.per_item is None or (expected := self.per_item * count) < self.floor:
            return "watch"
        if self.account.repays():
            # Python is timed again now and then, since a pause can make it look slow.
            is_due = self.calls.total() % 64 == 0 or self._streak.bit_count() == 1
            return "compiled" if is_predictable and not is_due else "watch"
        if (is_predictable or self.reason) and not self.account.repays(expected):
            self.note_python(count, expected)
            return "python"
        return "watch"

    def pays(self, elapsed: float, remaining: float) -> bool:
        """Whether to switch, `elapsed` into a call that would stay `remaining` longer in Python."""
        if elapsed < (LAUNCH_SECONDS / 4 if self.account.repays() else _GLIMPSE_SECONDS):
            return False
        return remaining > self.floor and self.account.repays(remaining)

    def note_python(self, count: int, seconds: float, was_cut: bool = False) -> None:
        self._note(PYTHON, seconds)
        self._streak, seconds = 0, min(seconds, self.slowest * max(count, 1))
        self.surprises = self.surprises + 1 if was_cut and seconds < self.floor else 0
        self.per_item = seconds / count if count else self.per_item
        self.account.note_loss(seconds if seconds > self.floor else 0)

    def note_compiled(self, device: str, seconds: float, in_python: float = math.inf) -> None:
        """Count a compiled call, with its time `in_python` if it had nothing to compile."""
        self.account.note_purchase()
        self.reason, self.surprises = None, 0
        self._streak += 1
        if seconds > in_python:
            self.floor = 2 * in_python
        self._note(device, seconds)

    def note_failure(self, reason: AbreastError, seconds: float, expected: float) -> None:
        self.account.note_failure(seconds, expected)
        self.reason = reason

    def note_interruption(self, seconds: float) -> None:
        """Count an interrupted call, which says nothing of Python's pace or of compiling."""
        self._note("interrupted after it left Python", seconds)

    def _note(self, place: str, seconds: float) -> None:
        self.calls[place] += 1
        self.seconds[place] = self.seconds.get(place, 0) + seconds
