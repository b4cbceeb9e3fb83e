"""`abreast calibrate`."""

from __future__ import annotations

import math
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from abreast.cli.output import json_option, open_console, print_json, print_progress
from abreast.cli.settings import check_settings
from abreast.errors import ConfigError
from abreast.runtime import registry
from abreast.runtime.placement import estimates, machine, placing

_JOBS = {"a + 1": 1, "Black-Scholes": 150, "1,000 operations": 1000}
"""And their additions for each float32."""


@click.command(short_help="Measure this machine, for the choice of device.")
@json_option
def calibrate(as_json: bool) -> None:
    """Measure this machine for `auto`, and show from what size a GPU wins.

    The figures are saved in the cache's folder, and later programs choose their devices by them.
    """
    from abreast.arrays.calibration import measure  # noqa: PLC0415 (slow to import)

    check_settings()
    cpu, *others = registry.devices()
    gpus = placing.distinct_gpus(others)
    for device in (cpu, *gpus):
        print_progress(f"Measuring {device.name}")
        for rate, value in measure(device).items():
            machine.learn(device, rate, value, weight=1)
    try:
        machine.save()
    except OSError as error:
        cause = f"the measurements cannot be saved in {machine.path()}: {error.strerror}"
        raise ConfigError(cause, remedy="Set ABREAST_CACHE_DIR to a folder of yours.") from None
    rates = {device.name: machine.rates_of(device) for device in (cpu, *gpus)}
    sizes = [
        {"device": gpu.name, "job": job} | _break_even(additions, rates[cpu.name], rates[gpu.name])
        for gpu in gpus
        for job, additions in _JOBS.items()
    ]
    if as_json:
        print_json({"rates": {name: x._asdict() for name, x in rates.items()}, "break_even": sizes})
    else:
        _print(rates, sizes)


def _break_even(additions: int, cpu: machine.Rates, gpu: machine.Rates) -> dict[str, float | None]:
    ways = {"resident": True, "from_host": False}
    found = {way: estimates.break_even(additions, 4, cpu, gpu, x) for way, x in ways.items()}
    return {way: None if math.isinf(size) else size for way, size in found.items()}


def _print(rates: dict[str, machine.Rates], sizes: list[dict[str, Any]]) -> None:
    console = open_console()
    table = Table(
        "device", "G additions/s", "memory GB/s", "up GB/s", "down GB/s", "launch µs", box=None
    )
    for name, each in rates.items():
        copies = [f"{x / 1e9:,.0f}" if name != "cpu" else "" for x in (each.upload, each.download)]
        speeds = [f"{x / 1e9:,.0f}" for x in (each.additions, each.bandwidth)]
        table.add_row(name, *speeds, *copies, f"{1e6 * each.latency:,.0f}")
    console.print(table, "")
    table = Table("break-even elements", "on", "data there already", "NumPy in and out", box=None)
    for row in sizes:
        counts = [f"{row[way]:,}" if row[way] else "never" for way in ("resident", "from_host")]
        table.add_row(row["job"], row["device"], *counts)
    console.print(table if sizes else "There is no GPU, so there is no break-even size.", "")
    console.print(Text(f"Saved in {machine.path()}"), soft_wrap=True)
