"""Whole functions under `fuse`: loops beside Numba, and awkward cases beside plain NumPy."""

import copy
import functools
import math
import statistics
import time
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import abreast as ab
from benchmarks import case_programs as cases
from benchmarks import loop_programs as loops
from benchmarks import nest_programs as nests
from benchmarks import timing
from benchmarks.options import Options
from benchmarks.results import OURS, Check, Race, Section, Timing, summarise

_FEWEST = 64
_CHECKED_SIZE = 20_000
"""Of a loop, where Python itself checks it. At the full size Numba does."""
_MOST_OVERHEAD = 1e-6


def _once(function, *inputs):
    return function(*inputs)


class Program(NamedTuple):
    function: Callable
    inputs: Callable[[np.random.Generator, int], tuple]
    """For about so many elements. Each measurement has a copy of its own."""
    size: int
    target: float
    drive: Callable = _once
    """What is timed, given the function and the inputs."""
    calls: int = 1
    """The time that is reported is that of `drive` over this."""
    label: str = ""

    @property
    def name(self) -> str:
        return self.label or self.function.__name__


def _repeated(function, inputs, size, target, calls, vary=lambda call, *inputs: inputs):
    """A program too short to time alone. `vary` gives each call its own scalars."""

    def each_calls_inputs(rng, n):
        shared = inputs(rng, n)
        return ([vary(call, *shared) for call in range(calls)],)

    def drive(function, all_inputs):
        for each in all_inputs:
            result = function(*each)
        return result

    return Program(function, each_calls_inputs, size, target, drive, calls)


def _square(rng, size):
    return rng.random((math.isqrt(size),) * 2)


def _strands(rng, size):
    return tuple(rng.integers(0, 4, math.isqrt(size), np.uint8) for _ in range(2))


def _poisson(rng, size):
    return _square(rng, size), _square(rng, size), rng.uniform(0.01, 0.02), 1e-9, 20


def _track(rng, size):
    return rng.normal(size=(size, 2)).cumsum(axis=0), 0.1, rng.uniform(0.5, 1)


def _returns(rng, size):
    return rng.normal(0, 0.01, size), 1e-6, rng.uniform(0.05, 0.1), 0.85


def _lattice(rng, size):
    return np.where(_square(rng, size) < 0.5, 1, -1), rng.uniform(0.4, 0.45), 5, rng


def _graph(rng, size):
    starts = np.concatenate([[0], rng.integers(2, 14, size).cumsum()])
    return starts, rng.integers(0, size, starts[-1]), int(rng.integers(size))


LOOPS = (
    Program(loops.edit_distance, _strands, 4_000_000, 0.6),
    Program(loops.gauss_seidel, _poisson, 90_000, 0.6),
    Program(loops.kalman_filter, _track, 10_000, 0.6),
    Program(loops.garch_likelihood, _returns, 1_000_000, 0.6),
    Program(loops.ising_sweeps, _lattice, 65_536, 0.6),
    Program(loops.breadth_first_search, _graph, 300_000, 0.6),
)


def _sparse_rows(rng, size):
    starts, columns, _ = _graph(rng, size // 8)
    return starts, columns, rng.random(len(columns)), rng.random(size // 8)


def _cube_root(size):
    return round(size ** (1 / 3))


NESTS = tuple(
    Program(function, inputs, size, 0.8)
    for function, inputs, size in (
        (nests.escape_times, lambda _, n: (math.isqrt(n // 100) + 1, 256), 50_000_000),
        (nests.count_primes, lambda _, n: (n // 50,), 20_000_000),
        (nests.smooth_series, lambda rng, n: (_square(rng, n), 0.3, 0.1), 4_000_000),
        (nests.multiply_matrices, lambda rng, n: (*rng.random((2, *[_cube_root(n)] * 2)),), 400**3),
        (
            nests.accelerations,
            lambda rng, n: (rng.random((math.isqrt(n), 3)), rng.random(math.isqrt(n))),
            3000**2,
        ),
        (
            nests.nearest_centres,
            lambda rng, n: (rng.random((n // 256 + 1, 8)), rng.random((32, 8))),
            25_600_000,
        ),
        (
            nests.diffuse,
            lambda rng, n: (_square(rng, n // 40 + 9), _square(rng, n // 40 + 9), 20),
            20_000_000,
        ),
        (nests.sparse_product, _sparse_rows, 4_000_000),
        (
            nests.price_trees,
            lambda rng, n: (rng.uniform(80, 120, n // 20_000 + 1), 100.0, 200),
            40_000_000,
        ),
        (nests.blur, lambda rng, n: (_square(rng, n // 25 + 25), rng.random((5, 5))), 25_000_000),
    )
)
"""A size is about how often the innermost body runs."""


def _sparse_system(rng, size):
    from scipy import sparse

    side = math.isqrt(size)
    line = sparse.diags([-1.0, 2.1, -1.0], [-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line, "csr"), rng.random(side**2), 1e-9, 40


def _integrate(function, start, duration):
    """Not for so long that the last bits would grow into the answer."""
    from scipy.integrate import solve_ivp

    return solve_ivp(function, (0, duration), start, rtol=1e-10, atol=1e-12).y[:, -1]


def _wave(rng, size):
    return (cases.WaveSolver(_square(rng, size), _square(rng, size)),)


def _two_rows(call, m):
    return m, call % len(m), (700 - 3 * call) % len(m)


def _vector(rng, size):
    return (rng.random(size),)


_SMALL_CALL = _repeated(
    cases.small_call,
    lambda rng, _: (rng.random(8), rng.random(8)),
    8,
    0.9,
    2000,
    lambda call, x, y: (x, y, call / 7),
)
CASES = (
    Program(cases.log_likelihood, lambda rng, n: (rng.normal(size=n), 0.1, 1.2), 100_000, 0.9),
    _repeated(cases.swap_rows, lambda rng, n: (_square(rng, n),), 800**2, 0.9, 200, _two_rows),
    _repeated(
        cases.search_sorted,
        lambda rng, n: (np.sort(rng.random(n)),),
        600_000,
        0.9,
        1000,
        lambda call, x: (x, call / 1000),
    ),
    _repeated(
        cases.lorenz, lambda rng, _: (rng.random(3),), 3, 2.0, 2000, lambda t, y: (t / 100, y)
    ),
    Program(
        cases.lorenz, lambda rng, _: (rng.random(3), 2.0), 3, 0.9, _integrate, label="solve_ivp"
    ),
    Program(cases.holt_winters, lambda rng, n: (rng.random((n, 56)), 0.3, 0.1, 0.2), 50_000, 2.0),
    _repeated(cases.maximum, _vector, 1_000_000, 0.9, 20),
    _repeated(cases.scatter_and_mirror, _vector, 600_000, 0.9, 5),
    Program(cases.conjugate_gradients, _sparse_system, 160_000, 0.9),
    Program(cases.spectral_solver, lambda rng, n: (_square(rng, n) - 0.5, 0.1, 20), 256**2, 0.9),
    Program(cases.heston_paths, lambda rng, n: (rng, n, 30, rng.uniform(95, 105)), 100_000, 0.9),
    *(
        _repeated(cases.WaveSolver.step, _wave, side**2, 2.0, calls)._replace(label="solver_step")
        for side, calls in ((128, 100), (512, 10), (1024, 5))
    ),
    _SMALL_CALL,
)


class LoopsSuite:
    name = "loops"
    title = "Serial loops"
    method = (
        "Plain loops over elements under `fuse`, warm and with its checks of indices and overflow, "
        "beside `numba.njit` of the same source, which has none. The target is for each program, "
        "and that for their geometric mean is 1×."
    )
    peers = ("Numba",)
    programs = LOOPS
    workloads = tuple(program.name for program in programs)

    @staticmethod
    def with_numba(numba):
        return numba.njit

    def run(self, options: Options, section: Section) -> Iterator[Race | Check]:
        decorators = {OURS: ab.fuse}
        if options.admits("Numba"):
            try:
                import numba

                decorators["Numba"] = self.with_numba(numba)
            except Exception as error:
                section.skipped["Numba"] = summarise(error)
        for program in self.programs:
            if options.wants(program.name):
                size = _scaled(program, options)
                entrants = _Entrants.of(program, decorators)
                entrants.check(min(size, _CHECKED_SIZE), program.function)
                if "Numba" in decorators and not entrants.timings["Numba"].problem:
                    entrants.check(size, entrants.functions["Numba"])
                yield entrants.race(size, options)
        if ratios := [race.ratio for race in section.races if race.ratio]:
            section.method += f" The geometric mean is {statistics.geometric_mean(ratios):.2f}×."


class NestsSuite(LoopsSuite):
    name = "nests"
    title = "Parallel loops"
    method = (
        "Plain loops under `fuse`, with no annotation, beside `numba.njit(parallel=True)` of the "
        "same source with `prange`. The target is for each program, and that for their geometric "
        "mean is 2×."
    )
    programs = NESTS
    workloads = tuple(program.name for program in programs)

    @staticmethod
    def with_numba(numba):
        def decorate(function):
            names = function.__globals__ | {"each": numba.prange}
            return numba.njit(parallel=True)(types.FunctionType(function.__code__, names))

        return decorate


class CasesSuite:
    name = "cases"
    title = "Awkward cases for `fuse`"
    method = (
        "Small steps, calls of libraries and arrays in attributes under `fuse`, on `auto` and "
        "warm, beside the same function with no decorator. A short call is timed in a run of many, "
        "and its time is that of one. solve_ivp is SciPy's, integrating lorenz."
    )
    peers = ("NumPy",)
    workloads = tuple(dict.fromkeys(program.name for program in CASES))

    def run(self, options: Options, section: Section) -> Iterator[Race | Check]:
        for program in CASES:
            if options.wants(program.name):
                size = _scaled(program, options)
                entrants = _Entrants.of(program, {OURS: ab.fuse, "NumPy": lambda plain: plain})
                try:
                    entrants.check(size, program.function)
                except ImportError as error:
                    section.skipped[program.name] = summarise(error)
                    continue
                yield (race := entrants.race(size, options))
                if program is _SMALL_CALL and (ours := race.best(OURS)):
                    claim = "A warm call of small_call takes under 1 µs, its work included"
                    holds = ours.median < _MOST_OVERHEAD
                    yield Check(
                        claim, f"{ours.median * 1e6:.2f} µs", holds, rests_on_the_clock=True
                    )


def _scaled(program, options):
    return max(round(program.size * options.scale), min(program.size, _FEWEST))


@dataclass
class _Entrants:
    """One program as each contestant has decorated it."""

    program: Program
    functions: dict[str, Callable]
    timings: dict[str, Timing]

    @classmethod
    def of(cls, program, decorators):
        functions = {name: decorate(program.function) for name, decorate in decorators.items()}
        return cls(program, functions, {name: Timing(name) for name in decorators})

    def check(self, size, reference):
        inputs = self.program.inputs(np.random.default_rng(1), size)
        expected = self.program.drive(reference, *copy.deepcopy(inputs))
        for name, function in self.functions.items():
            try:
                if not are_close(self.program.drive(function, *copy.deepcopy(inputs)), expected):
                    self.timings[name].problem = "wrong result"
            except Exception as error:
                self.timings[name].problem = summarise(error)

    def race(self, size, options):
        inputs = self.program.inputs(np.random.default_rng(0), size)
        entries = [
            (self.timings[name], functools.partial(self._seconds, function, inputs))
            for name, function in self.functions.items()
        ]
        usual = 0.05 if "Numba" in self.functions else 0  # Its workers go on spinning.
        pause = usual if options.pause is None else options.pause
        timing.interleave(entries, options.rounds or 9, pause, rehearse=True)
        return Race(self.program.name, f"{size:,}", self.program.target, [*self.timings.values()])

    def _seconds(self, function, inputs):
        inputs = copy.deepcopy(inputs)
        start = time.perf_counter()
        self.program.drive(function, *inputs)
        return (time.perf_counter() - start) / self.program.calls


def are_close(found, expected) -> bool:
    if isinstance(expected, tuple):
        return len(found) == len(expected) and all(map(are_close, found, expected))
    return np.shape(found) == np.shape(expected) and np.allclose(found, expected, 1e-7, 1e-9)
