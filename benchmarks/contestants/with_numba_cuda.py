"""numba-cuda, with `fastmath`. It has no memory pool, so its results are allocated only once.

It has no filter, scan or sort of its own, and sits those out.
"""

import functools
import warnings

import numpy as np

if not hasattr(np, "row_stack"):  # numba-cuda 0.30 needs it, and NumPy 2.5 has dropped it.
    np.row_stack = np.vstack

from numba import cuda, float32, int32

from benchmarks.contestants import Contestant, numba_scalars, portable
from benchmarks.contestants.numba_scalars import FAR, HIGH, JULIA_IM, JULIA_RE, LOW, ZERO
from benchmarks.workloads import BINS

THREADS = 256
BLOCKS = 8192

scalar = cuda.jit(device=True, fastmath=True)
kernel = cuda.jit(fastmath=True)

distance = scalar(numba_scalars.distance)
call_price = scalar(numba_scalars.call_price)
bin_of = scalar(numba_scalars.bin_of)
escape_time = scalar(numba_scalars.escape_time)
matmul = kernel(portable.tiled_matmul(cuda))


@scalar
def add(a, b):
    return a + b


@scalar
def multiply(a, b):
    return a * b


@scalar
def lesser(a, b):
    return min(a, b)


@scalar
def first(a, b):
    return a


@kernel
def sum_arrays(out, a, b):
    for i in range(cuda.grid(1), len(out), cuda.gridsize(1)):
        out[i] = a[i] + b[i]


@kernel
def black_scholes(out, spot, strike, years):
    for i in range(cuda.grid(1), len(out), cuda.gridsize(1)):
        out[i] = call_price(spot[i], strike[i], years[i])


@kernel
def julia_tiles(out, left, top, step):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        x, y = left + step * float32(j), top + step * float32(i)
        out[i, j] = escape_time(x, y, JULIA_RE, JULIA_IM)


def julia(side, *geometry):
    portable.in_tiles(julia_tiles, side)(out := _output((side, side), np.int32), *geometry)
    return out


def tiled_matmul(a, b):
    portable.in_tiles(matmul, len(a))(out := _output(a.shape, np.float32), a, b)
    return out


@kernel
def clear(out):
    out[cuda.threadIdx.x] = 0


@kernel
def count_in_bins(out, a):
    """A block has a thread for each bin."""
    counts, thread = cuda.shared.array(BINS, int32), cuda.threadIdx.x
    counts[thread] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), len(a), cuda.gridsize(1)):
        x = a[i]
        if LOW <= x <= HIGH:
            cuda.atomic.add(counts, bin_of(x), 1)
    cuda.syncthreads()
    cuda.atomic.add(out, thread, counts[thread])


def histogram(a):
    clear[1, BINS](out := _output((BINS,), np.int32))
    count_in_bins[BLOCKS, BINS](out, a)
    return out


@functools.cache
def _output(shape, dtype):
    return cuda.device_array(shape, dtype)


def _elementwise(compiled):
    def run(*arrays):
        out = _output(arrays[0].shape, np.float32)
        compiled[BLOCKS, THREADS](out, *arrays)
        return out

    return run


def _block_totals(element, combine, identity):
    @kernel
    def block_totals(out, a, b):
        total = identity
        for i in range(cuda.grid(1), len(a), cuda.gridsize(1)):
            total = combine(total, element(a[i], b[i]))
        totals = cuda.shared.array(THREADS, float32)
        thread, width = cuda.threadIdx.x, THREADS // 2
        totals[thread] = total
        while width > 0:
            cuda.syncthreads()
            if thread < width:
                totals[thread] = combine(totals[thread], totals[thread + width])
            width //= 2
        if thread == 0:
            out[cuda.blockIdx.x] = totals[0]

    return block_totals


def _reduction(element, combine, identity):
    of_elements = _block_totals(element, combine, identity)
    of_partials = _block_totals(first, combine, identity)

    def run(a, b):
        partials, out = _output((BLOCKS,), np.float32), _output((1,), np.float32)
        of_elements[BLOCKS, THREADS](partials, a, b)
        of_partials[1, THREADS](out, partials, partials)
        return out

    return run


def gpu():
    def finish(result):
        cuda.synchronize()
        return result

    warnings.filterwarnings("ignore", ".*Grid size 1 will likely")
    forms = {
        "sum_arrays": _elementwise(sum_arrays),
        "dot": _reduction(multiply, add, ZERO),
        "nearest": _reduction(distance, lesser, FAR),
        "black_scholes": _elementwise(black_scholes),
        "julia": julia,
        "histogram": histogram,
        "tiled_matmul": tiled_matmul,
    }
    return Contestant(
        forms, place=cuda.to_device, finish=finish, fetch=lambda x: x.copy_to_host().squeeze()
    )
