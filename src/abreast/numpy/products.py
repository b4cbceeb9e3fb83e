"""Matrix products. Those with a vector are sums that fuse, and so are small ones of matrices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from abreast.ir.nodes import ONE, Const
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Layout
from abreast.numpy import library, primitives, reductions, ufuncs, views
from abreast.numpy.primitives import as_tensor
from abreast.numpy.registry import implements
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import Tensor, is_number

_MOST_INLINED = 16**3
"""Multiplications. Past this BLAS repays the microsecond that it takes to call it."""


@implements(np.matmul, operator.matmul, np.linalg.matmul)
def matmul(t: Trace, a: Any, b: Any, /) -> Any:
    a, b = as_tensor(t, a), as_tensor(t, b)
    if not (a.ndim and b.ndim):
        unsupported("NumPy refuses the product of an array with no axes")
    inner = primitives.same_extent(t, a.extents[-1], b.extents[-min(b.ndim, 2)])
    batch = primitives.broadcast_shape(t, a.extents[:-2], b.extents[:-2])
    rows, columns = a.extents[-2:-1], b.extents[-1:] if b.ndim > 1 else ()
    shape = (*batch, *rows, *columns)
    is_thin = not columns or columns == (ONE,) or (not batch and rows in ((), (ONE,)))
    if is_thin:
        return _summed(t, a, b)
    dtype = ufuncs.loop_of(t, np.multiply, [a, b])[-1]
    result = t.array(dtype, shape, range(len(shape)))
    is_small = t.all([t.at_most(x, _MOST_INLINED) for x in (t.count(shape), inner)])
    is_small = t.all([is_small, t.at_most(t.multiply(t.count(shape), inner), _MOST_INLINED)])

    def by_numpy() -> Tensor:
        layout = Layout(result.order, (), contiguous=True, unit=True, writable=True)
        return library.array_from(t, _large_product, (a, b), dtype, shape, layout)

    if any(x.order[:-2] != tuple(range(x.ndim - 2)) for x in (a, b)):
        unsupported("the order of this product's result is left to NumPy")
    if isinstance(is_small, Const):
        return _summed(t, a, b) if is_small.value else by_numpy()
    done = ir.Label((result,))
    small = t.block(lambda: ir.Jump(done, (_summed(t, a, b).base,)))
    t.emit(ir.If(is_small, small, t.block(lambda: ir.Jump(done, (by_numpy().base,))), done))
    return Tensor(t, result)


def _large_product(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> Any:
    """NumPy calls BLAS once for each matrix of a stack, even if all meet the same one."""
    if a.ndim > 2 == b.ndim and a.flags.c_contiguous and a.size:
        result = np.empty((*a.shape[:-1], b.shape[1]), np.result_type(a, b))
        np.matmul(a.reshape(-1, a.shape[-1]), b, out=result.reshape(a.size // len(b), -1))
        return result
    return np.matmul(a, b)


def _summed(t: Trace, a: Tensor, b: Tensor) -> Any:
    """The result is in C order, as NumPy's is."""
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


@implements(np.dot, method="dot")
def dot(t: Trace, a: Any, b: Any) -> Any:
    if is_number(a) or is_number(b):
        unsupported("the dot product of a number is left to NumPy")
    a, b = as_tensor(t, a), as_tensor(t, b)
    if b.ndim > 2 or (a.ndim > 2 == b.ndim):
        unsupported("the dot product of stacks is left to NumPy")
    return matmul(t, a, b)


@implements(np.outer)
def outer(t: Trace, a: Any, b: Any) -> Any:
    return ufuncs.outer(t, np.multiply, views.flat(t, a), views.flat(t, b))
