"""The scalar functions that Numba compiles, for the CPU and for CUDA.

Numba takes a Python float for a float64 and widens all that it touches, so each constant is typed.
"""

import math

import numpy as np
from numba import int32

from benchmarks import workloads

ZERO, HALF, TWO, FOUR = np.float32([0, 0.5, 2, 4])
FAR = np.finfo(np.float32).max
"""Stands for infinity, which `fastmath` assumes away."""
LATITUDE, LONGITUDE = np.float32([workloads.LATITUDE, workloads.LONGITUDE])
RATE, VOLATILITY = np.float32([workloads.RATE, workloads.VOLATILITY])
DRIFT, SQRT_HALF = np.float32([workloads.DRIFT, workloads.SQRT_HALF])
JULIA_RE, JULIA_IM = np.float32([workloads.JULIA_RE, workloads.JULIA_IM])
LOW, HIGH, THRESHOLD = np.float32([workloads.LOW, workloads.HIGH, workloads.THRESHOLD])
BINS_PER_UNIT = np.float32(workloads.BINS_PER_UNIT)
ITERATIONS = np.int32(workloads.ITERATIONS)


def distance(lat, lon):
    north, east = lat - LATITUDE, lon - LONGITUDE
    return math.sqrt(north * north + east * east)


def call_price(spot, strike, years):
    spread = VOLATILITY * math.sqrt(years)
    d1 = (math.log(spot / strike) + DRIFT * years) / spread
    d2 = d1 - spread
    n1, n2 = HALF + HALF * math.erf(d1 * SQRT_HALF), HALF + HALF * math.erf(d2 * SQRT_HALF)
    return spot * n1 - strike * math.exp(-RATE * years) * n2


def bin_of(x):
    """For `x` in the histogram's range, whose last bin includes its right edge."""
    return min(int32((x - LOW) * BINS_PER_UNIT), int32(workloads.BINS - 1))


def escape_time(x, y, re, im):
    count = int32(0)
    while count < ITERATIONS and x * x + y * y <= FOUR:
        x, y = x * x - y * y + re, TWO * x * y + im
        count = int32(count + 1)
    return count
