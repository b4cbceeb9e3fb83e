"""`a[key]` and `a[key] = value`. Slices make views, and arrays gather, scatter or select."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from abreast.arrays.array import Array, mutable
from abreast.arrays.columns import selected
from abreast.arrays.functions.fallback import NeedsNumPy, implements
from abreast.arrays.functions.gathering import gathered, positions_at
from abreast.arrays.functions.keys import Key, parsed, position_at, view_at
from abreast.arrays.functions.primitives import (
    assign,
    elements_for,
    fitted_to,
    mapped,
    numbers,
    prepared,
    rearranged,
)
from abreast.arrays.functions.retyping import Record, retyped
from abreast.arrays.graph import Output, elements_on_host, holding, on_host, share
from abreast.arrays.memory import layouts
from abreast.arrays.memory.layouts import Layout
from abreast.arrays.recording import Recording
from abreast.arrays.sites import calling_site
from abreast.arrays.views import orders, strided_access, writing
from abreast.errors import UnsupportedError
from abreast.frontend.tracing.intrinsics import select
from abreast.frontend.tracing.values import DType

_NUMBERS = (int, float, np.generic)
_BITWISE = {np.bitwise_and, np.bitwise_or, np.bitwise_xor}
_COMBINING: dict[str, set[Any]] = {
    "b": {np.add, np.multiply, np.logical_and, np.logical_or, *_BITWISE},
    "iu": {np.add, np.subtract, np.multiply, np.minimum, np.maximum, *_BITWISE},
    "f": {np.add, np.subtract, np.multiply, np.minimum, np.maximum},
    "c": {np.add, np.subtract},
}
"""The ufuncs whose `at` is compiled, for the kinds of dtype that it stays within."""


@implements(operator.getitem)
def getitem(array: Array, key: Any) -> Any:
    if layout := view_at(array, key):
        return Array._viewing(array, layout)
    if (position := position_at(array, key)) is not None:
        return _element(array, position)
    if (names := array.dtype.names) and array._is_scalar and type(key) is int:
        return _fields(array, names[key])
    if names and _names_fields(array, key):
        return _fields(array, key)
    parts = parsed(key)
    if parts.is_basic:
        if not parts.picks_an_element(array.ndim):
            view: Array = rearranged(array, operator.itemgetter(parts.keeping_axes()))
            return view
        return _element(array, _layout_at(array, parts).offset)
    if (mask := parts.mask_of(array)) is not None:
        with Recording() as recording:
            return Array(_where(recording, array, mask))
    return gathered(array, positions_at(array, parts))


def _where(recording: Recording, elements: Array, mask: Any) -> Output:
    """The elements at which a mask of their shape is true."""
    return selected(recording, recording.columns(elements), recording.array(mask)).outputs[0]


@implements(operator.setitem)
def setitem(array: Array, key: Any, value: Any) -> None:
    if type(key) is int and isinstance(value, Array):
        _refuse_shuffle(array, key, value._place if type(value) is Record else value)
    if type(array) is Record and isinstance(key, str | int | list):
        array._place[(array.dtype.names or ())[key] if isinstance(key, int) else key] = value
        return
    if array.dtype.names and _names_fields(array, key) and not array._is_scalar:
        assign(retyped(array, operator.itemgetter(key)), value)
        return
    is_lazy_scalar = type(value) is Array and value._is_scalar
    if is_lazy_scalar and _may_not_fit(value.dtype, array.dtype) and not _has_arrays(key):
        value = value._as_numpy()
    is_plain = isinstance(value, _NUMBERS) and not array._lens
    if is_plain and (position := position_at(array, key)) is not None:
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
    if isinstance(value, np.number) and _has_arrays(key):
        value = np.asarray(value)
    elif not isinstance(value, Array | np.ndarray):
        value = elements_for(array.dtype, value)
    mask = parts.mask_of(array)
    # Before the write begins, which is when the errors of indices that nothing reads are raised.
    positions = positions_at(array, parts, in_c_order=True) if mask is None else None
    with Recording() as recording, writing.begin(array):
        if positions is not None:
            places = recording.array(positions)
        elif value.shape:
            everywhere = strided_access.positions(array._extent, recording.site)
            places = _where(recording, Array(everywhere), mask)
        else:
            if order := orders.of_copy(array):
                array, mask = array.transpose(order), mask.transpose(order)
            chosen = Array(prepared(recording, value, array.dtype, array.shape))
            writing.write(array, mapped(select, mask, chosen, array)._output, recording.site)
            return
        fitted_to(places.node.shape, value.shape)
        elements = prepared(recording, value, array.dtype, places.node.shape)
        may_conflict = value.size > 1 and parts.may_repeat
        writing.scatter(array._owner, places, elements, may_conflict, recording.site)


def _refuse_shuffle(array: Array, key: int, row: Array) -> None:
    """Raise if one call of compiled code has taken a row, and puts it in the place of another.

    That is NumPy's `shuffle`, which would lose rows: it copies only those of an `ndarray`.
    """
    if row._base is not array._owner or row._site is not (site := calling_site(1)):
        return
    if (
        site.is_a_call
        and row.shape == array.shape[1:]
        and row._layout != _layout_at(array, parsed(key))
    ):
        cause = "NumPy's shuffle would lose rows of an ab.Array"
        raise UnsupportedError(cause, site.span, "Write x[:] = x[rng.permutation(len(x))].")


def at(ufunc: np.ufunc, array: Any, key: Any, value: Any, /) -> None:
    """`ufunc.at`, for the ufuncs that have NumPy's bits on every device."""
    if not (isinstance(array, Array) and array.shape) or array._lens or array._read_only:
        raise NeedsNumPy
    value, parts = numbers(value), parsed(key)
    kinds = {array.dtype.kind, np.result_type(numbers(array).dtype, value.dtype).kind}
    if not any(kinds <= {*family} and ufunc in ufuncs for family, ufuncs in _COMBINING.items()):
        raise NeedsNumPy
    positions = None if parts.is_basic else positions_at(array, parts, in_c_order=True)
    with Recording() as recording, writing.begin(array):
        if positions is None:
            places = strided_access.positions(_layout_at(array, parts), recording.site)
        else:
            places = recording.array(positions)
        if value.ndim > len(shape := places.node.shape):
            raise NeedsNumPy
        fitted_to(shape, value.shape)
        elements = prepared(recording, value, value.dtype, shape)
        writing.combine(array._owner, ufunc, places, elements, recording.site)


def _may_not_fit(given: DType, dtype: DType) -> bool:
    return dtype.kind in "iu" and not np.can_cast(given, dtype)


def _has_arrays(key: Any) -> bool:
    """Whether a key has arrays. NumPy then lets its own scalar wrap, and otherwise it must fit."""
    parts = key if isinstance(key, tuple) else (key,)
    return any(isinstance(x, list | tuple | range) or getattr(x, "shape", ()) for x in parts)


def _layout_at(array: Array, parts: Key) -> Layout:
    layout = layouts.of_phantom(layouts.phantom(array._extent)[parts.keeping_axes()])
    assert layout is not None
    return layout


def _element(array: Array, position: int) -> Any:
    """A copy of the element at a position, or a view of it if it is a record."""
    if array.dtype.names:
        place = Array._viewing(array, Layout(position, (), ()))
        return Record(lambda place: _copy_of(place, position), place)
    return _copy_of(array, position)


def _copy_of(array: Array, position: int) -> Array:
    if not array._lens and (base := on_host(array._owner._output)) is not None:
        return Array(holding(base[position, ...].copy()))
    place = Array._viewing(array, Layout(position, (), ()))
    if (element := elements_on_host(place)) is not None:
        return Array(holding(element.copy()))
    with Recording() as recording:
        return Array(recording.array(place))


def _names_fields(records: Array, key: Any) -> bool:
    names, known = key if isinstance(key, list) else [key], records.dtype.names or ()
    return bool(names) and all(isinstance(x, str) and x in known for x in names)


def _fields(records: Array, key: str | list[str]) -> Any:
    """A view of some fields. A number in a single record is a copy."""
    if not records._is_scalar:
        return retyped(records, operator.itemgetter(key))
    place = records._place if isinstance(records, Record) else mutable(share(records._output))
    return view if (view := retyped(place, operator.itemgetter(key))).shape else view[()]
