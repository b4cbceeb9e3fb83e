"""The Python between regions: its meaning, and that it does not keep looking for them in vain."""

from __future__ import annotations

import heapq
import sys
import weakref

import numpy as np
import pytest
from region_oracle import agree, no_warnings

import abreast as ab


def entries(function, *args):
    """How often a warm call asks a site."""
    function(*args)
    names = []
    sys.setprofile(lambda _, event, callee: event == "c_call" and names.append(callee.__name__))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return names.count("region")


def test_a_loop_that_enters_no_region_stops_asking():
    def push(x):
        heap = []
        for i in range(len(x)):
            distance = x[i] * 2
            heapq.heappush(heap, distance)
        return heap

    agree(push, lambda: [np.arange(50.0)[::-1]])
    fused = ab.fuse(push)
    assert 0 < entries(fused, np.ones(50)) == entries(fused, np.ones(500))


def test_a_loop_that_enters_one_keeps_asking(counted):
    def log(x):
        for i in range(50):
            x = x * 0.5 + i
            repr(i)
        return x

    assert np.array_equal(ab.fuse(log)(np.ones(3)), log(np.ones(3)))
    assert counted.launches == {"cpu": 50}


def test_a_run_with_nothing_to_gain_asks_once():
    def short(x, k):
        repr(x)
        return k + 1

    def long(x, k):
        repr(x)
        k = k * 2
        k = k * 3
        k = k * 4
        return k + 1

    agree(long, lambda: [np.ones(2), 5])
    assert entries(ab.fuse(long), np.ones(2), 5) == entries(ab.fuse(short), np.ones(2), 5)


@ab.fuse
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_a_recursion_on_numbers_is_called_as_it_is():
    assert fibonacci(10) == 55
    names = set()
    sys.setprofile(lambda frame, event, _: event == "call" and names.add(frame.f_code.co_name))
    try:
        fibonacci(5)
    finally:
        sys.setprofile(None)
    assert names == {"fibonacci"}
    assert "recursive" in ab.explain(fibonacci)


def test_a_loop_over_the_length_of_anything_compiles():
    def smooth(labels, x):
        for i in range(1, len(labels)):
            x[i] = 0.5 * x[i - 1] + 1

    agree(smooth, lambda: [dict.fromkeys(range(40)), np.zeros(40)], launches=True)


def test_lists_that_are_made_together_grow():
    def record(x):
        times, states = [0], []
        for i in range(5):
            x = x + 1
            times.append(i)
            states.append(x)
        return times, states

    agree(record, lambda: [np.zeros(3)])
    assert entries(ab.fuse(record), np.zeros(3)) <= 1


def test_a_variable_that_is_only_annotated():
    def scale(a, c, d):
        b: float  # noqa: F842
        repr(a)
        return c * 2 + 1

    agree(scale, lambda: [np.ones(2), np.ones(2), np.zeros(2)], launches=True)


def test_postponed_annotations_are_not_evaluated():
    def outer(a):
        def inner(x: Undefined) -> Undefined:  # noqa: F821
            return x + 1

        return inner(a) * 2

    agree(outer, lambda: [np.ones(2)], launches=True)


def test_a_variable_that_no_turn_has_bound():
    def last_large(x):
        for each in x:
            if each > 100:
                found = each
        return found

    agree(last_large, lambda: [np.arange(5.0)], raises=UnboundLocalError, launches=True)


def test_a_variable_that_is_not_read_again_lets_go():
    def is_freed(make):
        x = make()
        watch = weakref.ref(x)
        total = (x * 2).sum()
        x = None
        return total, watch() is None

    agree(is_freed, lambda: [lambda: np.ones(3)], launches=True)


def test_the_first_operand_of_or_is_tested_once():
    def overflowing(a):
        a += 1
        return (2**62 * int(a[5])) >> 62

    def either(a):
        first = a[:1]
        for _ in range(1):
            result = first or overflowing(a)
        return result

    agree(either, lambda: [np.arange(6.0)], launches=True)


def test_a_nested_target_is_unpacked_after_those_before_it():
    def unpack(x):
        for _ in range(1):
            x[0], (a, b) = 7.0, x
        return a, b

    agree(unpack, lambda: [np.zeros(2)], launches=True)


class Kind:
    pass


def test_identities_are_guarded():
    def choose(x, kind, other):
        return x + (1 if kind is float else 2 if kind is other else 3)

    for kinds in ((Kind, Kind), (float, Kind), (Kind, Exception), (Kind, type("Other", (), {}))):
        agree(choose, lambda kinds=kinds: [np.zeros(2), *kinds], launches=True)


def test_a_range_with_a_huge_step():
    def count(start, stop, step):
        turns = 0
        for _ in range(start, stop, step):
            turns += 1
        return turns

    agree(count, lambda: [0, 2**63 - 1, 2**60])


@pytest.mark.parametrize("exponent", [2, 2.0, 0.5, -1, 1, 0])
def test_an_exponent_that_is_an_argument_has_numpys_shortcuts(exponent):
    x = np.array([-np.inf, -0.0, 3.0, 1e200, *np.random.default_rng(0).random(5000)])
    with no_warnings():
        agree(lambda x, p: x**p, lambda: [x, exponent], launches=True)
        agree(lambda x, p: x ** abs(p), lambda: [x > 0.5, exponent])


def test_a_masked_product_of_complex_infinities():
    x, mask = np.array([complex(np.inf, 0), 2, 3]), np.array([True, False, False])
    with no_warnings():
        agree(lambda x, m: x[m].prod(), lambda: [x, mask], launches=True)


def test_where_with_one_argument():
    agree(lambda x: np.where(x > 2), lambda: [np.arange(6.0).reshape(2, 3)], launches=True)


def test_a_long_chain_of_values_that_are_each_used_twice():
    def logistic(x, rates):
        for rate in rates:
            x = rate * x * (1 - x)
        return x[x > 0.5]

    agree(logistic, lambda: [np.linspace(0, 1, 10), (3.7,) * 32], launches=True)


def test_a_comprehension_over_a_range_is_a_loop():
    def means(points, labels, k):
        found = np.array([points[labels == k].sum(axis=0) for k in range(k) if k != 1])
        return found, k, len([abs(k) for k in range(1, k)]) + k

    points, labels = np.arange(20.0).reshape(10, 2), np.arange(10) % 4
    agree(means, lambda: [points, labels, 4], launches=True)
    agree(means, lambda: [points, labels, 0])


def test_a_comprehension_that_fails_binds_nothing():
    def gather(x, n):
        result = None
        try:
            x += 1
            result = [x[i] for i in range(n)]
        except IndexError:
            return result, "failed"
        return result

    for n in (3, 9):
        agree(gather, lambda n=n: [np.zeros(4), n], launches=True)


def test_a_comprehensions_closures_keep_their_own_variable():
    def late(n):
        first = [lambda: i for i in range(n)]
        second = [abs(i) for i in range(n + 1)]
        return first[0](), second

    agree(late, lambda: [3], launches=True)


def test_new_defaults_and_new_code_are_seen():
    def first(x, k=1, *, j=0):
        return repr(x * k + j)

    def second(x, k=1, *, j=0):
        return str(x - k - j)

    fused, x = ab.fuse(first), np.ones(2)
    changes = {"__defaults__": (3,), "__kwdefaults__": {"j": 5}, "__code__": second.__code__}
    for name, value in changes.items():
        assert fused(x) == first(x)
        setattr(first, name, value)
        assert fused(x) == first(x)
