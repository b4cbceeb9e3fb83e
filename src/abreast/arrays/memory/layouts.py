"""Where a view's elements lie among those of its base.

NumPy works out every slice, reshape and transpose, with its own rules and errors, on a *phantom*:
an array of that layout whose elements take no bytes, and so needs no memory.
"""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.backends.device import HostArray
from abreast.patterns.jobs import Shape

MAX_AXES = 64
"""The most axes that an array may have, as in NumPy."""
_ORIGIN = 2**62
"""Where phantoms pretend to lie. No real array is near it."""
_VAST_STRIDE = 2**40
"""A stride that only a slice of one element can have. In bytes, a larger one could overflow."""
_OVERLAP_EFFORT: Any = 100_000


class Layout(NamedTuple):
    """The places of a view's elements. The offset and the strides count elements."""

    offset: int
    shape: Shape
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        usual = contiguous(self.shape).strides
        return self.strides == usual or all(
            a == b or n == 1 for a, b, n in zip(self.strides, usual, self.shape, strict=True)
        )

    def transposed(self, axes: Sequence[int]) -> Layout:
        shape, strides = (tuple([each[axis] for axis in axes]) for each in self[1:])
        return Layout(self.offset, shape, strides)

    def covers(self, size: int) -> bool:
        """Whether it is all of a base of that size, in the same order."""
        return self.size == size and (size == 0 or self.is_contiguous)

    def broadcast(self, shape: Shape) -> Layout:
        if shape == self.shape:
            return self
        added = len(shape) - len(self.shape)
        kept = zip(self.strides, self.shape, shape[added:], strict=True)
        strides = (0,) * added + tuple([stride if n == m else 0 for stride, n, m in kept])
        return Layout(self.offset, shape, strides)

    def of(self, base: HostArray) -> HostArray:
        """These elements of a flat NumPy array, as a view."""
        if self.covers(base.size):
            return base.reshape(self.shape)
        if not self.size:
            return base[:0].reshape(self.shape)
        strides = [stride * base.itemsize for stride in self.strides]
        return np.ndarray(self.shape, base.dtype, base, self.offset * base.itemsize, strides)


@functools.lru_cache(maxsize=1024)
def contiguous(shape: Shape) -> Layout:
    return Layout(0, shape, tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))]))


@functools.lru_cache(maxsize=1024)
def memory_order(layout: Layout) -> tuple[tuple[int, ...], bool]:
    """A layout's axes, outermost first, and whether it is dense so. A broadcast has C order."""
    _, shape, strides = layout
    moving = [axis for axis, length in enumerate(shape) if length > 1]
    order, by_stride = [*range(len(shape))], sorted(moving, key=lambda axis: -abs(strides[axis]))
    if by_stride != moving and all(strides[axis] for axis in moving):
        order = [axis for axis in order if axis not in moving] + by_stride
    return tuple(order), layout.transposed(order).is_contiguous


def with_long_rows(layouts: Sequence[Layout]) -> Shape:
    """The layouts' shape, with a last axis that takes in all that its stride runs on through."""
    *others, row = layouts[0].shape
    for axis in reversed(range(len(others))):
        if any(x.strides[axis] != x.strides[-1] * row for x in layouts):
            break
        row, others[axis] = row * others[axis], 1
    return *others, row


def _pretended(layout: Layout, itemsize: int) -> HostArray:
    address, shape, strides = (_ORIGIN + layout.offset, False), layout.shape, layout.strides
    interface = {"version": 3, "shape": shape, "strides": strides, "data": address}
    described = interface | {"typestr": f"|V{itemsize}"} | ({} if itemsize else {"descr": []})
    return np.asarray(types.SimpleNamespace(__array_interface__=described))


@functools.lru_cache(maxsize=1024)
def phantom(layout: Layout) -> HostArray:
    return _pretended(layout, 0)


def of_phantom(view: HostArray) -> Layout | None:
    """The layout of what NumPy made of a phantom, unless that is a copy."""
    if not view.size:
        return contiguous(view.shape)
    offset = view.__array_interface__["data"][0] - _ORIGIN
    pairs = zip(view.strides, view.shape, strict=True)
    strides = [stride if n > 1 or abs(stride) < _VAST_STRIDE else 0 for stride, n in pairs]
    return Layout(offset, view.shape, tuple(strides)) if offset >= 0 else None


def retyped(
    layout: Layout, dtype: np.dtype[Any], operation: Callable[[HostArray], HostArray]
) -> tuple[Layout, np.dtype[Any]]:
    """The layout and the dtype of the view that NumPy makes of an array. Layouts count bytes here.

    Printing an array with no memory would crash, so no variable holds one while it can fail.
    """
    view = operation(_pretended(layout, dtype.itemsize).view(dtype))
    offset = view.__array_interface__["data"][0] - _ORIGIN
    return Layout(offset, view.shape, view.strides), view.dtype


@functools.lru_cache(maxsize=1024)
def overlap(a: Layout, b: Layout, widths: tuple[int, int] = (1, 1)) -> bool:
    """Whether two layouts have a place in common, if each element takes so many places."""
    return share_memory(_pretended(a, widths[0]), _pretended(b, widths[1]))


def share_memory(a: HostArray, b: HostArray) -> bool:
    """Whether two arrays share memory, or it would take too long to tell."""
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_EFFORT))
    except np.exceptions.TooHardError:
        return True


@functools.lru_cache(maxsize=256)
def as_box(layout: Layout, size: int) -> tuple[Shape, Shape] | None:
    """A shape for a base of some size, and where in that a layout starts, if it is a box there."""
    strides = layout.strides
    if not strides or strides[-1] != 1 or min(strides) < 1:
        return None
    outer = (-(-size // strides[0]) * strides[0], *strides[:-1])
    if any(a % b for a, b in zip(outer, strides, strict=True)):
        return None
    shape = tuple([a // b for a, b in zip(outer, strides, strict=True)])
    starts = tuple([layout.offset % a // b for a, b in zip(outer, strides, strict=True)])
    ends = zip(starts, layout.shape, shape, strict=True)
    return (shape, starts) if all(start + n <= most for start, n, most in ends) else None
