"""The everyday programs, each at several sizes, with a decorator and without."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import abreast as ab
from benchmarks import everyday_programs as programs
from benchmarks import timing
from benchmarks.options import Options
from benchmarks.results import OURS, Check, Race, Section, Timing

_LEAST_RATIO = 0.8
_WARMING_SECONDS = 1.5
_FEWEST = 64


class Program(NamedTuple):
    function: Callable
    inputs: Callable[[np.random.Generator, int], tuple]
    """For about so many elements."""
    sizes: tuple[int, ...] = (3_000, 200_000, 1_000_000, 5_000_000)
    is_numpy: bool = True


def _table(rng, size, columns, dtype=np.float64):
    return rng.random((size // columns + 21, columns), dtype)


def _clusters(rng, size):
    points = _table(rng, size // 5, 3)
    return points, points[:7].copy()


def _sales(rng, size):
    groups = np.arange(size) % min(size, 997)
    return rng.permutation(groups), rng.random(size), rng.integers(1, 6, size)


def _image(rng, size):
    side = math.isqrt(size // 3)
    return (rng.integers(0, 256, (side, side + 3, 3), np.uint8),)


def _samples(rng, size):
    features = _table(rng, size, 11) - 0.5
    return features, (features[:, 0] > features[:, 1]).astype(float)


PROGRAMS = (
    Program(programs.k_means, _clusters),
    Program(programs.softmax, lambda rng, n: (_table(rng, n, 101, np.float32),)),
    Program(programs.pairwise_distances, lambda rng, n: (rng.random((math.isqrt(n), 3)),)),
    Program(programs.rolling_scores, lambda rng, n: (_table(rng, n, 37) + 1,)),
    Program(programs.group_means, _sales),
    Program(programs.diffusion, lambda rng, n: (rng.random((round(n ** (1 / 3)),) * 3),)),
    Program(programs.sharpen, _image),
    Program(programs.logistic_fit, _samples),
    Program(programs.smoothed, lambda rng, n: (_table(rng, n, 250),)),
    Program(
        programs.checksums,
        lambda rng, n: (rng.integers(0, 2**32, n).tolist(),),
        (300, 10_000, 300_000),
        is_numpy=False,
    ),
    Program(programs.collatz_search, lambda _, n: (n,), (300, 10_000, 200_000), is_numpy=False),
)


class EverydaySuite:
    name = "everyday"
    title = "Everyday programs"
    method = (
        "NumPy code under `fuse` and comprehensions under `offload`, on `auto` and warm, beside "
        "the same function with no decorator. The size is about that of the largest array."
    )
    peers = ("NumPy", "CPython")
    workloads = tuple(program.function.__name__ for program in PROGRAMS)

    def run(self, options: Options, section: Section) -> Iterator[Race | Check]:
        for program in PROGRAMS:
            if options.wants(program.function.__name__):
                for size in program.sizes:
                    yield _race(program, max(round(size * options.scale), _FEWEST), options)
        for peer in self.peers:
            if ratios := [race.ratio for race in section.races if race.ratio and race.best(peer)]:
                mean = statistics.geometric_mean(ratios)
                section.method += f" Against {peer} the geometric mean is {mean:.2f}×."


def _race(program: Program, size: int, options: Options) -> Race:
    plain, inputs = program.function, program.inputs(np.random.default_rng(0), size)
    decorated = (ab.fuse if program.is_numpy else ab.offload)(plain)
    warm = time.perf_counter() + _WARMING_SECONDS * min(options.scale, 1)
    while (found := decorated(*inputs)) is not None and time.perf_counter() < warm:
        pass
    ours, theirs = Timing(OURS), Timing("NumPy" if program.is_numpy else "CPython")
    if not np.allclose(found, plain(*inputs), rtol=1e-5, atol=1e-9):
        ours.problem = "wrong result"
    entries = [
        (ours, functools.partial(_seconds, decorated, inputs)),
        (theirs, functools.partial(_seconds, plain, inputs)),
    ]
    timing.interleave(entries, options.rounds or 9, options.pause or 0, rehearse=True)
    return Race(plain.__name__, f"{size:,}", _LEAST_RATIO, [ours, theirs])


def _seconds(function, inputs):
    start = time.perf_counter()
    function(*inputs)
    return time.perf_counter() - start
