"""Stencils that take several steps on each strip give the bits of Python's order."""

import random

import numpy as np
import pytest
from region_oracle import agree

import abreast as ab
from abreast.transforms import buffering, skewing

ROWS = ["2:-2", "1:-3", "3:-1", ":-4", "4:"]
BOUNDARIES = ["{a}[0] = t", "{a}[-1] = {a}[-2]", "{a}[:, 0] = {a}[:, 1]", "{a}[1] = {b}[0] + w[t]"]


@pytest.fixture
def skewed(monkeypatch):
    """The loops that have been skewed, with strips of a few rows."""
    monkeypatch.setattr(skewing, "BYTES_FOR_A_CORE", 64)
    loops, emit = [], skewing._SkewedStretches.emit
    monkeypatch.setattr(skewing._SkewedStretches, "emit", lambda x: loops.append(x) or emit(x))
    with ab.on("cpu"):
        yield loops


def statement(rng, is_step):
    a, b, c = rng.choices("uv", k=3)
    if not is_step:
        return rng.choice(BOUNDARIES).format(a=a, b=b)
    rows, columns = rng.choices(ROWS, k=3), rng.choices(["1:", ":-1"], k=3)
    target, *reads = (f"{x}[{i}, {j}]" for x, i, j in zip((a, b, c), rows, columns))
    return f"{target} {rng.choice(['=', '+='])} 0.25 * {reads[0]} - 0.125 * {reads[1]}"


@pytest.mark.parametrize("seed", range(12))
def test_a_random_stencil(seed, skewed, tmp_path):
    rng = random.Random(seed)
    lines = [statement(rng, not k or rng.random() < 0.5) for k in range(rng.randint(1, 4))]
    source = "\n        ".join(["def steps(u, v, w, n):\n    for t in range(n):", *lines])
    (path := tmp_path / "stencil.py").write_text(source)
    exec(compile(source, path, "exec"), module := {})

    def arguments():
        return *np.random.default_rng(seed).random((2, 700, 6)), np.arange(27.0), 3 + 2 * seed

    agree(module["steps"], arguments)
    assert skewed, source


def test_a_step_that_fails_leaves_the_earlier_ones(skewed):
    def steps(u, w):
        for t in range(30):
            u[1:-1] = 0.5 * (u[2:] + u[:-2]) + w[t]

    agree(steps, lambda: (np.arange(3000.0) ** 2, np.ones(20)), raises=IndexError)
    agree(steps, lambda: (np.arange(3000.0) ** 2, np.ones(30)))
    assert skewed


def test_updates_in_place_go_to_a_spare_and_back(skewed, monkeypatch):
    def relax(u, v, w, n):
        for t in range(n):
            v[1:] += 0.25 * u[:-1]
            u[1:-1, 1:] = 0.5 * (u[2:, :-1] + u[:-2, 1:]) - 0.125 * v[1:-1, 1:] + w[t]
            v[:-1] -= 0.125 * u[1:]

    paired, emit = [], buffering.Pairs.emit
    monkeypatch.setattr(buffering.Pairs, "emit", lambda x: paired.append(x) or emit(x))
    for n in (3, 4, 5, 26, 29, 31):

        def arguments(n=n):
            return *np.random.default_rng(n).random((2, 700, 6)), np.arange(30.0), n

        agree(relax, arguments, raises=IndexError if n > 30 else None)
    assert paired
    assert skewed
    agree(relax, lambda: (*(2 * [arguments()[0]]), np.arange(30.0), 9))
