"""A run's results as Markdown and as JSON."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence

from benchmarks import floors
from benchmarks.ceilings import Ceilings
from benchmarks.results import OURS, Check, Race, Section

_KEY = (
    "Times are medians in milliseconds, interleaved, after a check against a reference and a "
    "warm-up. A peer that has several forms shows its fastest. The ratio is the fastest peer's "
    "time over abreast's, so below 1 is a loss. A dash means that the peer has no entry."
)
_UNITS = dict.fromkeys(("read", "copy", "upload", "download"), "GB/s")
_UNITS |= dict.fromkeys(("float32", "float64"), "GFLOP/s")


def as_json(setting: Mapping[str, str], ceilings: Ceilings, sections: Sequence[Section]) -> str:
    def with_ratios(section):
        races = [
            dataclasses.asdict(r) | {"ratio": r.ratio, "share": r.share} for r in section.races
        ]
        return dataclasses.asdict(section) | {"races": races}

    suites = list(map(with_ratios, sections))
    return json.dumps({"setting": setting, "ceilings": ceilings.found, "suites": suites}, indent=1)


def as_markdown(setting: Mapping[str, str], ceilings: Ceilings, sections: Sequence[Section]) -> str:
    blocks = ["# Benchmark", _bullets(f"{name}: {text}" for name, text in setting.items()), _KEY]
    if ceilings.found:
        blocks += _ceilings(ceilings)
    for section in sections:
        blocks += _section(section)
    return "\n\n".join(filter(None, blocks)) + "\n"


def headline(result: Race | Check) -> str:
    if isinstance(result, Check):
        return f"{result.claim}: {_holds(result)} ({result.found})"
    times = ", ".join(f"{name} {_time(result, name)}" for name in _contestants([result]))
    share = f"; {percentage(result.share)} of the floor" if result.share else ""
    return f"{result.workload}: {times}; {_ratio(result)}, {_verdict(result)}{share}"


def milliseconds(seconds: float) -> str:
    """To three digits, or the nearest whole one, with no exponent."""
    rounded = float(f"{seconds * 1e3:.3g}")
    return f"{seconds * 1e3:,.0f}" if rounded >= 100 else f"{rounded:.9f}".rstrip("0").rstrip(".")


def times(ratio: float | None) -> str:
    return "–" if ratio is None else f"{ratio:.{2 if ratio < 9.995 else 0}f}×"


def percentage(share: float | None) -> str:
    return "–" if share is None else "<1%" if share < 0.01 else f"{share:.0%}"


def rate_cells(rates: Mapping[str, float]) -> dict[str, str]:
    """By heading."""
    return {
        f"{name}, {unit}": f"{rates[name] / 1e9:,.1f}" if name in rates else "–"
        for name, unit in _UNITS.items()
    }


def _ceilings(ceilings):
    yield "## Ceilings"
    yield f"A copy's rate counts the bytes read and the bytes written. {floors.KEY}"
    rows = [[where, *rate_cells(rates).values()] for where, rates in ceilings.found.items()]
    yield _table(["where", *rate_cells({})], rows)
    yield _bullets(f"Not measured on the {x}: {why}" for x, why in ceilings.problems.items())


def _section(section: Section) -> Iterator[str]:
    yield f"## {section.title}"
    if section.races or section.checks:
        yield section.method
    if section.races:
        names = _contestants(section.races)
        header = ["workload", "size", *names, "ratio", "target", "verdict"]
        rows = [_row(race, names) for race in section.races]
        if any(race.work for race in section.races):
            header += ["floor", "share"]
            rows = [row + _floor(race) for row, race in zip(rows, section.races, strict=True)]
        yield _table(header, rows)
    if section.checks:
        rows = [[check.claim, check.found, _holds(check)] for check in section.checks]
        yield _table(["claim", "found", "holds"], rows)
    yield _bullets(_notes(section))


def _notes(section):
    for name, reason in section.skipped.items():
        yield f"Skipped {name}: {reason}"
    for race in section.races:
        for timing in race.timings:
            if timing.problem:
                who = _with_form(timing.contestant, timing)
                yield f"{who} failed on {race.workload}: {timing.problem}"


def _contestants(races):
    return list(dict.fromkeys(timing.contestant for race in races for timing in race.timings))


def _row(race, names):
    times = [_time(race, name) for name in names]
    return [race.workload, race.size, *times, _ratio(race), f"{race.target:.2g}×", _verdict(race)]


def _floor(race):
    floor = f"{milliseconds(race.floor.seconds)} ({race.floor.bound})" if race.floor else "–"
    return [floor, percentage(race.share)]


def _time(race, contestant):
    if best := race.best(contestant):
        return _with_form(milliseconds(best.median), best)
    return "failed" if contestant in _contestants([race]) else "–"


def _with_form(text, timing):
    return f"{text} ({timing.form})" if timing.form else text


def _ratio(race):
    return f"{race.ratio:.2f}× {race.fastest_peer.contestant}" if race.ratio else "–"


def _verdict(race):
    if race.ratio is None:
        return "no peer" if race.best(OURS) else "FAILED"
    outcome = "faster" if race.ratio >= 1 else "slower"
    return f"{outcome}, target {'met' if race.ratio >= race.target else 'MISSED'}"


def _holds(check):
    return "yes" if check.holds else "NO"


def _bullets(lines):
    return "\n".join(f"- {line}" for line in lines)


def _table(header, rows):
    cells = [[cell.replace("|", r"\|") for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
