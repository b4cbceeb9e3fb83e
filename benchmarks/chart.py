"""The ratios as bars on a logarithmic axis, on which a loss is as long as the same win."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.results import Race, Section

_WIN, _LOSS = "#2a78b5", "#d1603d"


def draw(sections: Sequence[Section], path: Path) -> None:
    """Write nothing if no race had both abreast and a peer."""
    panels = {
        section.title: races
        for section in sections
        if (races := [race for race in section.races if race.ratio])
    }
    if not panels:
        return
    heights = [len(races) for races in panels.values()]
    figure = Figure((8, 0.8 + 0.4 * sum(heights) + 0.5 * len(panels)), layout="constrained")
    axes = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, (title, races) in zip(axes, panels.items(), strict=True):
        _draw_panel(panel, title, races)
    axes[-1].set_xlabel("fastest peer's time over abreast's (◆ is the target)")
    figure.savefig(path, dpi=150)


def _draw_panel(panel, title: str, races: Sequence[Race]) -> None:
    labels = [f"{r.workload}: {r.ratio:.2f}× {r.fastest_peer.contestant}" for r in races]
    colours = [_WIN if race.ratio >= 1 else _LOSS for race in races]
    panel.set_xscale("log", base=2)
    panel.use_sticky_edges = False
    panel.barh(labels, [race.ratio - 1 for race in races], 0.6, left=1, color=colours)
    panel.plot([race.target for race in races], labels, "D", color="black", markersize=4)
    panel.axvline(1, color="black", linewidth=0.8)
    panel.invert_yaxis()
    panel.xaxis.set_major_formatter("{x:g}×")
    panel.xaxis.set_minor_locator(NullLocator())
    panel.spines[["top", "right"]].set_visible(False)
    panel.set_title(title, loc="left")
