"""Choosing a job's device when the user has not, and learning from the run.

`estimates` decides. This module tells it what there is, loading no driver until a GPU could win.
"""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from time import perf_counter
from typing import NamedTuple, TypeVar

from abreast import config
from abreast.backends.device import Device
from abreast.errors import DeviceError, OutOfMemoryError
from abreast.runtime import launching, registry
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer, are_on
from abreast.runtime.placement import estimates, machine
from abreast.runtime.placement.estimates import HOST, Candidate, Demand, Input, Placement
from abreast.runtime.placement.machine import Rates

T = TypeVar("T")

NUMPY = "NumPy"
_UNSEEN = "a GPU, if there is one"
_ON_NUMPY = Rates(2e9, 5e9, 1, 1, 2e-6, 0, 0)
_NUMPY_OVERHEAD = 30e-6
"""The seconds of Python around a job's calls of NumPy, which a warm kernel does not take."""
_TOO_SHORT_FOR_A_GPU = 60e-6
_LEAST_TIMED_SECONDS = 200e-6
TINY = 2**20
"""The additions and bytes of a job that is too small to be worth estimating."""
_PATTERN_THREADS = 256
_WORTH_WEIGHING_SECONDS = 5e-3
_MOST_REUSES = 31
_RETRIAL_SHARE = 20
"""The inverse of the share of time spent on retrying a slow GPU, which may only have paused."""


class Request(NamedTuple):
    """A job that asks for a device: its work, its data, and the ways in which it can run."""

    key: Hashable
    """What identifies its kernel."""
    additions: float
    traffic: int
    """The bytes that it reads and writes."""
    inputs: Sequence[Buffer] = ()
    output: int = 0
    to_host: bool = False
    divisible: bool = False
    """Whether it can be run in pieces, and so be split or streamed."""
    is_guess: bool = False
    """Whether it has loops of unknown length, so that only a run can tell its additions."""
    numpy_calls: int = 0
    """The number of calls in which NumPy could give the same bits, or 0 if it cannot."""
    likeness: Hashable = None
    """What is equal for the later jobs of its kernel that may have its device by `reused`."""


class _History:
    """What one kernel's earlier runs have shown, by the name of the device."""

    def __init__(self) -> None:
        self.runs: dict[str, int] = {}
        self.corrections: dict[str, float] = {}
        """Its measured time over its estimated time."""
        self.credits: dict[str, float] = {}
        """The seconds that it has lost by not being set up there."""
        self.backoffs: dict[str, float] = {}
        """The seconds of running elsewhere that are left before a slow GPU is tried again."""
        self.splits = 0
        self.may_split = True
        """Whether no split has yet been slower than one device was expected to be."""
        self.cached: _CachedDecision | None = None
        self.likeness: Hashable = None
        """That of the latest job, if nothing is to be learnt by weighing like ones."""


class Decision(NamedTuple):
    """Where a job runs, and why."""

    device: Device | None
    """The device, or None for NumPy."""
    placement: Placement | None = None
    """The estimates, or None if the user chose or nothing else could have won."""


class _CachedDecision:
    """A short job's decision, which is reused for twice as many like jobs each time it recurs."""

    def __init__(
        self, situation: Hashable, decision: Decision, earlier: _CachedDecision | None
    ) -> None:
        self.situation, self.decision, self.age = situation, decision, 0
        if earlier and (earlier.situation, earlier.decision.device) == (situation, decision.device):
            self.age = min(2 * earlier.age + 1, _MOST_REUSES)
        self.uses_left = self.age


@functools.lru_cache(maxsize=2048)
def _history_of(key: Hashable) -> _History:
    return _History()


def decide(request: Request, too_small: Container[Device] = ()) -> Decision:
    """Choose the device with the least estimated cost."""
    history, demand = _history_of(request.key), _demand(request)
    at_home = all(HOST in each.homes for each in demand.inputs)
    plain = []
    if request.numpy_calls and at_home and "cpu" not in history.runs:
        rates = _ON_NUMPY._replace(
            latency=_NUMPY_OVERHEAD + _ON_NUMPY.latency * request.numpy_calls
        )
        plain.append(Candidate(NUMPY, rates, has_memory=False))
        if not registry.is_discovered("cpu"):  # Even to look at it loads the compiler.
            unseen = Candidate("cpu", machine.usual_cpu(), False, False, False)
            placement = estimates.place(demand, [*plain, _with_history(unseen, request, history)])
            if NUMPY in placement.best.names:
                return Decision(None, placement)
    cpu = registry.find("cpu")
    is_short = _expected(demand, cpu, history) < _TOO_SHORT_FOR_A_GPU
    if is_short and at_home and not plain:
        return Decision(cpu)
    while True:
        devices = {x.name: x for x in (cpu, *_accelerators(request)) if x not in too_small}
        candidates = plain + [_candidate(device, request, history) for device in devices.values()]
        if kind := not is_short and _unseen_kind():
            unseen = Candidate(_UNSEEN, machine.USUAL_GPU, True, False, False)
            candidates.append(_with_history(unseen, request, history))
        sharing = [x for x in devices if x == cpu.name or not devices[x].uses_host_cores]
        may_split = request.divisible and history.may_split
        placement = estimates.place(demand, candidates, sharing if may_split else ())
        placement = estimates.keep_with_input(demand, placement)
        if not (kind and _UNSEEN in placement.best.names):
            names = placement.best.names
            return Decision(None if NUMPY in names else registry.find("+".join(names)), placement)
        registry.discover(kind)


def run(request: Request, job: Callable[[Decision], T]) -> T:
    """Run a job where it is placed. If a GPU fails, set it aside and run the job elsewhere."""
    if _is_tiny(request):
        return job(Decision(registry.find("cpu")))
    history, too_small = _history_of(request.key), list[Device]()
    while True:
        situation, cached = _situation(request), history.cached
        is_hit = cached and cached.uses_left > 0 and cached.situation == situation and not too_small
        decision = cached.decision if cached and is_hit else decide(request, too_small)
        try:
            if is_hit:
                return _run_cached(decision, history, job)
            return _run_timed(request, decision, job, situation)
        except (DeviceError, OutOfMemoryError) as error:
            used = [x for x in registry.members(decision.device) if x.memory]
            if not (failed := [x for x in used if error.device in (x.name, None)]):
                raise
            if isinstance(error, OutOfMemoryError) and config.MEMORY_LIMIT.get():
                too_small += failed
                continue
            for device in failed:
                put_aside(device, error)


def reused(key: Hashable, likeness: Hashable) -> Device | None:
    """The GPU that like jobs have had, for one whose inputs may be there. It counts as a reuse."""
    cached = (history := _history_of(key)).cached
    if not (cached and cached.uses_left > 0 and history.likeness == likeness):
        return None
    cached.uses_left -= 1
    return None if (device := cached.decision.device) in registry.set_aside else device


def has_no_choice() -> bool:
    """Whether work that is written now will run on the CPU, however much of it there is."""
    if device := registry.chosen():
        return device.name == "cpu"
    return registry.lacks_gpus()


def has_run_on_cpu(key: Hashable) -> bool:
    return "cpu" in _history_of(key).runs


def credit_buffers(request: Request, decision: Decision, results: Sequence[Buffer]) -> None:
    """Leave credit with a job's arrays, for what a GPU that held them would have saved."""
    if not decision.placement or (decision.device and decision.device.memory):
        return
    best, rejected = decision.placement
    runs = [x.run for x in rejected if x.transfer and len(x.names) == 1]
    if not request.to_host or request.output < sum([x.nbytes for x in request.inputs]) // 8:
        saved = max(best.run - min(runs, default=best.run), 0)
        credit = saved + max([x.credit for x in request.inputs], default=0)
        for buffer in (*request.inputs, *results):
            buffer.credit = 0 if buffer.is_passing else credit


def one_of(device: Device, inputs: Sequence[Buffer]) -> Device:
    """The first member of a team that has most of the data, for a job that cannot be split."""
    if not registry.is_team(device):
        return device

    def held(member: Device) -> int:
        return sum([x.nbytes for x in inputs if (x.is_on(member) if member.memory else x.on_host)])

    return max(registry.members(device), key=held)


def place_among(kinds: Sequence[str], inputs: Sequence[Buffer]) -> Device | None:
    """A device for a job that only some kinds can run, however light it is."""
    for buffer in sorted(inputs, key=lambda buffer: -buffer.nbytes):
        for device in buffer.homes:
            if registry.kind_of(device) in kinds and registry.is_usable_accelerator(device):
                return device
    found = (registry.present((kind,)) for kind in registry.ACCELERATORS if kind in kinds)
    return next((devices[0] for devices in found if devices), None)


def distinct_gpus(devices: Sequence[Device]) -> list[Device]:
    """The GPUs among some devices, with a card that two kinds of device list taken once."""
    kinds: dict[str, str] = {}
    return [
        device
        for device in devices
        if not device.uses_host_cores
        and kinds.setdefault(device.model, registry.kind_of(device)) == registry.kind_of(device)
    ]


def usable_gpus() -> list[Device]:
    """The GPUs that suit every job, after loading whatever drivers it takes to find them."""
    while kind := _unseen_kind():
        registry.discover(kind)
    found = registry.present(tuple(filter(registry.is_discovered, registry.ACCELERATORS)))
    return [*filter(_runs_anything, distinct_gpus(found))]


def _is_tiny(request: Request) -> bool:
    """Whether estimating a job would take a good part of its time."""
    if request.is_guess or request.additions + request.traffic > TINY:
        return False
    is_compiled = not request.numpy_calls or has_run_on_cpu(request.key)
    return is_compiled and all(x.on_host for x in request.inputs)


def _situation(request: Request) -> Hashable:
    """What a decision rests on, but for the rates and a kernel's credit, which change slowly."""
    places = [(x.credit, x.on_host, *x.homes) for x in request.inputs]
    settings = config.MEMORY_LIMIT.get(), config.THREADS.get(), len(registry.set_aside), os.getpid()
    options = request.to_host, request.divisible, request.numpy_calls
    return request.additions, request.traffic, options, *places, settings


def _run_cached(decision: Decision, history: _History, job: Callable[[Decision], T]) -> T:
    started, result = perf_counter(), job(decision)
    seconds = perf_counter() - started
    if cached := history.cached:
        cached.uses_left = cached.uses_left - 1 if seconds < _WORTH_WEIGHING_SECONDS else 0
    if decision.placement:
        _leave_credit(decision.placement, history)
        _count_down_backoffs(decision.placement, history, seconds)
    return result


def _run_timed(
    request: Request, decision: Decision, job: Callable[[Decision], T], situation: Hashable
) -> T:
    (device, placement), history = decision, _history_of(request.key)
    name = device.name if device else NUMPY
    runs = history.runs.get(name, 0)
    waited_for = device if runs.bit_count() == 1 and _is_worth_a_wait(request, decision) else None
    with _alone_on(waited_for):
        started, overheads = perf_counter(), machine.overheads.seconds
        result = job(decision)
    seconds = perf_counter() - started - (machine.overheads.seconds - overheads)
    for member in registry.members(device):
        history.runs[member.name] = history.runs.get(member.name, 0) + 1
    if device and not registry.is_team(device) and (waited_for or not device.memory):
        _learn(request, device, history, seconds, is_first=not runs)
    if placement and registry.is_team(device):
        history.splits += 1  # The first also compiles.
        history.may_split = history.splits == 1 or seconds < min(x.warm for x in placement.rejected)
    if placement:
        _leave_credit(placement, history)
        _count_down_backoffs(placement, history, seconds)
    is_short = seconds < _WORTH_WEIGHING_SECONDS
    history.cached = _CachedDecision(situation, decision, history.cached) if is_short else None
    history.likeness = request.likeness if _is_settled(request, decision) else None
    return result


def _is_settled(request: Request, decision: Decision) -> bool:
    """Whether a GPU had all of a job's inputs, and no other device is earning its set-up."""
    if not (decision.placement and decision.device and decision.device.memory):
        return False
    best, rejected = decision.placement
    is_kept = not all(x.on_host for x in request.inputs)
    is_best = is_kept or all(best.warm <= other.warm for other in rejected)
    return is_best and are_on(decision.device, request.inputs)


def _is_worth_a_wait(request: Request, decision: Decision) -> bool:
    """Whether it runs on a GPU, and might be long there or elsewhere."""
    if not (decision.placement and decision.device and decision.device.memory):
        return False
    best, rejected = decision.placement
    return request.is_guess or any(x.run > _LEAST_TIMED_SECONDS for x in (best, *rejected))


@contextlib.contextmanager
def _alone_on(device: Device | None) -> Iterator[None]:
    """Wait for a device before and after, so that the time between is one job's."""
    if not device:
        yield
        return
    device.synchronize()
    machine.overheads.are_wanted = True
    try:
        yield
        device.synchronize()
    finally:
        machine.overheads.are_wanted = False


def _learn(
    request: Request, device: Device, history: _History, seconds: float, is_first: bool
) -> None:
    """Correct the estimates by a run's time.

    A first run also traces, and faults in fresh memory, so it counts only if it was long.
    """
    if (
        seconds < (0.25 if is_first else _LEAST_TIMED_SECONDS)
        and device.name not in history.corrections
    ):
        return
    rates, demand = machine.rates_of(device), _demand(request)
    expected = estimates.run_time(demand, rates)
    if (
        not request.is_guess
        and request.divisible
        and min(seconds, expected) > 10 * _LEAST_TIMED_SECONDS
    ):
        by_work = request.additions / rates.additions > expected / 2
        rate: machine.Rate = "additions" if by_work else "bandwidth"
        machine.learn(device, rate, getattr(rates, rate) * expected / seconds, weight=0.1)
        expected = estimates.run_time(demand, machine.rates_of(device))
    before = history.corrections.get(device.name, seconds / expected)
    history.corrections[device.name] = (before * seconds / expected) ** 0.5
    if device.memory and seconds > expected:
        history.backoffs[device.name] = _RETRIAL_SHARE * seconds


def _count_down_backoffs(placement: Placement, history: _History, seconds: float) -> None:
    for name, left in list(history.backoffs.items()):
        if name not in placement.best.names:
            history.backoffs[name] = left - seconds
            if left <= seconds:
                history.runs[name] = 1
                history.corrections.pop(name, None)
                history.backoffs.pop(name, None)


def _leave_credit(placement: Placement, history: _History) -> None:
    for other in placement.rejected:
        if (saved := placement.best.warm - other.warm) > 0:
            for name in other.names:
                history.credits[name] = history.credits.get(name, 0) + saved


def _demand(request: Request) -> Demand:
    inputs = [
        Input(x.nbytes, [device.name for device in x.homes] + [HOST] * x.on_host)
        for x in request.inputs
    ]
    credit = max([x.credit for x in request.inputs], default=0)
    return Demand(
        request.additions, request.traffic, inputs, request.output, request.to_host, credit
    )


def _expected(demand: Demand, device: Device, history: _History) -> float:
    return history.corrections.get(device.name, 1) * estimates.run_time(
        demand, machine.rates_of(device)
    )


def _candidate(device: Device, request: Request, history: _History) -> Candidate:
    started, compiled = launching.has_started(device), device.name in history.runs
    plain = Candidate(device.name, machine.rates_of(device), bool(device.memory), started, compiled)
    return _with_history(plain, request, history)


def _with_history(candidate: Candidate, request: Request, history: _History) -> Candidate:
    """A candidate with its correction and credit. Loops are as long as on the CPU."""
    name, credits = candidate.name, history.credits
    usual = history.corrections.get("cpu", 1) if request.is_guess else 1
    credit = credits.get(name, 0) + credits.get(_UNSEEN, 0) * (
        candidate.has_memory and name != _UNSEEN
    )
    return candidate._replace(correction=history.corrections.get(name, usual), credit=credit)


def _unseen_kind() -> str | None:
    """The next kind of device to look for. OpenCL comes only where CUDA has found nothing."""
    for kind in registry.ACCELERATORS:
        if not registry.is_discovered(kind):
            return kind if registry.may_have_gpu(kind) else None
        if registry.present((kind,)):
            return None
    return None


def _accelerators(request: Request) -> Iterator[Device]:
    """The GPUs, and any other that has the only copy of an input."""
    found = registry.present(tuple(filter(registry.is_discovered, registry.ACCELERATORS)))
    holders = {device for x in request.inputs if not x.on_host for device in x.homes}
    gpus, sizes = distinct_gpus(found), [request.output, *[x.nbytes for x in request.inputs]]
    for device in found:
        fits = request.divisible or pools.fit(device, sizes, spare=2)
        if (device in gpus or device in holders) and fits and _runs_anything(device):
            yield device


def _runs_anything(device: Device) -> bool:
    """Whether a device suits every job. What one needs is known too late to move it."""
    return (
        device not in registry.set_aside
        and not device.lacks
        and device.max_threads >= _PATTERN_THREADS
        and device.max_shared_bytes >= Device.max_shared_bytes
    )


def put_aside(device: Device, error: DeviceError | OutOfMemoryError) -> None:
    if device not in registry.set_aside:
        registry.set_aside.add(device)
        message = f"{device.name} has failed, so abreast will no longer choose it: {error.cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
