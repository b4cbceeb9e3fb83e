"""Small linear systems for one thread, in the kernel language. Regions call LAPACK instead.

As NumPy does, these compute in double precision, and round the result to the operands' type.
"""

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, refuse, select


def solve(a: Generic, b: Generic) -> Generic:
    a, b = _square(a), np.asarray(b)
    if not 1 <= b.ndim <= 2:
        refuse("solve takes a vector or one matrix in device code", "Loop over the stack.")
    if len(b) != len(a):
        raise ValueError(f"solve: a matrix of {len(a)} rows meets a right side of {len(b)}")
    zero = _zero(a) + _zero(b)
    matrix, result = _widened(a, zero), _widened(b, zero)
    columns = result if b.ndim == 2 else result[:, None]
    _eliminate(matrix, columns)
    for back in range(len(matrix)):
        i = len(matrix) - 1 - back
        if matrix[i, i] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        for j in range(columns.shape[1]):
            for k in range(i + 1, len(matrix)):
                columns[i, j] -= matrix[i, k] * columns[k, j]
            columns[i, j] /= matrix[i, i]
    return np.asarray(result, zero.dtype)


def inv(a: Generic) -> Generic:
    a = _square(a)
    return solve(a, np.eye(len(a), dtype=a.dtype))


def det(a: Generic) -> Generic:
    a = _square(a)
    matrix = _widened(a, _zero(a))
    sign = _eliminate(matrix, matrix[:, :0])
    return type(_zero(a))(sign * np.prod(np.diagonal(matrix)) + 0.0)


def cholesky(a: Generic, /) -> Generic:
    a = _square(a)
    lower = _widened(np.tril(a), _zero(a))
    for i in range(len(lower)):
        for j in range(i + 1):
            rest = lower[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k].conjugate()
            if i == j and rest.real <= 0:
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            lower[i, j] = np.sqrt(rest.real) if i == j else rest / lower[j, j]
    return np.asarray(lower, _zero(a).dtype)


def _square(a: Generic) -> Generic:
    a = np.asarray(a)
    if a.ndim > 2:
        refuse("np.linalg takes one matrix in device code", "Loop over the stack.")
    if a.ndim < 2 or a.shape[0] != a.shape[1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return a


def _zero(a: Generic) -> Generic:
    """A zero of the result's type: the array's own, or float64 for integers."""
    zero = a.dtype.type(0)
    return zero if isinstance(zero, np.inexact) else np.float64(0)


def _widened(a: Generic, zero: Generic) -> Generic:
    result = np.empty(a.shape, (zero + np.float64(0)).dtype)
    result[...] = a
    return result


def _eliminate(matrix: Generic, columns: Generic) -> Generic:
    """Make a matrix upper triangular, with partial pivoting. Return the permutation's sign.

    Rows are swapped by selects, so that no index depends on the data and both can be in registers.
    """
    sign, count = 1.0, len(matrix)
    for k in range(count):
        for i in range(k + 1, count):
            is_larger = abs(matrix[i, k]) > abs(matrix[k, k])
            sign = select(is_larger, -sign, sign)
            for part, first in ((matrix, k), (columns, 0)):
                for j in range(first, part.shape[1]):
                    upper, lower = part[k, j], part[i, j]
                    part[k, j], part[i, j] = select(is_larger, (lower, upper), (upper, lower))
        for i in range(k + 1, count):
            factor = select(matrix[k, k] == 0, 0, matrix[i, k] / matrix[k, k])
            for part, first in ((matrix, k + 1), (columns, 0)):
                for j in range(first, part.shape[1]):
                    part[i, j] -= factor * part[k, j]
    return sign
