"""What a run of the benchmark finds."""

import statistics
from dataclasses import dataclass, field

from benchmarks.floors import Floor, Place, Work

OURS = "abreast"


@dataclass
class Timing:
    """One contestant's times for one way of writing a workload, or why there are none."""

    contestant: str
    form: str = ""
    seconds: list[float] = field(default_factory=list)
    problem: str | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


@dataclass
class Race:
    workload: str
    size: str
    target: float
    timings: list[Timing]
    work: Work | None = None
    """None where a floor would have no meaning."""
    place: Place = "host"
    floor: Floor | None = None

    def best(self, contestant: str) -> Timing | None:
        return _fastest(each for each in self.timings if each.contestant == contestant)

    @property
    def fastest_peer(self) -> Timing | None:
        return _fastest(each for each in self.timings if each.contestant != OURS)

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        ours, peer = self.best(OURS), self.fastest_peer
        return peer.median / ours.median if ours and peer else None

    @property
    def share(self) -> float | None:
        """The floor over our time."""
        ours = self.best(OURS)
        return self.floor.seconds / ours.median if ours and self.floor else None


@dataclass
class Check:
    """A claim that holds or does not."""

    claim: str
    found: str
    holds: bool
    rests_on_the_clock: bool = False
    """If so, its failing shows only that abreast was slow."""


@dataclass
class Section:
    """The results of one suite."""

    name: str
    title: str
    method: str
    races: list[Race] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The contestants that took no part, each with the reason."""

    @property
    def is_sound(self) -> bool:
        """Whether all that abreast computed was right. It may still have been slow."""
        ours_ran = all(race.best(OURS) for race in self.races)
        return ours_ran and all(check.holds or check.rests_on_the_clock for check in self.checks)


def summarise(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"


def _fastest(timings):
    valid = [timing for timing in timings if timing.seconds and not timing.problem]
    return min(valid, key=lambda timing: timing.median, default=None)
