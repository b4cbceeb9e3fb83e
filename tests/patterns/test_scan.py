"""`scan` against `itertools.accumulate` and NumPy."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest
from collectives import (
    AROUND_SEAMS,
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
from oracle import DTYPES, assert_same_bits, on_device

import abreast as ab
from abreast import config
from abreast.backends import reference
from abreast.patterns.scan import look_back
from abreast.runtime import registry

rng = np.random.default_rng(4)


def accumulated(function, items):
    return np.array(list(itertools.accumulate(items, function)))


def test_operands_stay_in_order_around_every_seam(device):
    for length in [*AROUND_SEAMS, 1024 * 1024 + 1]:
        pairs = lines(length)
        assert_same_bits(on_device(compose, pairs, skeleton=ab.scan), composed(*pairs))


@settings(max_examples=15)
@given(st.integers(1, 9000), st.floats(0, 1), SEEDS)
def test_the_latest_nonzero_is_carried_forward(device, length, density, seed):
    drawn = np.random.default_rng(seed).random(length)
    xs = np.where(drawn < density**4, np.arange(length), 0).astype(np.int32)
    assert_same_bits(ab.scan(lambda a, b: b or a, xs), np.maximum.accumulate(xs))


def check_dtype(dtype):
    xs = (rng.integers(100, size=33_000) * (1 + 2j if dtype in DTYPES[-2:] else 1)).astype(dtype)
    assert_same_bits(ab.scan(operator.add, xs), np.add.accumulate(xs, dtype=dtype))
    assert_same_bits(ab.scan(operator.add, xs[:0]), xs[:0])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    with ab.on("cpu"):
        check_dtype(dtype)


@pytest.mark.parametrize("dtype", NARROWEST_AND_WIDEST)
def test_the_narrowest_and_the_widest_dtype(remote, dtype):
    check_dtype(dtype)


def test_a_function_with_a_loop(device):
    xs = 6 * 2 ** np.maximum(9 - np.arange(1500) // 100, 0) * rng.integers(1, 50, 1500)
    assert_same_bits(ab.scan(math.gcd, xs), np.gcd.accumulate(xs))


def test_types_widen_as_the_function_says(device):
    xs = np.full(3000, 200, np.uint8)
    assert_same_bits(ab.scan(lambda a, b: int(a) + int(b), xs), np.cumsum(xs, dtype=np.int64))


@pytest.mark.parametrize("extreme", [min, max])
def test_min_and_max_treat_nan_as_python_does(device, extreme):
    xs = rng.choice(np.float32([np.nan, np.nan, 0, -0.0, *rng.normal(size=3)]), 5000)
    for xs[0] in (0, np.nan):
        assert_same_bits(ab.scan(extreme, xs), accumulated(extreme, xs))


def test_named_tuples_keep_their_fields(device):
    pairs = lines(700)
    found = ab.scan(then, Line(*pairs))
    assert_same_bits((found.slope, found.offset), composed(*pairs))


def test_generators_and_ranges_give_python_numbers(device):
    squares = [i * j for i in range(70) for j in range(71)]
    found = ab.scan(operator.add, (i * j for i in range(70) for j in range(71)))
    assert_same_bits(found, accumulated(operator.add, squares))
    assert ab.scan(operator.mul, range(1, 21)).tolist()[-1] == math.factorial(20)
    with pytest.raises(OverflowError):
        ab.scan(operator.mul, range(1, 22)).numpy()


def test_the_function_sees_only_real_operands(device):
    """A padding element or an unset total would be zero, or a second use of the last element."""

    def adjoin(a, b):
        assert a[1] == b[0]
        return a[0], b[1]

    for length in (1, 17, 1025, 33_000):
        starts = np.arange(1, length + 1)
        found = ab.scan(adjoin, (starts, starts + 1))
        assert_same_bits(found, (np.ones(length, int), starts + 1))


def test_an_error_in_an_element_is_raised_when_the_result_is_read(device):
    totals = ab.scan(operator.add, ab.tabulate(lambda i: 12 // (i - 4000), 5000))
    with pytest.raises(ZeroDivisionError):
        totals.numpy()


def test_a_float_sum_is_accurate_whatever_the_number_of_threads(monkeypatch):
    xs, found = rng.random(300_000, np.float32), []
    for threads in (1, 5):
        monkeypatch.setattr(config.THREADS, "get", lambda threads=threads: threads)
        with ab.on("cpu"):
            found.append(ab.scan(operator.add, xs).numpy())
    assert_same_bits(*found)
    np.testing.assert_allclose(found[0], np.cumsum(xs, dtype=float), rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_looking_back_over_several_windows_gives_the_cpus_bits(remote, monkeypatch, dtype):
    if remote == "reference":
        monkeypatch.setattr(look_back, "WINDOW", 2)
        monkeypatch.setattr(reference, "_THREADS_AT_ONCE", 2**14)
    length = 5 * look_back.WINDOW * look_back.GROUP * look_back.TILE // 2 + 4321
    xs = rng.uniform(-100, 100, length if registry.find(remote).can_look_back else 9).astype(dtype)
    found = on_device(lambda a, b: b + a, xs, skeleton=functools.partial(ab.scan, associative=True))
    with ab.on("cpu"):
        assert_same_bits(found, ab.scan(operator.add, xs).numpy())


def test_a_producer_costs_no_launch_and_no_memory(device, counted):
    xs = resident(rng.integers(9, size=2**18, dtype=np.int32))
    counted.reset()
    ab.evaluate(ab.scan(operator.add, xs))
    launches = 2 if registry.find(device).can_look_back else 3
    assert counted.launches.total() == launches
    assert xs.nbytes <= peak_memory(lambda: ab.scan(operator.add, xs * xs + 1)) < 1.1 * xs.nbytes
    assert counted.launches.total() == 2 * launches


def test_a_numpy_input_travels_once(remote, counted):
    xs = np.ones(2**17, np.int32)
    totals = ab.scan(operator.add, xs)
    xs[:] = 0
    assert totals.tolist()[-1] == len(xs)
    assert counted.bytes_to_device == xs.nbytes


@pytest.mark.parametrize(
    ("function", "xs", "error", "cause"),
    [
        (operator.add, np.ones((2, 2)), ab.ShapeError, "1-D"),
        (operator.add, 1.0, ab.ShapeError, "1-D"),
        (compose, ([1], [1, 2]), ab.ShapeError, "shapes"),
        (divmod, [1, 2], ab.TypingError, "no single type"),
    ],
)
def test_bad_input_is_refused(function, xs, error, cause):
    with pytest.raises(error, match=rf"{cause}(.|\n)*test_scan.py"):
        ab.scan(function, xs)
