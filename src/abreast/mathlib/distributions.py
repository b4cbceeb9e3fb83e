"""Random numbers, each from one Philox block of its own. docs/random.md promises their bits.

Four elements could share a block, but each vector lane would still compute all of it. With 128
bits to an element, no distribution needs to reject a draw and loop.
"""

import numpy as np

from abreast.frontend.prelude.generic import Generic
from abreast.mathlib.floats import FORMATS
from abreast.mathlib.logarithm import quick_log
from abreast.mathlib.philox import WORD, block
from abreast.mathlib.trigonometric import sine_in_quadrant


def draw(distribution: Generic, stream: Generic, position: Generic) -> Generic:
    """`stream` has the two words of the key, then the two that number the call."""
    wide = np.uint64(position)
    counter = np.uint32(wide), np.uint32(wide >> 32), stream[2], stream[3]
    return distribution(block(counter, stream[:2]))


def bits(words: Generic) -> Generic:
    return words


def fraction(kind: Generic, words: Generic) -> Generic:
    """As many of the leading bits as the float holds, after the binary point."""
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
