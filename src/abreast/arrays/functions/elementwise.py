"""The elementwise functions that are no ufuncs, and need more than a row in `table`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.dispatch import Function, implementation
from abreast.arrays.functions.adapters import lazy_form
from abreast.arrays.functions.fallback import NeedsNumPy, implements, named
from abreast.arrays.functions.primitives import as_array, mapped, numbers
from abreast.arrays.functions.retyping import retyped
from abreast.errors import DTypeError, public
from abreast.frontend.tracing.reflection import IN_DEVICE_CODE
from abreast.mathlib import special

_clip, _nan_to_num, _polyval = lazy_form(np.clip), lazy_form(np.nan_to_num), lazy_form(np.polyval)


@implements(np.clip)
def clip(
    x: Any, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None
) -> Any:
    """Limit the elements to a range, either end of which may be None. NaN stays NaN."""
    if a_min is None and a_max is None:
        return _clip(x, min, max)
    if min is not None or max is not None:
        raise NeedsNumPy
    return _clip(x, a_min, a_max)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    """Replace NaN and the infinities: by default with zero and the largest finite numbers."""
    if not copy and not isinstance(x, Array):
        raise NeedsNumPy
    result = _nan_to_num(x, True, nan, posinf, neginf)
    if copy or x._is_scalar:
        return result
    x[...] = result
    return x


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    """Evaluate a polynomial by Horner's rule. Its coefficients start at the highest power."""
    if isinstance(x, np.poly1d):
        raise NeedsNumPy
    return _polyval(p, x)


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
    zeros = implementation(np.zeros)(array.shape, array.dtype, "F" if array.flags.fnc else "C")
    return Array._viewing(zeros, zeros._extent, read_only=True)


def _special(formula: Function, summary: str) -> Function:
    """One of SciPy's functions, for lazy arrays and for device code."""
    name, of_array = formula.__name__, lazy_form(formula)

    def of_number(x: Any) -> Any:
        return formula(np.float32 if isinstance(x, np.float32) else np.float64, x)

    def function(x: Any, /, out: Any = None) -> Any:
        if (array := as_array(x)).dtype.kind not in "biuf":
            cause = f"{name} does not take {array.dtype}"
            raise DTypeError(cause, remedy="Give real numbers, or use SciPy's.")
        return of_array(array) if out is None else np.positive(of_array(array), out=out)

    vars(function)[IN_DEVICE_CODE] = of_number
    doc = f"Return {summary} of each element, as SciPy's `{name}` does."
    return public(named(function, name, doc))


erf = _special(special.erf, "the error function")
erfc = _special(special.erfc, "the complementary error function")
ndtr = _special(special.ndtr, "the standard normal distribution function")
expit = _special(special.expit, "the logistic function")
