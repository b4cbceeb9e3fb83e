"""A structure is planned once, and its plan is right for any numbers and arrays."""

from unittest import mock

import numpy as np
from oracle import assert_same_bits

import abreast as ab
from abreast.arrays.planning import cached_plans

A, B = np.random.default_rng(0).integers(100, size=(2, 9))


def test_other_numbers_and_arrays_need_no_planning():
    def formula(a, b, gain):
        return (a[1:] * gain + b[:-1]).sum()

    with ab.on("cpu"), mock.patch.object(cached_plans, "roll", wraps=cached_plans.roll) as roll:
        for gain in range(3, 8):
            a, b = np.arange(10 * gain), np.arange(10 * gain) ** 2
            assert int(formula(ab.asarray(a), ab.asarray(b), gain)) == formula(a, b, gain)
    assert roll.call_count == 1


def test_what_was_the_same_may_differ_next_time(device):
    def formula(a, b, first, second):
        return a * first - b * second

    a, b = ab.asarray(A), ab.asarray(B)
    assert_same_bits(formula(a, a, 2, 2).numpy(), formula(A, A, 2, 2))
    assert_same_bits(formula(a, a, 2, 3).numpy(), formula(A, A, 2, 3))
    assert_same_bits(formula(a, b, 2, 2).numpy(), formula(A, B, 2, 2))


def test_a_loop_takes_its_numbers_afresh(device):
    """The first numbers equal the loop's count and the start of its table."""

    def loop(x, gain, addends):
        for addend in addends:
            x = x * gain + addend
        return x

    for gain, addends in [(3, [0, 1, 2]), (5, [7, 8, 9]), (5, [7, 7, 7]), (2, [4, 9, 4])]:
        found = loop(ab.asarray(A, np.int32), gain, addends).numpy()
        assert_same_bits(found, loop(A.astype(np.int32), gain, addends))
