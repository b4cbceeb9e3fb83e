"""What a warm call costs when its arrays are too small to matter."""

import functools
import timeit
from collections.abc import Iterator

import numpy as np

import abreast as ab
from abreast import simt
from benchmarks import timing
from benchmarks.options import Options
from benchmarks.results import OURS, Check, Race, Section, Timing

_ROUNDS = 31
_CALLS = 2_000
_WARMING_CALLS = 5_000


@ab.kernel
def _double(values, out):
    i = simt.grid(1)
    if i < out.size:
        out[i] = 2 * values[i]


def _calls():
    """Each call, by its name, with the elements that it must give."""
    values, out = np.arange(16.0), np.zeros(16)
    lazy = ab.asarray(values)
    return {
        "small_kernel": (lambda: _double[1, 16](values, out) or out, 2 * values),
        "small_map": (lambda: ab.map(lambda x: 2 * x, values).numpy(), 2 * values),
        "small_reduce": (lambda: float(ab.reduce(lambda a, b: a + b, values, 0.0)), values.sum()),
        "small_record": (lambda: lazy * 2, 2 * values),
        "small_sum": (lambda: float((lazy * 2 + 1).sum()), (values * 2 + 1).sum()),
    }


class SmallCallsSuite:
    name = "calls"
    title = "Small calls"
    method = "Each is on 16 elements, on the CPU. The lambdas are made anew at every call."
    peers = ()
    workloads = ("small_kernel", "small_map", "small_reduce", "small_record", "small_sum")

    def run(self, options: Options, section: Section) -> Iterator[Race | Check]:
        warming, calls = (max(round(n * options.scale), 5) for n in (_WARMING_CALLS, _CALLS))
        with ab.on("cpu"):
            found = [
                _timed(name, call, expected, warming, calls, options.rounds or _ROUNDS)
                for name, (call, expected) in _calls().items()
                if options.wants(name)
            ]
        yield from found


def _timed(name, call, expected, warming, calls, rounds):
    timeit.timeit(call, number=warming)
    times = Timing(OURS)
    timing.interleave([(times, functools.partial(timeit.timeit, call, number=calls))], rounds, 0)
    finding = times.problem or f"{times.median / calls * 1e6:.1f} µs a call"
    return Check(f"{name} is right", finding, holds=np.array_equal(call(), expected))
