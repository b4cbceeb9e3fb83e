"""Taking, repeating and tiling elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.ir.kernel.nodes import ONE, ZERO, Const, Value
from abreast.numpy import indexing, primitives, scalars, ufuncs, views
from abreast.numpy.axes import with_rank
from abreast.numpy.primitives import as_tensor
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import (
    BOOL,
    INT64,
    Axis,
    Tensor,
    as_axis,
    as_extent,
    as_shape,
    memory_order,
    python_int,
    require,
)

_SHORT_RUNS = 2, 3, 4
"""The counts of repeats that get kernels of their own, with vectors no wider than need be."""


def _along(t: Trace, a: Any, axis: Any) -> tuple[Tensor, int]:
    """An array and one of its axes. No axis stands for the only one of the flattened array."""
    if not (a := as_tensor(t, a)).ndim or axis is None:
        a = views.flat(t, a)
    return a, as_axis(0 if axis is None else axis, a.ndim)


def _as_indices(t: Trace, indices: Any) -> Tensor:
    array = as_tensor(t, indices)
    if array.dtype == BOOL or not np.can_cast(array.dtype, INT64):
        unsupported(f"indices of {array.dtype} are left to NumPy")
    return array


@implements(np.take, method="take")
def take(t: Trace, a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    (a, along), picks = _along(t, a, axis), _as_indices(t, indices)
    length, end = a.shape[along], along + picks.ndim
    if mode not in ("raise", "clip", "wrap"):
        unsupported("this mode of taking is left to NumPy")
    require(t, length > 0)
    if mode == "raise":
        picks = indexing.checked(t, picks, a.extents[along])

    def element(*at: Any) -> Any:
        index = scalars.convert(t, picks.at(*at[along:end]), INT64)
        return a.at(*at[:along], _in_range(t, index, length, mode), *at[end:])

    shape = *a.extents[:along], *picks.extents, *a.extents[along + 1 :]
    return primitives.tabulate(t, shape, element) if shape else element()


def _in_range(t: Trace, index: Any, length: Any, mode: str) -> Any:
    if mode == "clip":
        return t.call(np.minimum, t.call(np.maximum, index, 0), length - 1)
    if mode == "wrap":
        is_inside = (index >= 0) & (index < length)
        return scalars.choose(t, is_inside, lambda: index, lambda: index % length)
    return indexing.from_the_start(t, index, length)


@implements(np.take_along_axis)
def take_along_axis(t: Trace, arr: Any, indices: Any, axis: Any) -> Any:
    if not views.as_array(arr).ndim:
        unsupported("NumPy refuses an array with no axes")
    a, along = _along(t, arr, axis)
    if (picks := views.as_array(indices)).ndim != a.ndim or picks.dtype.kind not in "iu":
        unsupported("the indices are not integers with as many axes as the array")
    picks = indexing.checked(t, picks, a.extents[along])
    lines = [ONE if k == along else extent for k, extent in enumerate(a.extents)]
    shape = primitives.broadcast_shape(t, lines, picks.extents)
    picks = primitives.stretched(picks, shape)

    def element(*at: Any) -> Any:
        index = indexing.from_the_start(t, picks.at(*at), a.shape[along])
        return a.at(*at[:along], index, *at[along + 1 :])

    return primitives.tabulate(t, shape, element, memory_order([picks], a.ndim))


@implements(np.repeat, method="repeat")
def repeat(t: Trace, a: Any, repeats: Any, axis: Any = None) -> Any:
    a, along = _along(t, a, axis)
    if isinstance(repeats, Tensor) and repeats.extents == (ONE,):
        repeats = repeats.at(0)
    count = as_extent(t, counts[0] if len(counts := views.as_items(repeats)) == 1 else repeats)
    is_inner = [k for k, extent in enumerate(a.extents) if extent != ONE][-1:] == [along]
    if is_inner and not (isinstance(count, Const) or t.fuses_results):
        shape = [n * python_int(t, count) if k == along else n for k, n in enumerate(a.shape)]
        return views.reshape(t, _runs(t, a, count), shape)
    groups = [[own, a.new_axis(count)] if k == along else [own] for k, own in enumerate(a.axes)]
    return _merged(t, a, groups)


def _runs(t: Trace, a: Tensor, count: Value) -> Tensor:
    """A copy with a new last axis, along which each element is repeated."""
    result = primitives.allocate(t, [*a.extents, count], a.dtype)

    def fill(length: Value) -> tuple[()]:
        source = a.viewed([*a.axes, a.new_axis(length)])
        primitives.assign(t, views.narrow(result, a.ndim, ZERO, length), source)
        return ()

    def dispatch(known: Sequence[int]) -> Sequence[Value]:
        if not known:
            return fill(count)
        length = t.add(known[0])
        return t.choose(t.equal(count, length), lambda: fill(length), lambda: dispatch(known[1:]))

    dispatch(_SHORT_RUNS)
    return result


@implements(np.tile)
def tile(t: Trace, A: Any, reps: Any) -> Any:
    given = as_shape(t, reps)
    a = with_rank(as_tensor(t, A), len(given))
    counts: list[Value] = [*[ONE] * (a.ndim - len(given)), *given]
    order = primitives.kept_order(a)
    is_c = [*order] == [*range(a.ndim)]
    # Where nothing is repeated, NumPy keeps the order.
    if all(count == ONE or (not is_c and t.is_below(count, 2)) for count in counts):
        primitives.same_extent(t, ONE, *counts)
        return primitives.cast(t, a, a.dtype, order)
    if not is_c:
        t.check(t.negated(t.all(t.equal(count, 1) for count in counts)))
    return _merged(t, a, [[a.new_axis(n), own] for n, own in zip(counts, a.axes, strict=True)])


def _merged(t: Trace, a: Tensor, groups: Sequence[Sequence[Axis]]) -> Any:
    """A copy of a view, with one axis for each group of its axes. So no index is divided."""
    shape = [_product(t, group) for group in groups]
    view = a.viewed(axis for group in groups for axis in group if axis.extent != ONE)
    return views.reshape(t, primitives.cast(t, view, a.dtype, range(view.ndim)), shape)


def _product(t: Trace, axes: Sequence[Axis]) -> Any:
    first, *others = (python_int(t, axis.extent) for axis in axes)
    return first * others[0] if others else first


@implements(np.copyto)
def copyto(t: Trace, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = views.as_array(dst), primitives.operand(t, src)
    kind = primitives.promoted_as(t, source)
    if isinstance(kind, type):
        kind = primitives.result_type(t, target, source)
        source = scalars.convert(t, source, kind)
    if casting not in ("safe", "same_kind", "unsafe") or not np.can_cast(
        kind, target.dtype, casting
    ):
        unsupported(f"a copy from {kind} to {target.dtype} is left to NumPy")
    ufuncs.store(t, target, source, where)
