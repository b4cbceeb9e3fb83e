"""The math library against mpmath, and against C's special values as NumPy gives them."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import pytest
from mpmath import mp

import abreast as ab
from abreast import mathlib as library

pytestmark = pytest.mark.parametrize("kind", [np.float32, np.float64])

SAMPLES = 120  # From each range.
BINARY = {"arctan2", "fmod", "hypot", "power"}
MAX_ULPS = dict.fromkeys(library.__all__, 3) | {"fmod": 0, "cbrt": 0.6, "power": 1, "hypot": 1.3}
ALL_BUT_CORRECTLY_ROUNDED = {"exp", "log", "log2", "log10", "power"}  # In float64.


def exact_fmod(x, y):
    with mp.workprec(2200):
        return mp.sign(x) * mp.fmod(abs(x), abs(y))


def bounded(oracle: Callable, limit: float) -> Callable:
    """Spare mpmath the arguments past which a float result no longer changes."""
    return lambda x: oracle(min(max(x, -limit), limit))


ORACLES = {
    "arccos": mp.acos,
    "arccosh": mp.acosh,
    "arcsin": mp.asin,
    "arcsinh": mp.asinh,
    "arctan": mp.atan,
    "arctan2": mp.atan2,
    "arctanh": mp.atanh,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "cos": mp.cos,
    "cosh": bounded(mp.cosh, 2000),
    "erf": bounded(mp.erf, 30),
    "erfc": bounded(mp.erfc, 30),
    "exp": bounded(mp.exp, 2000),
    "exp2": bounded(lambda x: mp.power(2, x), 2000),
    "expm1": bounded(mp.expm1, 2000),
    "fmod": exact_fmod,
    "gamma": lambda x: mp.nan if mp.isnpint(x) else mp.gamma(x),
    "hypot": mp.hypot,
    "lgamma": lambda x: mp.inf if mp.isnpint(x) else mp.loggamma(x).real,
    "log": mp.log,
    "log10": mp.log10,
    "log1p": mp.log1p,
    "log2": lambda x: mp.log(x, 2),
    "power": mp.power,
    "sin": mp.sin,
    "sinh": bounded(mp.sinh, 2000),
    "tan": mp.tan,
    "tanh": bounded(mp.tanh, 2000),
}


def run(name, *arguments):
    return ab.map(getattr(library, name), *np.broadcast_arrays(*arguments)).numpy()


def assert_same(actual, expected):
    """Equal, with the same signs of zero. NaNs may differ in sign and payload."""
    expected = np.broadcast_to(np.asarray(expected, actual.dtype), actual.shape)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )


def special_values(kind):
    info = np.finfo(kind)
    values = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, info.max, np.inf, np.nan]
    return np.concatenate([np.array(values, kind), -np.array(values, kind)])


def any_floats(rng, kind):
    """Finite and not zero, with every exponent as likely as any other."""
    limit = np.array(np.inf, kind).view(f"u{np.dtype(kind).itemsize}")
    magnitudes = rng.integers(1, limit, SAMPLES, limit.dtype).view(kind)
    return magnitudes * rng.choice(np.array([-1, 1], kind), SAMPLES)


def unary_ranges(name, rng, kind):
    info = np.finfo(kind)
    yield any_floats(rng, kind)
    for reach in (1, 4, 30, 1.5 * math.log(info.max)):
        yield rng.uniform(-reach, reach, SAMPLES)
    yield 1 + rng.uniform(-1, 1, SAMPLES) * 2 ** rng.uniform(-info.nmant, 0, SAMPLES)
    yield rng.uniform(0, 2, SAMPLES // 4) * info.tiny
    # Either side of where exponentials overflow, turn subnormal and vanish.
    for edge in (info.max, info.tiny, info.smallest_subnormal):
        for logarithm in (math.log, math.log2):
            yield logarithm(edge) + rng.uniform(-1, 1, SAMPLES // 8)
    # The ends of the reduced intervals, where the terms of one word are largest.
    if name == "exp":
        yield (rng.integers(-99, 99, SAMPLES) + rng.uniform(0.45, 0.55, SAMPLES)) * math.log(2)
    if name in ("log", "log2", "log10"):
        yield 2 ** (rng.choice([-1, 1], SAMPLES) * rng.uniform(0.4, 0.55, SAMPLES))
    if name in ("sin", "cos", "tan"):
        yield np.rint(2 ** rng.uniform(0, info.nmant, 2 * SAMPLES)) * (np.pi / 2)
        # The floats that come closest to a multiple of pi/2.
        yield [16367173 * 2.0**72] if kind is np.float32 else [6381956970095103 * 2.0**797]


def binary_ranges(name, rng, kind):
    info = np.finfo(kind)
    for reach in (4, float(info.max), 4 * float(info.tiny)):
        yield reach * rng.uniform(-1, 1, (2, SAMPLES))
    if name != "power":
        yield any_floats(rng, kind), any_floats(rng, kind)
        return
    yield rng.uniform(-9, 9, SAMPLES), rng.integers(-40, 40, SAMPLES)
    # Results from the whole range, which magnify the logarithm's error most for bases near sqrt(2).
    near_one, near_root = rng.uniform(0.999, 1.001, SAMPLES), rng.uniform(1.4, 1.43, SAMPLES)
    for base in (abs(any_floats(rng, kind)), near_one, near_root):
        exponents = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, SAMPLES)
        yield base, exponents / np.log2(base)


@cache
def cases(name, kind):
    """One row for each argument, and the true results."""
    rng = np.random.default_rng(0)
    if name in BINARY:
        arguments = np.hstack([np.array(pair) for pair in binary_ranges(name, rng, kind)])
    else:
        arguments = np.hstack(list(unary_ranges(name, rng, kind)))[None]
    arguments = arguments.astype(kind)
    if name == "lgamma":  # Its zeros below -2 have a test of their own.
        arguments = arguments[:, (arguments[0] > -2) | (arguments[0] < -11)]
    with mp.workprec(120):
        return arguments, [ORACLES[name](*map(mp.mpf, row)) for row in arguments.T.tolist()]


def ulps(result, true):
    """The error in units of the true result's last place."""
    info = np.finfo(result.dtype)
    if isinstance(true, mp.mpc) or mp.isnan(true):
        return 0 if np.isnan(result) else math.inf
    if abs(true) >= mp.ldexp(1, info.maxexp):
        return 0 if result == math.inf * int(mp.sign(true)) else math.inf
    if not np.isfinite(result):
        return math.inf
    exponent = max(mp.frexp(true)[1] - 1, info.minexp) if true else info.minexp
    return float(mp.ldexp(abs(float(result) - true), info.nmant - exponent))


@pytest.mark.parametrize("name", library.__all__)
def test_error_is_within_bounds(device, name, kind):
    arguments, truths = cases(name, kind)
    results = run(name, *arguments)
    assert results.dtype == kind
    errors = list(map(ulps, results, truths))
    bound = 0.52 if kind is np.float64 and name in ALL_BUT_CORRECTLY_ROUNDED else MAX_ULPS[name]
    assert max(errors) <= bound, arguments[:, np.argmax(errors)]


@pytest.mark.parametrize("name", library.__all__)
def test_same_bits_as_the_cpu(device, name, kind):
    arguments, _ = cases(name, kind)
    with ab.on("cpu"):
        expected = run(name, *arguments)
    assert_same(run(name, *arguments), expected)


@pytest.mark.parametrize("name", library.__all__)
def test_same_bits_as_plain_python(device, name, kind):
    arguments = cases(name, kind)[0][:, ::20].copy()
    with np.errstate(all="ignore"):
        expected = list(map(getattr(library, name), *arguments))
    assert_same(run(name, *arguments), expected)


@pytest.mark.parametrize("name", [name for name in library.__all__ if hasattr(np, name)])
def test_special_values_are_those_of_c(device, name, kind):
    values = special_values(kind)
    arguments = [grid.ravel() for grid in np.meshgrid(*[values] * (2 if name in BINARY else 1))]
    results = run(name, *arguments)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*(a.astype(np.float64) for a in arguments)).astype(kind)
    is_special = ~np.isfinite(expected) | (expected == 0)
    for argument in arguments:
        is_special |= ~np.isfinite(argument) | (argument == 0)
    assert_same(results[is_special], expected[is_special])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("erf", [0.0, -0.0, 1, -1, np.nan]),
        ("erfc", [1, 1, 0.0, 2, np.nan]),
        ("gamma", [np.inf, -np.inf, np.inf, np.nan, np.nan]),
        ("lgamma", [np.inf, np.inf, np.inf, np.inf, np.nan]),
    ],
)
def test_special_values_that_numpy_lacks(device, name, expected, kind):
    assert_same(run(name, np.array([0.0, -0.0, np.inf, -np.inf, np.nan], kind)), expected)


def test_powers_of_two_are_exact(device, kind):
    info = np.finfo(kind)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(kind(1), n)
    assert_same(run("exp2", n.astype(kind)), powers)
    assert_same(run("power", np.full_like(powers, 2), n.astype(kind)), powers)
    assert_same(run("log2", powers), n)


def test_powers_of_ten_have_whole_logarithms(device, kind):
    reach = -np.finfo(kind).minexp * 3 // 10
    n = range(-reach, reach + 1)
    assert_same(run("log10", np.array([f"1e{i}" for i in n], kind)), n)


def test_powers_that_are_floats_are_exact(device, kind):
    whole = [(x, n) for x in range(-30, 31) for n in range(30)]
    whole = [(x, n) for x, n in whole if abs(x**n) < 2**127 and int(kind(x**n)) == x**n]
    assert_same(run("power", *np.array(whole, kind).T.copy()), [float(x**n) for x, n in whole])
    x = any_floats(np.random.default_rng(0), kind)
    assert_same(run("power", x, np.ones_like(x)), x)
    roots = np.arange(200, dtype=kind)
    assert_same(run("power", roots**2, np.full_like(roots, 0.5)), roots)


def test_whole_roots_are_exact(device, kind):
    n = np.arange(-256, 257, dtype=kind)
    assert_same(run("cbrt", n * n * n), n)
    assert_same(run("hypot", 3 * n, 4 * n), 5 * abs(n))


def test_hypot_is_symmetric(device, kind):
    (x, y), _ = cases("hypot", kind)
    assert_same(run("hypot", x, y), run("hypot", y, -x))


def test_factorials_that_are_floats_are_exact(device, kind):
    n = range(14 if kind is np.float32 else 23)
    assert_same(run("gamma", np.array(n, kind) + 1), [float(math.factorial(i)) for i in n])
    assert_same(run("lgamma", np.array([1, 2], kind)), 0.0)


def test_familiar_angles_are_exact(device, kind):
    assert_same(run("sin", np.array([-np.pi / 2, np.pi / 2], kind)), [-1, 1])
    assert_same(run("cos", np.array([0, np.pi, 2 * np.pi], kind)), [1, -1, 1])
    assert_same(run("arcsin", np.array([-1, 1], kind)), [-np.pi / 2, np.pi / 2])
    assert_same(run("arccos", np.array([-1, 0, 1], kind)), [np.pi, np.pi / 2, 0])
    assert_same(run("arctan", np.array([1], kind)), np.pi / 4)


def test_sine_never_passes_one(device, kind):
    """For float32, these are all the reduced angles at which it comes near."""
    crest = kind(np.pi / 2)
    assert run("sin", crest + np.arange(-6000, 6000, dtype=kind) * np.spacing(crest)).max() == 1


def test_erf_reaches_one_and_stays_there(device, kind):
    x = np.linspace(3, 8, 1000, dtype=kind)
    results = run("erf", x)
    assert results.max() == 1
    assert_same(results[x >= (4 if kind is np.float32 else 6)], 1)


def test_lgamma_has_a_small_absolute_error_near_its_negative_zeros(device, kind):
    x = np.random.default_rng(0).uniform(-11, -2, 4 * SAMPLES).astype(kind)
    with mp.workprec(120):
        for argument, result in zip(x.tolist(), run("lgamma", x).tolist()):
            true = ORACLES["lgamma"](argument)
            assert abs(result - true) <= float(np.finfo(kind).eps) * max(abs(true), 0.125)
