"""Time against size for each choice of device: `python -m benchmarks.size_chart results.json`.

It reads the JSON, so that a run on a machine without matplotlib can be drawn on another.
"""

import json
import statistics
from pathlib import Path

import click
from matplotlib.figure import Figure

from benchmarks.managed import BY_SIZE
from benchmarks.results import OURS

_AUTO_STYLE = {"color": "black", "linestyle": "--", "marker": "o", "markersize": 4, "zorder": 3}


def draw(results: Path) -> Path | None:
    """Write sizes.png beside the results, unless they have no such rows."""
    if not (panels := _curves(json.loads(results.read_text("utf-8")))):
        return None
    figure = Figure((5 * len(panels), 4), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for panel, (title, curves) in zip(axes, panels.items(), strict=True):
        for name, points in curves.items():
            style = {"label": "auto", **_AUTO_STYLE} if name == OURS else {"label": name}
            panel.loglog(*zip(*sorted(points.items()), strict=True), **style)
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_title(title, loc="left")
        panel.set_xlabel("elements")
    axes[0].set_ylabel("seconds, NumPy arrays in and out")
    axes[0].legend(frameon=False)
    figure.savefig(path := results.with_name("sizes.png"), dpi=150)
    return path


def _curves(results):
    """By workload, then contestant, then size."""
    panels = {}
    races = (race for suite in results["suites"] for race in suite["races"])
    for race in filter(lambda race: race["workload"].endswith(BY_SIZE), races):
        curves = panels.setdefault(race["workload"].removesuffix(BY_SIZE), {})
        for timing in race["timings"]:
            if timing["seconds"] and not timing["problem"]:
                points = curves.setdefault(timing["contestant"], {})
                points[int(race["size"].replace(",", ""))] = statistics.median(timing["seconds"])
    return panels


@click.command()
@click.argument("results", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(results):
    """Draw sizes.png beside the results.json of a run of the managed suite."""
    if not (path := draw(results)):
        raise click.UsageError(f"{results} has no rows by size: run with --suite managed")
    click.echo(f"Written to {path}")


if __name__ == "__main__":
    main()
