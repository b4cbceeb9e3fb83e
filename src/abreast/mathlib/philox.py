"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): 128 random bits from a counter and a key.

It has no state, so any thread can compute any block, in any order.
"""

import operator

import numpy as np

from abreast.frontend.prelude.generic import Generic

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
