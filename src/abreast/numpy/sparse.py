"""The product of a matrix in compressed sparse rows and a dense array: a loop over each row.

A row's terms are added in order, as SciPy adds them, so the bits are the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.ir import ops
from abreast.ir.kernel.nodes import Value
from abreast.ir.program.boundary import DType
from abreast.ir.types import U64
from abreast.numpy import primitives, reductions, scalars, views
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import INT64, Tensor, as_index, as_scalar, require, scalar


class Pattern(NamedTuple):
    """Where the elements of a matrix are, under SciPy's names."""

    indptr: Tensor
    indices: Tensor
    columns: Value


def check(t: Trace, pattern: Pattern) -> None:
    """Go on only if the rows follow each other, and every index is that of a column."""
    starts: Any = pattern.indptr
    indices: Any = pattern.indices
    columns = scalar(t, [pattern.columns], INT64)
    t.check(t.less(0, starts.extents[0]))
    require(t, reductions.all(t, (starts[:-1] >= 0) & (starts[:-1] <= starts[1:])))
    require(t, reductions.all(t, (indices >= 0) & (indices < columns)))
    require(t, starts.at(t.subtract(starts.extents[0], 1)) <= indices.size)


def product(t: Trace, pattern: Pattern, data: Tensor, rows: Value, x: Tensor) -> Tensor:
    """`matrix @ x`. It reads in bounds even if the pattern has changed since its `check`."""
    indptr, indices, columns = pattern
    if x.ndim not in (1, 2):
        unsupported("a sparse matrix is multiplied by neither a vector nor a matrix")
    primitives.same_extent(t, indptr.extents[0], t.add(rows, 1))
    count = primitives.same_extent(t, indices.extents[0], data.extents[0])
    t.check(t.less(0, primitives.same_extent(t, columns, x.extents[0])))
    dtype, last = np.result_type(data.dtype, x.dtype), t.subtract(columns, 1)

    def clamped(index: Any, limit: Value) -> Value:
        """The index, or the limit in the place of one that is greater or negative."""
        both = (t.apply(ops.CAST, each, type=U64) for each in (as_index(t, index), limit))
        return t.select(t.apply(ops.LESS, *both), as_index(t, index), limit)

    def element(row: Any, *column: Any) -> Any:
        start, stop = (clamped(indptr.at(i), count) for i in (row, row + 1))

        def step(counter: Value, *total: Value) -> Sequence[Value]:
            k = t.add(start, counter)
            term = _times(t, data.at(k), x.at(clamped(indices.at(k), last), *column), dtype)
            return as_scalar(t, t.call(np.add, scalar(t, total, dtype), term)).parts

        length, zero = t.maximum(t.subtract(stop, start), 0), as_scalar(t, dtype.type(0))
        return scalar(t, t.repeat(length, zero.parts, step), dtype)

    return primitives.tabulate(t, (rows, *x.extents[1:]), element)


def _times(t: Trace, a: Any, b: Any, dtype: DType) -> Any:
    """A product in a dtype. SciPy rounds each of the four products of complex numbers' parts."""
    a, b = scalars.convert(t, a, dtype), scalars.convert(t, b, dtype)
    if dtype.kind != "c":
        return t.call(np.multiply, a, b)
    (p, q), (r, s) = ((views.real(t, z), views.imag(t, z)) for z in (a, b))
    return scalar(t, [*(p * r - q * s).parts, *(p * s + q * r).parts], dtype)
