"""`array[key]` and `array[key] = value`: elements, slices, masks and arrays of indices."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.ir import ops
from abreast.ir.kernel.nodes import ONE, ZERO, Const, Value
from abreast.ir.program.boundary import SMALL, Array, Layout
from abreast.numpy import library, primitives, scalars, ufuncs
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import (
    BOOL,
    INT64,
    Axis,
    Tensor,
    as_index,
    as_scalar,
    describe,
    is_number,
    memory_order,
    python_int,
    require,
)


class _Indices(NamedTuple):
    """An array of indices for one axis."""

    array: Tensor
    is_trusted: bool = False
    """Whether they are known to be in range, and not negative."""


class _Gather(NamedTuple):
    """Where the elements of an index with arrays in it are."""

    source: Tensor
    """A view whose first axes are the ones that the arrays index."""
    indices: list[_Indices]
    shape: tuple[Value, ...]
    order: tuple[int, ...]
    first: int
    """The axis of the result at which the arrays' own axes begin."""

    def position(self, at: Sequence[Any]) -> list[Any]:
        """The indices in the source of the result's element at some indices."""
        t, last = self.source.trace, self.first + self.indices[0].array.ndim
        picked = []
        for (array, is_trusted), extent in zip(self.indices, self.source.shape, strict=False):
            index = array.at(*at[self.first : last])
            picked.append(index if is_trusted else from_the_start(t, index, extent))
        return [*picked, *at[: self.first], *at[last:]]


def in_range(indices: Any, length: int) -> Any:
    """An array of indices, once it is checked against the length of an axis."""
    if indices.size and not -length <= int(indices.min()) <= int(indices.max()) < length:
        raise IndexError(f"an index is out of bounds for an axis with size {length}")
    return indices


def checked(t: Trace, indices: Tensor, extent: Value) -> Tensor:
    """The same indices, which are from here on known to be in range. They may be negative."""
    order, length = indices.order, python_int(t, extent)
    if t.checks_when_read:
        in_order = indices.viewed(indices.axes[k] for k in order)
        layout = Layout((*range(indices.ndim),), (), contiguous=True, unit=True, writable=True)
        args = in_order, length
        late = library.array_from(t, in_range, args, indices.dtype, in_order.extents, layout)
        return late.viewed(late.axes[order.index(k)] for k in range(indices.ndim))

    def is_in_range(index: Any) -> Any:
        return (index >= -length) & (index < length)

    if indices.ndim:
        primitives.require_all(t, is_in_range, indices)
    else:
        require(t, is_in_range(indices.at()))
    return indices


def from_the_start(t: Trace, index: Any, length: Any) -> Any:
    """An index that is in range and may count from the end, as one that does not."""
    index = scalars.convert(t, index, INT64)
    return scalars.select(t, index < 0, index + length, index)


@implements(operator.getitem)
def getitem(t: Trace, array: Any, key: Any, /) -> Any:
    found, is_element = _locate(t, array, key)
    if isinstance(found, Tensor):
        return found.at() if is_element else found
    source = found.source
    if is_element:
        return source.at(*found.position(()))
    return primitives.tabulate(
        t, found.shape, lambda *at: source.at(*found.position(at)), found.order
    )


@implements(operator.setitem)
def setitem(t: Trace, array: Any, key: Any, value: Any, /) -> None:
    found, is_element = _locate(t, array, key)
    if is_element and not (is_number(value) or (isinstance(value, Tensor) and not value.ndim)):
        unsupported(f"{describe(value)} is stored in one element")
    if isinstance(value, list | tuple):
        value = t.call(np.array, value, array.dtype)
    if isinstance(found, Tensor):
        return primitives.assign(t, found, value)
    if not isinstance(value := primitives.operand(t, value), Tensor):
        value = scalars.stored(t, value, array.dtype)
    elif (
        value.ndim > 1 and isinstance(key, Tensor) and key.dtype == BOOL and key.ndim == array.ndim
    ):
        unsupported("NumPy stores at most one axis through a mask")
    _scatter(t, found, value)


def at(t: Trace, ufunc: np.ufunc, array: Any, key: Any, value: Any, /) -> None:
    """Combine values with the elements that a key picks, as `ufunc.at` does."""
    found, _ = _locate(t, array, key)
    value = primitives.operand(t, value)
    loop = ufuncs.loop_of(t, ufunc, [array, primitives.as_tensor(t, value)])
    if {*loop} != {array.dtype} or ufunc is np.power:
        unsupported(
            f"np.{ufunc.__name__}.at is compiled only where it computes in the array's type"
        )
    if isinstance(found, Tensor):
        ufuncs.call(t, ufunc, found, value, out=found)
    else:
        _scatter(t, found, value, ufunc)


def _scatter(t: Trace, found: _Gather, value: Any, ufunc: np.ufunc | None = None) -> None:
    if not found.shape:
        unsupported("a write through indices with no axes is left to NumPy")
    value = primitives.fitted(t, value, found.shape)

    def element(*at: Any) -> tuple[Any, Any]:
        return found.position(at), primitives.element_of(value, at)

    primitives.scatter(t, found.source, found.shape, element, ufunc)


def _locate(t: Trace, array: Any, key: Any) -> tuple[Tensor | _Gather, bool]:
    """What a key picks, and whether that is an element and no array."""
    if not isinstance(array, Tensor):
        unsupported(f"{describe(array)} is indexed", "Make it a NumPy array.")
    given = [_entry(t, entry) for entry in (key if isinstance(key, tuple) else [key])]
    array, entries = _spelled_out(t, array, given)
    array = _with_known_steps(t, array, entries)
    has_arrays = any(isinstance(entry, _Indices) for entry in entries)
    own, starts = iter(array.axes), list[Value]()
    kept: list[Axis] = []
    picked: list[tuple[Axis, _Indices]] = []
    places: list[tuple[int, int]] = []
    for position, entry in enumerate(entries):
        if entry is None:
            kept.append(array.new_axis())
        elif isinstance(entry, slice):
            extent, steps = next(own)
            start, length, step = _slice(t, entry, extent)
            assert isinstance(step, Const)
            starts.append(start)
            kept.append(Axis(length, tuple(step.value * each for each in steps)))
        elif entry is not Ellipsis:
            places.append((position, len(kept)))
            if isinstance(entry, _Indices):
                starts.append(ZERO)
                picked.append((next(own), entry))
            else:
                starts.append(t.index(entry, next(own).extent))
    view = array.viewed([*(axis for axis, _ in picked), *kept], array.position(starts))
    may_be_element = not any(entry is Ellipsis for entry in entries)
    if not has_arrays:
        return view, may_be_element and not view.ndim
    is_adjacent = places[-1][0] - places[0][0] == len(places) - 1
    found = _gather(t, view, [x for _, x in picked], places[0][1] if is_adjacent else 0)
    return found, may_be_element and not found.shape


def _entry(t: Trace, entry: Any) -> Any:
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    if isinstance(entry, list | tuple):
        entry = t.call(np.array, entry, None if entry else INT64)
    if isinstance(entry, Tensor):
        if entry.dtype.kind not in "biu":
            unsupported(f"an index is an array of {entry.dtype}")
        return entry
    is_flag = as_scalar(t, entry).dtype == BOOL
    return primitives.as_tensor(t, entry) if is_flag else as_index(t, entry)


def _spelled_out(t: Trace, array: Tensor, given: list[Any]) -> tuple[Tensor, list[Any]]:
    """An entry for each axis, with masks as indices. New axes and the ellipsis stay among them.

    A single bool is a mask for a new axis, which the array that is returned has.
    """

    def width(entry: Any) -> int:
        if isinstance(entry, Tensor) and entry.dtype == BOOL:
            return entry.ndim
        return entry is not None and entry is not Ellipsis

    rest = [slice(None)] * (spare := array.ndim - sum(map(width, given)))
    ellipses = sum(entry is Ellipsis for entry in given)
    if spare < 0 or ellipses > 1:
        unsupported("there are more indices than axes")
    entries: list[Any] = []
    for entry in given:
        if entry is Ellipsis:
            entries += [entry, *rest]
        elif isinstance(entry, Tensor) and entry.dtype == BOOL:
            axis, axes = sum(map(width, entries)), array.axes
            if not entry.ndim:
                entry = entry.viewed([entry.new_axis()])
                array = array.viewed([*axes[:axis], array.new_axis(), *axes[axis:]])
            for own, other in zip(entry.extents, array.extents[axis:], strict=False):
                primitives.same_extent(t, own, other)
            rows: Any = primitives.nonzero(t, entry)
            entries += [_Indices(rows[:, axis], is_trusted=True) for axis in range(entry.ndim)]
        else:
            entries.append(_Indices(entry) if isinstance(entry, Tensor) else entry)
    return array, entries if ellipses else entries + rest


def _with_known_steps(t: Trace, array: Tensor, entries: list[Any]) -> Tensor:
    """Take the slices whose steps are known only when the program runs, as strides."""
    indexing = [i for i, entry in enumerate(entries) if entry is not None and entry is not Ellipsis]
    for axis, position in enumerate(indexing):
        entry = entries[position]
        if isinstance(entry, slice) and not isinstance(entry.step, int | np.integer | None):
            start, length, step = _slice(t, entry, array.extents[axis])
            shape, strides = [*array.extents], [*map(array.stride, array.axes)]
            shape[axis], strides[axis] = length, t.multiply(strides[axis], step)
            origin = array.position([start if k == axis else ZERO for k in range(array.ndim)])
            strided = Array(array.dtype, tuple(shape), tuple(strides), array.order, False)
            array = Tensor(t, array.viewed((), origin).alias(strided), array.writable)
            entries[position] = slice(None)
    return array


def _slice(t: Trace, entry: slice, extent: Value) -> tuple[Value, Value, Value]:
    """A slice's start, length and step. The start of an empty one may be out of range."""
    step = ONE if entry.step is None else as_index(t, entry.step)
    start, stop = (None if x is None else as_index(t, x) for x in (entry.start, entry.stop))
    t.check(t.all([t.less(-SMALL, step), t.less(step, SMALL), t.apply(ops.NOT_EQUAL, step, ZERO)]))
    if step == ONE and _is_one_element(t, start or ZERO, stop):
        t.check(t.apply(ops.NOT_EQUAL, stop or ONE, ZERO))
        return t.index(start or ZERO, extent), ONE, step

    def absolute(bound: Value) -> Value:
        return t.select(t.less(bound, 0), t.add(bound, extent), t.minimum(bound, 2 * SMALL))

    def forwards() -> tuple[Value, Value]:
        first = t.maximum(absolute(start), 0) if start else ZERO
        end = t.maximum(t.minimum(absolute(stop), extent), -SMALL) if stop else extent
        return first, t.subtract(end, first)

    def backwards() -> tuple[Value, Value]:
        last = t.subtract(extent, 1)
        first = t.maximum(t.minimum(absolute(start), last), -SMALL) if start else last
        return first, t.subtract(first, t.maximum(absolute(stop), -1) if stop else -1)

    rises = t.less(0, step)
    first, span = t.choose(rises, forwards, backwards)
    length = t.maximum(span, 0)
    if (size := t.select(rises, step, t.subtract(0, step))) != ONE:
        length = t.divide_up(length, size)
    return first, t.count([length]), step


def _is_one_element(t: Trace, start: Value, stop: Value | None) -> bool:
    """Whether a slice is like `x[i : i + 1]`, whose length must be known for it to broadcast."""
    if stop is None:
        return t.forms(start) == ({}, -1)
    return t.forms(stop).minus(t.forms(start)) == ({}, 1) and stop != ZERO


def _gather(t: Trace, source: Tensor, indices: list[_Indices], first: int) -> _Gather:
    indices = [
        each if each.is_trusted else each._replace(array=checked(t, each.array, extent))
        for each, extent in zip(indices, source.extents, strict=False)
    ]
    shape = primitives.broadcast_shape(t, *(each.array.extents for each in indices))
    indices = [each._replace(array=primitives.stretched(each.array, shape)) for each in indices]
    rest = source.viewed(source.axes[len(indices) :])
    voters = [each.array for each in indices] if {*rest.extents} <= {ONE} else []
    own = memory_order(voters, len(shape))
    order = [first + axis for axis in own]
    order += [axis if axis < first else axis + len(shape) for axis in primitives.kept_order(rest)]
    whole = (*rest.extents[:first], *shape, *rest.extents[first:])
    return _Gather(source, indices, whole, tuple(order), first)


@implements(np.nonzero, method="nonzero")
def nonzero(t: Trace, a: Any, /) -> tuple[Any, ...]:
    if not (a := primitives.as_tensor(t, a)).ndim:
        unsupported("NumPy refuses the nonzero of an array with no axes")
    rows: Any = primitives.cast(t, primitives.nonzero(t, a), INT64)
    return tuple(rows[:, axis] for axis in range(a.ndim))


def row(t: Trace, array: Tensor, position: Value) -> Any:
    """`array[position]`, for a position that is known to be in range."""
    origin = array.position([position, *[ZERO] * (array.ndim - 1)])
    view = array.viewed(array.axes[1:], origin)
    return view if view.ndim else view.at()
