"""`reduce`: in order, counted once, and with one tree on every device."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest
from collectives import Line, compose, composed, lines, then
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


@pytest.mark.parametrize("extreme", [min, max])
def test_min_and_max_treat_nan_as_python_does(device, extreme):
    values = rng.choice(np.float32([np.nan, np.nan, 0, -0.0, *rng.normal(size=3)]), 5000)
    for start in (math.inf, -math.inf, math.nan, -0.0):
        expected = np.float32(functools.reduce(extreme, values, start))
        assert_same_bits(ab.reduce(extreme, values, start), expected)


def test_min_of_integers_may_start_from_infinity(device):
    values = np.uint64([2**64 - 2, 2**64 - 3])
    assert_same_bits(ab.reduce(min, values, math.inf), values[1])
    assert_same_bits(ab.reduce(max, values, -1), values[0])


@pytest.mark.parametrize(
    ("function", "values", "initial"),
    [
        (operator.and_, np.uint64([2**64 - 2, 2**63 + 7]), 2**64 - 1),
        (operator.xor, np.uint8([1, 2]), np.uint64(2**63)),
        (operator.add, np.float32([1, 2]), 2j),
        (operator.mul, np.int16([3, 2]), np.complex128(1 + 2j)),
        (operator.add, np.int8([1, 2]), 0.5),
        (operator.add, np.float32([1, 2]), 2**70),
        (operator.add, np.array([True, True]), 0),
        (operator.or_, np.array([False, True]), False),
    ],
)
def test_initial_values_of_every_kind(device, function, values, initial):
    expected = functools.reduce(function, values, initial)
    assert_same_bits(ab.reduce(function, values, initial), expected)


MASK, PRIME, LARGE = 2**64 - 1, 2**61 - 1, [2**53 + 1, 2**55 + 3, 5]


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (operator.add, lambda: (x & MASK for x in LARGE)),
        (lambda a, b: (int(a) + int(b)) % PRIME, lambda: np.array(LARGE, np.uint64)),
        (lambda a, b: (a + b) & MASK, lambda: (x for x in LARGE)),
        (lambda a, b: np.int64(a) + np.int64(b), lambda: np.array(LARGE, np.uint64)),
    ],
)
def test_signed_and_unsigned_integers_do_not_meet_in_floats(device, function, values):
    expected = [*map(int, itertools.accumulate(values(), function))]
    assert repr(ab.scan(function, values()).tolist()) == repr(expected)
    assert repr(ab.reduce(function, values(), 0).item()) == repr(expected[-1])


def magnitude(a, b):
    return np.uint64(max(abs(a), abs(b)))


def last_digits(a, b):
    return np.int64((a % 1000 + b % 1000) % 1000)


@pytest.mark.parametrize(
    ("function", "values", "initial"),
    [
        (magnitude, np.int64([3, -5, -7, 2]), 0),
        (magnitude, np.int8([3, -5, -7, 2]), 0),
        (magnitude, np.uint64([3, 5, 7]), np.int64(-1)),
        (magnitude, np.uint64([]), np.int64(-1)),
        (magnitude, np.uint64([2**63]), np.int64(-1)),
        (last_digits, np.uint64([7, 2**63 + 5]), 0),
        (lambda a, b: max(int(a), int(b)), np.uint64([3, 5, 7]), np.int64(-1)),
        (lambda a, b: np.uint64(a) * np.uint64(b), np.int64([2**62, 3]), 1),
    ],
)
def test_integers_of_either_sign_keep_their_values(device, function, values, initial):
    expected = functools.reduce(function, values, initial)
    assert ab.reduce(function, values, initial).item() == expected
    assert ab.scan(function, values).tolist() == [*itertools.accumulate(values, function)]


def test_an_integer_that_does_not_fit_the_results_type_raises(device):
    with pytest.raises(OverflowError):
        ab.scan(lambda a, b: np.uint64(b), np.int64([-1, 1])).tolist()
    with pytest.raises(OverflowError):
        ab.reduce(min, np.uint64([2**63]), np.int64(-1)).item()


def test_tuples_may_be_named_nested_and_of_mixed_types(device):
    pairs, weights = lines(3000), rng.integers(9, size=3000).astype(np.float32)
    line, total = ab.reduce(
        lambda a, b: (then(a[0], b[0]), a[1] + b[1]), (pairs, weights), (Line(1, 0), 0)
    )
    assert_same_bits((line.slope, line.offset), tuple(x[-1] for x in composed(*pairs)))
    assert_same_bits(total, weights.sum())


def test_the_least_of_tuples_gives_its_first_position(device):
    values = rng.integers(50, size=5000).astype(np.float32)
    expected = values.min(), np.int64(values.argmin())
    assert_same_bits(ab.reduce(min, (values, range(5000)), (math.inf, -1)), expected)
    pairs = ((x, i) for i, x in enumerate(values))
    assert_same_bits(ab.reduce(min, pairs, (math.inf, -1)), expected)


def test_python_integers_do_not_wrap(device):
    assert ab.reduce(operator.mul, range(1, 21), 1).item() == math.factorial(20)
    with pytest.raises(OverflowError):
        ab.reduce(operator.mul, (i for i in range(1, 22)), 1).item()


def test_a_numpy_input_travels_once(remote, counted):
    values = np.ones(2**17, np.int32)
    assert ab.reduce(operator.add, values, 0).item() == len(values)
    assert counted.bytes_to_device == values.nbytes


@pytest.mark.parametrize(
    ("values", "initial", "error", "cause"),
    [
        (([1], [2]), 0, ab.CompileError, "int and tuple"),
        (np.uint64([1]), -1, ab.TypingError, "no integer type"),
        (np.int8([1]), 2**70, ab.TypingError, "no integer type"),
        ([1], [0], ab.TypingError, "initial"),
        ([1], None, ab.TypingError, "initial"),
    ],
)
def test_a_bad_initial_value_is_refused(values, initial, error, cause):
    with pytest.raises(error, match=rf"{cause}(.|\n)*test_reduce.py"):
        ab.reduce(operator.add, values, initial)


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
