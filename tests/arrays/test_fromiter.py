"""Generator expressions with `if`s and ragged clauses, against Python."""

import operator

import numpy as np
import pytest
from collectives import SEEDS, peak_memory, resident
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_same_bits

import abreast as ab

DS = [3, 0, -4, 0, 0, 5]


@pytest.mark.parametrize(
    "make",
    [
        lambda: (12 // d for d in DS if d),
        lambda: (d for d in DS if d if 12 % d),
        lambda: (DS[i] for i in range(99) if i < len(DS)),
        lambda: (d * k for d in DS if d for k in range(12 // d)),
        lambda: (i * j for i in range(70) for j in range(90) if (i + j) % 7 == 0),
        lambda: (i * j - k for i in range(70) if i % 3 for j in range(5) for k in b"abc"),
        lambda: (i - j * k for i in range(30) for j in range(i) for k in range(j, i, 2)),
    ],
)
def test_clauses_run_in_pythons_order(device, counted, make):
    assert_same_bits(ab.fromiter(make()), np.array(list(make())))
    assert counted.launches[device]


@settings(max_examples=15)
@given(st.integers(1, 3000), st.sampled_from([1, 3, 64, 200]), st.floats(0, 1), SEEDS)
def test_rows_of_any_lengths(device, rows, longest, density, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(-1, longest + 1, rows) * (rng.random(rows) < density**3)
    found = ab.fromiter((i, j) for i, n in enumerate(lengths) for j in range(n))
    expected = [(i, j) for i, n in enumerate(lengths) for j in range(n)]
    assert_same_bits(found, tuple(np.array(expected, int).reshape(-1, 2).T))


def test_nothing_may_be_left_after_any_clause(device):
    for n, least in [(0, 0), (9, 99), (1, 0), (9, 0)]:
        found = ab.fromiter(i / j for i in range(n) if i >= least for j in range(i) if j)
        expected = [i / j for i in range(n) if i >= least for j in range(i) if j]
        assert_same_bits(found, np.array(expected))


def test_errors_in_tests_lengths_and_elements(device):
    with pytest.raises(ZeroDivisionError):
        ab.fromiter(d for d in DS if 12 // d)
    with pytest.raises(ZeroDivisionError):
        ab.fromiter(k for d in DS for k in range(12 // d))
    with pytest.raises(ZeroDivisionError):
        ab.fromiter(12 // d for d in DS if d < 4).numpy()


def test_too_many_elements_are_refused():
    with pytest.raises(MemoryError, match="too large"):
        ab.fromiter(j for i in range(3) for j in range(i << 58))
    with pytest.raises(OverflowError):
        ab.fromiter(j for i in range(1, 5) for j in range(2**62 + i))


def test_a_later_change_to_the_source_is_not_seen(device):
    for length in (10, 70_000):
        xs = np.arange(length)
        odd = ab.fromiter(x for x in xs if x % 2)
        xs[:] = 0
        assert_same_bits(odd, np.arange(1, length, 2))


def test_positions_stay_on_the_device(remote, counted):
    xs = resident(np.arange(5000) % 9)
    counted.reset()
    ab.evaluate(found := ab.fromiter(x * k for x in xs if x > 4 for k in range(x)))
    assert (counted.bytes_to_device, counted.bytes_to_host) == (0, 16)
    assert found.tolist() == [x * k for x in xs if x > 4 for k in range(x)]


def test_a_ragged_clause_needs_no_list_of_its_own(device):
    def total():
        return ab.reduce(operator.add, (i ^ j for i in range(700) for j in range(i)), 0)

    assert peak_memory(total) < 700 * 699 // 2
    assert total().item() == sum(i ^ j for i in range(700) for j in range(i))
