"""What every contestant computes: its inputs, the answer that it must give, and the work in it.

References are computed in float64. Long results are checked at their ends and at random positions
between, which keeps the check cheap at any size.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from benchmarks.floors import DIVISION, ERF, EXP, LOG, NORMAL_DRAW, SQUARE_ROOT, Work

LATITUDE, LONGITUDE = 30.0, 90.0
RATE, VOLATILITY = 0.02, 0.3
DRIFT = RATE + VOLATILITY**2 / 2
SQRT_HALF = math.sqrt(0.5)
ITERATIONS = 200
JULIA_RE, JULIA_IM = -0.8, 0.156
LOW, HIGH, THRESHOLD = -1.0, 1.0, 0.0
BINS = 256
BINS_PER_UNIT = BINS / (HIGH - LOW)
GAIN = 3.7
STRIKE, LOG_DRIFT = 100.0, -0.025
SWEEPS, SMALL_OPERATIONS = 100, 1000

_SAMPLES = 2**17
_END = 2**10
_ROWS = 16
_PIECE = 2**16
_CACHE_LINE = 64


class Grid(NamedTuple):
    """A square of pixels. That in row i and column j is at (left + step * j, top + step * i)."""

    side: int
    left: np.float32
    top: np.float32
    step: np.float32


@dataclass(frozen=True)
class Answer:
    shape: tuple[int, ...]
    dtype: type
    values: np.ndarray
    positions: np.ndarray | slice
    rtol: float = 0.0
    atol: float | np.ndarray = 0.0
    outliers: float = 0.0
    """The share of the values that may be outside the tolerances."""
    summary: Callable[[np.ndarray], np.ndarray] = np.asarray
    """What is compared, of the elements at those positions."""

    def objection(self, result: np.ndarray) -> str | None:
        """What is wrong with a result, if anything is."""
        if result.shape != self.shape or not np.issubdtype(result.dtype, self.dtype):
            return f"gave {result.dtype}{result.shape}, not {self.dtype.__name__}{self.shape}"
        found = self.summary(result.reshape(-1)[self.positions])
        wrong = ~np.isclose(found, self.values, self.rtol, self.atol)
        if wrong.mean() <= self.outliers:
            return None
        first = wrong.argmax()
        return f"{wrong.mean():.1%} differ, such as {found[first]} for {self.values[first]}"


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Callable[[int], tuple]
    """The arguments for a size."""
    answer: Callable[..., Answer]
    work: Callable[..., Work]
    """Of the arguments, as `answer` is."""
    dimensions: int = 1

    def scaled(self, size: int, scale: float) -> int:
        return max(round(size * scale ** (1 / self.dimensions)), 16)

    def describe(self, size: int) -> str:
        return " × ".join([f"{size:,}"] * self.dimensions)


def _uniform(*ranges: tuple[float, float]) -> Callable[[int], tuple]:
    return functools.partial(_random_arrays, ranges)


@functools.lru_cache(maxsize=1)
def _random_arrays(ranges, size):
    """Aligned to a cache line, without which JAX would copy them."""
    generator, arrays = np.random.default_rng(0), []
    for low, high in ranges:
        memory = np.empty(4 * size + _CACHE_LINE, np.uint8)
        array = memory[-memory.ctypes.data % _CACHE_LINE :][: 4 * size].view(np.float32)
        generator.random(dtype=np.float32, out=array)
        array *= high - low
        array += low
        arrays.append(array)
    return tuple(arrays)


def _two_matrices(side):
    return tuple(flat.reshape(side, side) for flat in _uniform((0, 1), (0, 1))(side * side))


def _square(left: float, top: float, width: float) -> Callable[[int], tuple]:
    return lambda side: Grid(side, np.float32(left), np.float32(top), np.float32(width / side))


def _each(read: float, written: float, operations: float) -> Callable[..., Work]:
    """The bytes and operations for each element of the first argument, which may be a count."""

    def work(first, *_):
        count = first if isinstance(first, int) else first.size
        return Work(read * count, written * count, operations * count)

    return work


def _positions(size):
    if size <= _SAMPLES:
        return np.arange(size)
    between = np.random.default_rng(1).integers(size, size=_SAMPLES)
    return np.concatenate([np.arange(_END), between, np.arange(size - _END, size)])


def _elementwise(function, **tolerances):
    def answer(*arrays):
        positions = _positions(arrays[0].size)
        values = function(*(array[positions].astype(np.float64) for array in arrays))
        return Answer(arrays[0].shape, np.float32, values, positions, **tolerances)

    return answer


def _reduction(of_piece, combine, **tolerances):
    def answer(*arrays):
        total = combine(
            of_piece(*(array[start : start + _PIECE].astype(np.float64) for array in arrays))
            for start in range(0, arrays[0].size, _PIECE)
        )
        return Answer((), np.float32, np.array([total]), slice(None), **tolerances)

    return answer


def _exactly(function):
    def answer(array):
        whole = function(array)
        positions = _positions(whole.size)
        return Answer(whole.shape, np.float32, whole[positions], positions)

    return answer


def _prefix_sums(array):
    """The sums are a random walk, so the tolerance grows as the walk does."""
    positions = _positions(array.size)
    values = np.cumsum(array, dtype=np.float64)[positions]
    return Answer(array.shape, np.float32, values, positions, atol=1e-3 * np.sqrt(positions + 1))


def _counts(array):
    """Each library has its own type for counts."""
    return Answer((BINS,), np.number, np.histogram(array, BINS, (LOW, HIGH))[0], slice(None))


def _product(a, b):
    side = len(a)
    rows = np.linspace(0, side - 1, _ROWS).astype(int)
    positions = (rows[:, None] * side + np.arange(side)).ravel()
    values = (a[rows].astype(np.float64) @ b).ravel()
    return Answer(a.shape, np.float32, values, positions, rtol=1e-4)


def _product_work(a, b):
    return Work(a.nbytes + b.nbytes, a.nbytes, 2 * len(a) ** 3)


def _complex_matrix(side):
    real, imaginary = _two_matrices(side)
    return (real + np.complex64(1j) * imaginary - np.complex64(0.5 + 0.5j),)


def _spectrum(a):
    side = len(a)
    rows = np.linspace(0, side - 1, _ROWS).astype(int)
    positions = (rows[:, None] * side + np.arange(side)).ravel()
    values = np.fft.fft(np.exp(-2j * np.pi / side * np.outer(rows, np.arange(side))) @ a).ravel()
    return Answer(a.shape, np.complex64, values, positions, atol=1e-5 * side)


def _spectrum_work(a):
    return Work(a.nbytes, a.nbytes, 5 * a.size * math.log2(a.size))


def _linear_system(side):
    generator = np.random.default_rng(0)
    return generator.standard_normal((side, side)), generator.standard_normal(side)


def _solution(a, b):
    """It is checked by multiplying it back."""
    return Answer(b.shape, np.float64, b, slice(None), atol=1e-6, summary=lambda x: a @ x)


def _solution_work(a, b):
    return Work(a.nbytes + b.nbytes, b.nbytes, 2 / 3 * len(a) ** 3, "float64")


def _fractal(name: str, inputs: Callable[[int], tuple], constant: complex | None) -> Workload:
    """Orbits near the boundary are chaotic, so rounding changes the counts of a few pixels."""

    @functools.lru_cache(maxsize=1)
    def answer(side, left, top, step):
        positions = _positions(side * side)
        rows, columns = np.divmod(positions, side)
        z = (left + step * columns) + 1j * (top + step * rows)
        c = z if constant is None else constant
        counts = np.zeros(len(positions), np.int32)
        for _ in range(ITERATIONS):
            inside = z.real**2 + z.imag**2 <= 4
            counts += inside
            z = np.where(inside, z * z + c, z)
        return Answer((side, side), np.int32, counts, positions, outliers=0.02)

    def work(side, *geometry):
        """An iteration has 9 operations with its test. The sample's ends are not random."""
        counts = answer(side, *geometry).values
        iterations = (counts if side**2 <= _SAMPLES else counts[_END:-_END]).mean() * side**2
        return Work(0, 4 * side**2, 9 * float(iterations))

    return Workload(name, inputs, answer, work, dimensions=2)


def _least_distance(lat, lon):
    return math.sqrt(((lat - LATITUDE) ** 2 + (lon - LONGITUDE) ** 2).min())


def call_price(spot, strike, years, log, exp, sqrt, erf):
    """The Black-Scholes formula, for any library whose operators work on whole arrays."""
    spread = VOLATILITY * sqrt(years)
    d1 = (log(spot / strike) + DRIFT * years) / spread
    d2 = d1 - spread
    n1, n2 = 0.5 + 0.5 * erf(d1 * SQRT_HALF), 0.5 + 0.5 * erf(d2 * SQRT_HALF)
    return spot * n1 - strike * exp(-RATE * years) * n2


def logistic(x, steps):
    for _ in range(steps):
        x = GAIN * x * (1 - x)
    return x


def _attractor(x, steps):
    """The map is chaotic, so fast math changes every element, but not how they are spread."""

    def summary(sample):
        return np.array([sample.mean(), sample.std()])

    positions = _positions(x.size)
    values, atol = summary(logistic(x[positions], steps)), 2 / math.sqrt(len(positions))
    return Answer(x.shape, np.float32, values, positions, atol=atol, summary=summary)


def python_loop(steps: int) -> Workload:
    work = _each(4, 4, 3 * steps)
    return Workload("python_loop", lambda size: (*_uniform((0, 1))(size), steps), _attractor, work)


def payoff(z, exp, maximum):
    return maximum(STRIKE * exp(LOG_DRIFT + VOLATILITY * z) - STRIKE, 0)


def _expected_payoff(draws):
    """The payoff's standard deviation is about 22, and a mean may be six of its own away."""
    d2 = LOG_DRIFT / VOLATILITY
    n1, n2 = (0.5 + 0.5 * math.erf(d * SQRT_HALF) for d in (d2 + VOLATILITY, d2))
    price = STRIKE * (math.exp(LOG_DRIFT + VOLATILITY**2 / 2) * n1 - n2)
    return Answer((), np.float32, np.array([price]), slice(None), atol=132 / math.sqrt(draws))


def relaxed(u):
    """The inside of a grid, after one sweep."""
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def _relaxed_corner(grid):
    """Nothing further off than there are sweeps can have reached it."""
    side, u = min(len(grid), 128), grid[: 129 + SWEEPS, : 129 + SWEEPS].copy()
    for _ in range(SWEEPS):
        u[1:-1, 1:-1] = relaxed(u)
    positions = (np.arange(side)[:, None] * len(grid) + np.arange(side)).ravel()
    return Answer(grid.shape, np.float64, u[:side, :side].ravel(), positions, rtol=1e-12)


def _sweeps_work(grid):
    return Work(grid.nbytes, grid.nbytes, 4 * SWEEPS * (len(grid) - 2) ** 2, "float64")


def sums(a, b):
    for _ in range(SMALL_OPERATIONS):
        total = a + b
    return total


def _low_bytes(count):
    positions = _positions(count)
    return Answer((count,), np.uint8, (positions + 1) % 256, positions)


_exact_price = functools.partial(
    call_price, log=np.log, exp=np.exp, sqrt=np.sqrt, erf=np.vectorize(math.erf)
)

SUM_ARRAYS = Workload(
    "sum_arrays", _uniform((0, 1), (0, 1)), _elementwise(np.add, rtol=1e-7), _each(8, 4, 1)
)
DOT = Workload(
    "dot",
    _uniform((0, 1), (0, 1)),
    _reduction(lambda a, b: (a * b).sum(), math.fsum, rtol=1e-3),
    _each(8, 0, 2),
)
NEAREST = Workload(
    "nearest",
    _uniform((-90, 90), (-180, 180)),
    _reduction(_least_distance, min, rtol=1e-5),
    _each(8, 0, 6),
)
BLACK_SCHOLES = Workload(
    "black_scholes",
    _uniform((5, 30), (1, 100), (0.25, 10)),
    _elementwise(_exact_price, rtol=1e-4, atol=1e-4),
    _each(12, 4, 15 + 2 * DIVISION + SQUARE_ROOT + LOG + EXP + 2 * ERF),
)
MANDELBROT = _fractal("mandelbrot", _square(-2, -1.5, 3), None)
JULIA = _fractal("julia", _square(-1.5, -1.5, 3), complex(JULIA_RE, JULIA_IM))

BLACK_SCHOLES_FASTMATH = replace(BLACK_SCHOLES, name="black_scholes_fastmath")
RECORDING = replace(SUM_ARRAYS, name="recording")
TOTAL = replace(
    DOT, name="total", answer=_reduction(lambda a, b: (a + b).sum(), math.fsum, rtol=1e-5)
)
SEQUENCE = Workload("sequence", lambda count: (count,), _low_bytes, _each(0, 1, 0))
MONTE_CARLO = Workload(
    "monte_carlo", lambda draws: (draws,), _expected_payoff, _each(0, 0, 6 + NORMAL_DRAW + EXP)
)
JACOBI = Workload(
    "jacobi",
    lambda n: (np.random.default_rng(0).random((n, n)),),
    _relaxed_corner,
    _sweeps_work,
    dimensions=2,
)

_signed = _uniform((LOW, HIGH))

FILTER = Workload("filter", _signed, _exactly(lambda a: a.compress(a > THRESHOLD)), _each(4, 2, 1))
CUMSUM = Workload("cumsum", _signed, _prefix_sums, _each(4, 4, 1))
SORT = Workload("sort", _signed, _exactly(np.sort), lambda a: _each(4, 4, math.log2(a.size))(a))
HISTOGRAM = Workload("histogram", _signed, _counts, _each(4, 0, 5))
LAMBDA_KERNEL = Workload(
    "lambda_kernel", _signed, _elementwise(lambda x: GAIN * x * (1 - x), rtol=1e-6), _each(4, 4, 3)
)
TILED_MATMUL = Workload("tiled_matmul", _two_matrices, _product, _product_work, dimensions=2)
MATMUL = replace(TILED_MATMUL, name="matmul")
FFT = Workload("fft", _complex_matrix, _spectrum, _spectrum_work, dimensions=2)
SOLVE = Workload("solve", _linear_system, _solution, _solution_work, dimensions=2)
