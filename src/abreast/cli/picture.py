"""The Julia set, drawn in a terminal. A character is about twice as tall as it is wide."""

from __future__ import annotations

import numpy as np
from rich.color import Color
from rich.console import Console
from rich.style import Style
from rich.text import Text

import abreast as ab
from abreast.backends.device import HostArray
from abreast.cli.showcase import ITERATIONS, JULIA_HEIGHT, JULIA_WIDTH, julia_pixel

_WIDEST = 100
_SAMPLES = 4
"""A pixel is the mean of this many squared, since the set has detail far finer than a character."""
_SHADES = " .:-=+*#%@"
_PALETTE = np.array([(0, 0, 16), (20, 40, 130), (40, 150, 210), (255, 240, 200), (255, 160, 20)])


def draw_julia(console: Console) -> None:
    columns = min(console.width, _WIDEST)
    lines = max(round(columns * JULIA_HEIGHT / JULIA_WIDTH / 2), 1)
    colourful = console.color_system in ("256", "truecolor") and not console.no_color
    if colourful and not console.options.ascii_only:
        picture = _in_colour(_brightness(2 * lines, columns))
    else:
        picture = _in_ascii(_brightness(lines, columns))
    for line in picture:
        console.print(line, soft_wrap=True)


def _brightness(rows: int, columns: int) -> HostArray:
    """From 0 where points escape at once to 1 where they never do."""
    shape = rows * _SAMPLES, columns * _SAMPLES
    counts = ab.tabulate(julia_pixel(*shape), shape).numpy()
    means: HostArray = counts.reshape(rows, _SAMPLES, columns, _SAMPLES).mean(axis=(1, 3))
    return (means / ITERATIONS) ** 0.7


def _in_ascii(brightness: HostArray) -> list[Text]:
    levels = np.minimum(brightness * len(_SHADES), len(_SHADES) - 1).astype(int)
    return [Text("".join(_SHADES[level] for level in row).rstrip()) for row in levels]


def _in_colour(brightness: HostArray) -> list[Text]:
    """Two pixels to a character: its upper half is the foreground, and its lower the background."""
    stops = np.linspace(0, 1, len(_PALETTE))
    pixels = np.dstack([np.interp(brightness, stops, channel) for channel in _PALETTE.T])
    colours = [[Color.from_rgb(*pixel) for pixel in row] for row in pixels]
    return [
        Text.assemble(
            *(("▀", Style(color=a, bgcolor=b)) for a, b in zip(above, below, strict=True))
        )
        for above, below in zip(colours[::2], colours[1::2], strict=True)
    ]
