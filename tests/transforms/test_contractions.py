"""Tiled contractions, and loops whose products are batched, add each sum in its usual order."""

import numpy as np
import pytest
from region_oracle import agree

import abreast as ab
from abreast.transforms import batching, columns

pytestmark = pytest.mark.usefixtures("on_the_cpu")


@pytest.fixture
def on_the_cpu():
    with ab.on("cpu"):
        yield


def sample(*shape):
    return np.random.default_rng(shape).random(shape)


def product(a, b):
    return (a[..., None] * b[..., None, :, :]).sum(-2)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.complex128])
def test_a_contraction_has_numpys_bits(dtype):
    for m, k, n in [(70, 67, 301), (5, 33, 9), (2, 2, 2), (7, 0, 3), (0, 3, 4)]:
        a, b = (50 * sample(m, k)).astype(dtype), (50 * sample(k, n)).astype(dtype)
        agree(product, lambda: (a, b), launches=True)


def test_stacks_windows_and_other_totals():
    def shortest(d):
        return (d[:, :, None] + d).min(1)

    def window(x, w):
        return (x[:, 1:4, 2:5, :, None] * w).sum((1, 2, 3))

    agree(product, lambda: (sample(3, 35, 9), sample(3, 9, 20)), launches=True)
    agree(product, lambda: (sample(9, 3, 2), sample(9, 2, 3)), launches=True)
    agree(shortest, lambda: [sample(45, 45)], launches=True)
    agree(window, lambda: (sample(6, 5, 5, 2), sample(3, 3, 2, 11)), launches=True)


def test_distances_are_those_of_one_row_at_a_time():
    every = ab.fuse(lambda a, b: ((a[:, None] - b) ** 2).sum(-1))
    one = ab.fuse(lambda row, b: ((row - b) ** 2).sum(-1))
    a, b = sample(71, 90), sample(37, 90)
    assert np.array_equal(every(a, b), [one(row, b) for row in a])


@pytest.fixture
def batched(monkeypatch):
    """The loops that have been batched, whatever their size."""
    monkeypatch.setattr(batching, "LEAST_ELEMENTS", 1)
    monkeypatch.setattr(batching, "FEWEST_TERMS", 1)
    loops, emit = [], batching._Batches.emit
    monkeypatch.setattr(batching._Batches, "emit", lambda x: loops.append(x) or emit(x))
    return loops


def shrinking(c, x, n):
    for i in range(n):
        c[i + 1 :, i] = c[i, i + 1 :] = (x[:, i, None] * x[:, i + 1 :]).sum(0) / 3


def growing(c, x, n):
    total = 0.0
    for i in range(n):
        row = (x[:, i, None] * x[:, :i] * i).sum(0)
        c[i, :i] += row
        total += c[i, 0]
    return total


def backwards(c, x, n):
    for i in range(n):
        c[i, 40 - i : 60 - i] = (x[:, 40 - i : 60 - i] - x[:, 3, None]).max(0)


@pytest.mark.parametrize("function", [shrinking, growing])
def test_a_batch_of_products_has_numpys_bits(function, batched, monkeypatch):
    tiled, tile = [], columns._contraction
    monkeypatch.setattr(columns, "_contraction", lambda *args: tiled.append(args) or tile(*args))
    agree(function, lambda: (np.zeros((70, 70)), sample(7, 70), 70), launches=True)
    assert batched
    assert tiled
    agree(function, lambda: (np.zeros((70, 70)), sample(7, 70), 72), raises=IndexError)
    agree(function, lambda: (np.zeros((50, 50)), sample(7, 70), 70), raises=Exception)
    agree(function, lambda: ((c := sample(70, 70) / 99), c[:7], 70), launches=True)


def test_a_range_that_is_clipped(batched):
    agree(backwards, lambda: (np.zeros((70, 70)), sample(7, 70), 70), launches=True)


def test_a_batch_of_sums_along_rows_is_as_one_by_one(batched):
    def products(a, xs):
        out = np.empty((len(xs), len(a)))
        for i in range(len(xs)):
            out[i] = a @ xs[i]
        return out

    a, xs, one = sample(45, 90), sample(31, 90), ab.fuse(lambda a, x: a @ x + 0)
    assert np.array_equal(ab.fuse(products)(a, xs), [one(a, x) for x in xs])
    assert batched


def test_a_matrix_that_the_loop_changes_is_not_batched(batched):
    def sweep(x):
        for i in range(x.shape[1]):
            x[0] = (x[:, i, None] * x).sum(0) / 9

    agree(sweep, lambda: [sample(7, 70)], launches=True)
    assert not batched
