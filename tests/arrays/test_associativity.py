"""`reduce` and `scan` are right for any function, and parallel where that is seen to be right."""

import functools
import itertools
import math
import operator
import random
import runpy
from typing import NamedTuple

import numpy as np
import pytest

import abreast as ab

FLOATS = np.random.default_rng(0).integers(-400, 400, 300) / 8
"""Sums of these are exact in any order."""
INTS, PLACES = (FLOATS * 8).astype(int), np.arange(len(FLOATS))
WITH_NANS = np.where(PLACES % 37 == 5, np.nan, FLOATS)
SLOPES = np.where(PLACES % 3, 1.0, -1.0)


class Point(NamedTuple):
    x: int
    y: int


def steps(n):
    """Endless for 0."""
    count = 0
    while n != 1:
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    return count


def scrambled(x):
    for _ in (0,) * 60:
        x = (x ^ (x >> 7)) * 31 + 5
    return x


def logistic(x):
    return 3 * x * (1 - x) // 0.25 / 4


def items_of(data):
    return zip(*data) if isinstance(data, tuple) else data


def values(result):
    return np.transpose(
        [x.numpy() for x in result] if isinstance(result, tuple) else result.numpy()
    )


def is_in_order(result):
    return "in order" in ab.explain(result[0] if isinstance(result, tuple) else result)


def reduced(function, data, initial, **options):
    result = ab.reduce(function, data, initial, **options)
    with np.errstate(all="ignore"):
        expected = functools.reduce(function, items_of(data), initial)
    np.testing.assert_array_equal(values(result), expected)
    return result


def scanned(function, data, **options):
    result = ab.scan(function, data, **options)
    with np.errstate(all="ignore"):
        expected = [*itertools.accumulate(items_of(data), function)]
    np.testing.assert_array_equal(values(result), expected)
    return result


ASSOCIATIVE = [
    (lambda a, b: a + b, FLOATS, 0),
    (lambda a, b: a * b, INTS | 1, 1),
    (lambda a, b: a + b + a * b, INTS, 0),
    (lambda a, b: a * b, SLOPES * 1j, 1),
    (lambda a, b: a ^ b ^ 5, INTS, 0),
    (lambda a, b: a if a > b else b, FLOATS, -math.inf),
    (lambda a, b: np.minimum(a, b), WITH_NANS, 0),
    (lambda a, b: max(a, b, key=abs), FLOATS, 0.0),
    (lambda a, b: a, INTS, 7),
    (lambda a, b: b or a, INTS % 3, 7),
    (min, (FLOATS, PLACES), (math.inf, -1)),
    (lambda a, b: b if b[0] > a[0] else a, (INTS % 50, PLACES), (-1, -1)),
    (lambda a, b: (min(a[0], b[0]), a[1] | b[1], a[2] + b[2]), (FLOATS, INTS, FLOATS), (0, 0, 0)),
    (lambda f, g: (g[0] * f[0], g[0] * f[1] + g[1]), (SLOPES, FLOATS), (1, 0)),
    (lambda a, b: (a[0] | b[0], b[1] if b[0] else a[1] + b[1]), (INTS > 300, INTS), (False, 0)),
    (lambda t, x: t + x * x, FLOATS, 0),
    (lambda t, x: t + x * x, [1, 2, 3, 4], 0),
    (lambda t, x: t + 1, range(1000), 0),
    (lambda t, x: t - x, INTS, 5),
    (lambda t, x: t + x if x > 0 else t, FLOATS, 0),
    (lambda t, x: t + math.isqrt(abs(x)) + 1, INTS, 0),
    (lambda t, x: t * (x % 2 * 2 - 1), INTS, 1),
    (lambda t, x: t ^ x * 3, INTS, 0),
    (lambda t, x: max(t, abs(x)), FLOATS, 0),
    (lambda t, x: x * 2, INTS, 0),
    (lambda t, x: t + (x - 1) * (x + 1), FLOATS, 0),
    (lambda t, x: t ^ scrambled(x), INTS, 0),
    (lambda t, x: t + logistic(logistic(logistic(logistic(logistic(x))))), PLACES % 2 / 2, 0),
]
ONLY_REDUCED = [
    (lambda t, x: t + (x > 0), FLOATS, 0),
    (lambda t, x: t or x > 49, FLOATS, False),
    (lambda t, x: t + int(x), INTS.astype(np.uint8), 0),
    (lambda t, x: t + x[0] * x[1], (FLOATS, INTS), 0),
    (lambda t, x: (t[0] + x, t[1] + 1, min(t[2], x)), FLOATS, (0, 0, math.inf)),
    (lambda t, p: (t[0] + p.x, t[1] + p.y), [Point(1, 2), Point(3, 4), Point(5, 6)], (0, 0)),
    (lambda a, b: b if b[0] > a[0] else a, (INTS.astype(np.uint8), range(300)), (-1, -1)),
    (operator.add, [200, 100], np.uint8(0)),
    (lambda a, b: a * b, range(1, 15), np.int32(1)),
    (operator.add, b"\xff\xff", 0),
]
IN_ORDER = [
    (lambda t, x: 0.9 * t + x, FLOATS, 0),
    (lambda t, x: 0.9 * t + x, FLOATS.astype(np.float32), 0.1),
    (lambda t, x: t / 2 + x, INTS, 0),
    (lambda t, x: (t * 31 + x) % 1_000_003, range(500), 7),
    (lambda t, x: x - t, INTS, 0),
    (lambda state, x: ((0, 1), (1, 0), (0, 0))[state][x], [1, 0, 1, 1], 0),
    (lambda p, x: math.sqrt(1 - p * p) * x, [0.5, 0.5, 0.25], 0.1),
    (lambda t, x: max(t + x, 0), FLOATS, 0),
    (lambda t, x: min(t + x, 100), INTS, 0),
    (lambda t, x: float(t + x), FLOATS.astype(np.float32) / 3, 0),
    (lambda a, b: (a[0] + b[0], max(a[1], a[0] + b[0])), (FLOATS, FLOATS), (0, 0)),
    (operator.add, [2**53, 1, 0.5, 1], 0),
    (operator.mul, range(300), 1),
    (lambda t, x: t * x * x, np.array([0, 1e200]), 1.0),
    (lambda found, x: found or steps(x) > 100, [27, 0], False),
    (lambda found, x: found or x * x > 5, [3, 2**40], False),
    (lambda a, b: a if a > b else b, WITH_NANS, 0),
    (min, (WITH_NANS, PLACES), (math.inf, -1)),
    (lambda t, x: t if t > abs(x) else abs(x), WITH_NANS, 0),
]


@pytest.mark.parametrize(("function", "data", "initial"), ASSOCIATIVE + ONLY_REDUCED)
def test_a_reduction_that_may_be_regrouped_is(device, function, data, initial):
    assert not is_in_order(reduced(function, data, initial))


@pytest.mark.parametrize(("function", "data", "initial"), ASSOCIATIVE)
def test_a_scan_that_may_be_regrouped_is(device, function, data, initial):
    assert not is_in_order(scanned(function, data))


@pytest.mark.parametrize(("function", "data", "initial"), IN_ORDER)
def test_any_other_goes_in_order(device, function, data, initial):
    assert is_in_order(reduced(function, data, initial))
    assert is_in_order(scanned(function, data))


@pytest.mark.parametrize(
    ("function", "initial"),
    [
        (lambda t, x: t + 2 * x if isinstance(t, int) else t + x, 0),
        (lambda t, x: 3 * x if type(t) is int else t + x * x, 0),
        (lambda t, x: t + x if isinstance(t, np.float64) else x + 100, 0.0),
        (lambda t, x: x + 100 if isinstance(t, np.integer) else t + x, np.int32(0)),
    ],
)
def test_a_first_step_that_tells_the_start_by_its_type_is_taken(device, function, initial):
    reduced(function, FLOATS, initial)


def test_one_line_runs_on_the_host_and_many_on_the_device(device):
    def smooth(t, x):
        return t / 2 + x

    cube = np.arange(3 * 5 * 300).reshape(3, 5, 300) % 17
    for axis in range(3):
        before = ab.stats().launches
        totals, running = ab.reduce(smooth, cube, 1, axis), ab.scan(smooth, cube, axis)
        lines = np.moveaxis(cube, axis, 0)
        assert (totals.numpy() == functools.reduce(smooth, lines, 1)).all()
        assert (
            np.moveaxis(running.numpy(), axis, 0) == [*itertools.accumulate(lines, smooth)]
        ).all()
        assert set(ab.stats().launches - before) == {"cpu" if axis == 2 else device}


def test_a_total_that_may_stay_a_python_int_does_not_wrap(device):
    assert reduced(lambda t, x: t + 1 if x < 250 else t + x, np.zeros(300, np.uint8), 0) == 300


@pytest.mark.parametrize("function", [np.logical_and, lambda t, x: int(x > 0)])
def test_a_scan_keeps_its_first_element(device, function):
    scanned(function, np.array([7.5, -1, 2]))


@pytest.mark.parametrize(
    ("function", "data", "initial"),
    [
        (lambda t, x: (t[0] + x[0], t[1] * x[1]), (WITH_NANS, PLACES * 1e3), (0.0, 1.0)),
        (lambda t, x: (min(t[0], x), t[1] + x), np.array([-1, 0, 1, 1]) * 1e308, (np.inf, 0.0)),
        (lambda t, x: (t[0] * x, t[1] + 1), 2.0 ** np.array([900, 0, -900, -900]), (1.0, 0)),
    ],
)
def test_each_number_of_a_tuple_is_saved_from_overflow(device, function, data, initial):
    assert not is_in_order(reduced(function, data, initial))
    if isinstance(data, tuple):
        scanned(function, data)


def test_large_integers_are_not_rounded_for_an_infinite_start(device):
    times = 2**60 + INTS
    least, place = reduced(min, (times, PLACES), (math.inf, -1))
    assert (least.item(), place.item()) == (times.min(), times.argmin())
    assert not is_in_order(least)
    assert ab.reduce(lambda t, x: x if t < x < 0 else t, times, -math.inf).item() == -math.inf
    assert ab.reduce(lambda t, x: x, times, 1.0).item() == times[-1]


def test_no_elements(device):
    assert ab.reduce(lambda t, x: t / 2 + x, np.ones((2, 0)), 3, axis=1).tolist() == [3, 3]
    assert ab.reduce(lambda t, x: t + x * x, [], 3) == 3
    assert ab.scan(lambda t, x: t / 2 + x, np.ones((2, 0)), axis=1).shape == (2, 0)


def test_the_caller_may_say_that_it_is_associative(device):
    def product(a, b):
        return a * b % 1_000_003

    assert is_in_order(reduced(product, range(1, 500), 1))
    assert not is_in_order(reduced(product, range(1, 500), 1, associative=True))
    assert not is_in_order(scanned(product, range(1, 500), associative=True))


def test_an_error_that_depends_on_the_total_is_raised_if_python_raises_it(device):
    def withdraw(balance, amount):
        assert balance + amount >= 0, "overdrawn"
        return balance + amount

    reduced(withdraw, [9, -4, -4, 1] * 50, 0)
    with pytest.raises(AssertionError, match="overdrawn"):
        ab.reduce(withdraw, [5, 5, -11, 9] * 50, 0).numpy()
    ab.synchronize()


def expression(choose, depth):
    if depth == 0:
        return choose(["a", "b", "a", "b", "a", "b", "1", "3"])
    x, y = expression(choose, depth - 1), expression(choose, choose(range(depth)))
    test = f"{expression(choose, 0)} {choose(['<', '<=', '==', '>'])} {expression(choose, 0)}"
    operators = [f"({x} {op} {y})" for op in "++*-&|^"]
    return choose([*operators, f"min({x}, {y})", f"max({x}, {y})", f"({x} if {test} else {y})"])


@pytest.mark.parametrize("seed", range(4))
def test_random_functions(seed, tmp_path):
    """About half of these are regrouped."""
    choose = random.Random(seed).choice
    lambdas = [f"lambda a, b: {expression(choose, choose([1, 2]))},\n" for _ in range(15)]
    (tmp_path / "functions.py").write_text(f"functions = [\n{''.join(lambdas)}]")
    orders = set()
    with ab.on("cpu"):
        for text, function in zip(lambdas, runpy.run_path(tmp_path / "functions.py")["functions"]):
            print(text)
            orders.add(is_in_order(reduced(function, INTS % 7 - 2, np.int64(2))))
            scanned(function, INTS % 7 - 2)
    assert orders == {True, False}
