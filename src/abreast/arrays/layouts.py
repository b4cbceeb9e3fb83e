"""Where a view's elements lie among those of its base.

NumPy works out every slice, reshape and transpose, with its own rules and errors, on a *phantom*:
an array of that layout whose elements take no bytes, and so needs no memory.
"""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.backends.device import HostArray

Shape = tuple[int, ...]

MAX_AXES = 64
"""As in NumPy."""
_ORIGIN = 2**62
"""Where phantoms pretend to lie. No real array is near it."""
_VAST_STRIDE = 2**40
"""A slice of one element may have any step, and in bytes that could overflow."""
_OVERLAP_EFFORT: Any = 100_000


class Layout(NamedTuple):
    """The offset and the strides count elements."""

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

    @property
    def is_transposed(self) -> bool:
        """Whether its elements lie together along the first axis, and not along the last."""
        strides, shape = self.strides, self.shape
        return len(shape) > 1 and strides[0] == 1 < strides[-1] and min(shape[0], shape[-1]) > 1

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


def with_long_rows(layouts: Sequence[Layout]) -> Shape:
    """Their shape, with axes of length 1 for those that the last stride could run on through."""
    *others, row = layouts[0].shape
    for axis in reversed(range(len(others))):
        if any(x.strides[axis] != x.strides[-1] * row for x in layouts):
            break
        row, others[axis] = row * others[axis], 1
    return *others, row


def _pretended(layout: Layout, typestr: str) -> HostArray:
    address, shape, strides = (_ORIGIN + layout.offset, False), layout.shape, layout.strides
    interface = {"version": 3, "shape": shape, "strides": strides, "data": address}
    described = interface | {"typestr": typestr, "descr": []}
    return np.asarray(types.SimpleNamespace(__array_interface__=described))


@functools.lru_cache(maxsize=1024)
def phantom(layout: Layout) -> HostArray:
    return _pretended(layout, "|V0")


def of_phantom(view: HostArray) -> Layout | None:
    """The layout of what NumPy made of a phantom, unless that is a copy."""
    if not view.size:
        return contiguous(view.shape)
    offset = view.__array_interface__["data"][0] - _ORIGIN
    pairs = zip(view.strides, view.shape, strict=True)
    strides = [stride if n > 1 or abs(stride) < _VAST_STRIDE else 0 for stride, n in pairs]
    return Layout(offset, view.shape, tuple(strides)) if offset >= 0 else None


@functools.lru_cache(maxsize=1024)
def overlap(a: Layout, b: Layout) -> bool:
    return share_memory(_pretended(a, "|u1"), _pretended(b, "|u1"))


def share_memory(a: HostArray, b: HostArray) -> bool:
    """Or else it would take too long to tell."""
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_EFFORT))
    except np.exceptions.TooHardError:
        return True


@functools.lru_cache(maxsize=256)
def as_box(layout: Layout, size: int) -> tuple[Shape, Shape] | None:
    """If it is a plain slice of a base of that size: a shape for the base, and where it starts."""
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
