"""Repeating an array's elements, picking some of them, and copying them into another."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from abreast.arrays import orders
from abreast.arrays.array import Array
from abreast.arrays.functions import views
from abreast.arrays.functions.creation import arange
from abreast.arrays.functions.fallback import NeedsNumPy, implements
from abreast.arrays.functions.indexing import gather
from abreast.arrays.functions.places import parsed
from abreast.arrays.functions.primitives import (
    as_array,
    assign,
    copied,
    numbers,
    with_values,
)
from abreast.patterns.jobs import Shape


def _repeated(array: Array, outer: Shape, inner: Shape) -> Any:
    """Along each axis, so many times all the elements, of which each is there so many times."""
    counts = [*zip(outer, array.shape, inner, strict=True)]
    if min((*outer, *inner), default=0) < 0:
        raise NeedsNumPy
    axes = [(n, own) for each in counts for n, own in zip(each, (1, each[1], 1), strict=True)]
    axes = [(n, own) for n, own in axes if n != 1]
    spread = views.broadcast_to(array.reshape([own for _, own in axes]), [n for n, _ in axes])
    return copied(spread).reshape([a * n * b for a, n, b in counts])


def _flat_or_along(x: Any, axis: int | None) -> tuple[Array, int]:
    array = as_array(x)
    if axis is None or not array.ndim:
        array = array.reshape(-1)
    return array, normalize_axis_index(axis or 0, array.ndim)


@implements(np.tile)
def tile(x: Any, /, reps: Any) -> Any:
    """Return copies of an array side by side, so many along each axis."""
    array, counts = as_array(x), tuple(map(operator.index, reps if np.iterable(reps) else [reps]))
    array = array[(*[None] * (len(counts) - array.ndim), ...)]
    if all(count == 1 for count in counts):
        return copied(array, order=orders.of_copy(array))
    return _repeated(array, (1,) * (array.ndim - len(counts)) + counts, (1,) * array.ndim)


@implements(np.repeat)
def repeat(x: Any, /, repeats: Any, axis: int | None = None) -> Any:
    """Repeat each element along an axis. If each has its own count, NumPy does it."""
    if np.shape(repeats) not in ((), (1,)):
        raise NeedsNumPy
    (array, axis), count = _flat_or_along(x, axis), np.asarray(with_values(repeats)).item()
    if type(count) is not int:
        raise NeedsNumPy
    counts = tuple([count if other == axis else 1 for other in range(array.ndim)])
    return _repeated(array, (1,) * array.ndim, counts)


@implements(np.take)
def take(x: Any, /, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    """Return the elements at some indices along an axis, or in C order."""
    (array, axis), indices = _flat_or_along(x, axis), numbers(indices, "iu")
    if mode not in ("raise", "wrap", "clip") or not (length := array.shape[axis]):
        raise NeedsNumPy
    if mode != "raise":
        indices = indices.astype(np.int64)
        indices = indices % length if mode == "wrap" else indices.clip(0, length - 1)
    key = (slice(None),) * axis + (indices,)
    return gather(array, parsed(key), in_c_order=True) if indices.ndim else copied(array[key])


@implements(np.take_along_axis)
def take_along_axis(x: Any, /, indices: Any, axis: int | None = -1) -> Any:
    """Return the elements at indices that differ from row to row, as those of `argsort` do."""
    (array, axis), indices = _flat_or_along(x, axis), numbers(indices, "iu")
    if indices.ndim != array.ndim:
        raise NeedsNumPy
    key = [*np.meshgrid(*map(arange, array.shape), copy=False, sparse=True, indexing="ij")]
    key[axis] = indices
    return array[tuple(key)]


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    """Copy elements into an array, everywhere or where a mask is true."""
    if not isinstance(dst, Array) or dst._is_scalar:
        raise NeedsNumPy
    if type(src) in (int, float, complex):
        np.copyto(element := np.empty((), dst.dtype), src, casting)
        src = element
    if not np.can_cast((src := as_array(src)).dtype, dst.dtype, casting):
        raise NeedsNumPy
    if where is not True:
        if (where := as_array(where)).dtype != bool:
            raise NeedsNumPy
        src = np.where(views.broadcast_to(where, dst.shape), copied(src, dst.dtype), dst)
    assign(dst, src)
