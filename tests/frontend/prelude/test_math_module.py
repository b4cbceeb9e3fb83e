"""The `math` module: CPython's types and errors, and its values but for the last bits."""

import cmath
import math
import sys

import numpy as np
import pytest
from oracle import FLOATS, agrees, edges, in_python, on_device, pairs

import abreast as ab
from abreast.errors import UnsupportedError

UNARY = tuple(
    getattr(math, name)
    for names in (
        "sqrt cbrt exp exp2 expm1 log log2 log10 log1p erf erfc gamma lgamma",
        "sin cos tan asin acos atan sinh cosh tanh asinh atanh",
    )
    for name in names.split()
)


def assert_close(function, *arrays, skeleton=ab.map):
    results = on_device(function, *arrays, skeleton=skeleton)
    for actual, expected in zip(results, in_python(function, *arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-15, atol=1e-323, strict=True)


def test_each_name_has_its_meaning(device):
    def results(x):
        binary = math.atan2(x, -2), math.pow(x, 1.7), math.log(x, 3)
        return *[f(x) for f in UNARY], math.acosh(x + 1), *binary

    assert_close(results, np.array([0.1, 0.3, 0.5]))


def test_the_results_are_pythons_floats(device):
    def results(x, n):
        plain = math.sqrt(x), math.atan2(x, 1), math.hypot(x, 1, 2.0), math.modf(x)[0], math.exp(x)
        weak = math.sqrt(n) * x, math.pow(n, 2) * x, math.fmod(x, np.float64(2)) * x
        return *plain, *weak, math.floor(x) + n, math.isnan(x) + True, cmath.sqrt(-x)

    arrays = np.float32([100]), np.uint8([2])
    for actual, expected in zip(on_device(results, *arrays), in_python(results, *arrays)):
        np.testing.assert_allclose(actual, expected, rtol=2e-15, strict=True)


LIMITS = np.array([709.782712893384, 710.4758600739439, 1024, 171.7, 1, 0.5, 0, np.inf])
LIMITS = np.concatenate([LIMITS, np.nextafter(LIMITS, 0), np.nextafter(LIMITS, np.inf), [np.nan]])
PARTS = np.array([0, 1, -1, 2, 800, np.inf, -np.inf, np.nan])
COMPLEX = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh phase"
GROUPS = {
    "unary": ((*UNARY, math.acosh), (np.concatenate([LIMITS, -LIMITS]),)),
    "binary": ((math.pow, math.log, math.fmod, math.remainder, math.hypot), pairs(PARTS, PARTS)),
    "complex": (
        tuple(getattr(cmath, name) for name in COMPLEX.split()),
        (np.array([*map(complex, *pairs(PARTS, PARTS))]),),
    ),
}


@pytest.mark.parametrize("group", GROUPS)
def test_errors_are_cpythons(device, group):
    functions, arrays = GROUPS[group]

    def chosen(which, *args):
        for position, function in enumerate(functions):
            if position == which:
                function(*args)
        return 0

    def error_of(compute, *args):
        try:
            compute(*args)
        except (ArithmeticError, ValueError) as error:
            return type(error)

    for which, function in enumerate(functions):
        errors = [error_of(function, *args) for args in zip(*arrays)]
        passes = np.equal(errors, None)
        on_device(chosen, which, *(array[passes] for array in arrays))
        for i in np.flatnonzero(~passes):
            result = ab.map(chosen, which, *(array[i : i + 1] for array in arrays))
            assert error_of(result.numpy) is errors[i], (function, *(x[i] for x in arrays))


def test_exact_functions(device):
    def results(x, y):
        single = math.fabs(x), math.ulp(x), math.degrees(x), math.radians(x)
        tests = math.isnan(x), math.isinf(x), math.isfinite(x), math.isclose(x, y)
        tests += math.isclose(x, y, rel_tol=0.5), math.isclose(x, y, rel_tol=0, abs_tol=1)
        parts = *math.modf(x), *math.frexp(x), math.ldexp(x, -1030)
        rests = (math.fmod(x, y), math.remainder(x, y)) if y and not math.isinf(x) else (0.0, 0.0)
        return *single, *tests, *parts, *rests, math.copysign(x, y), math.nextafter(x, y)

    agrees(results, *pairs(edges(np.float64), edges(np.float64)))


@pytest.mark.parametrize("kind", [*FLOATS, np.int64])
def test_rounding_gives_python_ints(device, kind):
    values = edges(kind)
    values = values[abs(values) < 2**63] if kind in FLOATS else values

    def results(x):
        x = x.item() if isinstance(x, np.integer) else x
        return math.floor(x), math.ceil(x), math.trunc(x.item() if kind is np.float32 else x)

    agrees(results, values)


def test_norms(device):
    def results(x, y):
        distance = math.dist((x, y, 1), (y, 0.5, 1))
        return math.hypot(x, y), math.hypot(x, y, x), math.hypot(x), math.hypot(), distance

    values = np.append(edges(np.float64), [1e-200, 1e200, 1e-160])
    assert_close(results, *pairs(values, values))


def test_functions_of_rows(device):
    def results(row):
        return math.dist(row, row[::-1]), math.prod(row), math.prod(row[:3], start=2)

    matrix = np.random.default_rng(0).uniform(0.5, 2, (5, 1000))
    assert_close(results, matrix, skeleton=ab.map_rows)


def test_divisors_and_roots(device):
    def results(a, b):
        a, b = int(a), int(b)
        multiple = math.lcm(a % 2**31, b % -(2**31), 2)
        return math.gcd(a, b), math.gcd(a, b, 6), math.gcd(), multiple, math.isqrt(abs(a))

    squares = [root**2 + step for root in (2**26 + 1, 94906267, 3037000499) for step in (-1, 0, 1)]
    values = np.append(edges(np.int64)[1:], squares)
    agrees(results, *pairs(values, values))
    agrees(lambda n: math.isqrt(n), edges(np.uint64))


def test_counting(device):
    def results(n, k):
        return math.comb(n, k), math.perm(n, k % 11), math.perm(k % 21), math.factorial(n % 21)

    agrees(results, *pairs(np.arange(67), np.arange(69)))
    agrees(lambda n, k: math.comb(n, k), np.array([2**32, 2**62, 2**62]), np.array([2, 1, 2**62]))


@pytest.mark.parametrize(
    ("function", "operands", "error"),
    [
        (math.floor, [math.nan], ValueError),
        (math.floor, [math.inf], OverflowError),
        (math.floor, [1e19], OverflowError),
        (math.gcd, [-(2**63), 0], OverflowError),
        (math.gcd, [1.0, 2], TypeError),
        (math.lcm, [2**32, 2**32 - 1], OverflowError),
        (math.isqrt, [-1], ValueError),
        (math.factorial, [21], OverflowError),
        (math.factorial, [2**62], OverflowError),
        (math.factorial, [-1], ValueError),
        (math.comb, [67, 33], OverflowError),
        (math.comb, [3, -1], ValueError),
        (math.perm, [30, 20], OverflowError),
        (math.sqrt, [1j], TypeError),
        (lambda x: math.isclose(x, x, rel_tol=x), [-1.0], ValueError),
        (lambda x: math.dist((x, x), (x,)), [1.0], ValueError),
        (lambda x: math.fsum((x, x)), [1.0], UnsupportedError),
    ],
)
def test_errors(device, function, operands, error):
    with pytest.raises(error):
        on_device(function, *(np.array([x]) for x in operands))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="math.sumprod is new in Python 3.12")
def test_sumprod(device):
    rng = np.random.default_rng(1)
    typed = rng.standard_normal(60) * 10.0 ** rng.integers(-8, 8, 60)
    p, q = typed.tolist(), [*rng.standard_normal(59).tolist(), math.inf]

    def results(n):
        exact = math.sumprod(range(n), range(n)), math.sumprod((0.1, 2), (10.0, n.item()))
        return math.sumprod(p[:n], q[:n]), math.sumprod(typed[:n], q[:n]), *exact

    agrees(results, np.arange(1, 61))


@pytest.mark.skipif(sys.version_info < (3, 13), reason="math.fma is new in Python 3.13")
def test_fma(device):
    agrees(lambda x: math.fma(x, 10, -1), np.array([0.1, 0.3]))
