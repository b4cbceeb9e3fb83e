"""The keys of `array[key]`: their items, and quick answers for integers and slices."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.functions.fallback import NeedsNumPy
from abreast.arrays.memory.layouts import MAX_AXES, Layout

_BASIC = {int, slice, type(None), type(Ellipsis)}


class Key(NamedTuple):
    """A key whose items have been converted as NumPy converts them."""

    items: tuple[Any, ...]
    """Integers, slices, None, an ellipsis, and arrays of integers or bools."""
    is_basic: bool

    def keeping_axes(self) -> tuple[Any, ...]:
        """The items with an ellipsis, so that NumPy gives a view even of one element."""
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
    """The position of the element that a key picks, if that is Python's integers, in range."""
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
