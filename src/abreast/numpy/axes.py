"""Views that move, add, drop, reverse or cut an array's axes."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from abreast.ir.kernel.nodes import ONE
from abreast.numpy import primitives, views
from abreast.numpy.primitives import as_tensor
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import Axis, Tensor, as_axes, as_axis, as_index, as_shape, require
from abreast.numpy.views import as_array, as_option

_MAX_SECTIONS = 64


@implements(np.matrix_transpose, np.linalg.matrix_transpose, attribute="mT")
def matrix_transpose(t: Trace, x: Any, /) -> Any:
    return views.swapaxes(t, x, -1, -2)


@implements(np.moveaxis)
def moveaxis(t: Trace, a: Any, source: Any, destination: Any) -> Any:
    a = as_array(a)
    if source is None or destination is None:
        unsupported("an axis is None")
    sources, places = as_axes(source, a.ndim), as_axes(destination, a.ndim)
    if len(sources) != len(places):
        unsupported("the axes to move do not match their places")
    moved = dict(zip(places, sources, strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in sources)
    return a.viewed(a.axes[moved[k] if k in moved else next(rest)] for k in range(a.ndim))


@implements(np.rollaxis)
def rollaxis(t: Trace, a: Any, axis: Any, start: Any = 0) -> Any:
    rank = as_array(a).ndim
    source = as_axis(axis, rank)
    before = rank if as_option(start) == rank else as_axis(start, rank)
    return moveaxis(t, a, source, before - (source < before))


@implements(np.squeeze, method="squeeze")
def squeeze(t: Trace, a: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if isinstance(axis, list):
        unsupported("NumPy refuses a list of axes")
    dropped = as_axes(axis, a.ndim)
    if axis is None:
        dropped = tuple(k for k in dropped if a.extents[k] == ONE)
        t.check(t.all(t.negated(t.equal(extent, 1)) for extent in a.extents if extent != ONE))
    primitives.same_extent(t, ONE, *(a.extents[k] for k in dropped))
    return a.viewed(x for k, x in enumerate(a.axes) if k not in dropped) if dropped else a


@implements(np.fliplr)
def fliplr(t: Trace, m: Any) -> Any:
    return views.flip(t, m, 1)


@implements(np.flipud)
def flipud(t: Trace, m: Any) -> Any:
    return views.flip(t, m, 0)


@implements(np.rot90)
def rot90(t: Trace, m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m = as_tensor(t, m)
    if axes is None or len(plane := as_axes(axes, m.ndim)) != 2:
        unsupported("the axes are not those of a plane")
    turns = as_option(k) % 4
    flipped = views.flip(t, m, ((), plane[1], plane, plane[0])[turns])
    return views.swapaxes(t, flipped, *plane) if turns % 2 else flipped


def with_rank(a: Tensor, rank: int) -> Tensor:
    """The array itself, or a view with as many new axes in front as it lacks."""
    return a if a.ndim >= rank else a.viewed([*[a.new_axis()] * (rank - a.ndim), *a.axes])


def with_depth(a: Tensor) -> Tensor:
    """The array itself, or a view with three axes, as `np.atleast_3d` gives."""
    return a if a.ndim >= 3 else a.viewed([*with_rank(a, 2).axes, a.new_axis()])


def _one_or_all(arrays: list[Tensor]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@implements(np.atleast_1d)
def atleast_1d(t: Trace, *arrays: Any) -> Any:
    return _one_or_all([with_rank(as_tensor(t, a), 1) for a in arrays])


@implements(np.atleast_2d)
def atleast_2d(t: Trace, *arrays: Any) -> Any:
    return _one_or_all([with_rank(as_tensor(t, a), 2) for a in arrays])


@implements(np.atleast_3d)
def atleast_3d(t: Trace, *arrays: Any) -> Any:
    return _one_or_all([with_depth(as_tensor(t, a)) for a in arrays])


@implements(np.broadcast_arrays)
def broadcast_arrays(t: Trace, *args: Any) -> Any:
    arrays = tuple(as_tensor(t, a) for a in args)
    if len({tuple(extent == ONE for extent in a.extents) for a in arrays}) > 1:
        unsupported(
            "NumPy marks an array that it stretches, to warn of writes", "Use np.broadcast_to."
        )
    primitives.broadcast_shape(t, *(a.extents for a in arrays))
    return arrays


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(t: Trace, x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, widths = as_tensor(t, x), as_shape(t, window_shape)
    along = range(x.ndim) if axis is None else [as_axis(k, x.ndim) for k in views.as_items(axis)]
    if len(along) != len(widths):
        unsupported("the window does not match the axes")
    axes = [*x.axes]
    for k, width in zip(along, widths, strict=True):
        extent, steps = axes[k]
        t.check(t.all([t.less(0, width), t.at_most(width, extent)]))
        axes[k] = Axis(t.count([t.add(t.subtract(extent, width), 1)]), steps)
        axes.append(Axis(width, steps))
    return x.viewed(axes).read_only()


@implements(np.array_split)
def array_split(t: Trace, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    along = as_axis(axis, as_array(ary).ndim)
    if _has_indices(indices_or_sections):
        ends = [None, *indices_or_sections, None]
        return [ary[(*[slice(None)] * along, slice(*pair))] for pair in itertools.pairwise(ends)]
    count = _sections(indices_or_sections)
    least, longer = (as_index(t, ary.shape[along] // count), as_index(t, ary.shape[along] % count))
    starts = [t.add(t.multiply(least, k), t.minimum(longer, k)) for k in range(count + 1)]
    return [
        views.narrow(ary, along, start, t.subtract(end, start))
        for start, end in itertools.pairwise(starts)
    ]


@implements(np.split)
def split(t: Trace, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if _has_indices(indices_or_sections):
        return array_split(t, ary, indices_or_sections, axis)
    along, count = as_axis(axis, as_array(ary).ndim), _sections(indices_or_sections)
    require(t, ary.shape[along] % count == 0)
    length = as_index(t, ary.shape[along] // count)
    return [views.narrow(ary, along, t.multiply(length, k), length) for k in range(count)]


def _has_indices(indices_or_sections: Any) -> bool:
    return isinstance(indices_or_sections, tuple | list | Tensor)


def _sections(count: Any) -> int:
    if not 0 < (sections := as_option(count)) <= _MAX_SECTIONS:
        unsupported(f"a split into {sections} sections is left to NumPy")
    return sections


@implements(np.hsplit)
def hsplit(t: Trace, ary: Any, indices_or_sections: Any) -> Any:
    return split(t, ary, indices_or_sections, int(as_array(ary).ndim > 1))


@implements(np.vsplit)
def vsplit(t: Trace, ary: Any, indices_or_sections: Any) -> Any:
    if as_array(ary).ndim < 2:
        unsupported("NumPy refuses to split a vector into rows")
    return split(t, ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(t: Trace, ary: Any, indices_or_sections: Any) -> Any:
    return split(t, ary, indices_or_sections, 2)


@implements(*[np.unstack] if hasattr(np, "unstack") else [])  # New in NumPy 2.1.
def unstack(t: Trace, x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(moveaxis(t, x, as_option(axis), 0))
