"""How a job's elements are dealt out to blocks and threads.

On a CPU a block is one vector of lanes, which takes many steps through its share. On a GPU a block
has many threads, each of which takes a few neighbouring elements in one access.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from abreast.ir.kernel.analyses.work import Work

_BLOCKS_PER_CORE = 64
"""Blocks enough for the cores to finish together, even where elements' costs differ widely."""
_LEAST_COST = 200_000
"""The least cost of a block that is worth another core's while, in additions."""
_HIDDEN_BY_MEMORY = 32
_WIDEST_ACCESS = 16
_MAX_UNROLLED_SIZE = 1024


class Tiling(NamedTuple):
    """The part of the plan that is compiled in. It never depends on the number of elements."""

    threads: int
    run: int
    """How many neighbouring elements a thread takes in each step."""
    levels: int
    """The base-2 logarithm of the most steps that a block takes."""
    lockstep: bool

    @property
    def step(self) -> int:
        return self.threads * self.run


def lanes_for(vector_bytes: int, work: Work, itemsize: int) -> int:
    """The lanes of a vector: four registers' worth, so that instructions overlap."""
    widest = max(work.widest_float, min(itemsize, 8), 4)
    return max(min(4 * vector_bytes // widest, 64), 1)


def tile(vector_bytes: int, work: Work, itemsizes: Sequence[int], reducing: bool) -> Tiling:
    """The tiling for a device. `itemsizes` are those of the arrays that are accessed end to end."""
    if vector_bytes:
        return Tiling(lanes_for(vector_bytes, work, max(itemsizes)), 1, 48, lockstep=True)
    run = 1 if work.loops else max(_WIDEST_ACCESS // min(itemsizes), 1) * (4 if reducing else 1)
    while run > 1 and (run * work.size > _MAX_UNROLLED_SIZE or run * max(itemsizes) > 64):
        run //= 2
    return Tiling(128, run, 3, lockstep=False) if reducing else Tiling(256, run, 0, lockstep=False)


def unrolled(work: Work, most: int, least: int = 1) -> int:
    """How many copies of an element's code a thread may have: a power of two."""
    fitting = 1 if work.loops else max(_MAX_UNROLLED_SIZE // max(work.size, 1), 1)
    return max(min(1 << fitting.bit_length() - 1, most), least)


def steps_per_block(tiling: Tiling, work: Work, count: int, cores: int) -> int:
    """A block's steps: a power of two, so that blocks are branches of the reduction tree."""
    steps = -(-count // tiling.step)
    if tiling.lockstep:
        # A loop may run for any time, so no share of such elements is too small to hand out.
        least = 1 if work.loops else _LEAST_COST // ((work.cost + 8) * tiling.step)
        steps = max(steps // (_BLOCKS_PER_CORE * cores), least)
    elif work.loops or (work.cost < _HIDDEN_BY_MEMORY and steps > 1 << tiling.levels):
        # Further steps would save no launch, and a block's fixed cost does not matter here.
        steps = 1
    return 1 << min(max(steps - 1, 0).bit_length(), tiling.levels)
