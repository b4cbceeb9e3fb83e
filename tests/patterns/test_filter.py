"""`filter` against NumPy's masks and Python's `filter`."""

import numpy as np
import pytest
from collectives import (
    AROUND_SEAMS,
    NARROWEST_AND_WIDEST,
    SEEDS,
    Line,
    lines,
    peak_memory,
    resident,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import DTYPES, assert_same_bits, edges, on_device

import abreast as ab

rng = np.random.default_rng(5)


def above(threshold):
    return lambda x: x > threshold


def test_none_some_and_all_around_every_seam(device):
    for length in AROUND_SEAMS:
        xs = rng.random(length, np.float32)
        for threshold in (-1.0, 0.5, 2.0):
            found = on_device(above(threshold), xs, skeleton=ab.filter)
            assert_same_bits(found, xs[xs > threshold])


@settings(max_examples=15)
@given(st.integers(1, 150_000), st.integers(1, 40_000), st.floats(0, 1), SEEDS)
def test_runs_of_kept_and_dropped_elements(device, length, run, threshold, seed):
    levels = np.random.default_rng(seed).random(length // run + 1)
    xs = (levels.repeat(run)[:length] + np.arange(length) * 1e-7).astype(np.float32)
    assert_same_bits(ab.filter(above(threshold), xs), xs[xs > threshold])


def test_more_blocks_than_one_block_can_scan(remote):
    found = ab.filter(lambda i: i % 1000 == 0, range(1_100_000))
    assert_same_bits(found, np.arange(0, 1_100_000, 1000))


def check_dtype(dtype):
    xs = rng.choice(edges(dtype), 9000)
    assert_same_bits(ab.filter(None, xs), xs[xs != 0])
    assert_same_bits(ab.filter(None, xs[:0]), xs[:0])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_by_its_truth(dtype):
    with ab.on("cpu"):
        check_dtype(dtype)


@pytest.mark.parametrize("dtype", NARROWEST_AND_WIDEST)
def test_the_narrowest_and_the_widest_dtype(remote, dtype):
    check_dtype(dtype)


def test_any_shape_is_taken_in_c_order(device):
    rows, columns = rng.normal(size=(37, 1)), rng.normal(size=53)
    products = rows * columns
    assert_same_bits(ab.filter(above(0), ab.asarray(rows) * columns), products[products > 0])
    assert_same_bits(ab.filter(above(0), products.T), products.T[products.T > 0])
    assert ab.filter(above(0), np.float64(3)).tolist() == [3]


def test_tuples_stay_together_and_keep_their_fields(device):
    (a, b), c = lines(3000), rng.normal(size=3000) * 1j
    line, z = ab.filter(lambda item: item[0].slope < item[0].offset, (Line(a, b), c))
    assert_same_bits((line.slope, line.offset, z), (a[a < b], b[a < b], c[a < b]))


def test_a_predicate_with_a_loop_over_a_generator(device):
    def is_prime(n):
        return all(n % d for d in range(2, min(n, 60)))

    found = ab.filter(is_prime, (2 * i + 1 for i in range(1, 1500)))
    assert found.tolist() == list(filter(is_prime, range(3, 3000, 2)))


def test_an_error_is_raised_by_the_call(device):
    with pytest.raises(ZeroDivisionError):
        ab.filter(lambda i: 12 // (i - 4000), range(5000))
    with pytest.raises(ZeroDivisionError):
        ab.filter(lambda x: False, ab.tabulate(lambda i: 12 // (i - 4000), 5000))


def test_a_producer_costs_no_launch_and_no_memory(device, counted):
    xs = resident(rng.random(2**18, np.float32))
    counted.reset()
    ab.filter(above(0.5), xs)
    launches = counted.launches.total()
    assert xs.nbytes <= peak_memory(lambda: ab.filter(above(0.5), xs * xs + 1)) < 1.1 * xs.nbytes
    assert counted.launches.total() == 2 * launches <= 8


def test_only_the_input_and_the_count_travel(remote, counted):
    xs = rng.random(2**17, np.float32)
    assert len(ab.filter(above(0.5), xs)) == (xs > 0.5).sum()
    assert (counted.bytes_to_device, counted.bytes_to_host) == (xs.nbytes, 8)


def test_a_predicate_that_returns_a_tuple_is_refused():
    with pytest.raises(ab.TypingError, match=r"always true(.|\n)*test_filter.py"):
        ab.filter(lambda x: (x > 0, x < 1), [0.5])
