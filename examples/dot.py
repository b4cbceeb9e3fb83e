"""A dot product as a map and a reduce, which run as one pass with no array between them."""

import math
import operator

import numpy as np

import abreast as ab


def dot(xs, ys):
    return ab.reduce(operator.add, ab.map(operator.mul, xs, ys), 0)


def main():
    a, b = np.random.default_rng(0).random((2, 5_000_000))

    # A map over NumPy arrays runs at once, since they might change. One over ab.Arrays can wait.
    result = float(dot(ab.asarray(a), ab.asarray(b)))

    assert math.isclose(result, a @ b)
    print(f"The dot product of {len(a):,} pairs is {result:,.3f}")


if __name__ == "__main__":
    main()
