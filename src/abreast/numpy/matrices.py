"""Arrays that are made or read by their diagonals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.ir.kernel.nodes import ONE, ZERO, Value
from abreast.numpy import primitives, scalars, ufuncs, views
from abreast.numpy.primitives import as_tensor
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import (
    BOOL,
    Axis,
    Tensor,
    as_axes,
    as_dtype,
    as_extent,
    as_index,
    python_int,
)

_MAX_OFFSET = 2**31 - 1
"""The greatest offset of a diagonal, which NumPy takes as a C int."""


def _offset(t: Trace, k: Any) -> Value:
    offset = as_index(t, k)
    t.check(t.all([t.at_most(-_MAX_OFFSET, offset), t.at_most(offset, _MAX_OFFSET)]))
    return offset


def _matrix_shape(t: Trace, rows: Any, columns: Any) -> tuple[Value, Value]:
    return as_extent(t, rows), as_extent(t, rows if columns is None else columns)


@implements(np.eye)
def eye(t: Trace, N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Any:
    shape, axes = _matrix_shape(t, N, M), primitives.order_of(order, 2)
    return _with_diagonal(t, shape, axes, _offset(t, k), as_dtype(dtype).type(1))


def _with_diagonal(
    t: Trace, shape: Sequence[Value], order: Sequence[int], offset: Value, values: Any
) -> Tensor:
    """A matrix of zeros, but for a number or a vector along one diagonal."""

    def element(i: Any, j: Any) -> Any:
        def value() -> Any:
            return primitives.element_of(values, [t.minimum(as_index(t, i), as_index(t, j))])

        is_on = j - i == python_int(t, offset)
        return scalars.choose(t, is_on, value, lambda: values.dtype.type(0))

    if t.fuses_results:
        return primitives.tabulate(t, shape, element, order)
    result = primitives.allocate(t, shape, values.dtype, order, zeroed=True)
    line = _diagonal(t, result, offset, 0, 1)
    line = views.narrow(line, 0, ZERO, *values.extents) if values.ndim else line
    primitives.assign(t, line, values)
    return result


@implements(np.identity)
def identity(t: Trace, n: Any, dtype: Any = None) -> Any:
    return eye(t, n, dtype=dtype)


@implements(np.tri)
def tri(t: Trace, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    shape, offset, kind = _matrix_shape(t, N, M), python_int(t, _offset(t, k)), as_dtype(dtype)
    return primitives.tabulate(t, shape, lambda i, j: scalars.convert(t, j <= i + offset, kind))


def _lower(t: Trace, m: Tensor, k: Any) -> Any:
    if not m.ndim:
        unsupported("NumPy refuses the triangle of an array with no axes")
    return tri(t, m.shape[-min(m.ndim, 2)], m.shape[-1], k, BOOL)


@implements(np.tril)
def tril(t: Trace, m: Any, k: Any = 0) -> Any:
    m = as_tensor(t, m)
    return ufuncs.where(t, _lower(t, m, k), m, m.dtype.type(0))


@implements(np.triu)
def triu(t: Trace, m: Any, k: Any = 0) -> Any:
    m, below = as_tensor(t, m), t.subtract(_offset(t, k), 1)
    return ufuncs.where(t, _lower(t, m, below), m.dtype.type(0), m)


def _diagonal(t: Trace, a: Tensor, offset: Value, first: int, second: int) -> Tensor:
    """A view with a diagonal as its last axis. It can be written to if the array can."""
    starts = {first: t.maximum(t.subtract(0, offset), 0), second: t.maximum(offset, 0)}
    length = t.maximum(t.minimum(*(t.subtract(a.extents[k], x) for k, x in starts.items())), 0)
    steps = tuple(map(sum, zip(a.axes[first].steps, a.axes[second].steps, strict=True)))
    others = [axis for k, axis in enumerate(a.axes) if k not in starts]
    origin = a.position([starts.get(k, ZERO) for k in range(a.ndim)])
    return a.viewed([*others, Axis(t.count([length]), steps)], origin)


@implements(np.diagonal, method="diagonal")
def diagonal(t: Trace, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a = as_tensor(t, a)
    return _diagonal(t, a, _offset(t, offset), *as_axes((axis1, axis2), a.ndim)).read_only()


@implements(np.diag)
def diag(t: Trace, v: Any, k: Any = 0) -> Any:
    if (v := as_tensor(t, v)).ndim == 2:
        return diagonal(t, v, k)
    if v.ndim != 1:
        unsupported("NumPy takes only a vector or a matrix")
    offset = _offset(t, k)
    side = as_extent(t, t.add(v.extents[0], t.maximum(offset, t.subtract(0, offset))))
    return _with_diagonal(t, (side, side), (0, 1), offset, v)


@implements(np.fill_diagonal)
def fill_diagonal(t: Trace, a: Any, val: Any) -> None:
    if views.as_array(a).ndim < 2:
        unsupported("NumPy refuses an array with fewer than two axes")
    if a.ndim > 2:
        primitives.same_extent(t, *a.extents)
    while a.ndim > 1:
        a = _diagonal(t, a, ZERO, 0, 1)
    if isinstance(val, Tensor | tuple | list):
        _fill_in_order(t, a, views.flat(t, t.call(np.asarray, val, a.dtype)))
    else:
        primitives.assign(t, a, val)


def _fill_in_order(t: Trace, line: Tensor, values: Tensor) -> None:
    """Write values one by one, since NumPy does not copy those that overlap their target."""
    if values.extents[0] != ONE:
        t.check(t.at_most(line.extents[0], values.extents[0]))

    def step(i: Value) -> tuple[()]:
        primitives.assign(t, line.viewed((), line.position([i])), values.at(i))
        return ()

    t.repeat(line.extents[0], (), step)
