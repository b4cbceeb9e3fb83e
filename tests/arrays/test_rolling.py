"""Python loops that become loops of a kernel, or that replay one plan."""

import operator
import re
import tracemalloc

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab
from abreast.arrays.running import backlog

A, B = np.random.default_rng(0).random((2, 5))
SERIES = np.random.default_rng(1).random((40, 5))


def nested(a, b, series, n):
    for _ in range(n):
        for _ in range(n + 1):
            a = a + b
        b = b + 1
    return a


def logistic(x, _, series, n):
    for _ in range(n):
        x = 3.7 * x * (1 - x)
    return x


def changing_scalars(a, b, series, n):
    for i in range(1, n + 1):
        for j in range(3):
            a = a * (1 / (i + j)) + b * -(0.0 + j) + i
    return a


def triangular(a, b, series, n):
    for i in range(n):
        for _ in range(i + 2):
            a = a * 0.5 + b
        b = b - a
    return a + b


def fibonacci(a, b, series, n):
    for _ in range(n + 1):
        a, b = b, a + b
    return b - a


def smoothing(level, _, series, n):
    for t in range(n):
        level = 0.3 * series[t] + 0.7 * level
    return level


def in_place(a, b, series, n):
    a = a.copy()
    for _ in range(n):
        a *= b
        a += np.sqrt(b + 1)
    return a


def helper_twice(a, b, series, n):
    def halved(x):
        return x / 2

    for _ in range(n):
        a = halved(a + 1) + halved(a * b)
    return a


def outcome(function, n, wrap=ab.asarray):
    return np.asarray(function(wrap(A), wrap(B), wrap(SERIES), n))


ROLLED = [nested, logistic, changing_scalars, triangular, fibonacci, smoothing, in_place]


@pytest.mark.parametrize("function", [*ROLLED, helper_twice])
def test_a_loop_is_one_kernel_for_any_trip_count(device, counted, function):
    for n in (2, 3, 11):
        counted.reset()
        assert_same_bits(outcome(function, n), outcome(function, n, np.array))
        assert counted.launches == {device: 1}
        assert n == 2 or not counted.compiles


def neighbours(v, _, series, n):
    v = series.reshape(-1) * 1
    for _ in range(n):
        v = np.maximum(0.4 * v[1:] + 0.6 * v[:-1], 0.3)
    return v


def totals(x, _, series, n):
    for _ in range(n):
        x = x * x / ab.reduce(max, x, 0.0)
    return x


def accumulated(a, b, series, n):
    for _ in range(n):
        b = b[::-1] * 0.5 + b
        a = a + b
    return a


@pytest.mark.parametrize("function", [neighbours, totals, accumulated])
def test_steps_that_need_each_other_replay_a_plan(device, counted, function):
    for n in (6, 7, 19):
        expected = outcome(function, n, np.array)
        counted.reset()
        assert_same_bits(outcome(function, n), expected)
        is_rolled = function is accumulated and device == "cpu"
        assert counted.launches[device] == 1 if is_rolled else counted.launches[device] >= n - 2
        assert n == 6 or not counted.compiles


def test_explain_shows_both_loops(counted):
    text = ab.explain(nested(ab.asarray(A), ab.asarray(B), None, 2))
    assert re.search(r"loop of 2 .*\n +loop of 3 .*\n.*a = a \+ b\n.*b = b \+ 1", text), text
    assert not counted.launches


def test_fresh_draws_are_made_in_the_loop(device, counted):
    def walk(read):
        rng, x = ab.random.default_rng(3), ab.asarray(A)
        for _ in range(6):
            x = read(x * np.exp(0.1 * rng.standard_normal(5)))
        return x.numpy()

    rolled = walk(lambda x: x)
    assert counted.launches == {device: 1}
    assert_same_bits(rolled, walk(lambda x: ab.asarray(x.numpy())))


def test_a_value_from_the_middle_of_a_loop(device):
    def run(a, b, series, n):
        for i in range(n):
            a = a * 0.5 + b
            kept = a if i == 6 else b if i < 6 else kept  # noqa: F821
        return a - kept

    assert_same_bits(outcome(run, 20), outcome(run, 20, np.array))


def test_an_error_in_a_late_turn_is_raised(device):
    index = ab.asarray([0])
    for _ in range(5):
        index = ab.map(lambda i: (1, 2, 3)[i], index)
    with pytest.raises(IndexError):
        index.numpy()


def test_a_loop_with_no_read_takes_bounded_memory(monkeypatch, counted):
    monkeypatch.setattr(backlog, "_MAX_AGE", 1024)

    def peak(n):
        tracemalloc.start()
        a, total = ab.asarray(A), ab.asarray(B)
        for i in range(n):
            a = a + i
            total = total - a
        found, most = total.numpy(), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        np.testing.assert_allclose(found, B - n * A - (n - 1) * n * (n + 1) / 6)
        return most

    peak(1500)
    counted.reset()
    assert peak(6007) < 1.5 * peak(1500)
    assert not counted.compiles and counted.launches["cpu"] < 20


@pytest.mark.parametrize("keep", ["sum", "element", "running total"])
def test_what_a_loop_keeps_does_not_hold_every_step(monkeypatch, keep):
    monkeypatch.setattr(backlog, "_MAX_AGE", 256)
    start, most = ab.stats().host_bytes, 0
    u, kept = ab.asarray(np.ones(2**17)), [0]
    for _ in range(60):
        u = u[::-1] * 0.5 + u
        if keep == "running total":
            kept[0] = kept[0] + u
        else:
            kept.append(ab.reduce(operator.add, u, 0.0) if keep == "sum" else u[3] * 2)
        most = max(most, ab.stats().host_bytes - start)
    ab.evaluate(u)
    assert max(most, ab.stats().host_bytes - start) <= 10 * u.nbytes
    expected = {"sum": 2**17 * 1.5**60, "element": 2 * 1.5**60}.get(keep, 3 * (1.5**60 - 1))
    np.testing.assert_allclose(kept[-1], expected)


def test_a_loop_tells_the_zeros_apart():
    total = ab.zeros(5)
    for zero in (0.0, -0.0, -0.0, 0.0):
        total = total + ab.copysign(ab.ones(5), zero)
    assert total.tolist() == [0] * 5


def test_a_loop_that_is_read_twice_is_rolled_both_times(counted):
    x = ab.asarray(np.arange(9.0))
    for _ in range(50):
        x = x * 0.5 + 1
    assert float(x.min()) <= float(x.max()) and counted.launches.total() <= 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_short_recurrence_has_numpys_bits_at_any_length(device, counted, dtype):
    for size in 1, 63, 127, 128, 129, 700:
        lazy = ab.asarray(x := np.linspace(0.1, 0.9, size, dtype=dtype))
        for _ in range(12):
            x, lazy = (3.5 * each * (1 - each) for each in (x, lazy))
        assert lazy.tolist() == x.tolist()
    assert counted.launches[device] == 6
