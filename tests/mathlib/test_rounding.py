"""The float64 results that programs take `floor` of, or compare for equality.

The expected values are the correctly rounded ones, so they do not depend on the host's C library.
"""

import math
from fractions import Fraction

import numpy as np
import pytest
from mpmath import mp

import abreast as ab


def rounded(function, *columns):
    with mp.workprec(200):
        return [float(function(*map(mp.mpf, row))) for row in zip(*columns, strict=True)]


def computed(function, *columns):
    return ab.map(function, *(np.array(column, np.float64) for column in columns)).tolist()


def test_logarithms_of_whole_powers_count_digits_as_python_does(device):
    pairs = [(b, float(b**k)) for b in range(2, 17) for k in range(1024) if b**k < 2**1024]
    bases, powers = zip(*pairs, strict=True)
    assert computed(lambda x: math.log(x), powers) == rounded(mp.log, powers)
    digits = computed(lambda x, b: math.floor(math.log(x) / math.log(b)), powers, bases)
    assert digits == [math.floor(math.log(x) / math.log(b)) for b, x in pairs]


def test_powers_of_ten_are_the_literals(device):
    exponents = range(-323, 309)
    literals = [float(f"1e{k}") for k in exponents]
    assert computed(lambda k: 10.0**k, exponents) == literals
    assert computed(lambda x: math.log10(x), literals) == rounded(mp.log10, literals)


@pytest.mark.parametrize("degree", [2, 3, 4])
def test_roots_of_whole_powers_are_correctly_rounded(device, degree):
    powers, exponents = [n**degree for n in range(1, 1001)], [1 / degree] * 1000
    assert computed(lambda x, y: x**y, powers, exponents) == rounded(mp.power, powers, exponents)


def test_familiar_constants(device):
    assert computed(lambda x: math.exp(x), [0, 1]) == [1, math.e]
    assert computed(lambda x: math.log(x), [1, math.e, 10]) == [0, 1, 2.302585092994046]


CONSTANT_POWERS = {2: lambda x: x**2, 3: lambda x: x**3, 4: lambda x: x**4}


@pytest.mark.parametrize("exponent", CONSTANT_POWERS)
def test_constant_powers_are_correctly_rounded(device, exponent):
    rng = np.random.default_rng(0)
    ranges = (-1022, 1023.99), (-1022, -1015), (1020, 1023.99), (-4, 4)
    x = np.concatenate([2 ** (rng.uniform(*ends, 200) / exponent) for ends in ranges])
    x *= rng.choice([-1, 1], len(x))
    expected = [float(Fraction(base) ** exponent) for base in x.tolist()]
    assert computed(CONSTANT_POWERS[exponent], x) == expected
    assert (ab.asarray(x) ** exponent).tolist() == expected


@pytest.mark.parametrize("exponent", CONSTANT_POWERS)
def test_constant_powers_overflow_and_vanish_with_their_signs(device, exponent):
    x = np.array([0, 5e-324, 1e-200, 1e-120, 1e103, 1e150, 1e200, 1e308, np.inf, np.nan])
    x = np.concatenate([x, -x])
    results = ab.map(CONSTANT_POWERS[exponent], x).numpy()
    with np.errstate(all="ignore"):
        expected = x**exponent
    np.testing.assert_array_equal(results, expected)
    np.testing.assert_array_equal(np.signbit(results[x == x]), np.signbit(expected[x == x]))
