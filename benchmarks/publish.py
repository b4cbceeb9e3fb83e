"""The manual's tables and the README's chart: `python -m benchmarks.publish results.json ...`.

Runs are grouped by machine. Where two on one machine have the same row, the later file's counts.
"""

import json
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import click

from benchmarks import report
from benchmarks.floors import Floor
from benchmarks.results import OURS, Check, Race, Timing

_CHARTED = ("loops", "nests", "cpu", "arrays", "offload", "gpu", "gpu-arrays", "managed")
_UNCHARTED = ("_by_size", "small_sites")
"""Endings of rows that set abreast against an allowance, not against a peer."""


@dataclass
class Table:
    """A suite's rows on one machine."""

    suite: str
    title: str
    machine: str
    races: dict[tuple, Race] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)


def gather(runs: Sequence[dict]) -> list[Table]:
    tables = {}
    for run in runs:
        machine = _machine(run["setting"])
        for suite in run["suites"]:
            new = Table(suite["name"], suite["title"], machine)
            table = tables.setdefault((machine, new.suite), new)
            for race in map(_race, suite["races"]):
                # offload has a row for each of two peers.
                peer = race.timings[-1].contestant if table.suite == "offload" else None
                table.races[race.workload, race.size, peer] = race
            table.checks |= {each["claim"]: Check(**each) for each in suite["checks"]}
    return [table for table in tables.values() if table.races or table.checks]


def as_markdown(runs: Sequence[dict], tables: Sequence[Table]) -> Iterator[str]:
    ceilings = {
        (_machine(run["setting"]), where): report.rate_cells(rates).values()
        for run in runs
        for where, rates in run.get("ceilings", {}).items()
    }
    if ceilings:
        yield "## Ceilings"
        rows = [[*place, *cells] for place, cells in ceilings.items()]
        yield _table(["machine", "where", *report.rate_cells({})], rows)
    for table in tables:
        yield f"## {table.title}"
        yield f"Suite `{table.suite}`, {table.machine}."
        if races := list(table.races.values()):
            yield from _matrices(races) if table.suite == "everyday" else [_ratios(races)]
        if table.checks:
            rows = [[x.claim, x.found, "yes" if x.holds else "no"] for x in table.checks.values()]
            yield _table(["claim", "found", "holds"], rows)


def _machine(setting):
    """Such as "NVIDIA H200, 16 cores of AMD EPYC (znver5)"."""
    model = re.sub(r"\((R|TM)\)| CPU| Processor| @.*", "", setting["processor"])
    design = setting["cpu"].partition(",")[0].split()[-1]
    design = "held to AVX2" if setting.get("vectors") == "avx2" else design
    cores = f"{setting['cores']} cores of " if "cores" in setting else ""
    gpu = setting.get("cuda:0", "").partition(",")[0]
    scale = "" if setting["scale"] == "1" else f"scale {setting['scale']}"
    return ", ".join(filter(None, [gpu, f"{cores}{model} ({design})", scale]))


def _race(row):
    timings = [Timing(**each) for each in row["timings"]]
    floor = row.get("floor") and Floor(**row["floor"])
    return Race(row["workload"], row["size"], row["target"], timings, floor=floor)


def _ratios(races):
    header = ["workload", "size", "abreast", "fastest peer", "ratio", "target", "floor", "share"]
    width = None if any(race.floor for race in races) else -2
    return _table(header[:width], [_row(race)[:width] for race in races])


def _row(race):
    ours, peer = race.best(OURS), race.fastest_peer
    is_missed = race.ratio is not None and race.ratio < race.target
    return [
        race.workload,
        _size(race.size),
        report.milliseconds(ours.median) if ours else "failed",
        f"{report.milliseconds(peer.median)} {peer.contestant}" if peer else "–",
        report.times(race.ratio),
        f"{float(f'{race.target:.2g}'):g}×" + (", missed" if is_missed else ""),
        report.milliseconds(race.floor.seconds) if race.floor else "–",
        report.percentage(race.share),
    ]


def _matrices(races):
    """A column for each size. Where programs differ in a size, the heading has them all."""
    means = []
    for peer, way in (("NumPy", "fuse"), ("CPython", "offload")):
        programs = {}
        for race in races:
            if any(timing.contestant == peer for timing in race.timings):
                programs.setdefault(race.workload, []).append(race)
        if ratios := [race.ratio for row in programs.values() for race in row if race.ratio]:
            columns = range(max(map(len, programs.values())))
            sizes = [
                [_size(x.size) for row in programs.values() for x in row[i : i + 1]]
                for i in columns
            ]
            header = [f"under `{way}`", *(" or ".join(dict.fromkeys(each)) for each in sizes)]
            rows = [[name, *(report.times(x.ratio) for x in row)] for name, row in programs.items()]
            yield _table(header, rows)
            mean, least = statistics.geometric_mean(ratios), min(ratios)
            means.append(
                f"Against {peer} the geometric mean is {report.times(mean)}, "
                f"and the least ratio {report.times(least)}."
            )
    yield " ".join(means)


def _size(text):
    side, *others = text.replace(",", "").split(" × ")
    if others:
        return f"{side}²"
    return f"{side[:-6]}M" if side.isdigit() and side.endswith("000000") else text


def _table(header, rows):
    first, *rest = (f"| {' | '.join(row)} |" for row in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *rest])


@click.command()
@click.argument("results", nargs=-1, required=True, type=click.File(encoding="utf-8"))
@click.option(
    "--chart",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the ratios in this PNG file.",
)
@click.option(
    "--chart-suite",
    "charted",
    multiple=True,
    default=_CHARTED,
    show_default=True,
    help="Draw only this suite. May be repeated.",
)
def main(results, chart, charted):
    """Print compact tables from the results.json of one run or several."""
    try:
        runs = [json.load(file) for file in results]
        tables = gather(runs)
    except (ValueError, KeyError, TypeError) as error:
        raise click.UsageError(f"those are not all results.json files: {error!r}") from None
    click.echo("\n\n".join(as_markdown(runs, tables)))
    if chart:
        _draw(chart, [table for table in tables if table.suite in charted])


def _draw(path, tables):
    if not find_spec("matplotlib"):
        raise click.UsageError("the chart needs matplotlib")
    from benchmarks import chart

    panels = [
        (x.title, x.machine, [r for r in x.races.values() if not r.workload.endswith(_UNCHARTED)])
        for x in tables
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    if not chart.draw(panels, path):
        raise click.UsageError("those suites have no ratios to draw")


if __name__ == "__main__":
    main()
