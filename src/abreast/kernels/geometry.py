"""The shape of a launch: `kernel[blocks, threads]`."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

from abreast.errors import ConfigError
from abreast.ir.kernel.analyses.intervals import MAX_BLOCKS
from abreast.runtime.launching import check_threads

Extent = tuple[int, int, int]
"""Lengths along x, y and z."""

_FORALL_THREADS = 256


class Geometry(NamedTuple):
    grid: Extent
    block: Extent

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @staticmethod
    def parse(given: Any) -> Geometry:
        """Parse `[blocks, threads]`. A grid may be empty, as it is for an empty array."""
        if isinstance(given, tuple) and len(given) in (3, 4):
            remedy = "Write kernel[blocks, threads](...). Launches on a device run in order."
            raise ConfigError(
                "a launch takes no stream and no size of shared memory", remedy=remedy
            )
        if not isinstance(given, tuple) or len(given) != 2:
            remedy = "Write kernel[blocks, threads](...), or kernel.forall(n)(...)."
            raise ConfigError(f"a launch cannot be shaped by [{given!r}]", remedy=remedy)
        geometry = Geometry(_extent(given[0], "blocks", 0), _extent(given[1], "threads", 1))
        if geometry.blocks > MAX_BLOCKS:
            remedy = "Let each thread take several elements, with a loop over simt.gridsize."
            raise ConfigError(f"{geometry.blocks:,} blocks are over {MAX_BLOCKS:,}", remedy=remedy)
        check_threads(geometry.threads)
        return geometry

    @staticmethod
    def covering(count: Any) -> Geometry:
        """A 1-D launch of at least `count` threads."""
        if isinstance(count, tuple | list):
            raise ConfigError("forall takes one number", remedy="Use kernel[blocks, threads].")
        blocks = -(-_extent(count, "threads", 0)[0] // _FORALL_THREADS)
        return Geometry.parse((blocks, _FORALL_THREADS))


def _extent(given: Any, what: str, least: int) -> Extent:
    try:
        lengths = [*map(operator.index, given if isinstance(given, tuple | list) else [given])]
    except TypeError:
        lengths = []
    if not 1 <= len(lengths) <= 3 or min(lengths) < least:
        remedy = f"Give a whole number, {least} or more, or a tuple of up to three."
        raise ConfigError(f"the number of {what} cannot be {given!r}", remedy=remedy)
    x, y, z = [*lengths, 1, 1][:3]
    return x, y, z
