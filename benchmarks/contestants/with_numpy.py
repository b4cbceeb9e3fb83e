"""NumPy. It sits out the fractals, for which it would make thousands of passes over the grid."""

import numpy as np

from benchmarks.contestants import Contestant
from benchmarks.workloads import (
    BINS,
    HIGH,
    LATITUDE,
    LONGITUDE,
    LOW,
    SWEEPS,
    THRESHOLD,
    call_price,
    logistic,
    payoff,
    relaxed,
)


def nearest(lat, lon):
    return np.sqrt((lat - LATITUDE) ** 2 + (lon - LONGITUDE) ** 2).min()


def black_scholes(spot, strike, years):
    from scipy.special import erf

    return call_price(spot, strike, years, np.log, np.exp, np.sqrt, erf)


def jacobi(grid):
    u = grid.copy()
    for _ in range(SWEEPS):
        u[1:-1, 1:-1] = relaxed(u)
    return u


def monte_carlo(draws):
    z = np.random.default_rng().standard_normal(draws, np.float32)
    return payoff(z, np.exp, np.maximum).mean()


def cpu():
    forms = {
        "sum_arrays": np.add,
        "dot": np.dot,
        "nearest": nearest,
        "black_scholes": black_scholes,
        "python_loop": logistic,
        "monte_carlo": monte_carlo,
        "jacobi": jacobi,
        "matmul": np.matmul,
        "filter": {
            "mask": lambda a: a[a > THRESHOLD],
            "compress": lambda a: a.compress(a > THRESHOLD),
        },
        "cumsum": np.cumsum,
        "sort": np.sort,
        "histogram": lambda a: np.histogram(a, BINS, (LOW, HIGH))[0],
    }
    return Contestant(forms)
