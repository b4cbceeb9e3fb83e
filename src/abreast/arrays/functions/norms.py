"""The norms that are one reduction, and so fuse. NumPy has the others."""

from __future__ import annotations

from typing import Any

import numpy as np

from abreast.arrays.functions.fallback import NeedsNumPy, implements
from abreast.arrays.functions.primitives import as_array, elementwise


def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if isinstance(x, np.complexfloating) else x * x


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    """Return the norms of the vectors along some axes, or of all the elements as one vector."""
    array = as_array(x)
    if array.dtype.names or not array.size or ord not in (None, 1, 2, np.inf):
        raise NeedsNumPy
    if array.dtype.kind not in "fc":
        array = array.astype(np.float64)
    if ord in (None, 2):
        return np.sqrt(elementwise(_squared, array).sum(axis, keepdims=keepdims))
    return (np.sum if ord == 1 else np.max)(abs(array), axis, keepdims=keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """Return the norms of the matrices in the last two axes."""
    if ord != "fro" or np.ndim(x) < 2:
        raise NeedsNumPy
    return vector_norm(x, axis=(-2, -1), keepdims=keepdims)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """Return the norms of vectors or of matrices, as there are one or two axes."""
    axes = np.ndim(x) if axis is None else np.size(axis)
    if axes == 1 and ord != "fro":
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if (ord is None and axis is None) or (axes == 2 and ord in (None, "fro")):
        return vector_norm(x, axis=axis, keepdims=keepdims)
    raise NeedsNumPy
