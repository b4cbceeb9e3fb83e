"""Arrays of coordinates."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.numpy import axes, creation, primitives, scalars, views
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import Tensor, as_index, as_shape, python_int, require


def _spread(lines: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Views in which each vector lies along an axis of its own."""
    return tuple(
        line.viewed(line.axes[0] if k == own else line.new_axis() for k in range(len(lines)))
        for own, line in enumerate(lines)
    )


def _stacked(t: Trace, lines: Sequence[Tensor]) -> Tensor:
    """The coordinates of each point of a grid, with a first axis that says which they are."""

    def element(which: Any, *at: Any) -> Any:
        along = [line.at(i) for line, i in zip(lines, at, strict=True)]
        return functools.reduce(
            lambda rest, k: scalars.select(t, which == k, along[k], rest),
            range(1, len(lines)),
            along[0],
        )

    return primitives.tabulate(t, [t.add(len(lines)), *(x.extents[0] for x in lines)], element)


def grid(t: Trace, key: Any, sparse: bool) -> Any:
    """`np.mgrid[key]`, or `np.ogrid[key]`, for slices of integers."""
    slices = key if isinstance(key, tuple) else (key,)
    if not (slices and all(isinstance(each, slice) and each.stop is not None for each in slices)):
        unsupported("a grid is not made of slices")
    lines = [_line(t, each) for each in slices]
    if not isinstance(key, tuple):
        return lines[0]
    return _spread(lines) if sparse else _stacked(t, lines)


def _line(t: Trace, entry: slice) -> Any:
    given = (entry.start, 0), (entry.stop, 0), (entry.step, 1)
    start, stop, step = (n if x is None else python_int(t, as_index(t, x)) for x, n in given)
    require(t, (stop - start) * step >= 0)
    return creation.arange(t, start, stop, step)


@implements(np.indices)
def indices(t: Trace, dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    if not (isinstance(dimensions, tuple | list) and dimensions) or dtype is None:
        unsupported("this form of np.indices is left to NumPy")
    lines = [creation.arange(t, python_int(t, n), dtype=dtype) for n in as_shape(t, dimensions)]
    return _spread(lines) if sparse else _stacked(t, lines)


@implements(np.meshgrid)
def meshgrid(
    t: Trace, *xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy"
) -> Any:
    if indexing not in ("xy", "ij"):
        unsupported("this indexing is left to NumPy")
    arrays = _spread([views.flat(t, x) if copy else views.reshape(t, x, -1) for x in xi])
    if indexing == "xy" and len(arrays) > 1:
        arrays = tuple(views.swapaxes(t, a, 0, 1) for a in arrays)
    if not copy:
        kind: Any = type(np.meshgrid(copy=False, sparse=True))  # A list, in some versions.
        return kind(arrays) if sparse else axes.broadcast_arrays(t, *arrays)
    if not sparse:
        shape = primitives.broadcast_shape(t, *(a.extents for a in arrays))
        arrays = tuple(primitives.stretched(a, shape) for a in arrays)
    return tuple(primitives.cast(t, a, a.dtype, range(a.ndim)) for a in arrays)
