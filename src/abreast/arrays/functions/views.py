"""The functions that only rearrange an array. NumPy works each of them out, on a phantom."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.creation import asarray
from abreast.arrays.dispatch import Function
from abreast.arrays.functions import methods
from abreast.arrays.functions.fallback import Inferred, NeedsNumPy, implements, named
from abreast.arrays.functions.primitives import as_array, rearranged, with_values
from abreast.arrays.memory import layouts
from abreast.arrays.recording import Recording, broadcast_shapes


def _viewing(original: Function, *aliases: object) -> Inferred:
    def function(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = with_values((args, kwargs))
        return rearranged(as_array(array), lambda phantom: original(phantom, *args, **kwargs))

    vars(function)["__signature__"] = inspect.signature(original)
    doc = f"As NumPy's `{original.__name__}`: a view, through which writes are shared."
    return implements(original, *aliases)(named(function, original.__name__, doc))


transpose = permute_dims = _viewing(np.transpose)
matrix_transpose = _viewing(np.matrix_transpose, np.linalg.matrix_transpose)
swapaxes = _viewing(np.swapaxes)
moveaxis = _viewing(np.moveaxis)
rollaxis = _viewing(np.rollaxis)
squeeze = _viewing(np.squeeze)
expand_dims = _viewing(np.expand_dims)
broadcast_to = _viewing(np.broadcast_to)
diagonal = _viewing(np.diagonal)
fliplr = _viewing(np.fliplr)
flipud = _viewing(np.flipud)
rot90 = _viewing(np.rot90)
split = _viewing(np.split)
array_split = _viewing(np.array_split)
hsplit = _viewing(np.hsplit)
vsplit = _viewing(np.vsplit)
dsplit = _viewing(np.dsplit)
sliding_window_view = _viewing(np.lib.stride_tricks.sliding_window_view)
_viewing(np.linalg.diagonal)


def _with_axes(original: Function, least: int) -> Inferred:
    def widened(array: Array) -> Any:
        return array if array.ndim >= least else rearranged(array, original)

    def function(*arrays: Any) -> Any:
        results = tuple([widened(as_array(x)) for x in arrays])
        return results[0] if len(results) == 1 else results

    doc = f"Return a view of each array that has {least} or more axes."
    return implements(original)(named(function, original.__name__, doc))


atleast_1d = _with_axes(np.atleast_1d, 1)
atleast_2d = _with_axes(np.atleast_2d, 2)
atleast_3d = _with_axes(np.atleast_3d, 3)


@implements(np.reshape)
def reshape(x: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    """Return the elements in another shape: as a view if they lie suitably, or else as a copy."""
    return methods.reshape(as_array(x), shape, order=order, copy=copy)


@implements(np.flip)
def flip(x: Any, /, axis: Any = None) -> Any:
    """Return a view with the elements reversed along some axes, or along all."""
    array = as_array(x)
    if not array.ndim and axis in (None, ()):
        return array[()]
    return rearranged(array, lambda phantom: np.flip(phantom, axis))


@implements(getattr(np, "unstack", tuple))
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Return a view for each position along an axis."""
    array = moveaxis(x, axis, 0)
    return tuple([array[i] for i in range(len(array))])


@implements(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any) -> tuple[Array, ...]:
    """Return views of some arrays that all have one shape. Those that had to grow are read-only."""
    with Recording():
        given = [*map(asarray, arrays)]
        shape = broadcast_shapes([x.shape for x in given])
        return tuple([x if x.shape == shape else broadcast_to(x, shape) for x in given])


@implements(np.shares_memory, np.may_share_memory)
def shares_memory(a: Any, b: Any, /) -> bool:
    """Whether a write to one could change the other. That is never so of a lazy copy."""
    if not (isinstance(a, Array) and isinstance(b, Array)):
        raise NeedsNumPy
    if a._root is b._root:
        return layouts.overlap(a._byte_layout, b._byte_layout, (a.itemsize, b.itemsize))
    if a._is_volatile and b._is_volatile:
        raise NeedsNumPy
    return False
