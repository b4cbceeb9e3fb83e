"""abreast, given the NumPy code that an analyst would write."""

import dataclasses

import numpy as np

import abreast as ab
from benchmarks.contestants import Contestant, with_abreast, with_numpy
from benchmarks.workloads import call_price, logistic, payoff, sums

rng = ab.random.default_rng(0)


def monte_carlo(draws):
    return payoff(rng.standard_normal(draws, np.float32), np.exp, np.maximum).mean()


def black_scholes(spot, strike, years):
    return call_price(spot, strike, years, np.log, np.exp, np.sqrt, ab.erf)


FORMS = {
    "nearest": with_numpy.nearest,
    "black_scholes": black_scholes,
    "python_loop": logistic,
    "monte_carlo": monte_carlo,
    "jacobi": with_numpy.jacobi,
    "matmul": np.matmul,
}


def cpu():
    forms = {name: ab.fuse(function) for name, function in FORMS.items()}
    return Contestant(forms, scope=lambda: ab.on("cpu"))


def gpu():
    forms = FORMS | {name: ab.fuse(FORMS[name]) for name in ("python_loop", "jacobi")}
    forms["recording"] = sums
    forms |= {"fft": np.fft.fft2, "solve": np.linalg.solve}
    forms["black_scholes_fastmath"] = ab.fuse(fastmath=True)(black_scholes)
    return dataclasses.replace(with_abreast.gpu(), forms=forms)
