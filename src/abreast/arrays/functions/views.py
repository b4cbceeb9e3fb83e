"""The functions that only rearrange an array. NumPy works each of them out, on a phantom."""

from __future__ import annotations

from typing import Any

import numpy as np

from abreast.arrays.dispatch import Function
from abreast.arrays.functions.fallback import implements
from abreast.arrays.functions.primitives import as_array, rearranged


def _viewing(original: Function, *aliases: object) -> Function:
    def function(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return rearranged(as_array(array), lambda phantom: original(phantom, *args, **kwargs))

    function.__name__ = function.__qualname__ = original.__name__
    function.__doc__ = f"As `numpy.{original.__name__}`: a view, through which writes are shared."
    return implements(original, *aliases)(function)


transpose = permute_dims = _viewing(np.transpose)
matrix_transpose = _viewing(np.matrix_transpose, np.linalg.matrix_transpose)
swapaxes = _viewing(np.swapaxes)
moveaxis = _viewing(np.moveaxis)
squeeze = _viewing(np.squeeze)
expand_dims = _viewing(np.expand_dims)
broadcast_to = _viewing(np.broadcast_to)
diagonal = _viewing(np.diagonal)
split = _viewing(np.split)
sliding_window_view = _viewing(np.lib.stride_tricks.sliding_window_view)
