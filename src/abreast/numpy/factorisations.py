"""`inv`, `solve` and `cholesky`, by NumPy's own routines but without its Python around them.

For the small matrices of a filter or a Newton step, that Python takes several times as long as
LAPACK does. A failure shows as an invalid operation, after which NumPy repeats the call and raises.
"""

from __future__ import annotations

import contextvars
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from abreast.numpy import library
from abreast.numpy.primitives import as_tensor, same_extent
from abreast.numpy.registry import implements
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import Tensor

_STRICT = contextvars.Context()
_STRICT.run(np.seterr, all="ignore", invalid="raise")


def _lapack(routine: str, *arrays: Any) -> Any:
    return _STRICT.copy().run(getattr(_umath_linalg, routine), *arrays)


def _solved(t: Trace, routine: str, a: Any, *others: Tensor) -> Any:
    """The result has the shape of the last operand, in C order."""
    arrays = [a := as_tensor(t, a), *others]
    is_double = a.dtype in (np.float64, np.complex128) and {x.dtype for x in arrays} == {a.dtype}
    if not (is_double and a.ndim == 2 and arrays[-1].ndim in (1, 2)):
        unsupported("this form is left to NumPy's own function")
    same_extent(t, *a.extents, arrays[-1].extents[0])
    return library.Fallback(_lapack, (routine, *arrays), a.dtype, arrays[-1].extents).emit(t)


@implements(np.linalg.inv)
def inv(t: Trace, a: Any) -> Any:
    return _solved(t, "inv", a)


@implements(np.linalg.solve)
def solve(t: Trace, a: Any, b: Any) -> Any:
    b = as_tensor(t, b)
    return _solved(t, "solve1" if b.ndim == 1 else "solve", a, b)


@implements(np.linalg.cholesky)
def cholesky(t: Trace, a: Any, /) -> Any:
    return _solved(t, "cholesky_lo", a)
