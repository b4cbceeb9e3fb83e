"""A run's results as Markdown and as JSON."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.results import OURS, Check, Race, Section

_KEY = (
    "Times are medians in milliseconds, interleaved, after a check against a reference and a "
    "warm-up. A peer that has several forms shows its fastest. The ratio is the fastest peer's "
    "time over abreast's, so below 1 is a loss. A dash means that the peer has no entry."
)


def as_json(setting: Mapping[str, str], sections: Sequence[Section]) -> str:
    def with_ratios(section):
        races = [dataclasses.asdict(race) | {"ratio": race.ratio} for race in section.races]
        return dataclasses.asdict(section) | {"races": races}

    return json.dumps({"setting": setting, "suites": list(map(with_ratios, sections))}, indent=1)


def as_markdown(setting: Mapping[str, str], sections: Sequence[Section]) -> str:
    blocks = ["# Benchmark", _bullets(f"{name}: {text}" for name, text in setting.items()), _KEY]
    for section in sections:
        blocks += _section(section)
    return "\n\n".join(filter(None, blocks)) + "\n"


def headline(result: Race | Check) -> str:
    if isinstance(result, Check):
        return f"{result.claim}: {_holds(result)} ({result.found})"
    times = ", ".join(f"{name} {_time(result, name)}" for name in _contestants([result]))
    return f"{result.workload}: {times}; {_ratio(result)}, {_verdict(result)}"


def _section(section: Section) -> Iterator[str]:
    yield f"## {section.title}"
    if section.races:
        names = _contestants(section.races)
        yield section.method
        yield _table(
            ["workload", "size", *names, "ratio", "target", "verdict"],
            [_row(race, names) for race in section.races],
        )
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


def _time(race, contestant):
    if best := race.best(contestant):
        milliseconds = best.median * 1e3
        return _with_form(f"{milliseconds:{'.3g' if milliseconds < 100 else '.0f'}}", best)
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
