"""The ratios as bars on a logarithmic axis, on which a loss is as long as the same win."""

import io
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from PIL import Image

from benchmarks.report import times
from benchmarks.results import Race

Panel = tuple[str, str, Sequence[Race]]
"""A title, the machine, and the rows."""

_WIN, _LOSS, _FAINT = "#2a78b5", "#d1603d", "#666666"
_WIDTH, _ROW_HEIGHT, _DPI = 9, 0.19, 130
_HEADING_ROWS, _NAME_POINTS = 3, 104
_COLOURS = 48
"""So few make a file far smaller."""


def draw(panels: Iterable[Panel], path: Path, with_targets: bool = False) -> bool:
    """Write nothing, and say so, if no race had both abreast and a peer."""
    panels = [(*heading, [x for x in races if x.ratio]) for *heading, races in panels]
    if not (panels := [panel for panel in panels if panel[-1]]):
        return False
    columns = _in_columns(panels)
    rows = max(map(_height, columns))
    figure = Figure((_WIDTH, 0.6 + _ROW_HEIGHT * rows), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.1)
    ratios = [race.ratio for *_, races in panels for race in races]
    ratios += [race.target for *_, races in panels for race in races if with_targets]
    for axes, column in zip(
        figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True
    ):
        axes.set_xscale("log")
        axes.set(xlim=(min(*ratios, 0.5) / 1.3, max(*ratios, 4) * 1.3), ylim=(rows - 0.3, 0.3))
        _draw_column(axes, column, with_targets)
    caption = "The time of the fastest peer, which is named, over abreast's. Below 1× is a loss."
    figure.supxlabel(
        caption + (" ◆ is the target." if with_targets else ""),
        fontsize=9,
    )
    figure.savefig(image := io.BytesIO(), dpi=_DPI)
    Image.open(image).convert("RGB").quantize(_COLOURS, Image.Quantize.FASTOCTREE).save(
        path, "PNG", optimize=True
    )
    return True


def _height(panels):
    return sum(_HEADING_ROWS + len(races) for *_, races in panels)


def _in_columns(panels):
    """Two, in order, and as near to level as can be."""
    splits = ([panels[:i], panels[i:]] for i in range(1, len(panels)))
    return min(splits, key=lambda columns: max(map(_height, columns)), default=[panels])


def _draw_column(axes, panels, with_targets):
    rows = itertools.count()
    for title, machine, races in panels:
        _, first, second = itertools.islice(rows, _HEADING_ROWS)
        _write(axes, title, first, 0, -_NAME_POINTS, weight="bold", fontsize=9.5).set_in_layout(
            False
        )
        _write(
            axes, machine, second - 0.1, 0, -_NAME_POINTS, color=_FAINT, fontsize=7.5
        ).set_in_layout(False)
        for race, row in zip(races, rows, strict=False):
            colour = _WIN if race.ratio >= 1 else _LOSS
            axes.barh(row, race.ratio - 1, 0.68, left=1, color=colour)
            if with_targets:
                axes.plot(race.target, row, "D", color="black", markersize=3)
            text = f"{times(race.ratio)} {race.fastest_peer.contestant}"
            _write(axes, text, row, 1, 2, color=colour, fontsize=8.5)
            _write(axes, race.workload, row, 0, -_NAME_POINTS, fontsize=8.5)
        axes.vlines(1, second + 0.5, row + 0.5, "black", linewidth=0.8)
    axes.xaxis.set_major_locator(LogLocator())
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(labelsize=8.5)
    axes.set_yticks([])
    axes.spines[["top", "right", "left"]].set_visible(False)


def _write(axes, text, row, side, points, **style):
    """So many points to the right of the left side, which is 0, or the right, which is 1."""
    return axes.annotate(
        text,
        (side, row),
        (points, 0),
        ("axes fraction", "data"),
        "offset points",
        va="center",
        **style,
    )
