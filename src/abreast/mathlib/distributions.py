"""Random numbers, each from one Philox block of its own. docs/random.md promises their bits.

Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) gives 128 random bits from a counter and a key.
It has no state, so any thread can compute any block, in any order.

Four elements could share a block, but each vector lane would still compute all of it. With 128
bits to an element, no distribution needs to reject a draw and loop.
"""

import operator

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic
from abreast.mathlib.floats import FORMATS
from abreast.mathlib.logarithm import quick_log
from abreast.mathlib.trigonometric import sine_in_quadrant

WORD = 0xFFFFFFFF

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = tuple(range(10))


def philox(counter: Generic, key: Generic) -> Generic:
    """Return the four `uint32` words of Philox4x32-10 for a counter of four words and a key of two.

    It works in kernels, in device functions and in plain Python. A word is an integer from 0 to
    2**32 - 1, and any other raises `OverflowError`.
    """
    a, b, c, d = counter
    first, second = key
    return block((_word(a), _word(b), _word(c), _word(d)), (_word(first), _word(second)))


def block(counter: Generic, key: Generic) -> Generic:
    """`philox` for words that are `uint32` already.

    They stay in 64 bits between rounds, with leftovers in their upper halves. A vector unit
    multiplies the lower halves of 64-bit lanes, so narrowing them would cost shuffles each round.
    """
    a, b, c, d = [np.uint64(word) for word in counter]
    first, second = [np.uint64(word) for word in key]
    for _ in _ROUNDS:
        left, right = (a & WORD) * _MULTIPLIERS[0], (c & WORD) * _MULTIPLIERS[1]
        a, b, c, d = (right >> 32) ^ b ^ first, right, (left >> 32) ^ d ^ second, left
        first, second = first + _KEY_STEPS[0], second + _KEY_STEPS[1]
    return np.uint32(a), np.uint32(b), np.uint32(c), np.uint32(d)


def _word(number: Generic) -> Generic:
    return np.uint32(operator.index(number))


def draw(distribution: Generic, stream: Generic, position: Generic) -> Generic:
    """The draw at a position. `stream` has two words of the key, and two that number the call."""
    wide = np.uint64(position)
    counter = np.uint32(wide), np.uint32(wide >> 32), stream[2], stream[3]
    return distribution(block(counter, stream[:2]))


def bits(words: Generic) -> Generic:
    return words


def fraction(kind: Generic, words: Generic) -> Generic:
    """A uniform draw from [0, 1): as many of the leading bits as the float holds."""
    if kind is np.float32:
        return kind(words[0] >> 8) * 2.0**-24
    return kind(words[0]) * 2.0**-32 + kind(words[1] >> 11) * 2.0**-53


def gaussian(kind: Generic, words: Generic) -> Generic:
    """Box and Muller's transform, sqrt(-2 log(u)) sin(2 pi v).

    u has 64 bits behind it in float32 too, since its smallest values make the tails. The leading
    bits of v give the nearest quarter turn exactly, so the angle needs no reduction.
    """
    u = (kind(words[0]) + (kind(words[1]) + 0.5) * 2.0**-32) * 2.0**-32
    quarters = FORMATS[u.dtype].unsigned((words[2] + 2**29) >> 30)
    rest = kind((words[2] << 2).view(np.int32)) + kind(words[3]) * 2.0**-30
    sine = sine_in_quadrant(quarters, (rest * (np.pi * 2.0**-33), kind(0)))
    return np.sqrt(-2 * quick_log(u)) * sine


def scaled(offset: Generic, scale: Generic, standard: Generic) -> Generic:
    return offset + scale * standard


def integer(kind: Generic, least: Generic, reach: Generic, *words: Generic) -> Generic:
    """least + floor((reach + 1) * x), where x has the words after its binary point.

    `least` and `reach` are `uint64`. The product is a long multiplication, of which only the
    carry is kept.
    """
    carry = np.uint64(0)
    for word in reversed(words):
        low = word * (reach & WORD) + word + (carry & WORD)
        carry = word * (reach >> 32) + (carry >> 32) + (low >> 32)
    return kind(least + carry)
