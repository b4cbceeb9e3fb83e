"""`a[key]` and `a[key] = value`. Slices make views, and arrays gather, scatter or select."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from abreast.arrays import layouts, windows, writing
from abreast.arrays.array import Array
from abreast.arrays.functions.fallback import NeedsNumPy, implements
from abreast.arrays.functions.places import Key, flat_places, parsed, position_at, view_at
from abreast.arrays.functions.primitives import (
    assign,
    elements_for,
    fitted_to,
    mapped,
    prepared,
    rearranged,
)
from abreast.arrays.graph import holding, on_host
from abreast.arrays.layouts import Layout
from abreast.arrays.recording import Recording
from abreast.arrays.records import Record
from abreast.arrays.skeletons.selection import selected
from abreast.capture.intrinsics import select
from abreast.capture.values import DType

_NUMBERS = (int, float, np.generic)


@implements(operator.getitem)
def getitem(array: Array, key: Any) -> Any:
    if layout := view_at(array, key):
        return Array._viewing(array, layout)
    if (position := position_at(array, key)) is not None:
        return _element(array, position)
    if isinstance(key, str) and key in (array.dtype.names or ()):
        return _field(array, key)
    parts = parsed(key)
    if parts.is_basic:
        if not parts.picks_an_element(array.ndim):
            view: Array = rearranged(array, operator.itemgetter(parts.keeping_axes()))
            return view
        return _element(array, _layout_at(array, parts).offset)
    with Recording() as recording:
        if (mask := parts.mask_of(array)) is not None:
            kept = selected(recording, recording.columns(array), recording.array(mask))
            return Array(kept.outputs[0])
        places = flat_places(recording, array, parts)
        gathered = windows.gathered(array._owner._output, places, recording.site)
        recording.settle(gathered.node)
        return Array(gathered)


@implements(operator.setitem)
def setitem(array: Array, key: Any, value: Any) -> None:
    if type(array) is Record and isinstance(key, str | int | list):
        array._place[(array.dtype.names or ())[key] if isinstance(key, int) else key] = value
        return
    is_lazy_scalar = type(value) is Array and value._is_scalar
    if is_lazy_scalar and _may_not_fit(value.dtype, array.dtype) and not _has_arrays(key):
        value = value._as_numpy()
    if isinstance(value, _NUMBERS) and (position := position_at(array, key)) is not None:
        with writing.begin(array):
            if buffer := writing.at_hand(array, Layout(position, (), ())):
                buffer.host()[position] = value
                buffer.keep_only(None)
                return
    if layout := view_at(array, key):
        assign(Array._viewing(array, layout), value)
        return
    if (parts := parsed(key)).is_basic:
        assign(Array._viewing(array, _layout_at(array, parts)), value)
        return
    with Recording() as recording, writing.begin(array):
        if isinstance(value, np.number) and _has_arrays(key):
            value = np.asarray(value)
        elif not isinstance(value, Array | np.ndarray):
            value = elements_for(array.dtype, value)
        if not value.shape and (mask := parts.mask_of(array)) is not None:
            chosen = Array(prepared(recording, value, array.dtype, array.shape))
            writing.write(array, mapped(select, mask, chosen, array)._output, recording.site)
            return
        places = flat_places(recording, array, parts)
        fitted_to(places.node.shape, value.shape)
        elements = prepared(recording, value, array.dtype, places.node.shape)
        may_conflict = value.size > 1 and parts.may_repeat
        writing.scatter(array._owner, places, elements, may_conflict, recording.site)


def _may_not_fit(given: DType, dtype: DType) -> bool:
    return dtype.kind in "iu" and not np.can_cast(given, dtype)


def _has_arrays(key: Any) -> bool:
    """Then NumPy lets its own scalar wrap. With any other key, it raises if that does not fit."""
    parts = key if isinstance(key, tuple) else (key,)
    return any(isinstance(x, list | tuple | range) or getattr(x, "shape", ()) for x in parts)


def _layout_at(array: Array, parts: Key) -> Layout:
    layout = layouts.of_phantom(layouts.phantom(array._extent)[parts.keeping_axes()])
    assert layout is not None
    return layout


def _element(array: Array, position: int) -> Any:
    """A copy, unless it is a record."""
    if array.dtype.names:
        place = Array._viewing(array, Layout(position, (), ()))
        return Record(lambda place: _copy_of(place, position), place)
    return _copy_of(array, position)


def _copy_of(array: Array, position: int) -> Array:
    output = array._owner._output
    if (base := on_host(output)) is not None:
        return Array(holding(base[position, ...].copy()))
    with Recording() as recording:
        return Array(windows.window(output, Layout(position, (), ()), recording.site))


def _field(records: Array, name: str) -> Array:
    """A copy, which cannot be written to since that would not reach the records."""
    if records.dtype[name].shape:
        raise NeedsNumPy
    field: Array = mapped(lambda record: record[name], records)
    if records._is_scalar and not field.dtype.names:
        return field
    return Array._viewing(field, field._extent, read_only=True)
