"""Operators, builtins and methods on Python numbers that arrive at run time, against CPython."""

import itertools
import math
import operator
import random

import numpy as np
import pytest
from oracle import agrees, edges, on_device, pairs

import abreast as ab
from abreast.errors import UnsupportedError

INTS = edges(np.int64).tolist()
FLOATS = edges(np.float64).tolist()
COMPLEXES = edges(np.complex128).tolist()
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)


def over_lists(function, *lists):
    return ab.tabulate(lambda i: function(*[items[i] for items in lists]), len(lists[0]))


def representable(function, case):
    """Whether CPython gives an answer, and one whose integers fit in 64 bits."""
    try:
        result = function(*case)
    except (ArithmeticError, ValueError):
        return False
    results = result if isinstance(result, tuple) else (result,)
    return all(-(2**63) <= n < 2**63 for n in results if isinstance(n, int))


def agrees_on(function, cases):
    usable = [case for case in cases if representable(function, case)]
    agrees(function, *map(list, zip(*usable)), skeleton=over_lists)


def agrees_on_every(function, *lists):
    agrees_on(function, itertools.product(*lists))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a + b, -a, +a, abs(a)),
        lambda a, b: a - b,
        lambda a, b: a * b,
        lambda a, b: (a / b, a % b),
        lambda a, b: (a // b, *divmod(a, b)),
        lambda a, b: (a & b, a | b, a ^ b, ~a, not a, min(a, b), max(a, b), float(a), a < b),
    ],
)
def test_ints(device, function):
    agrees_on_every(function, INTS, INTS)


def test_int_shifts_and_powers(device):
    counts = [0, 1, 2, 3, 19, 39, 62, 63, 64, 200]
    agrees_on_every(lambda a, n: a << n, INTS, counts)
    agrees_on_every(lambda a, n: a >> n, INTS, counts)
    agrees_on_every(lambda a, n: pow(a, n), INTS, counts)


def test_large_ints_divide_with_one_rounding(device):
    draw = random.Random(0).getrandbits
    agrees_on(operator.truediv, [(draw(63), -1 - draw(n % 63 + 1)) for n in range(500)])


@pytest.mark.parametrize(("left", "right"), [(FLOATS, FLOATS), (INTS, [*FLOATS, 2.0**53, 2.0**63])])
def test_floats(device, left, right):
    def total(a, b):
        return a + b, a - b, a * b, -b, abs(b), *[compare(a, b) for compare in COMPARISONS]

    agrees_on_every(total, left, right)
    agrees_on_every(lambda a, b: (a / b, a // b, a % b, *divmod(a, b)), left, right)


def test_bools(device):
    def results(a, b):
        return a + b, a - b, a * b, a & b, a | b, a ^ b, -a, abs(a), a << b, a / 2, round(a)

    agrees_on_every(results, [False, True], [False, True])


def test_complex_numbers(device):
    def results(a, b):
        return a + b, a - b, a * b, a / b, -a, a == b, a != b, a.conjugate(), a.imag, bool(a)

    agrees_on_every(results, COMPLEXES, COMPLEXES)
    agrees_on_every(lambda z, n: (z**n, z**2, z**4), COMPLEXES, [0, 1, 2, 3, 7, 100, -1, -6])


@pytest.mark.parametrize(
    ("function", "cases", "error"),
    [
        (operator.add, [(2**63 - 1, 1), (-(2**63), -1)], OverflowError),
        (operator.sub, [(0, -(2**63))], OverflowError),
        (operator.mul, [(2**32, 2**31), (-1, -(2**63))], OverflowError),
        (operator.floordiv, [(-(2**63), -1)], OverflowError),
        (operator.lshift, [(1, 63), (3, 64)], OverflowError),
        (operator.lshift, [(1, -1)], ValueError),
        (operator.pow, [(2, 63), (2_097_152, 3), (1e200, 2.0), (1e200j, 2)], OverflowError),
        (operator.pow, [(0.0, -1.0), (0j, -1)], ZeroDivisionError),
        (abs, [(-(2**63),), (1.5e308 + 1.5e308j,)], OverflowError),
        (divmod, [(1, 0), (1.0, -0.0)], ZeroDivisionError),
        (operator.truediv, [(1, 0), (1j, 0j)], ZeroDivisionError),
        (pow, [(2, 3, 0), (2, -1, 4)], ValueError),
        (pow, [(2.0, 3, 5)], TypeError),
        (round, [(math.inf,), (1e19,), (2**63 - 1, -1)], OverflowError),
        (round, [(math.nan,)], ValueError),
        (round, [(0.1, 23), (0.1, -23)], UnsupportedError),
        (operator.index, [(1.0,)], TypeError),
    ],
)
def test_errors(device, function, cases, error):
    for case in cases:
        with pytest.raises(error):
            on_device(function, *([x] for x in case), skeleton=over_lists)


def test_modular_powers(device):
    draw = random.Random(1).getrandbits
    moduli = [1, -1, 2, 7, -9, 2**32 + 15, 2**61 - 1, 2**63 - 25, 2**63 - 1, -(2**63)]
    cases = [*itertools.product(INTS, [0, 1, 5, -1, -3, 2**63 - 1, -(2**63)], moduli)]
    cases += [(draw(63), draw(20), draw(n % 63 + 1)) for n in range(500)]
    agrees_on(lambda base, exponent, modulus: pow(base, exponent, mod=modulus), cases)


def test_round_to_a_whole_number(device):
    agrees_on_every(round, [*FLOATS, 0.49999999999999994, 2.0**52 + 1, -(2.0**63)])
    agrees(lambda x, n: (round(x), round(n)), np.float32([0.5, 1.5, -2.5]), np.int8([1, 2, -128]))


def test_round_a_float_to_places(device):
    rng = random.Random(2)
    cases = [*itertools.product([*FLOATS, 2.675, 0.125, 25.0, 35.0, 5e21], range(-22, 23))]
    for places in [*range(-22, 23)] * 40:
        digits = rng.getrandbits(rng.choice([3, 10, 30, 51, 52, 53, 54]))
        tie = float(f"{digits}.5e{-places}")
        cases += [(math.nextafter(tie, to), places) for to in (0, tie, math.inf)]
    agrees_on(round, cases)


def test_round_an_int_to_places(device):
    agrees_on_every(round, [*INTS, 5, 15, 25, -25, 251, 5 * 10**18], [3, 0, -1, -2, -18, -19, -20])


def test_methods(device):
    def of_python(n, x):
        return n.bit_length(), n.bit_count(), n.conjugate(), x.is_integer(), x.conjugate(), x.imag

    def of_numpy(n, x):
        return n.bit_count(), n.item(), n.is_integer(), x.item(), x.is_integer(), (x > 0).item()

    agrees_on_every(of_python, INTS, FLOATS)
    agrees(of_numpy, *pairs(edges(np.int8), edges(np.float32)))


def test_sum_rounds_as_this_python_does(device):
    rng = random.Random(3)
    items = [1e16, 1.0, -1e16, *(rng.uniform(-1, 1) * 10 ** rng.randrange(9) for _ in range(40))]
    items += [math.inf, 1.0]

    def sums(n):
        mixed = sum((1e16, 1.0, int(n), 1.0, np.float64(1), 1.0))
        return sum(items[:n], 0.0), sum(items[1 : n + 2], 2**53), sum(range(n)), mixed

    agrees(sums, np.arange(len(items) + 1))


def test_an_int_is_compared_exactly_with_a_large_literal(device):
    def results(n):
        return int(n) < 1e18, 1e16 == int(n), float(n) >= 10**16 + 1, int(n) > -math.inf

    agrees(results, np.array([0, 10**16, 10**16 + 1, 10**18 - 1, 10**18]))


def test_min_max_any_and_all(device):
    def results(a, b, c):
        keyed = min(a, b, c, key=abs), max((a, b, c), key=lambda x: -x)
        positive = min((x for x in (a, b, c) if x > 0), default=-1.0)
        return min(a, b), max(a, b), max(a, b, c), *keyed, positive, any((a, b)), all((a, b))

    values = [0.0, -0.0, 1.0, -1.0, math.nan]
    agrees_on_every(results, values, values, values)


def test_min_of_nothing_raises(device):
    with pytest.raises(ValueError, match="empty"):
        on_device(lambda n: min(range(n)), np.arange(3))


def test_operator_module(device):
    in_place = (operator.iadd, operator.isub, operator.imul, operator.ipow, operator.itruediv)
    in_place += (operator.ifloordiv, operator.imod, operator.iand, operator.ior, operator.ixor)
    in_place += (operator.ilshift, operator.irshift)

    def results(a, b):
        items = a, 2, b
        found = operator.contains(items, 3), operator.countOf(items, 2), operator.indexOf(items, b)
        others = operator.index(a), operator.is_(a, None), operator.call(max, a, b)
        return *[f(a, b) for f in in_place], *found, *others

    agrees(results, *pairs(np.int16([-3, 2, 3]), np.int16([1, 2, 5])))
