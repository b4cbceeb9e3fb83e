"""Placement by cost, as pure functions from a job and some devices to a decision with its reasons.

What is paid once, such as an upload or a compile, may be repaid only by many jobs. So each job that
goes the other way leaves *credit* for what it would have saved, and `payoff` says how much of the
price is then left for this job to repay.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from abreast.runtime.placement.machine import Rates
from abreast.runtime.placement.payoff import outstanding

HOST = "host"
_STAYING_FACTOR = 64
"""How many times its largest input's bytes a job may move and still stay with that input."""
_SPLIT_SECONDS = 2e-3
"""The overhead of a split job: starting its threads, and waiting for the last piece."""
_SPLIT_EFFICIENCY = 0.8
"""The share of its members' summed speed that a split is counted on to reach."""


class Input(NamedTuple):
    """An array that a job reads: its bytes, and where they are."""

    size: int
    homes: Collection[str]
    """The devices that hold it, and `HOST` if that does."""


class Demand(NamedTuple):
    """What a job asks of whichever device runs it."""

    additions: float
    traffic: int
    """The bytes that it reads and writes."""
    inputs: Sequence[Input] = ()
    output: int = 0
    """The bytes of its results."""
    to_host: bool = False
    """Whether the host will read the output next."""
    credit: float = 0.0
    """What earlier jobs would have saved, if its inputs had been on a GPU."""


class Candidate(NamedTuple):
    """A device that could run a job, and what is known of the job there."""

    name: str
    rates: Rates
    has_memory: bool
    started: bool = True
    compiled: bool = True
    correction: float = 1.0
    """What this job has taken there, over what was expected."""
    credit: float = 0.0
    """What earlier runs of this job would have saved there, once it was set up."""


class Estimate(NamedTuple):
    """The seconds that a job would take on one device, or split among several."""

    names: tuple[str, ...]
    set_up: float
    transfer: float
    run: float
    credit: float = 0.0

    @property
    def warm(self) -> float:
        return self.transfer + self.run

    @property
    def net(self) -> float:
        return self.set_up + self.warm - self.credit

    def __str__(self) -> str:
        parts = {"to start and compile": self.set_up, "to copy": self.transfer, "to run": self.run}
        listed = " + ".join(f"{_shown(time)} {what}" for what, time in parts.items() if time)
        less = f", less {_shown(self.credit)} that earlier jobs would have saved" * bool(
            self.credit
        )
        return f"{' and '.join(self.names)}: {listed}{less}"


class Placement(NamedTuple):
    """The estimate that won, and those that lost."""

    best: Estimate
    rejected: tuple[Estimate, ...]


def run_time(demand: Demand, rates: Rates) -> float:
    return rates.latency + max(demand.additions / rates.additions, demand.traffic / rates.bandwidth)


def estimate(demand: Demand, candidate: Candidate, others: Sequence[Candidate]) -> Estimate:
    name, rates, has_memory = candidate.name, candidate.rates, candidate.has_memory
    fetched = sent = 0.0
    for size, homes in demand.inputs:
        if name not in homes and HOST not in homes:
            holder = next((other.rates for other in others if other.name in homes), rates)
            fetched += holder.latency + size / holder.download
        if name not in homes and has_memory:
            sent += rates.latency + size / rates.upload
    back = rates.latency + demand.output / rates.download if has_memory and demand.to_host else 0
    set_up = rates.start * (not candidate.started) + rates.compile * (not candidate.compiled)
    owed = outstanding(outstanding(set_up, candidate.credit) + sent, demand.credit * has_memory)
    run = candidate.correction * run_time(demand, rates)
    return Estimate((name,), set_up, fetched + sent + back, run, set_up + sent - owed)


def together(members: Sequence[Estimate]) -> Estimate:
    """The estimate for devices that share a job by their speed.

    Copying needs the host's cores, so it is counted again.
    """
    run = 1 / sum([1 / member.warm for member in members])
    transfer = sum([member.transfer * run / member.warm for member in members])
    names = tuple([name for member in members for name in member.names])
    return Estimate(names, 0, transfer, run / _SPLIT_EFFICIENCY + _SPLIT_SECONDS)


def place(
    demand: Demand, candidates: Sequence[Candidate], splitting: Collection[str] = ()
) -> Placement:
    """Choose the cheapest candidate, or a split among `splitting`. The first wins a tie.

    Only devices that have run the job alone take part, since a split must not rest on a guess.
    """
    estimates = [estimate(demand, candidate, candidates) for candidate in candidates]
    members = [each for each in estimates if each.names[0] in splitting and not each.set_up]
    if len(members) > 1 and demand.to_host and all(HOST in x.homes for x in demand.inputs):
        estimates.append(together(members))
    best, *rejected = sorted(estimates, key=lambda each: each.net)
    return Placement(best, tuple(rejected))


def keep_with_input(demand: Demand, placement: Placement) -> Placement:
    """Keep a job with its largest input, if only a device has that and the job is of its size.

    Moving it might save a little now, but whatever put it there is likely to want the result there.
    """
    size, homes = max(demand.inputs, key=lambda each: each.size, default=Input(0, [HOST]))
    everything = placement.best, *placement.rejected
    there = [each for each in everything if each.names[0] in homes]
    if HOST in homes or not there or (demand.traffic > _STAYING_FACTOR * size + 2**16):
        return placement
    return Placement(there[0], tuple([each for each in everything if each is not there[0]]))


def break_even(additions: float, size: int, cpu: Rates, gpu: Rates, resident: bool) -> float:
    """The fewest elements for which a GPU wins, given the additions and the bytes of each."""
    for count in (round(2 ** (power / 4)) for power in range(4 * 36)):
        given = Input(count * size, ("gpu", HOST) if resident else (HOST,))
        demand = Demand(
            count * additions, 2 * count * size, [given], count * size, to_host=not resident
        )
        if (
            place(demand, [Candidate("cpu", cpu, False), Candidate("gpu", gpu, True)]).best.names[0]
            == "gpu"
        ):
            return count
    return math.inf


def _shown(seconds: float) -> str:
    return f"{1e3 * seconds:,.3f} ms" if seconds < 0.1 else f"{seconds:,.2f} s"
