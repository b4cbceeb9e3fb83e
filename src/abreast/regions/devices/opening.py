"""What a region's first statements call: to ask where it runs, and to open its session."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from abreast.backends.device import Device
from abreast.ir.program import nodes as ir
from abreast.runtime import registry
from abreast.runtime.entry.sessions import Launches, Session
from abreast.runtime.placement.regions import Costs, Placer, placed


def is_elsewhere(placer: Placer, *numbers: float) -> bool:
    return placer.is_elsewhere(Costs(*numbers))


class TimedSession(Session):
    """A session that tells the placer which chose its device how long the host was kept."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._placer, placed.placer = placed.placer, None
        self._expected, self._started = placed.seconds, perf_counter()
        self._is_warm = bool(
            self._launches and self._placer and self._placer.has_run_on(self.device)
        )
        self._programs = self._launches.compiled if self._launches else 0

    def close(self) -> None:
        super().close()
        if self._placer and self._launches:
            is_timed = self._is_warm and self._launches.compiled == self._programs
            seconds = perf_counter() - self._started if is_timed else None
            self._placer.note_run(self.device, self._expected, seconds)


class Opener:
    """Opens the sessions of one version of a region."""

    def __init__(
        self, kind: type[Session], launches: Sequence[ir.Enqueue] | None, most_arrays: int
    ) -> None:
        """With no launches it is a version for the CPU."""
        self._kind, self._statements, self._most_arrays = kind, launches, most_arrays
        self._launches: dict[Device, Launches] = {}

    def __call__(self, *written: object) -> tuple[Any, ...]:
        """A session, its handlers and its address."""
        launches = None
        if self._statements is not None:
            device = registry.chosen()
            device = placed.device if not device or registry.is_team(device) else device
            assert device
            launches = self._launches.get(device) or self._launches.setdefault(
                device, Launches(self._statements, device)
            )
        session = self._kind(launches, self._most_arrays, {*map(id, written)})
        return session, *session.opened()


def on_the_host(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Call one of NumPy's functions. A result in an argument's memory would have two mirrors."""
    result = function(*args, **kwargs)
    ours, theirs = (
        [
            x
            for each in group
            for x in (each if isinstance(each, tuple | list) else [each])
            if isinstance(x, np.ndarray)
        ]
        for group in ([*args, *kwargs.values()], [result])
    )
    if any(np.may_share_memory(a, b) for a in ours for b in theirs):
        raise ValueError("Python is to make this call again, since its result is a view")
    return result
