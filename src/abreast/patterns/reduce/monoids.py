"""Associative functions, for a reduction or scan whose function only applies one to a term."""

import operator

from abreast.frontend.tracing.intrinsics import Generic, transparent


def last(a: Generic, b: Generic) -> Generic:
    return b


def _keeping(beats: Generic) -> Generic:
    return lambda a, b: b if beats(b, a) else a


MINIMA = _keeping(operator.lt), _keeping(operator.le)
MAXIMA = _keeping(operator.gt), _keeping(operator.ge)
"""The two maxima, which like the two minima differ in which they keep of two zeros."""


def each(functions: Generic, a: Generic, b: Generic) -> Generic:
    """Combine tuples of numbers, with a function for each place."""
    return tuple(f(x, y) for f, x, y in zip(functions, a, b, strict=False))


@transparent
def term(function: Generic, identity: Generic, item: Generic, position: int = 1) -> Generic:
    """The term that an item adds. A scan starts from its first item itself."""
    return function(identity, item) if position else item
