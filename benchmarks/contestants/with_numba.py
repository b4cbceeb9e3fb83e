"""Numba on the CPU, parallel and with `fastmath`.

NumPy allocates the results, since it asks for huge pages and Numba's allocator does not. It sits
out the sort, since its own is a scalar quicksort on one thread.
"""

import numba
import numpy as np
from numba import float32, prange

from benchmarks.contestants import Contestant, numba_scalars
from benchmarks.contestants.numba_scalars import FAR, HIGH, JULIA_IM, JULIA_RE, LOW, THRESHOLD, ZERO
from benchmarks.workloads import BINS, GAIN, LOG_DRIFT, STRIKE, SWEEPS, VOLATILITY

PIECES, RUN = 64, 1024

scalar = numba.njit(fastmath=True, error_model="numpy")
parallel = numba.njit(fastmath=True, error_model="numpy", parallel=True)

distance = scalar(numba_scalars.distance)
call_price = scalar(numba_scalars.call_price)
bin_of = scalar(numba_scalars.bin_of)
escape_time = scalar(numba_scalars.escape_time)


@parallel
def sum_arrays(out, a, b):
    for i in prange(len(out)):
        out[i] = a[i] + b[i]


@parallel
def dot(a, b):
    total = ZERO
    for i in prange(len(a)):
        total += a[i] * b[i]
    return total


@parallel
def nearest(lat, lon):
    least = FAR
    for i in prange(len(lat)):
        least = min(least, distance(lat[i], lon[i]))
    return least


@parallel
def _least_bits(lat, lon):
    """LLVM does not vectorise Numba's `min` of floats. Positive floats order as their bits do."""
    least = np.int32(2**31 - 1)
    for i in prange(len(lat)):
        least = min(least, np.float32(distance(lat[i], lon[i])).view(np.int32))
    return least


def nearest_by_bits(lat, lon):
    return np.int32(_least_bits(lat, lon)).view(np.float32)


@parallel
def black_scholes(out, spot, strike, years):
    for i in prange(len(out)):
        out[i] = call_price(spot[i], strike[i], years[i])


@parallel
def _logistic(out, xs, steps):
    """In runs that stay in the cache, so that the inner loop is the one that vectorises."""
    for piece in prange(-(-len(xs) // RUN)):
        run = out[piece * RUN : (piece + 1) * RUN]
        for i in range(len(run)):
            run[i] = xs[piece * RUN + i]
        for _ in range(steps):
            for i in range(len(run)):
                run[i] = float32(GAIN) * run[i] * (float32(1) - run[i])


def python_loop(xs, steps):
    _logistic(out := np.empty_like(xs), xs, steps)
    return out


@parallel
def monte_carlo(draws):
    total = 0.0
    for _ in prange(draws):
        z = np.random.standard_normal()
        total += max(STRIKE * np.exp(LOG_DRIFT + VOLATILITY * z) - STRIKE, 0)
    return total / draws


@parallel
def _sweep(new, u):
    for i in prange(1, len(u) - 1):
        above, row, below, out = u[i - 1, 1:], u[i], u[i + 1, 1:], new[i, 1:]
        for j in range(len(u) - 2):
            out[j] = 0.25 * (above[j] + below[j] + row[j] + row[j + 2])


def jacobi(grid):
    u, new = grid.copy(), grid.copy()
    for _ in range(SWEEPS):
        _sweep(new, u)
        u, new = new, u
    return u


@parallel
def mandelbrot(out, left, top, step):
    for i in prange(len(out)):
        for j in range(len(out)):
            x, y = left + step * float32(j), top + step * float32(i)
            out[i, j] = escape_time(x, y, x, y)


@parallel
def julia(out, left, top, step):
    for i in prange(len(out)):
        for j in range(len(out)):
            x, y = left + step * float32(j), top + step * float32(i)
            out[i, j] = escape_time(x, y, JULIA_RE, JULIA_IM)


@scalar
def _piece(a, number):
    return a[len(a) * np.int64(number) // PIECES : len(a) * (np.int64(number) + 1) // PIECES]


@parallel
def _count_kept(counts, a):
    for number in prange(PIECES):
        piece, count = _piece(a, number), 0
        for i in range(len(piece)):
            count += piece[i] > THRESHOLD
        counts[number] = count


@parallel
def _keep(out, bounds, a):
    """Every element is stored, and the unwanted are overwritten, so there is no branch to guess."""
    for number in prange(PIECES):
        piece, kept = _piece(a, number), out[bounds[number] : bounds[number + 1]]
        i = count = np.uint64(0)
        while count < len(kept):
            kept[count] = x = piece[i]
            count += np.uint64(x > THRESHOLD)
            i += np.uint64(1)


def filter(a):
    counts = np.zeros(1 + PIECES, np.int64)
    _count_kept(counts[1:], a)
    _keep(out := np.empty(counts.sum(), a.dtype), counts.cumsum(), a)
    return out


@parallel
def cumsum(out, a):
    totals = np.empty(PIECES, np.float32)
    for number in prange(PIECES):
        piece, total = _piece(a, number), ZERO
        for i in range(len(piece)):
            total += piece[i]
        totals[number] = total
    for number in prange(PIECES):
        piece, sums, running = _piece(a, number), _piece(out, number), ZERO
        for earlier in range(number):
            running += totals[earlier]
        for i in range(len(piece)):
            running += piece[i]
            sums[i] = running


@parallel
def histogram(a):
    counts = np.zeros((PIECES, BINS), np.int64)
    for number in prange(PIECES):
        piece, own = _piece(a, number), counts[number]
        for i in range(len(piece)):
            if LOW <= piece[i] <= HIGH:
                own[np.uint32(bin_of(piece[i]))] += 1
    return counts.sum(0)


def _elementwise(kernel):
    def run(*arrays):
        kernel(out := np.empty_like(arrays[0]), *arrays)
        return out

    return run


def _reduction(kernel):
    """Numba hands back any float as Python's."""
    return lambda *arrays: np.float32(kernel(*arrays))


def _fractal(kernel):
    def in_chunks(rows):
        def run(side, *geometry):
            with numba.parallel_chunksize(rows):
                kernel(out := np.empty((side, side), np.int32), *geometry)
            return out

        return run

    return {"static": in_chunks(0), "dynamic": in_chunks(4)}


def cpu():
    return Contestant(
        {
            "sum_arrays": _elementwise(sum_arrays),
            "dot": _reduction(dot),
            "nearest": {"plain": _reduction(nearest), "by bits": nearest_by_bits},
            "black_scholes": _elementwise(black_scholes),
            "mandelbrot": _fractal(mandelbrot),
            "julia": _fractal(julia),
            "python_loop": python_loop,
            "monte_carlo": _reduction(monte_carlo),
            "jacobi": jacobi,
            "filter": filter,
            "cumsum": _elementwise(cumsum),
            "histogram": histogram,
        }
    )
