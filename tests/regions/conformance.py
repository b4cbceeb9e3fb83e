"""What the tests of real arrays and of views share: one matrix, an oracle, and some helpers."""

import dataclasses

import numpy as np
import region_oracle

import abreast as ab

X = np.random.default_rng(0).random((6, 8))


def agree(function, make, **options):
    with ab.on("cpu"):
        region_oracle.agree(function, lambda: make(X.copy()), **options)


def alone(x):
    return (x,)


def matches(x):
    match x.max():
        case float():
            return "a float"


def relax(x, callback):
    x += 1
    return callback()


def kind_of(x):
    return "an array" if isinstance(x, np.ndarray) else "a float" * isinstance(x, float)


def applies(x, function):
    return function(x * 2), function(x.max())


class Grid:
    STEP = 2

    def __init__(self, x):
        self.is_an_array = isinstance(x, np.ndarray)


class Scale:
    def __mul__(self, x):
        return isinstance(x, np.ndarray)


@dataclasses.dataclass(slots=True)
class Monitor:
    u: np.ndarray

    def __call__(self):
        return self.peak

    @property
    def peak(self):
        return self.u.max()
