"""Making one launch of the small jobs that several threads have waiting for the same kernel.

A job never waits for others to come. It waits only while that kernel is being launched anyway, and
then goes with all that have gathered meanwhile. That spares a GPU's launches and copies. On the CPU
a launch costs less than joining the jobs would.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence

import numpy as np

from abreast.backends.device import HostArray
from abreast.errors import AbreastError
from abreast.frontend.tracing.values import words_of
from abreast.locks import after_fork, fork_safe_lock
from abreast.patterns import jobs
from abreast.patterns.jobs import Job
from abreast.patterns.plans import Compute, Formula, Given, Read, Step, formulas
from abreast.runtime.launching import Faulted
from abreast.runtime.memory.buffers import Buffer

_MAX_SIZE = 2**14
_MAX_JOBS = 256


class _Ticket:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.results: tuple[Buffer, ...] | None = None
        self.leads = False
        self.called = threading.Event()


_lock = fork_safe_lock()
_waiting: dict[Hashable, list[_Ticket]] = {}
"""The jobs that wait for each kernel that is being launched."""
after_fork(_waiting.clear)


class Store(jobs.Sliceable):
    def __call__(self, job: Job) -> tuple[Buffer, ...]:
        is_small = job.device.memory and 0 < job.size <= _MAX_SIZE
        if not (is_small and threading.active_count() > 1 and _is_plain(job)):
            return jobs.store(job)
        key, ticket = (job.plan, job.dtypes, job.device), _Ticket(job)
        try:
            with _lock:
                ticket.leads = key not in _waiting
                _waiting.setdefault(key, []).extend([ticket] * (not ticket.leads))
            if not ticket.leads:
                ticket.called.wait()
            if ticket.leads:
                _launch_with_others(key, ticket)
            return ticket.results or jobs.store(job)
        finally:
            _leave(key, ticket)

    def assembly(self, job: Job) -> jobs.Assembly:
        return jobs.Filling(job)


def _is_plain(job: Job) -> bool:
    """Whether an element depends on nothing but its own inputs, and those are on the host."""
    inputs = [x for x in job.arguments if type(x) is Buffer]
    if not all(x.on_host and not x.homes for x in inputs):
        return False
    steps = job.plan.steps
    has_only = all(isinstance(x, Read | Given) or type(x[0]) is Formula for x in steps)
    return has_only and not job.plan.rank and not any(each.rank for each in formulas(steps))


def _launch_with_others(key: Hashable, leader: _Ticket) -> None:
    """Launch a job with those that wait. If that fails, each finds out for itself."""
    with _lock:
        others, _waiting[key] = _waiting[key][:_MAX_JOBS], _waiting[key][_MAX_JOBS:]
    try:
        if others:
            tickets = [leader, *others]
            ends = np.cumsum([ticket.job.size for ticket in tickets])[:-1]
            results = jobs.store(_joined([ticket.job for ticket in tickets]))
            parts = zip(*[np.split(result.host(), ends) for result in results], strict=True)
            for ticket, own in zip(tickets, parts, strict=True):
                ticket.results = tuple([Buffer.holding(part.copy()) for part in own])
    except (Faulted, AbreastError):
        pass
    finally:
        for ticket in others:
            ticket.called.set()


def _leave(key: Hashable, ticket: _Ticket) -> None:
    with _lock:
        queue = _waiting.get(key, [])
        if ticket in queue:
            queue.remove(ticket)
        elif ticket.leads and queue:
            successor = queue.pop(0)
            successor.leads = True
            successor.called.set()
        elif ticket.leads:
            del _waiting[key]


def _joined(batch: Sequence[Job]) -> Job:
    """One job for several. Each one's numbers become arrays, with a copy for each element."""
    first, sizes = batch[0], [job.size for job in batch]
    columns = iter(zip(*[job.arguments for job in batch], strict=True))
    steps: list[Step] = []
    inputs: list[HostArray] = []
    for step in first.plan.steps:
        if isinstance(step, Read):
            inputs.append(
                np.concatenate([x.host() for x in next(columns) if isinstance(x, Buffer)])
            )
        elif isinstance(step, Given):
            dtype, words = step.spec.dtype, words_of(step.spec.dtype)
            with np.errstate(over="ignore"):
                numbers = np.array([next(columns) for _ in words], words[0].dtype).T.copy()
            inputs.append(np.repeat(numbers.view(dtype), sizes))
        steps.append(step if isinstance(step, Compute) else Read(inputs[-1].dtype))
    plan = first.plan._replace(steps=tuple(steps))
    return first._replace(size=sum(sizes), plan=plan, arguments=[*map(Buffer.holding, inputs)])
