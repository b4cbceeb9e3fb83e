"""Picking elements by arrays of indices.

NumPy's function is run on the positions of the elements, and not on the elements. So one gather
serves any dtype and any view, and moves through a short formula, and the same positions serve a
write.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from abreast.arrays.array import Array, owning
from abreast.arrays.creation import asarray
from abreast.arrays.dispatch import Function
from abreast.arrays.functions.adapters import lazy_form
from abreast.arrays.functions.fallback import NeedsNumPy, implements
from abreast.arrays.functions.keys import Key
from abreast.arrays.functions.primitives import as_array
from abreast.arrays.memory import layouts
from abreast.arrays.memory.layouts import Layout
from abreast.arrays.programs.tracing import OnPositions
from abreast.arrays.recording import Recording
from abreast.arrays.views import strided_access
from abreast.numpy import indexing, picking, primitives
from abreast.numpy.trace import Trace
from abreast.numpy.values import Tensor

_NO_ELEMENTS = owning(np.empty(0, np.int64))


def _on_positions(symbolic: Function) -> Function:
    """A function of `abreast.numpy` that takes a layout, and gives positions in its owner."""
    function = lazy_form(OnPositions(symbolic))

    def positions(layout: Layout, *args: Any, **kwargs: Any) -> Any:
        stand_in = Array._viewing(_NO_ELEMENTS, layout._replace(offset=0))
        return function(stand_in, layout.offset, *args, **kwargs)

    return positions


def _getitem(t: Trace, array: Tensor, in_c_order: bool, *key: Any) -> Any:
    """Index by a key with strings for `:` and `...`, since slices have no hash before 3.12."""
    items = [(slice(None) if x == ":" else ...) if isinstance(x, str) else x for x in key]
    found = indexing.getitem(t, array, tuple(items))
    is_copied = in_c_order and isinstance(found, Tensor)
    return primitives.cast(t, found, found.dtype, range(found.ndim)) if is_copied else found


_indexed = _on_positions(_getitem)
_taken, _taken_along = _on_positions(picking.take), _on_positions(picking.take_along_axis)


def positions_at(array: Array, key: Key, in_c_order: bool = False) -> Array:
    """The position of each element of `array[key]` among those of the array's owner.

    NumPy takes the slices first, so that new ones need no new trace.
    """
    slices: list[Any] = []
    rest: list[Any] = []
    for item in key.items:
        if item is None or item is ... or type(item) is slice:
            slices.append(item)
            rest.append("..." if item is ... else ":")
        else:
            slices += [slice(None)] * (1 if type(item) is int or item.dtype != bool else item.ndim)
            rest.append(item)
    try:
        view = layouts.phantom(array._extent)[Key((*slices,), is_basic=True).keeping_axes()]
    except IndexError:
        raise NeedsNumPy from None
    positions: Array = _indexed(layouts.of_phantom(view), in_c_order, *rest)
    return positions


def gathered(array: Array, positions: Array) -> Array:
    """The elements at some positions in an array's owner, with the memory order of those."""
    with Recording() as recording:
        output = strided_access.picked(array._owner, positions._owner._output, recording.site)
    return Array._viewing(Array(output), layout) if (layout := positions._layout) else Array(output)


def _reading(x: Any, positions: Function, indices: Any, *args: Any, **kwargs: Any) -> Array:
    if type(indices) in (list, tuple):
        indices = asarray(indices, None if indices else np.int64)
    array = as_array(x)
    return gathered(array, positions(array._extent, indices, *args, **kwargs))


@implements(np.take)
def take(x: Any, /, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    """Return the elements at some indices along an axis, or in C order."""
    return _reading(x, _taken, indices, axis, mode=mode)


@implements(np.take_along_axis)
def take_along_axis(x: Any, /, indices: Any, axis: int | None = -1) -> Any:
    """Return the elements at indices that differ from row to row, as those of `argsort` do."""
    return _reading(x, _taken_along, indices, axis)
