"""numexpr, which has no loops and no `erf`. Its reductions use one thread, so NumPy's are used."""

import numexpr
import numpy as np

from benchmarks.contestants import Contestant
from benchmarks.workloads import LATITUDE, LONGITUDE


def sum_arrays(a, b):
    return numexpr.evaluate("a + b", {"a": a, "b": b})


def dot(a, b):
    return numexpr.evaluate("a * b", {"a": a, "b": b}).sum()


def nearest(lat, lon):
    names = {"lat": lat, "lon": lon, "y": np.float32(LATITUDE), "x": np.float32(LONGITUDE)}
    return numexpr.evaluate("sqrt((lat - y) ** 2 + (lon - x) ** 2)", names).min()


def cpu():
    return Contestant({"sum_arrays": sum_arrays, "dot": dot, "nearest": nearest})
