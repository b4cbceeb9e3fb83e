"""Matrix products. Those with a vector are sums that fuse, and so are small ones of matrices."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.ir.kernel.nodes import ONE
from abreast.numpy import library, primitives, reductions, ufuncs, views
from abreast.numpy.primitives import as_tensor
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import Tensor, as_axes, as_axis, is_number, python_int

_MOST_INLINED = 16**3
"""The most multiplications that are compiled. Past this BLAS repays the microsecond of a call."""
_THIN = 4
"""The side of a left matrix that only mixes a few rows, which BLAS would have to repack."""


@implements(np.matmul, operator.matmul, np.linalg.matmul)
def matmul(t: Trace, a: Any, b: Any, /) -> Any:
    a, b = as_tensor(t, a), as_tensor(t, b)
    if not (a.ndim and b.ndim):
        unsupported("NumPy refuses the product of an array with no axes")
    inner = primitives.same_extent(t, a.extents[-1], b.extents[-min(b.ndim, 2)])
    batch = primitives.broadcast_shape(t, a.extents[:-2], b.extents[:-2])
    rows, columns = a.extents[-2:-1], b.extents[-1:] if b.ndim > 1 else ()
    shape = (*batch, *rows, *columns)
    if any([k for k in x.order if k < x.ndim - 2] != [*range(x.ndim - 2)] for x in (a, b)):
        unsupported("the order of this product's result is left to NumPy")
    if not columns or columns == (ONE,) or (not batch and rows in ((), (ONE,))):
        return _summed(t, a, b)
    size, dtype = t.count(shape), ufuncs.loop_of(t, np.multiply, [a, b])[-1]
    is_small = t.all(t.at_most(x, _MOST_INLINED) for x in (size, inner, t.multiply(size, inner)))
    is_thin = t.all(t.at_most(x, _THIN) for x in (inner, *rows))
    is_small = t.any([is_small, is_thin])
    large = library.Fallback(_large_product, (a, b), dtype, shape)
    return library.unless_small(t, is_small, lambda: _summed(t, a, b), large)


def _large_product(a: Any, b: Any) -> Any:
    """NumPy's product, with one call of BLAS for a stack whose matrices all meet the same one."""
    if a.ndim > 2 == b.ndim and a.flags.c_contiguous and a.size:
        result = np.empty((*a.shape[:-1], b.shape[1]), np.result_type(a, b))
        np.matmul(a.reshape(-1, a.shape[-1]), b, out=result.reshape(a.size // len(b), -1))
        return result
    return np.matmul(a, b)


def _summed(t: Trace, a: Tensor, b: Tensor) -> Any:
    """A product as sums of elementwise products, in C order as NumPy's is."""
    if b.ndim == 1:
        products, axis = a * b, -1
    elif a.ndim == 1:
        products, axis = a[:, None] * b, -2
    else:
        products, axis = a[..., None] * b[..., None, :, :], -2
    total = reductions.reduce(t, np.add, products, axis, products.dtype)
    if isinstance(total, Tensor) and total.base.order != tuple(range(total.ndim)):
        return primitives.cast(t, total, total.dtype, range(total.ndim))
    return total


@implements(np.dot)
def dot(t: Trace, a: Any, b: Any) -> Any:
    if is_number(a) or is_number(b):
        if t.calls_numpy(np.dot):  # Its BLAS has zeros and NaNs of its own.
            unsupported("the dot product of a number is left to NumPy")
        return t.call(np.multiply, as_tensor(t, a), as_tensor(t, b))
    a, b = as_tensor(t, a), as_tensor(t, b)
    if b.ndim > 2 or (a.ndim > 2 == b.ndim):
        unsupported("the dot product of stacks is left to NumPy")
    return matmul(t, a, b)


@implements(np.outer)
def outer(t: Trace, a: Any, b: Any) -> Any:
    return ufuncs.outer(t, np.multiply, views.flat(t, a), views.flat(t, b))


@implements(np.inner)
def inner(t: Trace, a: Any, b: Any, /) -> Any:
    a, b = as_tensor(t, a), as_tensor(t, b)
    return dot(t, a, views.transpose(t, b))


@implements(np.vdot)
def vdot(t: Trace, a: Any, b: Any, /) -> Any:
    return matmul(t, conjugated(t, views.flat(t, a)), views.flat(t, b))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(t: Trace, a: Any, b: Any, /, *, axis: Any = -1) -> Any:
    a, b = _moved_last(t, a, axis), _moved_last(t, b, axis)
    primitives.same_extent(t, a.extents[-1], b.extents[-1])
    products = conjugated(t, a) * b
    return reductions.reduce(t, np.add, products, -1, products.dtype)


def conjugated(t: Trace, a: Tensor) -> Any:
    return t.call(np.conjugate, a) if a.dtype.kind == "c" else a


def _moved_last(t: Trace, a: Any, axis: Any) -> Tensor:
    axes = [*(array := as_tensor(t, a)).axes]
    axes.append(axes.pop(as_axis(axis, array.ndim)))
    return array.viewed(axes)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(t: Trace, a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_tensor(t, a), as_tensor(t, b)
    if is_number(axes) and hasattr(axes, "__index__") and (count := operator.index(axes)) >= 0:
        axes = [*range(-count, 0)], [*range(count)]
    if not (isinstance(axes, tuple | list) and len(axes) == 2) or any(x is None for x in axes):
        unsupported("`axes` is neither a count nor a pair")
    left, right = as_axes(axes[0], a.ndim), as_axes(axes[1], b.ndim)
    if len(left) != len(right):
        unsupported("the axes are not in pairs")
    for j, k in zip(left, right, strict=True):
        primitives.same_extent(t, a.extents[j], b.extents[k])
    rows = [k for k in range(a.ndim) if k not in left]
    columns = [k for k in range(b.ndim) if k not in right]
    product = matmul(t, merged(t, a, rows, left), merged(t, b, right, columns))
    return views.reshape(t, product, [*(a.shape[k] for k in rows), *(b.shape[k] for k in columns)])


def merged(t: Trace, a: Tensor, *groups: Sequence[int]) -> Any:
    """An array with one axis for each group of its own, only to be read."""
    moved = views.transpose(t, a, [axis for group in groups for axis in group])
    shape = [python_int(t, t.count(a.extents[k] for k in group)) for group in groups]
    is_view = all(len(group) <= 1 for group in groups)
    return views.reshape(t, moved if is_view else views.flat(t, moved), shape)


@implements(np.cross, np.linalg.cross)
def cross(t: Trace, a: Any, b: Any, /) -> Any:
    """The cross product of vectors in three dimensions, along the last axis."""
    a, b = as_tensor(t, a), as_tensor(t, b)
    if not (a.ndim and b.ndim):
        unsupported("NumPy refuses the product of an array with no axes")
    three = primitives.same_extent(t, t.add(3), a.extents[-1], b.extents[-1])
    shape = primitives.broadcast_shape(t, a.extents[:-1], b.extents[:-1])
    result = primitives.allocate(t, (*shape, three), np.result_type(a.dtype, b.dtype))
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        result[..., i] = a[..., j] * b[..., k] - a[..., k] * b[..., j]
    return result
