"""Indices, and algorithms on whole numbers. Those use magnitudes, where the least has room too."""

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, select, unchecked_cast

_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}


def checked_index(x: Generic) -> Generic:
    """The operand itself, if Python would take it for an index."""
    if not isinstance(x, int | np.integer):
        raise TypeError("this object cannot be interpreted as an integer")
    return x


def magnitude(x: Generic) -> Generic:
    """abs(x), in the unsigned type of the same width."""
    return _UNSIGNED[x.dtype.itemsize](abs(x))


def wide_magnitude(x: Generic) -> Generic:
    """abs(x) as a uint64, for Python's integers as well as NumPy's."""
    if isinstance(checked_index(x), int):
        x = np.bool_(x) if isinstance(x, bool) else np.int64(x)
    return np.uint64(magnitude(x))


def euclid(a: Generic, b: Generic) -> Generic:
    """The greatest common divisor of two numbers that are not negative."""
    while b:
        a, b = b, a % b
    return a


def count_ones(word: Generic) -> Generic:
    """The count of set bits: in every pair, then every nibble, then every byte, and added up."""
    ones = np.iinfo(word.dtype).max
    word = word - ((word >> 1) & (ones // 3))
    word = (word & (ones // 5)) + ((word >> 2) & (ones // 5))
    word = (word + (word >> 4)) & (ones // 17)
    return np.uint8((word * (ones // 255)) >> (8 * word.dtype.itemsize - 8))


def bit_length(word: Generic) -> Generic:
    for distance in (1, 2, 4, 8, 16, 32):
        word |= word >> distance
    return count_ones(word)


def square_root(n: Generic) -> Generic:
    """A uint64's root, rounded down. The root of the nearest float is at most one too large."""
    root = np.minimum(unchecked_cast(np.sqrt(np.float64(n)), np.uint64), 2**32 - 1)
    return root - (root * root > n)


def check_modulus(modulus: Generic) -> None:
    if modulus == 0:
        raise ZeroDivisionError("integer modulo by zero")
    if modulus > 2**63:
        raise OverflowError("a device reduces large integers only by moduli up to 2**63")


def residue(x: Generic, modulus: Generic) -> Generic:
    """x % modulus for 64 bits. This and what follows take a uint64 modulus, at most 2**63."""
    rest = magnitude(x) % modulus
    return select((x < 0) & (rest != 0), modulus - rest, rest)


def modular_sum(a: Generic, b: Generic, modulus: Generic) -> Generic:
    return select(a + b >= modulus, a + b - modulus, a + b)


def modular_difference(a: Generic, b: Generic, modulus: Generic) -> Generic:
    return select(a < b, a - b + modulus, a - b)


def modular_power(base: Generic, exponent: Generic, modulus: Generic) -> Generic:
    """pow(base, exponent, modulus) for uint64s, with base < modulus <= 2**63."""
    result = np.uint64(modulus != 1)
    while exponent:
        if exponent & 1:
            result = modular_product(result, base, modulus)
        base, exponent = modular_product(base, base, modulus), exponent >> 1
    return result


def modular_product(a: Generic, b: Generic, modulus: Generic) -> Generic:
    """a * b % modulus, taking `b` 32 bits at a time.

    Each quotient is then small enough for floats to round it all but perfectly. That leaves a
    remainder of about half the modulus at most, which wrapping arithmetic gets exactly.
    """
    a, reciprocal, rest = np.int64(a), 1 / np.float64(modulus), np.int64(0)
    for digit in (np.uint32(b >> 32), np.uint32(b)):
        estimate = np.float64(rest) * 2.0**32 + np.float64(a) * digit
        quotient = unchecked_cast(np.rint(estimate * reciprocal), np.int64)
        rest = (rest << 32) + a * digit - quotient * np.int64(modulus)
    return select(rest < 0, np.uint64(rest) + modulus, np.uint64(rest))


def modular_inverse(a: Generic, modulus: Generic) -> Generic:
    """The inverse by Euclid's algorithm, keeping the multiple of `a` that each remainder is."""
    b, for_a, for_b = modulus, np.uint64(1), np.uint64(0)
    while b:
        quotient = a // b
        a, b, for_a, for_b = b, a - quotient * b, for_b, for_a - quotient * for_b
    if a != 1:
        raise ValueError("base is not invertible for the given modulus")
    return select(np.int64(for_a) < 0, for_a + modulus, for_a)


def slice_indices(start: Generic, stop: Generic, step: Generic, length: Generic) -> Generic:
    """`slice(start, stop, step).indices(length)`."""
    if step is None:
        step = 1
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Generic, default: Generic) -> Generic:
        if bound is None:
            return default
        return max(bound + length, low) if bound < 0 else min(bound, high)

    first, last = (low, high) if step > 0 else (high, low)
    return clamped(start, first), clamped(stop, last), step
