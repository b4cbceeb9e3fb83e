"""Making arrays: from a shape, from numbers, from a range, and from other arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.ir.kernel.nodes import Value
from abreast.ir.program.boundary import DType
from abreast.numpy import primitives, scalars, views
from abreast.numpy.axes import with_rank
from abreast.numpy.primitives import as_tensor, order_of, tabulate
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import (
    FLOAT64,
    INT64,
    Scalar,
    Tensor,
    as_dtype,
    as_extent,
    as_index,
    as_scalar,
    as_shape,
    is_number,
    python_int,
    require,
)

_EXACT = 2**53
"""A float holds every integer up to this."""
_MAX_ITEMS = 256
"""The most items of nested lists that are made into an array, since each is a statement."""


def _new(t: Trace, shape: Any, dtype: Any, order: Any, zeroed: bool) -> Tensor:
    extents = as_shape(t, shape)
    return primitives.allocate(t, extents, as_dtype(dtype), order_of(order, len(extents)), zeroed)


@implements(np.empty)
def empty(t: Trace, shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    return _new(t, shape, dtype, order, zeroed=False)


@implements(np.ndarray)
def _ndarray(t: Trace, shape: Any, dtype: Any = None) -> Any:
    return empty(t, shape, dtype)


@implements(np.zeros)
def zeros(t: Trace, shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    return _new(t, shape, dtype, order, zeroed=True)


@implements(np.ones)
def ones(t: Trace, shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    return full(t, shape, 1, as_dtype(dtype), order)


@implements(np.full)
def full(t: Trace, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    extents, value = as_shape(t, shape), primitives.operand(t, fill_value)
    kind = primitives.result_type(t, value) if dtype is None else as_dtype(dtype)
    return _filled(t, extents, value, kind, order_of(order, len(extents)))


def _filled(
    t: Trace, shape: Sequence[Value], value: Any, dtype: DType, order: Sequence[int]
) -> Any:
    value = scalars.stored(t, value, dtype) if is_number(value) else primitives.operand(t, value)
    value = primitives.fitted(t, value, shape)
    return tabulate(
        t, shape, lambda *at: scalars.convert(t, primitives.element_of(value, at), dtype), order
    )


def _like(
    t: Trace, a: Any, dtype: Any, order: Any, shape: Any
) -> tuple[Sequence[Value], DType, Sequence[int]]:
    a = as_tensor(t, a)
    extents = a.extents if shape is None else as_shape(t, shape)
    return extents, a.dtype if dtype is None else as_dtype(dtype), order_of(order, len(extents), a)


@implements(np.empty_like)
def empty_like(
    t: Trace, a: Any, /, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Any:
    return primitives.allocate(t, *_like(t, a, dtype, order, shape))


@implements(np.zeros_like)
def zeros_like(t: Trace, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return primitives.allocate(t, *_like(t, a, dtype, order, shape), zeroed=True)


@implements(np.ones_like)
def ones_like(t: Trace, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return full_like(t, a, 1, dtype, order, shape=shape)


@implements(np.full_like)
def full_like(
    t: Trace, a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Any:
    extents, kind, axes = _like(t, a, dtype, order, shape)
    return _filled(t, extents, fill_value, kind, axes)


@implements(method="fill")
def fill(t: Trace, a: Tensor, value: Any, /) -> None:
    primitives.assign(t, a, as_scalar(t, value))


@implements(np.array)
def array(
    t: Trace, object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0
) -> Any:
    kind = None if dtype is None else as_dtype(dtype)
    if isinstance(object, Tensor):
        made = _from_array(t, object, kind or object.dtype, copy, order)
    elif (copy is None or copy) and order in ("K", "C"):
        made = _from_items(t, object, kind)
    else:
        unsupported("this way of making an array is left to NumPy")
    return with_rank(made, views.as_option(ndmin))


def _from_array(t: Trace, a: Tensor, dtype: DType, copy: Any, order: Any) -> Tensor:
    """An array or its copy. `copy` is true for always, None for if need be, and false for never."""
    axes = order_of(order, a.ndim, a)
    if not copy:
        if dtype == a.dtype and (order == "K" or a.is_contiguous(axes)):
            return a
        if copy is not None:
            unsupported("NumPy may refuse to do this without a copy")
        if dtype == a.dtype:
            primitives.require_gaps(t, a, axes)
    return primitives.cast(t, a, dtype, axes)


def _from_items(t: Trace, items: Any, dtype: DType | None) -> Tensor:
    leaves: dict[tuple[int, ...], Any] = {}

    def shape_of(item: Any, place: tuple[int, ...]) -> tuple[Value, ...]:
        if not isinstance(item, list | tuple):
            leaves[place] = item = primitives.operand(t, item)
            if len(leaves) > _MAX_ITEMS:
                unsupported(f"a list has more than {_MAX_ITEMS} items")
            return item.extents if isinstance(item, Tensor) else ()
        shapes = [shape_of(each, (*place, i)) for i, each in enumerate(item)]
        if len({*map(len, shapes)}) > 1:
            unsupported("the lists are ragged")
        inner = (primitives.same_extent(t, *column) for column in zip(*shapes, strict=True))
        return t.add(len(item)), *inner

    shape = shape_of(items, ())
    kinds = [(x if isinstance(x, Tensor) else as_scalar(t, x)).dtype for x in leaves.values()]
    result = primitives.allocate(t, shape, dtype or np.result_type(*kinds or [FLOAT64]))
    for place, leaf in leaves.items():
        result[place] = leaf
    return result


@implements(np.asarray, np.asanyarray)
def asarray(t: Trace, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(t, a, dtype, copy=copy, order=order or "K")


@implements(np.ascontiguousarray)
def ascontiguousarray(t: Trace, a: Any, dtype: Any = None) -> Any:
    return array(t, a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(t: Trace, a: Any, dtype: Any = None) -> Any:
    return array(t, a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy(t: Trace, a: Any, order: Any = "K") -> Any:
    return array(t, a, order=order)


@implements(method="copy")
def _copy(t: Trace, a: Any, order: Any = "C") -> Any:
    return array(t, a, order=order) if isinstance(a, Tensor) else a


@implements(np.astype, method="astype")
def astype(t: Trace, a: Any, /, dtype: Any, *, order: Any = "K", copy: Any = True) -> Any:
    if isinstance(a, Tensor):
        return array(t, a, as_dtype(dtype), copy=bool(copy) or None, order=order)
    return scalars.convert(t, a, as_dtype(dtype))


def _reals(t: Trace, *values: Any) -> list[Scalar]:
    numbers = [as_scalar(t, each) for each in values]
    if any(each.dtype.kind not in "iuf" for each in numbers):
        unsupported("a range of these types is left to NumPy")
    return numbers


@implements(np.arange)
def arange(t: Trace, start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """A range with NumPy's bits: its first two elements, then multiples of their difference."""
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    start, stop, step = given = _reals(t, start, stop, 1 if step is None else step)
    kind = np.result_type(INT64, *(x.dtype for x in given)) if dtype is None else as_dtype(dtype)
    if kind.kind not in "iuf":
        unsupported(f"a range of {kind} is left to NumPy")
    require(t, step != 0)
    if all(each.dtype == INT64 for each in given):
        start, stop, step = (python_int(t, as_index(t, each)) for each in given)
        require(t, abs(stop - start) <= _EXACT)  # NumPy divides in floats.
        length = -((start - stop) // step)
    else:
        steps = (stop - start) / step
        require(t, (steps != 0) | (stop == start))
        length = t.call(int, t.call(np.ceil, steps))
    count = as_extent(t, python_int(t, t.maximum(as_index(t, length), 0)))
    first, second = (scalars.stored(t, each, kind) for each in (start, start + step))
    delta = t.call(np.subtract, second, first)

    def element(i: Any) -> Any:
        later = first + scalars.convert(t, scalars.convert(t, i, INT64), kind) * delta
        if kind.kind != "f":
            return later
        return scalars.select(t, i > 1, later, scalars.select(t, i == 0, first, second))

    return tabulate(t, [count], element)


@implements(np.linspace)
def linspace(
    t: Trace,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
) -> Any:
    ends, count = _reals(t, start, stop), as_extent(t, num)
    inexact = primitives.result_type(t, *ends, 1.0)
    kind = inexact if dtype is None else as_dtype(dtype)
    first, last = (scalars.convert(t, each, inexact) for each in ends)
    gaps = python_int(t, count) - bool(endpoint)
    require(t, gaps > 0)
    step = as_scalar(t, t.call(np.subtract, last, first)) / gaps
    require(t, (step != 0) | (first == last))  # NumPy has another formula for a step so small.

    def element(i: Any) -> Any:
        point = scalars.select(t, i == gaps, last, scalars.convert(t, i, inexact) * step + first)
        return scalars.convert(t, t.call(np.floor, point) if kind.kind in "iu" else point, kind)

    points = tabulate(t, [count], element)
    return (points, step) if retstep else points


@implements(np.logspace)
def logspace(
    t: Trace,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
) -> Any:
    powers = t.call(np.power, as_scalar(t, base), linspace(t, start, stop, num, endpoint))
    if dtype is not None and as_dtype(dtype).kind not in "fc":
        unsupported("whole numbers would depend on the last bits of NumPy's powers")
    return asarray(t, powers, dtype)
