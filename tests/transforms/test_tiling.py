"""Loops that run a tile of rows at a time give the bits of Python's order."""

import random

import numpy as np
import pytest
from region_oracle import agree

import abreast as ab
from abreast.runtime.entry.native import runtime
from abreast.transforms import tiling

LAYOUTS = {"columns": "{}, {}", "rows": "{1}, {0}", "pencils": "{}, :, {}"}


@pytest.fixture
def tiled(monkeypatch):
    """A function that compares two runs, and returns whether tiles ran. They have a few rows."""
    monkeypatch.setattr(tiling, "LEAST_ELEMENTS", 1)
    monkeypatch.setattr(tiling, "ELEMENTS_BETWEEN_POLLS", 1)
    monkeypatch.setattr(tiling, "SCATTERED_TILE", (2, 7))
    monkeypatch.setattr(tiling, "DENSE_TILE", (3, 20))

    def run(function, make, **options):
        before = runtime().batches()
        agree(function, make, launches=True, **options)
        return runtime().batches() > before

    with ab.on("cpu"):
        yield run


def grids(*shape, count=3):
    return [*np.random.default_rng(0).random((count, *shape))]


def random_sweep(rng, layout, keeps_rows):
    def element(names):
        rows = "1:" if keeps_rows or rng.random() < 0.8 else ":-1"
        name, step = rng.choice(names), rng.choice(["j", "j", "j - 1", "j + 1"])
        return f"{name}[{LAYOUTS[layout].format(':-1' if name == 'w' else rows, step)}]"

    def term():
        return rng.choice([element("uvw"), element("uvw"), "s", "0.125 * j"])

    lines = [f"s = 0.5 * {element('w')}".replace("j", "2"), "for j in " + rng.choice(RANGES) + ":"]
    for last in reversed(range(rng.randint(1, 4))):
        target = "s" if last and rng.random() < 0.5 else element("uv")
        value = rng.choice(VALUES).format(element("uvw"), term())
        lines.append(f"    {target} = {value}")
    return "\n    ".join(["def sweep(u, v, w, n):", *lines, "return s, j"])


RANGES = ["range(1, n)", "range(n - 1, 0, -1)", "range(2, n, 2)"]
VALUES = ["0.5 * {} - {}", "{} / (2 + abs({}))", "np.where({0} > 0.5, {0}, {1})"]


@pytest.mark.parametrize("seed", range(12))
def test_a_random_sweep(seed, tiled, tmp_path):
    layout, keeps_rows = [*LAYOUTS][seed % 3], seed % 4 != 3
    source = random_sweep(random.Random(seed), layout, keeps_rows)
    (path := tmp_path / "sweep.py").write_text(source)
    exec(compile(source, path, "exec"), module := {"np": np})
    shape = (41, 5, 41) if layout == "pencils" else (41, 41)
    assert tiled(module["sweep"], lambda: (*grids(*shape), 40)) or not keeps_rows, source


def smooth(y, x, n):
    for j in range(1, n):
        y[:, j] = 0.5 * y[:, j - 1] + x[:, j]


def test_explain_names_the_loop(tiled):
    assert tiled(smooth, lambda: (*grids(30, 20, count=2), 20))
    (fused := ab.fuse(smooth))(*grids(30, 20, count=2), 20)
    assert "on each tile of rows" in ab.explain(fused)


def test_a_step_that_fails_leaves_the_earlier_ones(tiled):
    assert not tiled(smooth, lambda: (*grids(30, 20, count=2), 25), raises=IndexError)


def test_arguments_that_overlap_keep_the_order(tiled):
    def shifted():
        (grid,) = grids(31, 20, count=1)
        return grid[1:], grid[:-1], 20

    assert not tiled(smooth, shifted)


def test_a_loop_may_carry_arrays_and_write_through_a_mask(tiled):
    def track(y, x, level):
        peak = x[:, 0]
        for j in range(x.shape[1]):
            level = 0.75 * level + 0.25 * x[:, j]
            peak = np.maximum(peak, level)
            y[:, j] = np.where(level < peak, peak - level, y[:, j])
        return level, peak

    assert tiled(track, lambda: (*grids(37, 50, count=2), np.ones(37)))
    assert tiled(track, lambda: (*grids(0, 50, count=2), np.ones(0)))


def test_a_time_loop_updates_arrays_of_two_lengths_in_place(tiled):
    def oscillate(x, v, decaying, steps):
        for _ in range(steps):
            v -= 0.125 * x
            x += 0.125 * v
            decaying *= 0.75

    assert tiled(oscillate, lambda: (*grids(101, count=2), np.ones(150, complex), 40))
