"""The norms that are sums or extrema, and `inv`, `solve` and `cholesky`.

Those three call NumPy's own routines without its Python, which for the small matrices of a filter
or a Newton step takes several times as long as LAPACK does. A failure shows as an invalid
operation, after which NumPy repeats the call and raises.
"""

from __future__ import annotations

import contextvars
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from abreast.numpy import library, moments, primitives, reductions
from abreast.numpy.primitives import as_tensor, same_extent
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import FLOAT64, Tensor, as_axes


@implements(np.linalg.norm)
def norm(t: Trace, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, order = _inexact(t, x), library.option(t, ord)
    axes = as_axes(axis, x.ndim)
    if isinstance(axis, list) or not (len(axes) in (1, 2) or (axis is None and order is None)):
        unsupported("a norm is of one axis or of two")
    if order is None or len(axes) == 1:
        return _of_vectors(t, x, 2 if order is None else order, axes, keepdims)
    return _of_matrices(t, x, order, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(
    t: Trace, x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2
) -> Any:
    axes = as_axes(axis, (x := _inexact(t, x)).ndim)
    kept = [k for k in x.order if k not in axes]
    if isinstance(axis, list) or (isinstance(axis, tuple) and kept != sorted(kept)):
        unsupported("the order of this norm's result is left to NumPy")
    return _of_vectors(t, x, library.option(t, ord), axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(t: Trace, x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(t, x, ord, (-2, -1), keepdims)


def _inexact(t: Trace, x: Any) -> Tensor:
    array = as_tensor(t, x)
    return array if array.dtype.kind in "fc" else primitives.cast(t, array, FLOAT64)


def _of_vectors(t: Trace, x: Tensor, order: Any, axes: Sequence[int], keepdims: Any) -> Any:
    if order == 2:
        return t.call(np.sqrt, reductions.sum(t, moments.squared(t, x), axes, keepdims=keepdims))
    if order == 1:
        return reductions.sum(t, t.call(np.abs, x), axes, keepdims=keepdims)
    if order == np.inf:
        return reductions.max(t, t.call(np.abs, x), axes, keepdims=keepdims)
    unsupported("a norm of this order is left to NumPy")


def _of_matrices(t: Trace, x: Tensor, order: Any, axes: Sequence[int], keepdims: Any) -> Any:
    if order in ("fro", "f"):
        return _of_vectors(t, x, 2, axes, keepdims)
    if order not in (1, np.inf):
        unsupported("a norm of this order is left to NumPy")
    sums = _of_vectors(t, x, 1, (axes[order != 1],), keepdims=True)
    return reductions.max(t, sums, axes, keepdims=keepdims)


# Factorisations

ROUTINES: dict[str, Any] = {"inv": np.linalg.inv, "cholesky_lo": np.linalg.cholesky}
"""The public function that stands for each routine of `_lapack`."""
ROUTINES |= dict.fromkeys(("solve", "solve1"), np.linalg.solve)

_STRICT = contextvars.Context()
_STRICT.run(np.seterr, all="ignore", invalid="raise")


def _lapack(routine: str, *arrays: Any) -> Any:
    return _STRICT.copy().run(getattr(_umath_linalg, routine), *arrays)


def _solved(t: Trace, routine: str, a: Any, *others: Tensor) -> Any:
    """Call one of LAPACK's routines, whose result has the shape of the last operand, in C order."""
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
