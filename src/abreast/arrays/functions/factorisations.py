"""`numpy.linalg`'s factorisations and solvers by a device's library.

As in NumPy, all are in double precision, and work on a column-major copy: here that is the
transpose of a stack in C order. A call that can fail waits for the device, and reads one flag.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError, _linalg

from abreast.arrays.array import Array
from abreast.arrays.functions import table
from abreast.arrays.functions.fallback import NeedsNumPy
from abreast.arrays.functions.libraries import LAPACK, blank, by_library, disposable, launch
from abreast.arrays.functions.primitives import copied, numbers
from abreast.backends.libraries import Lapack, Matrices, Vectors
from abreast.frontend.tracing.values import DType
from abreast.patterns.jobs import Shape

_MOST_ELEMENTS = 2**31 - 1
"""The libraries count in C's `int`."""
_TAME = 1e140
"""Norms square the elements, so LAPACK first scales any that are beyond about this."""
_RESULTS: Any = _linalg
"""The module that has NumPy's named tuples."""


def _matrices(given: Any, square: bool = False) -> Array:
    """A stack of matrices. NumPy is left to refuse anything else, and to do what is empty."""
    a = numbers(given)
    if a.ndim < 2 or not 0 < a.size <= _MOST_ELEMENTS or (square and a.shape[-1] != a.shape[-2]):
        raise NeedsNumPy
    return a


def _stretched(a: Array, batch: Shape) -> Array:
    return a if a.shape[:-2] == batch else _matrices(np.broadcast_to(a, (*batch, *a.shape[-2:])))


def _dtype_of(*arrays: Array) -> DType:
    return np.result_type(*[x.dtype if x.dtype.kind in "fc" else np.float64 for x in arrays])


def _double(dtype: DType) -> DType:
    return np.promote_types(dtype, np.float64)


def _real(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def _column_major(a: Array, dtype: DType) -> tuple[Matrices, Array]:
    """A stack's form, and the copy that a routine overwrites."""
    form = Matrices(_double(dtype), math.prod(a.shape[:-2]), *a.shape[-2:])
    return form, disposable(a.mT, form.dtype)


def _statuses(a: Array) -> Array:
    return blank((*a.shape[:-2], 1, 1), np.int32)


def _adjoint(a: Array) -> Any:
    return np.conjugate(a.mT) if a.dtype.kind == "c" else a.mT


def _hermitian(a: Array, is_lower: bool) -> Any:
    """The matrices that one triangle stands for. The other, whatever is in it, is not read."""
    rows = table.arange(a.shape[-1])
    rows, columns = (rows[:, None], rows) if is_lower else (rows, rows[:, None])
    mirrored = table.where(rows == columns, a.real, _adjoint(a)) if a.dtype.kind == "c" else a.mT
    return table.where(rows > columns, a, mirrored)


def _raise_if(has_failed: Any, a: Array, message: str) -> None:
    """Wait for a routine. What NaN or infinity does to one is LAPACK's to say, errors included."""
    if not table.all(np.logical_not(has_failed) & np.isfinite(a)):
        if not table.all(np.isfinite(a)):
            raise NeedsNumPy("a matrix has elements that are not finite")
        raise LinAlgError(message)


def _check_tame(a: Array) -> None:
    """Keep from a routine any matrix on which it might overflow, or iterate for ever."""
    peak = table.max(abs(copied(a, _double(a.dtype))), (-2, -1))
    if not table.all((peak < _TAME) & ((peak > 1 / _TAME) | (peak == 0))):
        raise NeedsNumPy("a matrix has elements that are not finite, or are of extreme size")


@by_library(LAPACK, np.linalg.solve)
def solve(library: Lapack, a: Any, b: Any) -> Any:
    a, b = _matrices(a, square=True), numbers(b)
    if b.ndim == 1:
        return copied(solve(library, a, b[:, None])[..., 0])
    dtype, n = _dtype_of(a, b), _matrices(b).shape[-2]
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise NeedsNumPy from None
    if n != a.shape[-1]:
        raise NeedsNumPy
    if a.size > n * n:  # Otherwise the one matrix is factorised once, for all the columns.
        a = _stretched(a, batch)
    form, factors = _column_major(a, dtype)
    _, x = _column_major(_stretched(b, batch), dtype)
    launch(
        partial(library.gesv, form, x.size // (form.batch * n)), factors, x, info := _statuses(a)
    )
    _raise_if(info, a, "Singular matrix")
    return copied(x.mT, dtype)


@by_library(LAPACK, np.linalg.inv)
def inv(library: Lapack, a: Any) -> Any:
    a = _matrices(a, square=True)
    return solve(library, a, table.eye(a.shape[-1], dtype=a.dtype))


@by_library(LAPACK, np.linalg.cholesky)
def cholesky(library: Lapack, a: Any, /, *, upper: Any = False) -> Any:
    a = _hermitian(_matrices(a, square=True), not upper)
    form, factor = _column_major(a, dtype := _dtype_of(a))
    launch(partial(library.potrf, form), factor, info := _statuses(a))
    last = factor[..., -1:, -1:]  # Any NaN on the way ends up here.
    _raise_if((info != 0) | (last != last), a, "Matrix is not positive definite")
    return copied(table.triu(np.conjugate(factor)) if upper else table.tril(factor.mT), dtype)


@by_library(LAPACK, np.linalg.qr)
def qr(library: Lapack, a: Any, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise NeedsNumPy
    _check_tame(a := _matrices(a))
    form, packed = _column_major(a, dtype := _dtype_of(a))
    *batch, m, n = a.shape
    launch(partial(library.geqrf, form), packed, tau := blank((*batch, min(m, n)), form.dtype))
    if mode == "raw":
        return copied(packed.mT, dtype).mT, copied(tau, dtype)
    width = m if mode == "complete" else min(m, n)
    r = copied(table.triu(packed.mT[..., :width, :]), dtype)
    if mode == "r":
        return r
    if form.batch > 4 * tau.shape[-1]:
        return _RESULTS.QRResult(copied(_reflected(packed, tau, width), dtype), r)
    margins = [(0, 0)] * len(batch) + [(0, max(width - n, 0)), (0, 0)]
    reflectors = np.pad(packed, margins) if width > n else packed[..., :width, :]
    form, q = _column_major(_matrices(reflectors.mT), dtype)
    launch(partial(library.ungqr, form, tau.shape[-1]), q, read=[tau])
    return _RESULTS.QRResult(copied(q.mT, dtype), r)


def _reflected(packed: Array, tau: Array, width: int) -> Any:
    """The Qs of many small matrices, a reflector of each at a time. No library has a batch form."""
    rows = table.arange(packed.shape[-1])[:, None]
    q = table.eye(len(rows), width, dtype=tau.dtype)
    for j in reversed(range(tau.shape[-1])):
        v = table.where(rows > j, packed[..., j, :, None], rows == j)
        q = q - tau[..., j, None, None] * v * table.sum(np.conjugate(v) * q, -2, keepdims=True)
    return q


def _eigen(library: Lapack, a: Any, triangle: Any, with_vectors: bool) -> tuple[Array, Array]:
    if triangle not in ("L", "U", "l", "u"):
        raise NeedsNumPy
    _check_tame(a := _hermitian(_matrices(a, square=True), triangle in "Ll"))
    form, vectors = _column_major(a, dtype := _dtype_of(a))
    values, info = blank(a.shape[:-1], np.float64), _statuses(a)
    launch(partial(library.heevd, form, with_vectors), vectors, values, info)
    _raise_if(info, a, "Eigenvalues did not converge")
    return copied(values, _real(dtype)), copied(vectors.mT, dtype)


@by_library(LAPACK, np.linalg.eigh)
def eigh(library: Lapack, a: Any, UPLO: Any = "L") -> Any:
    return _RESULTS.EighResult(*_eigen(library, a, UPLO, with_vectors=True))


@by_library(LAPACK, np.linalg.eigvalsh)
def eigvalsh(library: Lapack, a: Any, UPLO: Any = "L") -> Any:
    return _eigen(library, a, UPLO, with_vectors=False)[0]


def _singular(library: Lapack, a: Array, vectors: Vectors) -> tuple[Any, Array, Any]:
    """`u`, `s` and `vh`, in double precision."""
    *batch, m, n = a.shape
    if m < n:
        u, s, vh = _singular(library, a.mT, vectors)
        return vh.mT, s, u.mT
    _check_tame(a)
    form, work = _column_major(a, _dtype_of(a))
    by_jacobi = form.batch > 1 and m <= library.LARGEST_FOR_JACOBI
    width = m if by_jacobi else {"A": m, "S": n, "N": 1}[vectors]
    u, vh = (_matrices(blank((*batch, *x), form.dtype)) for x in ((width, m), (n, n)))
    s, info = blank((*batch, n), np.float64), _statuses(a)
    routine: Any = partial(library.gesvdj, form, vectors != "N")
    launch(routine if by_jacobi else partial(library.gesvd, form, vectors), work, s, u, vh, info)
    _raise_if(info, a, "SVD did not converge")
    return u.mT[..., : m if vectors == "A" else n], s, np.conjugate(vh) if by_jacobi else vh.mT


@by_library(LAPACK, np.linalg.svd)
def svd(
    library: Lapack,
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    hermitian: Any = False,
) -> Any:
    a = _hermitian(_matrices(a, square=True), is_lower=True) if hermitian else _matrices(a)
    u, s, vh = _singular(library, a, "N" if not compute_uv else "A" if full_matrices else "S")
    s = copied(s, _real(dtype := _dtype_of(a)))
    return _RESULTS.SVDResult(copied(u, dtype), s, copied(vh, dtype)) if compute_uv else s


@by_library(LAPACK, np.linalg.svdvals)
def svdvals(library: Lapack, x: Any, /) -> Any:
    return svd(library, x, compute_uv=False)


@by_library(LAPACK, np.linalg.lstsq)
def lstsq(library: Lapack, a: Any, b: Any, rcond: Any = None) -> Any:
    """The solution of least norm, from the singular values that count, as in LAPACK's `gelsd`."""
    a, b = _matrices(a), numbers(b)
    columns, epsilon = _matrices(b[:, None] if b.ndim == 1 else b), np.finfo(np.float64).eps
    rcond = epsilon * max(a.shape) if rcond is None else rcond
    if not (a.ndim == columns.ndim == 2 and len(a) == len(b) and isinstance(rcond, int | float)):
        raise NeedsNumPy
    (m, n), dtype, (u, s, vh) = a.shape, _dtype_of(a, b), _singular(library, a, "S")
    rank = int(table.count_nonzero(s > (rcond if 0 < rcond < 1 else epsilon / 2) * s[0]))
    projected = _adjoint(u[:, :rank]) @ columns
    x = _adjoint(vh[:rank]) @ (projected / s[:rank, None])
    misses = table.sum(abs(columns - u @ projected) ** 2, 0) if rank == n < m else s[:0]
    solution = copied(x[:, 0] if b.ndim == 1 else x, dtype)
    count = numbers(np.int32(rank))[()]
    return solution, copied(misses, _real(dtype)), count, copied(s, _real(dtype))
