"""From the key of an index to the flat positions that it picks, by NumPy's rules."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import execution, layouts, orders, windows
from abreast.arrays.array import Array
from abreast.arrays.functions.fallback import NeedsNumPy
from abreast.arrays.functions.primitives import mapped
from abreast.arrays.graph import IndexCheck, Output, elements_on_host
from abreast.arrays.layouts import MAX_AXES, Layout
from abreast.arrays.orders import Order
from abreast.arrays.recording import Recording, broadcast_shapes
from abreast.arrays.selection import selected

_BASIC = {int, slice, type(None), type(Ellipsis)}


class Key(NamedTuple):
    items: tuple[Any, ...]
    """Integers, slices, None, an ellipsis, and arrays of integers or bools."""
    is_basic: bool

    def keeping_axes(self) -> tuple[Any, ...]:
        """With an ellipsis, so that NumPy gives a view even of one element."""
        return self.items if self._has_ellipsis else (*self.items, ...)

    def picks_an_element(self, ndim: int) -> bool:
        return len(self.items) == ndim and all(type(item) is int for item in self.items)

    def mask_of(self, array: Array) -> Any:
        """Its only item, if that has a flag for each of an array's elements."""
        (first, *others) = self.items
        return first if not others and first.dtype == bool and first.shape == array.shape else None

    @property
    def may_repeat(self) -> bool:
        return any(type(item) not in _BASIC and item.dtype != bool for item in self.items)

    @property
    def _has_ellipsis(self) -> bool:
        return any(item is ... for item in self.items)


def position_at(array: Array, key: Any) -> int | None:
    """Of the element that a key picks, if it is Python's integers and they are in range."""
    indices = (key,) if type(key) is int else key
    position, shape, strides = array._extent
    if type(indices) is not tuple or len(indices) != len(shape):
        return None
    for index, length, stride in zip(indices, shape, strides, strict=True):
        if type(index) is not int or not -length <= index < length:
            return None
        position += index % length * stride
    return position


def view_at(array: Array, key: Any) -> Layout | None:
    """The view that slices, new axes and Python's integers pick, if it has axes and elements.

    A scalar has none: as in NumPy, what is picked from it is a copy.
    """
    offset, shape, strides = array._extent
    if not shape:
        return None
    lengths, steps, axis = [], [], 0
    for item in key if type(key) is tuple else (key,):
        if item is None:
            lengths.append(1)
            steps.append(0)
            continue
        if axis == len(shape):
            return None
        if type(item) is slice:
            picked = range(shape[axis])[item]
            lengths.append(len(picked))
            steps.append(picked.step * strides[axis] if len(picked) > 1 else strides[axis])
            offset += picked.start * strides[axis]
        elif type(item) is int and -shape[axis] <= item < shape[axis]:
            offset += item % shape[axis] * strides[axis]
        else:
            return None
        axis += 1
    shape, strides = (*lengths, *shape[axis:]), (*steps, *strides[axis:])
    return Layout(offset, shape, strides) if 0 < len(shape) <= MAX_AXES and all(shape) else None


def parsed(key: Any) -> Key:
    items = key if isinstance(key, tuple) else (key,)
    if _BASIC.issuperset(map(type, items)):
        return Key(items, is_basic=True)
    items = tuple(map(_item, items))
    return Key(items, _BASIC.issuperset(map(type, items)))


def _item(given: Any) -> Any:
    if type(given) in _BASIC:
        return given
    if isinstance(given, Array):
        if given._is_scalar and given.dtype.kind in "iu":
            return operator.index(given)
        index: Any = given
    elif hasattr(given, "__index__") and not isinstance(given, bool | np.bool_ | np.ndarray):
        return operator.index(given)
    else:
        index = np.asarray(given)
        if not index.size and not isinstance(given, np.ndarray):
            index = index.astype(np.int64)
    if index.dtype.kind not in "biu":
        raise NeedsNumPy
    return index


def flat_places(
    recording: Recording, array: Array, key: Key, in_c_order: bool = True
) -> tuple[Output, Order]:
    """For each element of `array[key]`, its position among those of the array's owner.

    Unless they are to be in C order, their axes are permuted to the order of NumPy's result.
    """
    basic, picks = _split(key, array.ndim)
    try:
        view = layouts.of_phantom(layouts.phantom(array._extent)[basic])
    except IndexError:
        raise NeedsNumPy from None
    assert view is not None
    offsets = [_offsets(recording, index, view, axes) for axes, index in picks]
    try:
        picked = broadcast_shapes([each.shape for each in offsets])
    except ValueError:
        raise NeedsNumPy from None
    rest = [axis for axis in range(len(view.shape)) if not any(axis in x for x, _ in picks)]
    first = picks[0][0].start if _are_adjacent(key) else 0
    shape, strides = [view.shape[axis] for axis in rest], [view.strides[axis] for axis in rest]
    shape[first:first], strides[first:first] = picked, [0] * len(picked)
    order = () if in_c_order else _result_order(view, rest, picks, first, len(picked))
    start = Layout(view.offset, (*shape,), (*strides,))
    places = Array(windows.positions(start.transposed(order) if order else start, recording.site))
    for each in offsets:
        spread = orders.permuted(each[(..., *[None] * (len(rest) - first))], order)
        places = places + spread
    return places._output, order


def _result_order(
    view: Layout, rest: list[int], picks: list[tuple[range, Any]], first: int, count: int
) -> Order:
    """The `count` axes of the indices are outermost, and the others keep their own order."""
    kept = view.transposed(rest)
    indices = [orders.layout_of(index) for _, index in picks if index.dtype != bool]
    own = orders.of_elementwise(*indices) if kept.size == 1 else ()
    order = [first + axis for axis in own or range(count)]
    order += [x if x < first else x + count for x in orders.by_strides(kept) or range(len(rest))]
    return () if order == sorted(order) else tuple(order)


def _split(key: Key, ndim: int) -> tuple[tuple[Any, ...], list[tuple[range, Any]]]:
    """A key that keeps the axes that arrays and integers pick from, and the axes of each."""
    spanned = ndim - sum(_axes_taken(item) for item in key.items)
    basic: list[Any] = []
    picks: list[tuple[range, Any]] = []
    axis = 0
    for item in key.items:
        if item is None or item is ... or type(item) is slice:
            basic.append(item)
            axis += spanned if item is ... else 1
            continue
        kept: list[Any] = [slice(None)] * _axes_taken(item) or [None]
        picks.append(
            (range(axis, axis + len(kept)), np.asarray(item) if type(item) is int else item)
        )
        basic += kept
        axis += len(kept)
    return tuple(basic), picks


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return 1 if type(item) in _BASIC or item.dtype != bool else int(item.ndim)


def _are_adjacent(key: Key) -> bool:
    picking = [i for i, x in enumerate(key.items) if type(x) is int or type(x) not in _BASIC]
    return picking[-1] - picking[0] < len(picking)


def _offsets(recording: Recording, index: Any, view: Layout, axes: range) -> Array:
    """How far from the start of some axes the elements are that an array picks."""
    shape, strides = view.shape[axes.start : axes.stop], view.strides[axes.start : axes.stop]
    if index.dtype == bool:
        if (index.shape or (1,)) != shape:
            raise NeedsNumPy
        everywhere = Array(windows.positions(Layout(0, shape, strides), recording.site))
        kept = selected(recording, recording.columns(everywhere), recording.array(index))
        return Array(kept.outputs[0])
    known = index if isinstance(index, np.ndarray) else elements_on_host(index)
    if known is None:
        execution.raise_dropped_errors()  # Or a loop could heap them up.
        return Array(Output(IndexCheck.adopt(recording.map(_checked, [index, *shape, *strides]))))
    if known.size and not -shape[0] <= int(known.min()) <= int(known.max()) < shape[0]:
        raise NeedsNumPy
    offsets: Array = mapped(_wrapped, index, *shape, *strides)
    return offsets


def _wrapped(index: Any, length: int, stride: int) -> Any:
    return (np.int64(index) + (length if index < 0 else 0)) * stride


def _checked(index: Any, length: int, stride: int) -> Any:
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for an axis with size {length}")
    return _wrapped(index, length, stride)
