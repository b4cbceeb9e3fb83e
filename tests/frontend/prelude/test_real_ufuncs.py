"""NumPy's ufuncs on bools, integers and floats."""

import numpy as np
import pytest
from oracle import FLOATS, agrees, edges, in_python, on_device, pairs

from abreast.errors import UnsupportedError
from abreast.frontend.prelude import complex_ufuncs, real_ufuncs
from abreast.ir import ops

TESTS = (np.isnan, np.isinf, np.isfinite, np.logical_not)
LOGICAL = (np.logical_and, np.logical_or, np.logical_xor)
EXTREMES = (np.minimum, np.maximum, np.fmin, np.fmax)
EXACT = (np.square, np.conjugate, np.absolute, np.floor, np.ceil, np.trunc, *TESTS)


def together(unary, binary):
    return lambda a, b: (*[f(a) for f in unary], *[f(a, b) for f in binary], *np.divmod(a, b))


def test_bools(device):
    function = together((*EXACT, np.bitwise_count), (*LOGICAL, *EXTREMES, np.fmod))
    agrees(function, *pairs(edges(bool), edges(bool)))


@pytest.mark.parametrize("kind", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
def test_integers(device, kind):
    unary = (*EXACT, np.sign, np.bitwise_count, lambda x: np.reciprocal(x + (x == 0)))
    function = together(unary, (*LOGICAL, *EXTREMES, np.fmod, np.gcd, np.lcm))
    agrees(function, *pairs(edges(kind), edges(kind)))


@pytest.mark.parametrize("kind", FLOATS)
def test_floats(device, kind):
    unary = (*EXACT, np.sign, np.reciprocal, np.rint, np.signbit, np.spacing, np.fabs)
    unary += (np.degrees, np.rad2deg, np.radians, np.deg2rad)
    # Which of two zeros is the smaller depends on the loop that NumPy happens to take.
    extremes = tuple(lambda a, b, f=f: f(a, b) + 0.0 for f in EXTREMES)
    function = together(unary, (*LOGICAL, *extremes, np.heaviside, np.nextafter, np.fmod))
    agrees(function, *pairs(edges(kind), edges(kind)))


@pytest.mark.parametrize("kind", FLOATS)
def test_taking_floats_apart(device, kind):
    info = np.finfo(kind)
    values = np.append(edges(kind), [info.smallest_normal, 11 * info.smallest_subnormal])
    reach = info.maxexp - info.minexp + info.nmant
    shifts = [0, 1, 2, 3, info.maxexp, *(n - info.minexp for n in range(-1, info.nmant + 4))]
    shifts = np.array([*shifts, reach - 1, reach, reach + 1, 2**31, 2**63 - 1])

    def results(x, n):
        fraction, exponent = np.frexp(x)
        exponent = exponent if np.isfinite(x) else 0
        return np.ldexp(x, n), np.ldexp(x, np.int32(n)), fraction, exponent, *np.modf(x)

    agrees(results, *pairs(values, np.append(shifts, -shifts)))


@pytest.mark.parametrize("kind", FLOATS)
def test_rounded_functions(device, kind):
    def results(a, b):
        return np.logaddexp(a, b), np.logaddexp2(a, b), np.float_power(a, b)

    operands = pairs(edges(kind), edges(kind))
    for actual, expected in zip(on_device(results, *operands), in_python(results, *operands)):
        eps = np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=8 * eps, atol=2 * eps, strict=True)


def test_logical_functions_take_any_mixture(device):
    def results(x, n):
        return *[f(x, n) for f in LOGICAL], np.logical_and(n, 300), np.logical_or(0.5, n)

    agrees(results, *pairs(edges(np.float32), edges(np.uint8)))


def test_a_function_that_numpy_computes_in_float16_is_refused(device):
    with pytest.raises(UnsupportedError, match="float16"):
        on_device(lambda x: np.degrees(x), edges(np.int8))


def test_no_elementwise_ufunc_is_missing():
    ufuncs = {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}
    single_ops = {*ops.MATH, "sqrt", "rint", "fabs", "copysign", "invert", "equal", "not_equal"}
    single_ops |= {"add", "subtract", "multiply", "divide", "negative", "floor_divide", "remainder"}
    single_ops |= {"bitwise_and", "bitwise_or", "bitwise_xor", "less", "less_equal"}
    for ufunc in ufuncs - {np.isnat, np.greater, np.greater_equal}:
        name = ufunc.__name__
        assert name in single_ops or hasattr(real_ufuncs, name), name
        assert hasattr(complex_ufuncs, name) == any(loop[0] == "D" for loop in ufunc.types), name
