"""The workloads of `abreast demo`, as usually written and as for abreast, and its picture."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from rich.color import Color
from rich.console import Console
from rich.style import Style
from rich.text import Text

import abreast as ab
from abreast.backends.device import HostArray

ITERATIONS = 200
JULIA_WIDTH, JULIA_HEIGHT = 3.2, 2.0


class Workload(NamedTuple):
    title: str
    baseline: str
    """What `usual` is written in."""
    usual: Callable[[], Any]
    compiled: Callable[[], Any]
    """abreast's version, from host data to host data so that a GPU's copies are in its time."""
    tolerance: float = 0.0


def julia_pixel(rows: int, columns: int) -> Callable[[int, int], int]:
    """The function that gives each pixel's escape time, in a picture of the whole set."""

    def escape_time(i: int, j: int) -> int:
        x = JULIA_WIDTH * ((j + 0.5) / columns - 0.5)
        y = JULIA_HEIGHT * (0.5 - (i + 0.5) / rows)
        count = 0
        while count < ITERATIONS and x * x + y * y <= 4:
            x, y = x * x - y * y - 0.8, 2 * x * y + 0.156
            count += 1
        return count

    return escape_time


def julia(rows: int = 400, columns: int = 640) -> Workload:
    pixel = julia_pixel(rows, columns)
    return Workload(
        f"Julia set, {columns} x {rows}",
        "Python",
        lambda: [[pixel(i, j) for j in range(columns)] for i in range(rows)],
        lambda: ab.tabulate(pixel, (rows, columns)).numpy(),
    )


def _is_prime(n: int) -> bool:
    divisor = 2
    while divisor * divisor <= n:
        if n % divisor == 0:
            return False
        divisor += 1
    return n >= 2


def primes(limit: int = 200_000) -> Workload:
    return Workload(
        f"primes below {limit:,}",
        "Python",
        lambda: sum(_is_prime(n) for n in range(limit)),
        lambda: int(ab.reduce(lambda a, b: a + b, ab.map(_is_prime, range(limit)), 0)),
    )


def cipher(megabytes: int = 10, key: int = 3) -> Workload:
    data = np.random.default_rng(0).bytes(megabytes * 10**6)
    return Workload(
        f"cipher, {megabytes} MB",
        "Python",
        lambda: bytes((x + key) % 256 for x in data),
        lambda: ab.fromiter(((x + key) % 256 for x in data), np.uint8).numpy().tobytes(),
    )


def nearest(millions: int = 10) -> Workload:
    lat, lon = 180 * np.random.default_rng(0).random((2, millions * 10**6), np.float32) - 90

    def distance(lat: Any, lon: Any) -> Any:
        return np.sqrt((lat - 30) ** 2 + (lon - 60) ** 2)

    def compiled() -> float:
        distances = ab.map(distance, ab.asarray(lat, copy=False), ab.asarray(lon, copy=False))
        return float(ab.reduce(min, distances, math.inf))

    return Workload(
        f"nearest of {millions}M points", "NumPy", lambda: distance(lat, lon).min(), compiled
    )


def damped_wave(millions: int = 10) -> Workload:
    times = 10 * np.random.default_rng(0).random(millions * 10**6, np.float32)

    def wave(t: Any) -> Any:
        return np.exp(-t / 4) * np.cos(3 * t)

    return Workload(
        f"damped wave, {millions}M points",
        "NumPy",
        lambda: wave(times),
        lambda: ab.map(wave, times).numpy(),
        tolerance=1e-6,
    )


WORKLOADS: tuple[Callable[[], Workload], ...] = (julia, primes, cipher, nearest, damped_wave)


_WIDEST = 100
_SAMPLES = 4
"""The samples along each side of a pixel. The set has detail far finer than a character."""
_SHADES = " .:-=+*#%@"
_PALETTE = np.array([(0, 0, 16), (20, 40, 130), (40, 150, 210), (255, 240, 200), (255, 160, 20)])


def draw_julia(console: Console) -> None:
    """Draw the Julia set in a terminal, whose characters are about twice as tall as wide."""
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
    """Each pixel's brightness, from 0 where points escape at once to 1 where they never do."""
    shape = rows * _SAMPLES, columns * _SAMPLES
    counts = ab.tabulate(julia_pixel(*shape), shape).numpy()
    means: HostArray = counts.reshape(rows, _SAMPLES, columns, _SAMPLES).mean(axis=(1, 3))
    return (means / ITERATIONS) ** 0.7


def _in_ascii(brightness: HostArray) -> list[Text]:
    levels = np.minimum(brightness * len(_SHADES), len(_SHADES) - 1).astype(int)
    return [Text("".join(_SHADES[level] for level in row).rstrip()) for row in levels]


def _in_colour(brightness: HostArray) -> list[Text]:
    """Lines of two pixels to a character: the upper is its foreground, the lower its background."""
    stops = np.linspace(0, 1, len(_PALETTE))
    pixels = np.dstack([np.interp(brightness, stops, channel) for channel in _PALETTE.T])
    colours = [[Color.from_rgb(*pixel) for pixel in row] for row in pixels]
    return [
        Text.assemble(
            *(("▀", Style(color=a, bgcolor=b)) for a, b in zip(above, below, strict=True))
        )
        for above, below in zip(colours[::2], colours[1::2], strict=True)
    ]
