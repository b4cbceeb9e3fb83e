"""Errors, signals and integers past 64 bits stop a region where they would stop Python."""

import signal
import threading
import warnings

import numpy as np
import pytest
from region_oracle import agree

import abreast as ab

# Errors come when Python's do.


def reads_and_then_writes(a, i, out):
    v = a[i + 1]
    out[:] = 0
    return v


def writes_and_then_reads(a, i, out):
    out += 1
    a[:] = a[i + 1]


def reads_for_nothing(a, i, out):
    a[i + 1]


def fails_in_a_loop(a, i, out):
    for k in range(len(a)):
        out[k] += 1
        a[k] = a[i[k] + 1]


FAILING = [reads_and_then_writes, writes_and_then_reads, reads_for_nothing, fails_in_a_loop]


def with_indices(size):
    return lambda: (np.arange(float(size)), np.arange(size), np.full(size, 7.0))


@pytest.mark.parametrize("function", FAILING)
def test_an_index_error_leaves_memory_as_python_does(function, size):
    agree(function, with_indices(size), raises=IndexError)


@pytest.mark.parametrize("function", FAILING)
def test_an_index_error_on_each_device(function, device):
    agree(function, with_indices(12), raises=IndexError)


@pytest.mark.parametrize("function", FAILING[:3])
def test_an_index_error_of_one_element(function, size):
    agree(function, lambda: (np.ones(size), size - 1, np.full(size, 7.0)), raises=IndexError)


@pytest.mark.parametrize(
    ("strictly", "error"),
    [
        (lambda: warnings.catch_warnings(action="error"), RuntimeWarning),
        (lambda: np.errstate(all="raise"), FloatingPointError),
    ],
)
def test_a_division_by_zero_raises_where_numpy_is_told_to(strictly, error, size):
    def inverse(x):
        return 1 / x

    fused = ab.fuse(inverse)
    assert fused(np.ones(size))[0] == 1
    with strictly():
        agree(inverse, lambda: (np.zeros(size),), raises=error)
        with pytest.raises(error, match="divide by zero"):
            fused(np.zeros(size))


def scalar_loop(steps, finished):
    state = 1
    for _ in range(steps):
        state = (state * 1103515245 + 12345) % 2147483647
    finished[0] = state + 1


def time_loop(steps, finished):
    u = np.ones((300, 300))
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    finished[0] = u[1, 1]


@pytest.fixture
def alarm():
    """Sets a handler, and a timer for it."""
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        pytest.skip("needs a timer's signal")
    before = signal.getsignal(signal.SIGALRM)

    def start(handler, *times):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *times)

    yield start
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize(("function", "steps"), [(scalar_loop, 10**10), (time_loop, 10**6)])
def test_ctrl_c_is_heard_in_a_long_loop(function, steps, alarm, counted):
    """A loop that is deaf ends in about half a minute, and then has marked itself finished."""
    fused, finished = ab.fuse(function), np.zeros(1)
    fused(3, np.zeros(1))
    with pytest.raises(KeyboardInterrupt):
        alarm(signal.default_int_handler, 0.1)
        fused(steps, finished)
    assert not finished[0]
    fused(3, finished)
    assert finished[0] and counted.launches


def test_a_loop_carries_on_after_a_signal_that_raises_nothing(alarm):
    def count(steps, turns):
        for k in range(steps):
            turns[k % 3] += 1

    fused, turns = ab.fuse(count), np.zeros(3, int)
    fused(3, turns.copy())
    alarm(lambda *_: None, 0.001, 0.001)
    fused(6_000_000, turns)
    assert turns.tolist() == [2_000_000] * 3


# Integers are Python's.


def factorials(n, digits):
    product = 1
    for k in range(1, n):
        digits[k] += 1
        product *= k
        digits[k] += product % 7
    return product


def fibonacci(n, digits):
    a, b = 0, 1
    while n:
        a, b, n = b, a + b, n - 1
        digits[n] += 1
    return a, b


def comes_back_down(n, digits):
    total = 0
    for k in range(n):
        total += (k << 60) * 5 // 2**61 + abs(-(2**63) + k % 2) % 10 + (-(2**63) + k) // -1 % 3
        digits[k] += total
    return total


@pytest.mark.parametrize("function", [factorials, fibonacci, comes_back_down])
@pytest.mark.parametrize("n", [5, 21, 22, 93, 120])
def test_an_integer_past_64_bits_carries_on(function, n):
    agree(function, lambda: (n, np.zeros(n, int)), launches=n == 5 and function is factorials)


def test_an_argument_past_64_bits():
    def halvings(n):
        count = 0
        while n:
            n //= 2
            count += 1
        return count

    fused = ab.fuse(halvings)
    assert [fused(2**bits) for bits in (3, 63, 64, 200, 3)] == [4, 64, 65, 201, 4]
