"""Joining and padding lazy arrays, by `abreast.numpy`. Many parts are joined in groups."""

from __future__ import annotations

from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.dispatch import Function
from abreast.arrays.functions.adapters import lazy_form, standing_for
from abreast.arrays.functions.fallback import Inferred, NeedsNumPy, implements
from abreast.arrays.functions.primitives import as_array
from abreast.arrays.views import orders
from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.numpy.joining import MOST_FUSED_PARTS
from abreast.runtime.floating_point import errors_are_acted_on

_concatenate, _pad = lazy_form(np.concatenate), lazy_form(np.pad)


def _joining(original: Function) -> Inferred:
    join = lazy_form(original)
    join_groups = _concatenate if original is np.stack else join

    def function(arrays: Any, /, *args: Any, **kwargs: Any) -> Any:
        if original is np.concatenate and _has_numbers(arrays):
            raise NeedsNumPy  # They take the dtype of the arrays.
        if "dtype" in kwargs and errors_are_acted_on():
            raise NeedsNumPy
        return joined(join, _parts(arrays), *args, **kwargs)

    def joined(join: Function, parts: Any, *args: Any, **kwargs: Any) -> Any:
        if not _can_be_grouped(parts):
            return join(parts, *args, **kwargs)
        starts = range(0, len(parts), MOST_FUSED_PARTS)
        groups = [join(parts[i : i + MOST_FUSED_PARTS], *args, **kwargs) for i in starts]
        return joined(join_groups, groups, *args, **kwargs)

    return standing_for(original, function)


def _has_numbers(arrays: Any) -> bool:
    return isinstance(arrays, list | tuple) and any(type(x) in WEAK_DTYPES for x in arrays)


def _parts(arrays: Any) -> Any:
    """The items of a sequence, as arrays. A few of NumPy's are left, since they may be borrowed."""
    if isinstance(arrays, Array | np.ndarray) and arrays.ndim:
        arrays = [arrays[i] for i in range(len(arrays))]
    if not isinstance(arrays, list | tuple):
        raise NeedsNumPy
    are_few = len(arrays) <= MOST_FUSED_PARTS
    return [x if are_few and type(x) is np.ndarray else as_array(x) for x in arrays]


def _can_be_grouped(parts: Any) -> bool:
    """Whether there are many, and groups of them would give the same dtype and memory order."""
    if len(parts) <= MOST_FUSED_PARTS:
        return False
    return len({x.dtype for x in parts}) < 3 and len({*map(orders.of_copy, parts)}) == 1


concatenate = concat = _joining(np.concatenate)
stack = _joining(np.stack)
hstack = _joining(np.hstack)
vstack = _joining(np.vstack)
dstack = _joining(np.dstack)
column_stack = _joining(np.column_stack)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    """Return an array with margins: "constant", "edge", "reflect", "symmetric" or "wrap".

    NumPy does the other modes.
    """
    if options and errors_are_acted_on():
        raise NeedsNumPy
    if isinstance(array, Array) and array._lens:  # Its gaps decide the order, and a copy has none.
        array = array.copy("A")
    return _pad(array, pad_width, mode, **options)
