"""Rows of every length about that of a vector, whose ends a CPU covers with overlapping vectors."""

import operator

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab
from abreast import config

WIDTHS = (3, 8, 9, 15, 17, 31, 32, 33, 65, 101, 577)


def table(width, rows=7):
    return np.random.default_rng(width).integers(-999, 999, (rows, width)).astype(np.float32)


def broadcast(x):
    return x * x[:, :1] - x[0]


def stencil(x):
    x[1:-1, 1:-1] = x[2:, 2:] - x[:-2, :-2]
    return x


def in_place(x):
    x[1:4, 1:] += 1
    return x


def along_rows(x):
    return (x - x[:, :1]).sum(axis=1, initial=5) + x.max(axis=1)


def along_columns(x):
    return (x - x[0]).sum(axis=0) + np.cumsum(x, axis=0)


def running(x):
    return np.cumsum(x, axis=1)


@pytest.mark.parametrize(
    "function", [broadcast, stencil, in_place, along_rows, along_columns, running]
)
def test_every_width_agrees(function, counted):
    with ab.on("cpu"):
        for width in WIDTHS:
            assert_same_bits(function(ab.asarray(table(width))).numpy(), function(table(width)))
    assert counted.launches["cpu"] >= len(WIDTHS)


@pytest.mark.parametrize("function", [broadcast, stencil])
def test_blocks_may_end_inside_rows(function):
    with ab.on("cpu"):
        for width, rows in [(37, 4001), (1001, 150), (50_001, 3)]:
            x = table(width, rows)
            assert_same_bits(function(ab.asarray(x)).numpy(), function(x))


@pytest.mark.parametrize("others", [5, 70])
def test_short_rows_are_reduced_where_they_are_computed(device, counted, others):
    def distances(a, b):
        return ((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=2)

    a, b = table(3, 11), table(3, others)
    assert_same_bits(distances(ab.asarray(a), ab.asarray(b)).numpy(), distances(a, b))
    assert counted.launches[device] <= 2


def test_a_function_that_does_not_commute_keeps_its_order():
    with ab.on("cpu"):
        for width in (3, 16, 17, 101):
            x = table(width)
            assert_same_bits(ab.reduce(lambda a, b: b, x, 0, axis=1).numpy(), x[:, -1])
            first = np.broadcast_to(x[:, :1], x.shape)
            assert_same_bits(ab.scan(lambda a, b: a, x, axis=1).numpy(), first)
            assert_same_bits(ab.reduce(operator.add, x, 2, axis=1).numpy(), 2 + x.sum(axis=1))


def test_a_computed_matrix_that_does_not_fit_still_multiplies_a_vector(monkeypatch):
    monkeypatch.setattr(config.MEMORY_LIMIT, "get", lambda: 300_000)
    x, weights = table(400, 200), np.ones(400, np.float32)
    with ab.on("reference"):
        assert_same_bits(((ab.asarray(x) * 2) @ weights).numpy(), (x * 2) @ weights)
