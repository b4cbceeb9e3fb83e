"""NumPy's ufuncs on complex numbers, and `cmath`."""

import cmath

import numpy as np
import pytest
from oracle import COMPLEXES, agrees, edges, in_python, on_device, pairs

FAMILIES = {
    "exponential": (np.sqrt, np.exp, np.log, np.log2, np.log10, np.absolute, np.sign),
    "trigonometric": (np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh),
    "inverse": (np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh),
}


def grid(kind, sizes):
    """Every combination of real and imaginary part, of either sign."""
    parts = np.array([*sizes, *(-size for size in sizes)], np.finfo(kind).dtype)
    return np.stack(pairs(parts, parts), axis=1).view(kind).ravel()


def awkward(kind):
    """Points on and beside the cuts and poles, and where an intermediate result could overflow."""
    info = np.finfo(kind)
    small = [0.0, info.smallest_subnormal, info.smallest_normal, info.eps**2, info.eps, 1e-3]
    near_one = [0.6, 0.8, 1 - info.epsneg, 1.0, 1 + info.eps, np.pi / 2, 2.0, np.pi]
    limit = np.log(info.max)
    large = [20.0, 40.0, limit + 0.2, limit + 0.9, 1.9 * limit, 0.9 / info.eps, 2 / info.eps]
    return grid(kind, [*small, *near_one, *large, info.max**0.6, info.max, np.inf, np.nan])


def scattered(kind, count, spread):
    rng = np.random.default_rng(count)
    sizes = 10 ** rng.uniform(-spread, spread, count)
    return (sizes * np.exp(1j * rng.uniform(-np.pi, np.pi, count))).astype(kind)


def assert_near(actual, expected, ulps, name=""):
    """Each part is close, measured by the larger finite part, or is the same infinity or NaN."""
    assert actual.dtype == expected.dtype
    info = np.finfo(expected.dtype)
    actual, expected = (np.stack([z.real, z.imag]) for z in (actual, expected))
    size = np.nan_to_num(abs(expected), posinf=0).max(axis=0)
    with np.errstate(all="ignore"):
        near = abs(actual - expected) <= ulps * (info.eps * size + info.smallest_subnormal)
    near |= (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    # Beside a NaN, the C standard leaves the sign of an infinity or a zero open.
    near |= np.isnan(expected).any(axis=0) & (abs(actual) == abs(expected))
    assert near.all(), (name, np.flatnonzero(~near.all(axis=0)))


def test_exact_functions(device):
    unary = (np.negative, np.positive, np.conjugate, np.reciprocal, np.rint, np.logical_not)
    unary += (np.isnan, np.isinf, np.isfinite)
    binary = (np.divide, np.equal, np.not_equal, np.less, np.less_equal, np.greater)
    binary += (np.greater_equal, np.minimum, np.maximum, np.fmin, np.fmax, np.logical_xor)
    values = grid(np.complex64, [0.0, 0.7, 2.5, np.inf, np.nan])
    agrees(
        lambda a, b: (*[f(a) for f in unary], *[f(a, b) for f in binary]), *pairs(values, values)
    )


@pytest.mark.parametrize("kind", COMPLEXES)
@pytest.mark.parametrize("family", FAMILIES)
def test_transcendental_functions(device, kind, family):
    functions = FAMILIES[family]
    points = np.append(awkward(kind), scattered(kind, 2000, 2))
    results = on_device(lambda z: tuple(f(z) for f in functions), points)
    for function, actual in zip(functions, results):
        with np.errstate(all="ignore"):
            expected = function(points)
        assert_near(actual, expected, 6, function.__name__)
        for part in (np.real, np.imag):
            zeros = np.isfinite(points) & (part(expected) == 0) & (part(actual) == 0)
            assert (np.signbit(part(actual)) == np.signbit(part(expected)))[zeros].all(), function


@pytest.mark.parametrize("kind", COMPLEXES)
def test_functions_that_numpy_composes(device, kind):
    points = np.append(scattered(kind, 1000, 1), scattered(kind, 100, 0) * kind(1e-12))
    exp2, expm1, log1p, square = on_device(
        lambda z: (np.exp2(z), np.expm1(z), np.log1p(z), np.square(z)), points
    )
    assert_near(exp2, np.exp2(points), 6)
    assert_near(expm1, np.expm1(points), 16)
    assert_near(square, np.square(points), 2)
    # NumPy's own log1p loses every digit near zero.
    wide = points.astype(np.complex128)
    accurate = np.where(abs(wide) < 1e-9, wide - wide * wide / 2, 2 * np.arctanh(wide / (2 + wide)))
    assert_near(log1p, accurate.astype(kind), 16)


@pytest.mark.parametrize("kind", COMPLEXES)
def test_powers(device, kind):
    def power(z, w):
        return z**w

    gaussian = grid(kind, [0.0, 1.0, 2.0])
    agrees(power, *pairs(gaussian, np.array([0, 1, 2, 3, 4, 7, 12, -1, -2, -5], kind)))
    operands = pairs(edges(kind), np.array([0.5, -0.5, 1j, 1.5 - 0.5j], kind))
    assert_near(on_device(power, *operands), in_python(power, *operands), 8)


def test_cmath(device):
    functions = (cmath.sqrt, cmath.exp, cmath.log, cmath.log10, cmath.sin, cmath.cos, cmath.tan)
    functions += (cmath.sinh, cmath.cosh, cmath.tanh, cmath.asin, cmath.acos, cmath.atan)
    functions += (cmath.asinh, cmath.acosh, cmath.atanh, cmath.phase)

    def results(point):
        z = complex(point)
        others = cmath.log(z, 3), cmath.rect(*cmath.polar(z)), cmath.sqrt(z.real)
        return *[f(z) for f in functions], *others

    points = np.append(scattered(np.complex128, 200, 1), [complex(-2, 0.0), complex(-2, -0.0)])
    for actual, expected in zip(on_device(results, points), in_python(results, points)):
        assert_near(actual, expected, 8)


def test_cmath_predicates(device):
    def results(a, b):
        return cmath.isnan(a), cmath.isinf(a), cmath.isfinite(a), cmath.isclose(a, b, rel_tol=0.1)

    values = grid(np.complex128, [1.0, 1.1, np.inf, np.nan])
    agrees(results, *pairs(values, values))
