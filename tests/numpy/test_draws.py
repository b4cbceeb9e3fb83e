"""Draws in compiled code: NumPy's own stream, which leaves the generator as NumPy would."""

import copy
import threading

import numpy as np
import pytest

import abreast as ab
from tests.numpy import table

SEEDED = {
    "PCG64": lambda: np.random.default_rng(1),
    "MT19937": lambda: np.random.Generator(np.random.MT19937(1)),
    "legacy": lambda: np.random.RandomState(1),
}
is_reentrant = pytest.mark.skipif(
    not isinstance(np.random.PCG64().lock, type(threading.RLock())),
    reason="this NumPy's legacy distributions are left to Python",
)


def agree(rows, kind, compiled=True, **arguments):
    """Each row is drawn twice in a loop, and a last draw shows the state that is left."""
    plain = table._function_of(table._parsed(rows), ["rng", *arguments])
    fused, file = ab.fuse(plain), plain.__code__.co_filename

    def outcome(function):
        rng, given = SEEDED[kind](), copy.deepcopy([*arguments.values()])
        outcomes = [table.Outcome(function, (1, rng, *given), file) for _ in range(2)]
        outcomes[0].facts["state"] = rng.bytes(12), rng.standard_normal()
        return outcomes

    for found, expected in zip(outcome(fused), outcome(plain), strict=True):
        found.assert_like(expected)
        assert (expected.error is None) == compiled
    if compiled:
        called = table._python_called_by(fused, (1, SEEDED[kind](), *arguments.values()))
        assert all(code.co_filename != file for code in called), ab.explain(fused)


@pytest.mark.parametrize("kind", ["PCG64", "MT19937"])
def test_floats(kind):
    rows = """
        rng.random(); rng.random(n); rng.random((2, n), np.float32); rng.random(dtype=np.float32)
        rng.random(()); rng.random(0); rng.uniform(); rng.uniform(-s, n); rng.uniform(1, 2, (n, 2))
        rng.standard_normal(); rng.standard_normal(n, dtype=np.float32); rng.normal(size=n)
        rng.normal(n, s); rng.standard_exponential(); rng.standard_exponential([n, n]) * 2
        rng.exponential(s); rng.exponential(scale=0, size=2); rng.lognormal(0, s, n)
    """
    agree(rows, kind, n=3, s=np.float32(0.7))


@pytest.mark.parametrize("kind", ["PCG64", pytest.param("legacy", marks=is_reentrant)])
def test_distributions(kind):
    rows = """
        rng.gamma(s); rng.gamma(2, s, n); rng.beta(s, 2); rng.beta(2, 3, n); rng.poisson(s)
        rng.poisson(40, n); rng.binomial(n, s); rng.binomial(900, s, (2, n)); rng.chisquare(n)
        rng.geometric(s, n); rng.gumbel(); rng.laplace(1, s); rng.logistic(); rng.pareto(s)
        rng.rayleigh(s); rng.standard_cauchy(n); rng.standard_gamma(s); rng.standard_t(n)
        rng.weibull(s); rng.normal(1, s); rng.standard_normal(n); rng.lognormal(); rng.poisson(x)
        rng.normal(x, x[0]); rng.normal(x.T, 1, (2, n, 2)); rng.uniform(-x, x); rng.exponential(x)
        rng.binomial(k, s); rng.uniform([0, 1], [2, n]); rng.normal(size=()); rng.poisson(s, 0)
    """
    agree(rows, kind, n=3, s=0.7, x=abs(table.sample(2, 3)), k=np.array([3, 500, 0], np.int32))


@pytest.mark.parametrize("kind", ["PCG64", "MT19937"])
def test_integers(kind):
    rows = """
        rng.integers(n); rng.integers(-n, n); rng.integers(n, n + 1); rng.integers(2**32)
        rng.integers(n, endpoint=True); rng.integers(-(2**62), 2**62 + n); rng.integers(n, size=5)
        rng.integers(-n, 2**40, (2, 3)); rng.integers(-n, n, 5, np.int8); rng.integers(n, dtype=int)
        rng.integers(256, size=n, dtype=np.uint8); rng.integers(-n, n, dtype=np.int16)
        rng.integers(2, size=n, dtype=bool); rng.integers(2, dtype=bool); rng.integers(n, size=())
        rng.integers(-n, n, dtype=np.int32); rng.integers(-n, n, n, np.int32); rng.integers(m)
        rng.integers(n, dtype=np.uint64); rng.integers(2**32, dtype=np.uint32)
    """
    agree(rows, kind, n=7, m=np.int8(9))


@pytest.mark.parametrize("kind", ["PCG64", "legacy"])
def test_choices_and_permutations(kind):
    rows = """
        rng.choice(n); rng.choice(n, 5); rng.choice(x); rng.choice(x[::2], (2, n))
        rng.choice([-1, 1]); rng.choice(n, p=p); rng.choice(x[:n], 9, p=p); rng.choice(n, 9, p=p)
        rng.permutation(n); rng.permutation(0); rng.permutation(x); rng.shuffle(x[::-1]); x + 1
    """
    agree(rows, kind, n=4, x=table.sample(9), p=np.array([0.25, 0, 0.7, 0.05]))


def test_legacy():
    rows = """
        rng.rand(); rng.rand(n, 2); rng.random(); rng.random_sample(n); rng.uniform(n, 1)
        rng.uniform(0, 2, n); rng.randint(n); rng.randint(-n, 2**40); rng.randint(0, n, 9)
        rng.randint(n, dtype=np.int64); rng.randint(n, size=9, dtype=np.uint8); rng.randint(1)
        rng.exponential(); rng.exponential(n, 200)
    """
    agree(rows, "legacy", n=5)


@is_reentrant
def test_the_global_generator_keeps_its_spare_gaussian(counted):
    def walk(steps):
        position = 0.0
        for _ in range(steps):
            position += np.random.randn() * np.random.rand() + np.random.randint(3)
        return position, np.random.randn(2, 2)

    def run(function):
        np.random.seed(3)
        position, last = function(101)
        return position, last.tolist(), np.random.normal(), np.random.rand()

    assert run(ab.fuse(walk)) == run(walk)
    assert counted.launches


@pytest.mark.parametrize(
    "row",
    [
        "rng.integers(n, n)",
        "rng.integers(300 - n, dtype=np.uint8)",
        "rng.normal(0, s)",
        "rng.uniform(1, s)",
        "rng.poisson(x)",
        "rng.random(-n)",
        "rng.normal(x, 1, n)",
        "rng.choice(4, p=abs(x))",
        "rng.choice(x[:0])",
    ],
)
def test_a_refused_draw_takes_nothing(row):
    agree(f"rng.random(); {row}", "PCG64", compiled=False, n=3, s=-0.0, x=table.sample(4))
