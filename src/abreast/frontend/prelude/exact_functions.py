"""What an offloaded site calls for functions whose bits or NaNs could differ from CPython's."""

import math

from abreast.frontend.prelude import summation
from abreast.frontend.tracing.intrinsics import Generic, fma, refuse, transparent


class NaN(Exception):
    """Leaves a NaN to Python, which sees its identity, and in `struct` bits that we do not keep."""


def hypot(*sides: Generic) -> Generic:
    """The hypotenuse of floats. As in CPython, a root of about twice the precision is rounded.

    The two agree unless the root is almost halfway between two floats, which is left to Python.
    """
    high, low = 0.0, 0.0
    for side in sides:
        square, square_error = summation.exact_product(side, side)
        high, sum_error = summation.exact_sum(high, square)
        low += square_error + sum_error
    if not any(sides):
        return 0.0
    if not 2.0**-800 < high < 2.0**800:
        raise OverflowError
    root = math.sqrt(high)
    correction, doubt = (fma(-root, root, high) + low) / (2 * root), root * 2.0**-85
    if root + (correction - doubt) != root + (correction + doubt):
        raise ArithmeticError
    return root + correction


@transparent
def dist(p: Generic, q: Generic, /) -> Generic:
    return math.hypot(*[float(a) - float(b) for a, b in zip(p, q, strict=True)])


@transparent
def contains(container: Generic, wanted: Generic) -> Generic:
    if type(container) is not tuple and type(container) is not list:
        refuse("`in` is compiled only for tuples and lists", "")
    _refuse_nan(wanted)
    return any(item == wanted for item in container)


@transparent
def compare_tuples(compare: Generic, a: Generic, b: Generic) -> Generic:
    _refuse_nan(a)
    for x, y in zip(a, b, strict=False):
        if x != y:
            return compare(x, y) if compare(0, 1) != compare(1, 0) else compare(0, 1)
    return compare(len(a), len(b))


@transparent
def _refuse_nan(value: Generic) -> None:
    if isinstance(value, tuple | list):
        for item in value:
            _refuse_nan(item)
    elif value != value:
        raise NaN
