"""Generator expressions that a builtin consumes."""

import types

import numpy as np
import pytest
from region_oracle import agree

import abreast as ab


def is_prime(n):
    d = 2
    while d * d <= n:
        if n % d == 0:
            return False
        d += 1
    return n > 1


def primes(x, n):
    return sum(is_prime(k) for k in range(n))


def pairs(x, n):
    k = 3
    return sum(x[i] * x[k] for i in range(n) if i % 2 for k in range(i) if x[k] > 0), k


def extrema(x, n):
    return min(abs(v) for v in x[:n]), max(v * i for i, v in enumerate(x[:n]))


def searches(x, n):
    return any(x[i] > 1 for i in range(n)), all(a < b + 3 for a, b in zip(x[:n], x[2:]))


def nested(x, n):
    for turn in range(3):
        x[turn] += sum(all(k % d for d in range(2, k)) for k in range(n)) + sum(v for v in (1, n))
        while any(v > 9 for v in x):
            x *= 0.5
    return x


def outgrown(x, n):
    x += 1
    return sum(k**9 for k in range(30 * n))


@pytest.mark.parametrize("n", [0, 1, 7, 12, 400])
@pytest.mark.parametrize("function", [primes, pairs, extrema, searches, nested, outgrown])
def test_it_means_what_it_does_in_python(function, n):
    def make():
        return np.random.default_rng(n).standard_normal(12), n

    fails = {(pairs, 400): IndexError, (extrema, 0): ValueError}
    agree(function, make, raises=fails.get((function, n)), launches=True)


def test_it_is_a_parallel_loop(eager_sharing):
    assert (fused := ab.fuse(primes))(None, 10_000) == 1229
    assert "in parallel" in ab.explain(fused)


def test_pythons_floats_are_added_as_this_python_does():
    agree(lambda n: sum(0.1 * k + 1e15 * (k == 2) for k in range(n)), lambda: [1000])


def test_one_that_writes_is_left_to_python():
    def bump(x, i):
        x[i] += 1
        return x[2 * i]

    def total(x):
        return sum(bump(x, i) for i in range(len(x)))

    agree(total, lambda: [np.ones(6)], raises=IndexError)


def test_one_among_statements_that_python_runs(device):
    def scaled(x, counter):
        def noted(v):
            return repr(v)

        for limit in (2, 3):
            text = noted(x[0])
            x *= max(abs(x[i]) + tally(counter) for i in range(len(x)) if i < limit)
            x[0] = sum((row * 2).max() // x[limit] for row in x.reshape(3, 2))
        return text, x

    def tally(counter):
        counter.calls += 1
        return counter.calls

    with ab.on(device):
        agree(scaled, lambda: [np.arange(1.0, 7), types.SimpleNamespace(calls=0)], launches=True)
