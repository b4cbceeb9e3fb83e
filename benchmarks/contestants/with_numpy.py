"""NumPy. It sits out the fractals, for which it would make thousands of passes over the grid."""

import numpy as np

from benchmarks.contestants import Contestant
from benchmarks.workloads import BINS, HIGH, LATITUDE, LONGITUDE, LOW, THRESHOLD, call_price


def nearest(lat, lon):
    return np.sqrt((lat - LATITUDE) ** 2 + (lon - LONGITUDE) ** 2).min()


def black_scholes(spot, strike, years):
    from scipy.special import erf

    return call_price(spot, strike, years, np.log, np.exp, np.sqrt, erf)


def cpu():
    forms = {
        "sum_arrays": np.add,
        "dot": np.dot,
        "nearest": nearest,
        "black_scholes": black_scholes,
        "filter": {
            "mask": lambda a: a[a > THRESHOLD],
            "compress": lambda a: a.compress(a > THRESHOLD),
        },
        "cumsum": np.cumsum,
        "sort": np.sort,
        "histogram": lambda a: np.histogram(a, BINS, (LOW, HIGH))[0],
    }
    return Contestant(forms)
