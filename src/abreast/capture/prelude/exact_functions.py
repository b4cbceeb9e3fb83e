"""What exact tracing has in place of functions whose every step must keep Python's own types.

The parts of `sum` also run as they are, on the host, to carry a sum from one piece to the next.
"""

import math
import sys

from abreast.capture.intrinsics import fma, refuse
from abreast.capture.prelude import compensated
from abreast.capture.prelude.generic import Generic

_COMPENSATES = sys.version_info >= (3, 12)
_COMPENSATES_MORE = sys.version_info >= (3, 14)


class NaN(Exception):
    """Python tells one NaN from another by identity, and `struct` by bits that we do not keep."""


def sum(items: Generic, /, start: Generic = 0) -> Generic:
    if isinstance(start, bool | tuple | list):
        refuse("this sum does not start from an int or a float", "")
    return finish_sum(*continue_sum(items, start, 0.0))


def continue_sum(items: Generic, total: Generic, error: Generic) -> Generic:
    for item in items:
        total, error = _add(total, error, item)
    return total, error


def _add(total: Generic, error: Generic, item: Generic) -> Generic:
    """From Python 3.12, floats that are added to a float keep their rounding errors.

    From 3.14 ints do too, and so do complex numbers, which are left to Python.
    """
    inexact = type(total) is float or type(total) is complex
    if _COMPENSATES_MORE and type(total) is float and isinstance(item, int):
        item = float(item)
    if _COMPENSATES_MORE and inexact and not type(total) is type(item) is float:
        refuse("this sum has floats among other numbers", "")
    if _COMPENSATES and type(total) is float:
        if type(item) is float:
            return total + item, error + compensated.rounding_error(total, item)
        if not isinstance(item, int):
            return finish_sum(total, error) + item, 0.0
    return total + item, error


def finish_sum(total: Generic, error: Generic) -> Generic:
    if _COMPENSATES and type(total) is float and error and math.isfinite(error):
        return total + error
    return total


def hypot(*sides: Generic) -> Generic:
    """Of floats. CPython rounds a root of about twice the precision, and so does this.

    The two agree unless the root is almost halfway between two floats, which is left to Python.
    """
    high, low = 0.0, 0.0
    for side in sides:
        square, square_error = compensated.exact_product(side, side)
        high, sum_error = compensated.exact_sum(high, square)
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


def dist(p: Generic, q: Generic, /) -> Generic:
    return math.hypot(*[float(a) - float(b) for a, b in zip(p, q, strict=True)])


def contains(container: Generic, wanted: Generic) -> Generic:
    if type(container) is not tuple and type(container) is not list:
        refuse("`in` is compiled only for tuples and lists", "")
    _refuse_nan(wanted)
    return any(item == wanted for item in container)


def tuples(compare: Generic, a: Generic, b: Generic) -> Generic:
    _refuse_nan(a)
    for x, y in zip(a, b, strict=False):
        if x != y:
            return compare(x, y) if compare(0, 1) != compare(1, 0) else compare(0, 1)
    return compare(len(a), len(b))


def _refuse_nan(value: Generic) -> None:
    if isinstance(value, tuple | list):
        for item in value:
            _refuse_nan(item)
    elif value != value:
        raise NaN


TRANSPARENT = (sum, continue_sum, _add, finish_sum, dist, contains, tuples, _refuse_nan)
