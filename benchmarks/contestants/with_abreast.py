"""abreast, with its defaults, as a user would write it."""

import math
import operator

import numpy as np

import abreast as ab
from abreast import simt
from benchmarks.contestants import Contestant, outputs, portable
from benchmarks.workloads import (
    BINS,
    DRIFT,
    GAIN,
    HIGH,
    ITERATIONS,
    JULIA_IM,
    JULIA_RE,
    LATITUDE,
    LONGITUDE,
    LOW,
    RATE,
    SQRT_HALF,
    THRESHOLD,
    VOLATILITY,
)


def sum_arrays(a, b):
    return ab.map(operator.add, a, b)


def dot(a, b):
    products = ab.map(operator.mul, ab.asarray(a, copy=False), ab.asarray(b, copy=False))
    return ab.reduce(operator.add, products, 0)


def distance(lat, lon):
    return np.sqrt((lat - LATITUDE) ** 2 + (lon - LONGITUDE) ** 2)


def nearest(lat, lon):
    distances = ab.map(distance, ab.asarray(lat, copy=False), ab.asarray(lon, copy=False))
    return ab.reduce(min, distances, math.inf)


def normal_cdf(x):
    return 0.5 + 0.5 * ab.erf(x * SQRT_HALF)


def call_price(spot, strike, years):
    spread = VOLATILITY * np.sqrt(years)
    d1 = (np.log(spot / strike) + DRIFT * years) / spread
    return spot * normal_cdf(d1) - strike * np.exp(-RATE * years) * normal_cdf(d1 - spread)


def black_scholes(spot, strike, years):
    return ab.map(call_price, spot, strike, years)


def escape_time(x, y, re, im):
    count = 0
    while count < ITERATIONS and x * x + y * y <= 4:
        x, y = x * x - y * y + re, 2 * x * y + im
        count += 1
    return np.int32(count)


def mandelbrot(side, left, top, step):
    def pixel(i, j):
        x, y = left + step * j, top + step * i
        return escape_time(x, y, x, y)

    return ab.tabulate(pixel, (side, side))


def julia(side, left, top, step):
    def pixel(i, j):
        return escape_time(left + step * j, top + step * i, JULIA_RE, JULIA_IM)

    return ab.tabulate(pixel, (side, side))


FORMS = {
    **{f.__name__: f for f in (sum_arrays, dot, nearest, black_scholes, mandelbrot, julia)},
    "filter": lambda a: ab.filter(lambda x: x > THRESHOLD, a),
    "cumsum": lambda a: ab.scan(operator.add, a),
    "sort": ab.sort,
    "histogram": lambda a: ab.histogram(a, BINS, (LOW, HIGH))[0],
}


@ab.kernel
def apply(out, xs, f):
    i = simt.grid(1)
    if i < len(xs):
        out[i] = f(xs[i])


@ab.kernel(fastmath=True)
def julia_tiles(out, left, top, step):
    j, i = simt.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        out[i, j] = escape_time(left + step * j, top + step * i, JULIA_RE, JULIA_IM)


matmul = ab.kernel(fastmath=True, checks=False)(portable.tiled_matmul(simt))


def _kernels(output):
    def lambda_kernel(xs):
        apply.forall(len(xs))(out := output(xs.shape, xs.dtype), xs, lambda x: GAIN * x * (1 - x))
        return out

    def tiled_matmul(a, b):
        portable.in_tiles(matmul, len(a))(out := output(a.shape, a.dtype), a, b)
        return out

    return {"lambda_kernel": lambda_kernel, "tiled_matmul": tiled_matmul}


def cpu():
    def to_numpy(function):
        return lambda *arguments: function(*arguments).numpy()

    forms = {name: to_numpy(function) for name, function in FORMS.items()}
    return Contestant(forms | _kernels(outputs()), scope=lambda: ab.on("cpu"))


def gpu():
    def finish(result):
        ab.evaluate(result)
        ab.synchronize()
        return result

    def fast_julia(side, *geometry):
        portable.in_tiles(julia_tiles, side)(out := output((side, side), np.int32), *geometry)
        return out

    output = outputs(ab.asarray)
    forms = FORMS | _kernels(output) | {"julia": {"fastmath": fast_julia}}
    return Contestant(
        forms, scope=lambda: ab.on("cuda"), place=ab.asarray, finish=finish, fetch=np.asarray
    )
