"""Arrays laid end to end, as one formula. Joins, rolls and pads use it to be fused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from abreast.ir.kernel.nodes import ONE, ZERO, Value
from abreast.ir.program.boundary import Array, DType
from abreast.numpy import primitives, scalars
from abreast.numpy.trace import Trace
from abreast.numpy.values import Tensor, as_index, python_bool
from abreast.patterns.plans import SHORTEST_ROW


def spliced(
    t: Trace,
    parts: Sequence[tuple[Any, Value]],
    shape: Sequence[Value],
    axis: int,
    dtype: DType,
    order: Sequence[int],
) -> Tensor:
    """A formula for arrays or numbers laid end to end along an axis, each with its length.

    Only one part is read for an element, so that neighbouring lanes load neighbouring elements.
    """
    inner = [k for k in order[order.index(axis) :] if k == axis or shape[k] != ONE]
    if inner[1:] and t.is_below(shape[inner[-1]], SHORTEST_ROW):
        width = t.count(shape[k] for k in inner[1:])
        merged = [(_with_long_rows(t, x, n, inner), t.count([n, width])) for x, n in parts]
        if all(part is not None for part, _ in merged):
            whole = spliced(t, merged, _merged_shape(t, shape, inner), axis, dtype, order)
            return Tensor(t, whole.alias(t.array(dtype, shape, order)))

    def element(*at: Any, first: int = 0, start: Value = ZERO) -> Any:
        (part, length), index = parts[first], as_index(t, at[axis])

        def read() -> Any:
            place = *at[:axis], t.subtract(index, start), *at[axis + 1 :]
            return scalars.convert(t, primitives.element_of(part, place), dtype)

        if first == len(parts) - 1:
            return read()
        end = t.add(start, length)
        is_inside = python_bool(t, t.less(index, end))
        return scalars.choose(t, is_inside, read, lambda: element(*at, first=first + 1, start=end))

    return primitives.tabulate(t, shape, element, order)


def _merged_shape(t: Trace, shape: Sequence[Value], axes: Sequence[int]) -> list[Value]:
    """A shape in which the first of some axes has taken in the others."""
    lengths = dict.fromkeys(axes, ONE) | {axes[0]: t.count(shape[k] for k in axes)}
    return [lengths.get(k, extent) for k, extent in enumerate(shape)]


def _with_long_rows(t: Trace, part: Any, length: Value, axes: Sequence[int]) -> Any:
    """A view in which the innermost axes are one, or None if there may be gaps between them."""
    if not isinstance(part, Tensor):
        return part
    rows = part.viewed(part.axes[k] for k in axes)
    if rows.extents[0] == ONE != length or not rows.is_contiguous(range(rows.ndim)):
        return None
    strides = [ONE if k in axes else part.stride(own) for k, own in enumerate(part.axes)]
    shape = _merged_shape(t, part.extents, axes)
    return Tensor(t, part.alias(Array(part.dtype, (*shape,), (*strides,), part.order, False)))
