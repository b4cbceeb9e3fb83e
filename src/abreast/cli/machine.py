"""The commands about this machine: `abreast devices`, `calibrate` and `cache`."""

from __future__ import annotations

import contextlib
import math
from pathlib import Path
from typing import Any

import click
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from abreast.backends.device import Missing
from abreast.cli.common import check_settings, json_option, open_console, print_json, print_progress
from abreast.errors import ConfigError
from abreast.runtime import disk_cache, registry
from abreast.runtime.placement import estimates, machine, placing


@click.command()
@json_option
def devices(as_json: bool) -> None:
    """List the devices, and how to get any that is missing."""
    present = {device.name: device.description for device in registry.devices()}
    missing = [x for x in map(registry.discover, registry.HARDWARE) if isinstance(x, Missing)]
    if as_json:
        listed = [{"name": name, "description": text} for name, text in present.items()]
        print_json({"devices": listed, "missing": [kind._asdict() for kind in missing]})
    else:
        _print_devices(present, missing)
    check_settings()  # Last, since the list helps to correct ABREAST_DEVICE.


def _print_devices(present: dict[str, str], missing: list[Missing]) -> None:
    """Print the devices with no wrapping, so that a command in a remedy can be copied."""
    lines = [(name, "bold green", description) for name, description in present.items()]
    for kind in missing:
        lines += [(kind.name, "bold yellow", f"missing: {kind.reason}"), ("", "", kind.remedy)]
    console, width = open_console(), max(len(name) for name, _, _ in lines)
    for name, style, text in lines:
        if text:
            console.print(Text(name.ljust(width), style), text, sep="  ", soft_wrap=True)


_JOBS = {"a + 1": 1, "Black-Scholes": 150, "1,000 operations": 1000}
"""The jobs whose break-even sizes are shown, with their additions for each float32."""


@click.command(short_help="Measure this machine, for the choice of device.")
@json_option
def calibrate(as_json: bool) -> None:
    """Measure this machine for `auto`, and show from what size a GPU wins.

    The figures are saved in the cache's folder, and later programs choose their devices by them.
    """
    from abreast.cli.calibration import measure  # noqa: PLC0415 (slow to import)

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
        _print_rates(rates, sizes)


def _break_even(additions: int, cpu: machine.Rates, gpu: machine.Rates) -> dict[str, float | None]:
    ways = {"resident": True, "from_host": False}
    found = {way: estimates.break_even(additions, 4, cpu, gpu, x) for way, x in ways.items()}
    return {way: None if math.isinf(size) else size for way, size in found.items()}


def _print_rates(rates: dict[str, machine.Rates], sizes: list[dict[str, Any]]) -> None:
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


@click.command()
@click.argument("action", type=click.Choice(["clear"]), required=False)
@click.option("--clear", is_flag=True, help="Delete the compiled kernels, as `clear` does.")
@json_option
def cache(action: str | None, clear: bool, as_json: bool) -> None:
    """Show or clear the cache of compiled kernels.

    ABREAST_CACHE_DIR moves it.
    """
    clear = clear or action == "clear"
    folder = disk_cache.folder()
    removed = _remove(_sizes()) if clear else 0
    sizes = _sizes()
    total = sum(sizes.values())
    if as_json:
        state = {"folder": folder and str(folder), "entries": len(sizes), "bytes": total}
        print_json(state | {"removed": removed} if clear else state)
        return
    lines = {
        "folder": folder or "none: set ABREAST_CACHE_DIR to keep kernels between runs",
        **({"removed": removed} if clear else {}),
        "entries": len(sizes),
        "size": decimal(total),
    }
    console = open_console()
    for label, value in lines.items():
        console.print(f"{label:<8} {value}", soft_wrap=True)


def _sizes() -> dict[Path, int]:
    """The size of each entry. Another process may rename or delete one at any moment."""
    sizes = {}
    for path in disk_cache.entries():
        with contextlib.suppress(FileNotFoundError):
            sizes[path] = path.stat().st_size
    return sizes


def _remove(entries: dict[Path, int]) -> int:
    for path in entries:
        path.unlink(missing_ok=True)
    return len(entries)
