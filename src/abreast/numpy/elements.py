"""Functions of single numbers that NumPy's functions need, written in the kernel language."""

from abreast.capture.intrinsics import select
from abreast.capture.prelude.generic import Generic


def first_least(a: Generic, i: Generic, b: Generic, j: Generic) -> Generic:
    """Of two elements and their positions, in either order. A NaN comes before any number."""
    return _winner((a < b) | ((a != a) & (b == b)), a, i, b, j)


def first_greatest(a: Generic, i: Generic, b: Generic, j: Generic) -> Generic:
    return _winner((a > b) | ((a != a) & (b == b)), a, i, b, j)


def _winner(is_better: Generic, a: Generic, i: Generic, b: Generic, j: Generic) -> Generic:
    is_tie = (a == b) | ((a != a) & (b != b))
    return select(is_better | (is_tie & (i < j)), (a, i), (b, j))


def norm(z: Generic) -> Generic:
    """The square of a complex number's size."""
    return z.real * z.real + z.imag * z.imag
