"""Python's operators and NumPy's casts on typed operands, against NumPy's scalars."""

import operator

import numpy as np
import pytest
from oracle import COMPLEXES, DTYPES, FLOATS, INTEGERS, agrees, edges, on_device, pairs

COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)
DIVISIONS = (operator.floordiv, operator.mod)
BITWISE = (operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift)
BINARY = (*COMPARISONS, *ARITHMETIC, *DIVISIONS, *BITWISE)
UNARY = (operator.neg, operator.pos, operator.inv, operator.not_, bool)


def defined(functions, *operands):
    """Those of the functions that NumPy has for such operands."""

    def works(function):
        try:
            with np.errstate(all="ignore"):
                function(*operands)
        except TypeError:
            return False
        return True

    return tuple(filter(works, functions))


@pytest.mark.parametrize("kind", DTYPES)
def test_operands_of_one_type(device, kind):
    binary = defined(BINARY, kind(1), kind(1))
    unary = defined(UNARY if kind in COMPLEXES else (*UNARY, abs), kind(1))

    def results(a, b):
        return *[f(a, b) for f in binary], *[f(a) for f in unary]

    agrees(results, *pairs(edges(kind), edges(kind)))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (np.bool_, np.int8),
        (np.int8, np.uint8),
        (np.uint32, np.int32),
        (np.int64, np.uint64),
        (np.int16, np.float32),
        (np.float32, np.int32),
        (np.float64, np.float32),
        (np.complex64, np.int64),
    ],
)
def test_operands_of_different_types(device, left, right):
    binary = defined(BINARY, left(1), right(1))
    agrees(lambda a, b: tuple(f(a, b) for f in binary), *pairs(edges(left), edges(right)))


def test_every_pair_of_types_promotes_as_in_numpy(device):
    kinds = tuple(DTYPES)

    def sums(x):
        results = ()
        for left in kinds:
            results += tuple(left(x) + right(x) for right in kinds)
        return results

    agrees(sums, np.array([0, 1, 100, -7], np.int8))


@pytest.mark.parametrize(
    ("kind", "number"),
    [
        (np.bool_, 3),
        (np.int8, 3),
        (np.uint64, 3),
        (np.int8, 0.1),
        (np.float32, 0.1),
        (np.complex64, 3),
    ],
)
def test_python_numbers_are_weak(device, kind, number):
    binary = defined(BINARY, kind(1), number)

    def results(x):
        return *[f(x, number) for f in binary], *[f(number, x) for f in binary], x * 2, 1j * x

    agrees(results, edges(kind)[np.isfinite(edges(kind))])


@pytest.mark.parametrize("kind", [np.int8, np.int32, np.uint8, np.uint64])
def test_literal_divisors_and_shifts(device, kind):
    def results(x):
        return x // 1, x // 4, x % 4, x // 7, x % 7, x // 0, x % 0, x << 3, x >> 3, x << 64, x >> 64

    agrees(results, edges(kind))


def test_negative_literal_divisors(device):
    agrees(lambda x: (x // -1, x % -1, x // -4, x % -4, x // -7, x % -7), edges(np.int64))


def test_integers_compare_with_python_ints_that_they_cannot_hold(device):
    low, high, huge = -1, 300, 2**63
    agrees(lambda x: (x > low, x == high, x < huge, x > -1, x != 256, x < 2**70), edges(np.uint8))


@pytest.mark.parametrize("number", [-1, 256])
def test_arithmetic_with_a_python_int_that_does_not_fit_raises(device, number):
    with pytest.raises(OverflowError, match="out of bounds for uint8"):
        on_device(lambda x: x + number, edges(np.uint8))


@pytest.mark.parametrize("kind", [np.int8, np.int64, np.uint32])
def test_integer_powers_wrap(device, kind):
    values = edges(kind)
    agrees(lambda a, b: (a**b, a**0, a**2, a**4, a**5), *pairs(values, values[values >= 0]))


def test_negative_integer_powers_raise(device):
    with pytest.raises(ValueError, match="negative integer powers"):
        on_device(lambda x: x**x, np.array([2, -2]))


@pytest.mark.parametrize("source", [np.bool_, *INTEGERS, *FLOATS])
def test_casts_from_real_types(device, source):
    """A float that an integer type cannot hold is left to the processor, so it is left out."""
    values = edges(source)
    whole = np.array([0.0, -0.0, 0.9, -0.9, 1.5, 127.9], source) if source in FLOATS else values
    integers, others = tuple(INTEGERS), (np.bool_, *FLOATS, *COMPLEXES)

    def casts(x, y):
        return *[x.astype(kind) for kind in others], *[y.astype(kind) for kind in integers]

    agrees(casts, *pairs(values, whole))


@pytest.mark.parametrize("source", COMPLEXES)
def test_casts_from_complex_types(device, source):
    agrees(lambda z: (np.bool_(z), np.complex64(z), np.complex128(z), complex(z)), edges(source))


def test_large_numbers_cast_exactly(device):
    def casts(x, n):
        return np.uint64(x), np.int64(x / -2), np.uint32(x / 2**32), np.float32(n), np.float64(n)

    floats = np.array([2.0**63, 2.0**64 - 2048, 2.0**63 - 1024, 3e18])
    agrees(casts, floats, np.array([2**63 + 2**39 + 1, 2**64 - 1, 2**53 + 1, 2**24 + 1], np.uint64))
