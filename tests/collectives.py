"""What the tests of reduce, scan, filter and sort have in common."""

import gc
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import strategies as st

import abreast as ab
from abreast.runtime.memory.pools import Pool

SEAMS = [16, 32, 64, 256, 512, 1024, 2048, 4096, 8192, 32768, 65536]
"""Of vectors, groups of threads, steps and shares."""
AROUND_SEAMS = [1, 2, 3, *(seam + d for seam in SEAMS for d in (-1, 0, 1))]
NARROWEST_AND_WIDEST = [np.bool_, np.complex128]
SEEDS = st.integers(0, 2**32)


class Line(NamedTuple):
    slope: np.uint64
    offset: np.uint64


def compose(f, g):
    """Of two functions a * x + b, which does not commute."""
    return g[0] * f[0], g[0] * f[1] + g[1]


def then(f, g):
    return Line(g.slope * f.slope, g.slope * f.offset + g.offset)


def lines(shape, seed=0):
    """Odd slopes, so that no composition ever forgets an operand."""
    size = (2, *np.atleast_1d(shape))
    return tuple(np.random.default_rng(seed).integers(2**63, size=size, dtype=np.uint64) | 1)


def composed(slopes, offsets):
    """The running compositions along the first axis, by doubling."""
    slopes, offsets, reach = slopes.copy(), offsets.copy(), 1
    while reach < len(slopes):
        earlier, later = (slopes[:-reach], offsets[:-reach]), (slopes[reach:], offsets[reach:])
        slopes[reach:], offsets[reach:] = compose(earlier, later)
        reach *= 2
    return slopes, offsets


def peak_memory(work):
    """The most bytes that were live while an array was computed, beyond those that were before."""

    def live():
        return ab.stats().host_bytes + ab.stats().device_bytes

    def lease(*args):
        taken = original(*args)
        levels.append(live())
        return taken

    gc.collect()
    levels, original = [live()], Pool.lease
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pool, "lease", lease)
        ab.evaluate(work())
    return max(levels) - levels[0]


def resident(data):
    """An array that is on the current device already."""
    ab.evaluate(array := ab.map(lambda x: x, data))
    return array
