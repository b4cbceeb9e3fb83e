"""The elementwise functions that are not ufuncs."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from abreast.arrays import orders
from abreast.arrays.array import Array
from abreast.arrays.creation import asarray
from abreast.arrays.dispatch import Function
from abreast.arrays.functions import creation
from abreast.arrays.functions.fallback import Inferred, NeedsNumPy, implements, named
from abreast.arrays.functions.primitives import (
    as_array,
    assign,
    copied,
    elementwise,
    in_common_order,
    mapped,
    numbers,
)
from abreast.arrays.graph import Call, Elementwise, Output
from abreast.arrays.recording import Recording
from abreast.arrays.retyping import retyped
from abreast.errors import DTypeError, public
from abreast.frontend.tracing.reflection import IN_DEVICE_CODE
from abreast.frontend.tracing.specs import KnownSpec, NumberSpec
from abreast.frontend.tracing.values import PARTS, DType
from abreast.mathlib import special
from abreast.patterns.specs import trace_own

_PYTHON_NUMBERS = (int, float, complex)
_MISSING = object()


def _operand(data: Any) -> Any:
    """A Python number stays one, to take the dtype of what it meets."""
    return data if type(data) in _PYTHON_NUMBERS else numbers(data)


def _promoted(*operands: Any) -> np.dtype[Any]:
    dtype = np.result_type(*[getattr(x, "dtype", x) for x in operands])
    if dtype not in PARTS:
        raise NeedsNumPy
    return dtype


@implements(np.where)
def where(condition: Any, x: Any = _MISSING, y: Any = _MISSING, /) -> Any:
    """Return `x` where a condition is true, and `y` elsewhere. With neither, it is `nonzero`."""
    if x is _MISSING:
        return np.nonzero(as_array(condition))
    x, y = _operand(x), _operand(y)
    zero = np.zeros((), _promoted(x, y))
    with np.errstate(over="ignore"):
        x, y = [z if isinstance(z, Array) else np.where(True, z, zero)[()] for z in (x, y)]
    return asarray(elementwise(np.where, numbers(condition), x, y))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    """Return for each element the choice whose condition is the first to be true, or a default."""
    conditions, choices = [numbers(x, "b") for x in condlist], [*map(_operand, choicelist)]
    if len(conditions) != len(choices) or not choices:
        raise NeedsNumPy
    result = _operand(default)
    dtype = _promoted(*choices, result)
    result = as_array(result).astype(dtype)
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        result = where(condition, as_array(choice).astype(dtype), result)
    return result if result._base is None else copied(result)


@implements(np.clip)
def clip(
    x: Any, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None
) -> Any:
    """Limit the elements to a range, either end of which may be None. NaN stays NaN."""
    if min is not None or max is not None:
        if a_min is not None or a_max is not None:
            raise NeedsNumPy
        a_min, a_max = min, max
    array = numbers(x, "iuf")
    if array.dtype.kind != "f":
        limits = np.iinfo(array.dtype)
        a_min = None if type(a_min) is int and a_min <= limits.min else a_min
        a_max = None if type(a_max) is int and a_max >= limits.max else a_max
    if a_max is None:
        return np.positive(array) if a_min is None else np.maximum(array, _operand(a_min))
    if a_min is None:
        return np.minimum(array, _operand(a_max))
    low, high = _operand(a_min), _operand(a_max)
    dtype = _promoted(array, low, high)
    low, high = [z if isinstance(z, Array) else dtype.type(z) for z in (low, high)]
    varies = any(z.ndim and (z.size > 1 or array.size == 1) for z in (low, high))
    return elementwise(_within if varies else np.clip, array, low, high)


def _within(x: Any, low: Any, high: Any) -> Any:
    """Of equal zeros NumPy gives the bound if bounds are arrays, and otherwise the element."""
    return np.minimum(np.maximum(x, low), high)


@implements(np.round, np.around)
def round(x: Any, /, decimals: int = 0) -> Any:
    """Round to some decimal places. A half goes to the even neighbour."""
    array = numbers(x, "iufc")
    if not np.issubdtype(type(decimals), np.integer):
        raise NeedsNumPy
    if array.dtype.kind == "f" and not decimals:
        return elementwise(_whole, array)
    is_copy = array.dtype.kind == "c" or (array.dtype.kind != "f" and decimals >= 0)
    source = orders.permuted(array, order := orders.of_copy(array, "K" if is_copy else "A"))
    rounded = mapped(np.round, source, int(decimals)) if decimals else mapped(_whole, source)
    return orders.restored(rounded, order)


around = round


def _whole(x: Any) -> Any:
    return x if isinstance(x, np.integer) else np.rint(x)


def _part(original: Function, array: Array) -> Any:
    if array._is_scalar:
        return mapped(original, array)
    return retyped(array, operator.attrgetter(original.__name__))


@implements(np.real)
def real(x: Any, /) -> Any:
    """Return the real parts, as a view."""
    return _part(np.real, array) if (array := numbers(x)).dtype.kind == "c" else array


@implements(np.imag)
def imag(x: Any, /) -> Any:
    """Return the imaginary parts, as a view. Those of real numbers are read-only zeros."""
    if (array := numbers(x)).dtype.kind == "c" or array._is_scalar:
        return _part(np.imag, array)
    zeros: Any = creation.zeros(array.shape, array.dtype, "F" if array.flags.fnc else "C")
    return Array._viewing(zeros, zeros._extent, read_only=True)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    """Return the angles of complex numbers, in radians or in degrees."""
    z = numbers(z)
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / np.pi) if deg else radians


def _mirrored(original: Function, kinds: str) -> Inferred:
    """A function of one array that device code has too."""

    def function(x: Any, /) -> Any:
        return elementwise(original, numbers(x, kinds))

    doc = f"As `numpy.{original.__name__}`."
    return implements(original)(named(function, original.__name__, doc))


sinc = _mirrored(np.sinc, "iufc")
isposinf = _mirrored(np.isposinf, "biuf")
isneginf = _mirrored(np.isneginf, "biuf")


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    """Replace NaN and the infinities: by default with zero and the largest finite numbers."""
    replacements = {"nan": nan, "posinf": posinf, "neginf": neginf}
    if not all(z is None or type(z) in (int, float) for z in replacements.values()):
        raise NeedsNumPy
    if not copy and not isinstance(x, Array):
        raise NeedsNumPy
    source = orders.permuted(array := numbers(x), order := orders.of_copy(array))
    result = orders.restored(
        mapped(functools.partial(np.nan_to_num, **replacements), source), order
    )
    if copy or x._is_scalar:
        return result
    assign(x, result)
    return x


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Return where `abs(a - b) <= atol + rtol * abs(b)`, or the two are the same infinity."""
    a, b, rtol, atol = map(_operand, (a, b, rtol, atol))
    if not isinstance(a, Array) and not isinstance(b, Array):
        a = as_array(a)
    return elementwise(np.isclose, a, b, rtol, atol, bool(equal_nan))


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    """Return whether `isclose` holds everywhere."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Return whether two arrays have the same shape and equal elements."""
    a, b = numbers(a1), numbers(a2)
    if a.shape != b.shape:
        return False
    return bool(((a == b) | (a != a) & (b != b) if equal_nan else a == b).all())


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    """Evaluate a polynomial by Horner's rule. Its coefficients start at the highest power."""
    if isinstance(x, np.poly1d) or np.ndim(p) != 1:
        raise NeedsNumPy
    x = numbers(x)
    total = np.zeros_like(x)
    for coefficient in np.asarray(p):
        total = total * x + coefficient
    return total


def _special(formula: Function, summary: str) -> Function:
    def of_number(x: Any) -> Any:
        return formula(np.float32 if isinstance(x, np.float32) else np.float64, x)

    @functools.cache
    def call_for(dtype: DType) -> Call:
        kind = KnownSpec(np.float32 if dtype == np.float32 else np.float64)
        return Call(trace_own(formula, (kind,), (NumberSpec(dtype),)))

    def function(x: Any, /, out: Any = None) -> Any:
        if (array := as_array(x)).dtype.kind not in "biuf":
            cause = f"{formula.__name__} does not take {array.dtype}"
            raise DTypeError(cause, remedy="Give real numbers, or use SciPy's.")
        order, (array,) = in_common_order([array])
        with Recording() as recording:
            recipe = Elementwise(call_for(array.dtype), (recording.array(array),))
            result = orders.restored(Array(Output(recording.node(array.shape, recipe))), order)
        return result if out is None else np.positive(result, out=out)

    vars(function)[IN_DEVICE_CODE] = of_number
    doc = f"Return {summary} of each element, as SciPy's `{formula.__name__}` does."
    return public(named(function, formula.__name__, doc))


erf = _special(special.erf, "the error function")
erfc = _special(special.erfc, "the complementary error function")
ndtr = _special(special.ndtr, "the standard normal distribution function")
expit = _special(special.expit, "the logistic function")
