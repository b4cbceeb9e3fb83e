"""`reduce`: in order, counted once, and with one tree on every device."""

import functools
import math
import operator

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from oracle import DTYPES, assert_same_bits

import abreast as ab
from abreast import config

rng = np.random.default_rng(3)
LENGTHS = st.integers(1, 300) | st.builds(
    lambda k, d: max(2**k + d, 1), st.integers(0, 18), st.integers(-2, 2)
)


def by_tree(combine, values, initial):
    """The documented order: neighbours first, and an odd one out moves up."""
    while len(values) > 1:
        even = len(values) // 2 * 2
        values = np.concatenate([combine(values[:even:2], values[1::2]), values[even:]])
    return np.asarray(combine(initial, values[0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@settings(max_examples=20)
@given(length=LENGTHS)
@example(length=1_234_567)
def test_sums_follow_the_tree(device, dtype, length):
    values = (rng.normal(size=length) * 10.0 ** rng.integers(-3, 3, length)).astype(dtype)
    assert_same_bits(ab.reduce(operator.add, values, 0.5), by_tree(operator.add, values, 0.5))


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_the_number_of_threads_changes_no_bit(monkeypatch, threads):
    monkeypatch.setattr(config.THREADS, "get", lambda: threads)
    values = np.random.default_rng(0).normal(size=3_000_001).astype(np.float32)
    with ab.on("cpu"):
        assert_same_bits(ab.reduce(operator.add, values, 0), by_tree(operator.add, values, 0))


def compose(f, g):
    """Of two functions a * x + b, which does not commute."""
    return g[0] * f[0], g[0] * f[1] + g[1]


@settings(max_examples=15)
@given(LENGTHS.filter(lambda length: length < 40_000))
def test_operands_stay_in_order(device, length):
    a, b = rng.integers(2**63, size=(2, length), dtype=np.uint64) | 1
    with np.errstate(over="ignore"):
        expected = functools.reduce(compose, zip(a, b), (np.uint64(3), np.uint64(4)))
    assert_same_bits(ab.reduce(compose, (a, b), (3, 4)), expected)
    assert ab.reduce(lambda x, y: y, a, 0).item() == a[-1]
    assert ab.reduce(lambda x, y: x or y, a, 0).item() == a[0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_result_has_the_type_that_python_gives(device, dtype):
    values = rng.integers(0, 100, 1000).astype(dtype)
    with np.errstate(over="ignore"):
        expected = functools.reduce(operator.add, values, 1)
    assert_same_bits(ab.reduce(operator.add, values, 1), expected)


def test_types_widen_and_narrow_as_the_function_says(device):
    small = np.full(1000, 200, np.uint8)
    assert_same_bits(ab.reduce(operator.add, small, np.int64(0)), np.int64(200_000))
    assert ab.reduce(max, small, -1).item() == 200
    anything_large = ab.reduce(lambda a, b: a > 0.5 or b > 0.5, [0.25, 0.3], False)
    assert_same_bits(anything_large, np.False_)


def test_an_empty_array_gives_the_initial_value(device):
    assert_same_bits(ab.reduce(min, np.empty(0, np.float32), math.inf), np.float32(math.inf))


def test_a_long_sum_does_not_drift(device):
    total = ab.reduce(operator.add, np.full(200_000, 0.1, np.float32), 0).item()
    assert abs(total - 200_000 * float(np.float32(0.1))) <= 0.002


def test_any_shape_is_reduced_in_c_order(device):
    rows, columns = rng.normal(size=(37, 1)), rng.normal(size=53)
    products = ab.map(operator.mul, rows, columns)
    expected = by_tree(operator.add, (rows * columns).ravel(), 0)
    assert_same_bits(ab.reduce(operator.add, products, 0), expected)
    assert_same_bits(
        ab.reduce(operator.add, (x * y for (x,) in rows for y in columns), 0), expected
    )


def test_a_chain_of_maps_into_a_reduce_needs_no_temporary(device, counted):
    a, b = (ab.asarray(rng.normal(size=500_000)) for _ in range(2))
    ab.reduce(operator.add, a, 0).item()
    launches = counted.launches.total()
    counted.reset()
    chain = ab.map(abs, ab.map(operator.mul, a, ab.map(lambda y: y + 1, b)))
    total = ab.reduce(operator.add, chain, 0)
    assert total.item() == by_tree(operator.add, abs(a.numpy() * (b.numpy() + 1)), 0)
    assert counted.launches.total() == launches
    assert counted.host_bytes + counted.device_bytes < 1.2 * b.nbytes * (device != "cpu") + 2**16
