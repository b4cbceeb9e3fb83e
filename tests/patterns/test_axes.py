"""`reduce` along an axis, against NumPy and Python."""

import functools
import math
import operator

import numpy as np
import pytest
from collectives import (
    NARROWEST_AND_WIDEST,
    SEEDS,
    Line,
    compose,
    composed,
    lines,
    peak_memory,
    resident,
    then,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import DTYPES, assert_same_bits

import abreast as ab

rng = np.random.default_rng(6)
START = np.uint64(3), np.uint64(4)


def assert_composes(shape, axis, seed=0):
    pairs = lines(shape, seed)
    totals = [each[-1, ...] for each in composed(*(np.moveaxis(x, axis, 0) for x in pairs))]
    with np.errstate(over="ignore"):
        assert_same_bits(ab.reduce(compose, pairs, (3, 4), axis), compose(START, totals))


def test_operands_stay_in_order_around_every_seam(device):
    for seam in (2, 16, 32, 64, 128, 256, 2048, 32768):
        for length in (seam - 1, seam, seam + 1):
            assert_composes((3, length), 1)
            assert_composes((length, 3), 0)
            assert_composes((2, 17, min(length, 300)), 1)


@settings(max_examples=20)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=3), st.integers(-3, 2), SEEDS)
def test_any_axis_of_any_shape(device, shape, axis, seed):
    assert_composes(shape, axis % len(shape) - len(shape) * (axis < 0), seed)


def check_dtype(dtype):
    xs = rng.integers(100, size=(15, 1100)).astype(dtype)
    for axis in (0, 1):
        expected = np.add.reduce(xs, axis, dtype, initial=1)
        assert_same_bits(ab.reduce(operator.add, xs, dtype(1), axis), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    with ab.on("cpu"):
        check_dtype(dtype)


@pytest.mark.parametrize("dtype", NARROWEST_AND_WIDEST)
def test_the_narrowest_and_the_widest_dtype(remote, dtype):
    check_dtype(dtype)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (2, 0, 4)])
def test_empty_arrays(device, shape):
    xs = np.empty(shape, np.float32)
    for axis in range(xs.ndim):
        assert_same_bits(ab.reduce(operator.add, xs, 2, axis), xs.sum(axis, initial=2))


@pytest.mark.parametrize("axis", [0, 1])
def test_min_treats_nan_as_python_does(device, axis):
    xs = rng.choice([np.nan, np.nan, 0, -0.0, *rng.random(9)], (14, 300))
    for start in (math.inf, math.nan):
        expected = [functools.reduce(min, line, start) for line in (xs if axis else xs.T)]
        assert_same_bits(ab.reduce(min, xs, start, axis), np.array(expected))


def test_named_tuples_keep_their_fields(device):
    pairs = lines((9, 70))
    found = ab.reduce(then, pairs, Line(1, 0), axis=0)
    assert_same_bits((found.slope, found.offset), tuple(x[-1] for x in composed(*pairs)))


@pytest.mark.parametrize("shape", [(5, 700), (700, 5), (40, 50, 3)], ids=str)
def test_a_broadcast_producer(device, shape):
    a, b = rng.integers(99, size=(*shape[:-1], 1)), rng.integers(99, size=shape[-1])
    for axis in (-2, -1):
        found = ab.reduce(operator.add, ab.asarray(a) * b, 0, axis)
        assert_same_bits(found, (a * b).sum(axis))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_producer_costs_no_launch_and_little_memory(device, counted, axis):
    xs = resident(rng.random((256, 1024), np.float32))
    counted.reset()
    ab.evaluate(ab.reduce(operator.add, xs, 0, axis))
    launches = counted.launches.total()
    assert peak_memory(lambda: ab.reduce(operator.add, xs * xs, 0, axis)) < 0.1 * xs.nbytes
    assert counted.launches.total() == 2 * launches > 0


def test_an_error_in_an_element_is_raised_when_the_result_is_read(device):
    totals = ab.reduce(operator.add, ab.tabulate(lambda i, j: 9 // (i - j), (3, 900)), 0, axis=1)
    with pytest.raises(ZeroDivisionError):
        totals.numpy()


@pytest.mark.parametrize(
    ("axis", "error"), [(2, ValueError), (-3, ValueError), (1.0, TypeError), ((0, 1), TypeError)]
)
def test_a_bad_axis_is_refused(axis, error):
    with pytest.raises(error, match=r"axis(.|\n)*test_axes.py"):
        ab.reduce(operator.add, np.ones((2, 2)), 0, axis)


def test_all_sixty_four_axes_broadcast():
    column, row = np.arange(3).reshape(3, *[1] * 63), np.arange(2)
    assert (ab.asarray(column) + row).tolist() == (column + row).tolist()
    assert ab.random.default_rng(0).normal(column, 0).tolist() == column.tolist()
