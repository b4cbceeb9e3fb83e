"""Timing contestants side by side, so that a busy moment on the machine falls on all of them."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from benchmarks.contestants import Contestant
from benchmarks.results import Timing, summarise
from benchmarks.workloads import Workload

Entry = tuple[Timing, Callable[[], float]]
"""Where to record, and what to call for one measurement in seconds."""

_FEWEST_ROUNDS = 3
_ENOUGH_SECONDS = 2.0


def race(
    workload: Workload,
    inputs: tuple,
    contestants: Mapping[str, Contestant],
    rounds: int,
    pause: float,
    rehearse: bool = True,
) -> list[Timing]:
    """Check every form of a workload against its answer, and then time those that are right."""
    answer, timings, entries = workload.answer(*inputs), [], []
    for name, contestant in contestants.items():
        arguments = functools.cache(functools.partial(contestant.arguments, inputs))
        for form, function in contestant.forms_of(workload.name).items():
            timings.append(timing := Timing(name, form))
            with _recording_failure(timing):
                result, _ = _run(contestant, function, arguments())
                if objection := answer.objection(np.asarray(contestant.fetch(result))):
                    timing.problem = f"wrong result: {objection}"
                del result
                entries.append(
                    (timing, functools.partial(_seconds, contestant, function, arguments()))
                )
    interleave(entries, rounds, pause, rehearse)
    return timings


def interleave(entries: Sequence[Entry], rounds: int, pause: float, rehearse: bool = False) -> None:
    """Measure each entry once a round, after one round of warm-up. Slow entries stop early.

    The pause lets the last entry's worker threads stop spinning. A rehearsal just before each
    measurement gives every entry the processor's caches and its own threads awake, as they are in
    a loop. Each round starts one entry later, so that none is always first.
    """
    for turn in range(1 + rounds):
        first = turn % max(len(entries), 1)
        for timing, measure in [*entries[first:], *entries[:first]]:
            enough = len(timing.seconds) >= _FEWEST_ROUNDS and sum(timing.seconds) > _ENOUGH_SECONDS
            if timing.problem or enough:
                continue
            if pause:
                time.sleep(pause)
            with _recording_failure(timing):
                if rehearse:
                    measure()
                seconds = measure()
                if turn:
                    timing.seconds.append(seconds)


def _run(contestant, function, arguments):
    with contestant.scope():
        start = time.perf_counter()
        result = contestant.finish(function(*arguments))
        return result, time.perf_counter() - start


def _seconds(contestant, function, arguments):
    return _run(contestant, function, arguments)[1]


@contextlib.contextmanager
def _recording_failure(timing: Timing) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        timing.problem = summarise(error)
