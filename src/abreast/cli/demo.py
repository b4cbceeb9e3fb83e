"""`abreast demo`."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click
import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

import abreast as ab
from abreast.backends.device import Device
from abreast.cli import showcase
from abreast.cli.common import check_settings, json_option, open_console, print_json, print_progress
from abreast.cli.showcase import Workload, draw_julia

_CALLS = 5
_ENOUGH_SECONDS = 0.4
_KEY = (
    f"A time is the best of up to {_CALLS} calls, with any copies to and from the device. Set-up "
    "is what the first call took on top of that, to compile or to load from the cache."
)


class _Run(NamedTuple):
    device: str
    seconds: float
    set_up_seconds: float
    compiled: bool
    agrees: bool


class _Comparison(NamedTuple):
    title: str
    baseline: str
    seconds: float
    runs: list[_Run]


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """Race Python and NumPy on each device, and check the results.

    It takes some seconds, most of them plain Python's. The exit status is 1 if a result differs.
    """
    check_settings()
    devices = ab.devices()
    (_race_for_a_program if as_json else _race_for_a_person)(devices)


def _race_for_a_program(devices: Sequence[Device]) -> None:
    comparisons = _race(devices)
    print_json([c._asdict() | {"runs": [run._asdict() for run in c.runs]} for c in comparisons])
    _check(comparisons)


def _race_for_a_person(devices: Sequence[Device]) -> None:
    console = open_console()
    for device in devices:
        console.print(Text(device.name, "bold"), device.description, sep=": ")
    comparisons = _race(devices)
    console.print()
    draw_julia(console)  # Any earlier, it would compile a kernel whose set-up is to be timed.
    console.print(_table(comparisons))
    console.print(_KEY, style="dim")
    _check(comparisons)
    console.print("All results agree.", style="bold green")


def _race(devices: Sequence[Device]) -> list[_Comparison]:
    comparisons = []
    for number, make in enumerate(showcase.WORKLOADS, start=1):
        workload = make()
        print_progress(f"Running {number} of {len(showcase.WORKLOADS)}: {workload.title}")
        comparisons.append(_compare(workload, devices))
    return comparisons


def _check(comparisons: Sequence[_Comparison]) -> None:
    wrong = [f"{c.title} on {run.device}" for c in comparisons for run in c.runs if not run.agrees]
    if wrong:
        raise click.ClickException(f"the results differ: {'; '.join(wrong)}")


def _compare(workload: Workload, devices: Sequence[Device]) -> _Comparison:
    expected, seconds = _best(workload.usual)
    runs = []
    for device in devices:
        with ab.on(device):
            compiles = ab.stats().compiles
            _, first = _timed(workload.compiled)
            result, best = _best(workload.compiled)
        compiled = ab.stats().compiles > compiles
        agrees = _agree(result, expected, workload.tolerance)
        runs.append(_Run(device.name, best, max(first - best, 0), compiled, agrees))
    return _Comparison(workload.title, workload.baseline, seconds, runs)


def _timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def _best(function: Callable[[], Any]) -> tuple[Any, float]:
    times: list[float] = []
    while len(times) < _CALLS and sum(times) < _ENOUGH_SECONDS:
        result, seconds = _timed(function)
        times.append(seconds)
    return result, min(times)


def _agree(result: Any, expected: Any, tolerance: float) -> bool:
    if not tolerance:
        return np.array_equal(result, expected)
    return np.shape(result) == np.shape(expected) and np.allclose(result, expected, 0, tolerance)


def _table(comparisons: Sequence[_Comparison]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("workload", "run by"):
        table.add_column(heading, overflow="fold")
    for heading in ("ms", "speed-up", "set-up, ms"):
        table.add_column(heading, justify="right", overflow="fold")
    for title, baseline, seconds, runs in comparisons:
        table.add_row(title, baseline, _milliseconds(seconds))
        for run in runs:
            set_up = (
                f"{_milliseconds(run.set_up_seconds)} {'compiled' if run.compiled else 'cached'}"
            )
            outcome = _speed_up(seconds / run.seconds) if run.agrees else Text("WRONG", "bold red")
            table.add_row("", run.device, _milliseconds(run.seconds), outcome, set_up)
    return table


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f}"


def _speed_up(ratio: float) -> Text:
    if ratio < 1:
        return Text(f"{1 / ratio:.1f}x slower", "yellow")
    return Text(f"{ratio:,.{0 if ratio >= 10 else 1}f}x", "bold green")
