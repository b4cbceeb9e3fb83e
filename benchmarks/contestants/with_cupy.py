"""CuPy, with its kernels written in C and compiled with fast math."""

import math

import cupy
import cupy.cublas
import numpy as np

from benchmarks.contestants import Contestant, with_numpy
from benchmarks.workloads import (
    BINS,
    DRIFT,
    HIGH,
    ITERATIONS,
    JULIA_IM,
    JULIA_RE,
    LATITUDE,
    LOG_DRIFT,
    LONGITUDE,
    LOW,
    RATE,
    SQRT_HALF,
    STRIKE,
    THRESHOLD,
    VOLATILITY,
    logistic,
    sums,
)

_FAST = ("--use_fast_math",)
_ROWS = 3200
_RECORD = "float32 lat, float32 lon"
_NORTH, _EAST = f"(lat - {LATITUDE}f)", f"(lon - {LONGITUDE}f)"
_DISTANCE = f"sqrtf({_NORTH} * {_NORTH} + {_EAST} * {_EAST})"

sum_of_products = cupy.ReductionKernel(
    "float32 x, float32 y", "float32 total", "x * y", "a + b", "total = a", "0", "sum_of_products"
)
distances = cupy.ElementwiseKernel(
    _RECORD, "float32 away", f"away = {_DISTANCE}", "distances", options=_FAST
)
least_distance = cupy.ReductionKernel(
    _RECORD,
    "float32 least",
    _DISTANCE,
    "fminf(a, b)",
    "least = a",
    "3e38f",
    "least_distance",
    options=_FAST,
)
black_scholes = cupy.ElementwiseKernel(
    "float32 spot, float32 strike, float32 years",
    "float32 price",
    f"""
    float spread = {VOLATILITY}f * sqrtf(years);
    float d1 = (logf(spot / strike) + {DRIFT}f * years) / spread;
    float d2 = d1 - spread;
    float n1 = 0.5f + 0.5f * erff(d1 * {SQRT_HALF}f);
    float n2 = 0.5f + 0.5f * erff(d2 * {SQRT_HALF}f);
    price = spot * n1 - strike * expf(-{RATE}f * years) * n2;
    """,
    "black_scholes",
    options=_FAST,
)
escape_times = cupy.ElementwiseKernel(
    "int32 side, float32 left, float32 top, float32 step",
    "int32 escape",
    f"""
    float x = left + step * ((int) i % side), y = top + step * ((int) i / side);
    int count = 0;
    while (count < {ITERATIONS} && x * x + y * y <= 4.0f) {{
        float next_x = x * x - y * y + {JULIA_RE}f;
        y = 2.0f * x * y + {JULIA_IM}f;
        x = next_x;
        count++;
    }}
    escape = count;
    """,
    "escape_times",
    options=_FAST,
)


payoffs = cupy.ElementwiseKernel(
    "float32 z",
    "float32 paid",
    f"paid = fmaxf({STRIKE}f * expf({LOG_DRIFT}f + {VOLATILITY}f * z) - {STRIKE}f, 0.0f)",
    "payoffs",
    options=_FAST,
)


def monte_carlo(draws):
    return payoffs(cupy.random.standard_normal(draws, np.float32)).sum() / np.float32(draws)


def julia(side, left, top, step):
    return escape_times(np.int32(side), left, top, step, cupy.empty((side, side), np.int32))


def _by_rows(kernel, *arrays):
    """A ReductionKernel gives each result to one block, so it needs many to fill the GPU."""
    rows = math.gcd(arrays[0].size, _ROWS)
    return kernel(*(array.reshape(rows, -1) for array in arrays), axis=1)


def gpu():
    def finish(result):
        cupy.cuda.runtime.deviceSynchronize()
        return result

    forms = {
        "sum_arrays": cupy.add,
        "dot": {
            "cuBLAS": cupy.cublas.dot,
            "ReductionKernel": lambda a, b: _by_rows(sum_of_products, a, b).sum(),
        },
        "nearest": {
            "ElementwiseKernel": lambda lat, lon: distances(lat, lon).min(),
            "ReductionKernel": lambda lat, lon: _by_rows(least_distance, lat, lon).min(),
        },
        "black_scholes": black_scholes,
        "black_scholes_fastmath": black_scholes,
        "python_loop": logistic,
        "monte_carlo": monte_carlo,
        "jacobi": with_numpy.jacobi,
        "matmul": cupy.matmul,
        "fft": cupy.fft.fft2,
        "solve": cupy.linalg.solve,
        "recording": sums,
        "julia": julia,
        "filter": lambda a: a[a > THRESHOLD],
        "cumsum": cupy.cumsum,
        "sort": cupy.sort,
        "histogram": lambda a: cupy.histogram(a, BINS, (LOW, HIGH))[0],
    }
    return Contestant(forms, place=cupy.asarray, finish=finish, fetch=cupy.asnumpy)
