"""The few ways of making and changing arrays in whose terms every NumPy function is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.frontend.tracing.values import PYTHON_TYPES
from abreast.ir.kernel.nodes import ONE, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import DType
from abreast.numpy import scalars
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import (
    BOOL,
    INT64,
    Axis,
    Scalar,
    Tensor,
    as_scalar,
    describe,
    is_number,
    memory_order,
    python_int,
    scalar,
)

Element = Callable[..., Any]
"""A function from indices, Python's ints, to a number. It can neither fail nor make arrays."""


def formula(t: Trace, shape: Sequence[Value], element: Element) -> tuple[ir.Formula, list[DType]]:
    """The formula for an element, which may be a tuple of numbers, and their dtypes."""
    dtypes: list[DType] = []

    def parts(indices: Sequence[Value]) -> list[Value]:
        made = element(*(python_int(t, index) for index in indices))
        numbers = [as_scalar(t, x) for x in (made if isinstance(made, tuple) else [made])]
        dtypes.extend(number.dtype for number in numbers)
        return [part for number in numbers for part in number.parts]

    return t.formula(shape, parts), dtypes


def tabulate(
    t: Trace, shape: Sequence[Value], element: Element, order: Sequence[int] | None = None
) -> Tensor:
    """A new array, in C order unless another is given."""
    made, (dtype,) = formula(t, shape, element)
    result = t.array(dtype, shape, order or range(len(shape)))
    t.emit(ir.Map((result,), made))
    return Tensor(t, result)


def computed(t: Trace, element: Element) -> Any:
    """A number that cannot fail. It is a formula where those fuse, so the host need not wait."""
    return tabulate(t, (), element).at() if t.fuses_results else element()


def allocate(
    t: Trace,
    shape: Sequence[Value],
    dtype: DType,
    order: Sequence[int] | None = None,
    zeroed: bool = False,
) -> Tensor:
    t.emit(ir.Allocate(result := t.array(dtype, shape, order or range(len(shape))), zeroed))
    return Tensor(t, result)


def either(
    t: Trace,
    condition: Value,
    then: Callable[[], Tensor],
    otherwise: Callable[[], Tensor],
    dtype: DType,
    shape: Sequence[Value],
) -> Tensor:
    """A new array in C order, which one of two functions makes."""
    if isinstance(condition := t.settled(condition), Const):
        return then() if condition.value else otherwise()
    done = ir.Label((result := t.array(dtype, shape, range(len(shape))),))
    first = t.block(lambda: ir.Jump(done, (then().base,)))
    t.emit(ir.If(condition, first, t.block(lambda: ir.Jump(done, (otherwise().base,))), done))
    return Tensor(t, result)


def operand(t: Trace, value: Any) -> Any:
    """An array or a number, as a ufunc would take it."""
    if isinstance(value, list | tuple):
        return t.call(np.array, value)
    if not (isinstance(value, Tensor) or is_number(value)):
        unsupported(f"{describe(value)} is given where an array is needed")
    return value


def as_tensor(t: Trace, value: Any) -> Tensor:
    """The array that `np.asarray` would give."""
    if isinstance(value := operand(t, value), Tensor):
        return value
    return tabulate(t, (), lambda: value)


def promoted_as(t: Trace, value: Any) -> Any:
    """What stands for an operand when NumPy is asked for a type: a dtype, or a Python class."""
    number = value if isinstance(value, Tensor) else as_scalar(t, value)
    is_weak = isinstance(number, Scalar) and number.weak and number.dtype != BOOL
    return PYTHON_TYPES[number.dtype.kind] if is_weak else number.dtype


def result_type(t: Trace, *values: Any) -> DType:
    kinds = [promoted_as(t, value) for value in values]
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))


def same_extent(t: Trace, first: Value, *others: Value) -> Value:
    for other in others:
        t.check(t.equal(first, other))
    return first


def broadcast_shape(t: Trace, *shapes: Sequence[Value]) -> tuple[Value, ...]:
    """The common shape. Only an axis known to have length 1 stretches: the others must agree."""
    rank = max(map(len, shapes), default=0)
    columns = [[s[-j] for s in shapes if len(s) >= j and s[-j] != ONE] for j in range(rank, 0, -1)]
    return tuple(same_extent(t, *column) if column else ONE for column in columns)


def stretched(array: Tensor, shape: Sequence[Value]) -> Tensor:
    """A view with a shape to which the array is known to broadcast."""
    own = [array.new_axis()] * (len(shape) - array.ndim) + [*array.axes]
    return array.viewed(
        array.new_axis(extent) if axis.extent == ONE else Axis(extent, axis.steps)
        for axis, extent in zip(own, shape, strict=True)
    )


def fitted(t: Trace, value: Any, shape: Sequence[Value]) -> Any:
    """What is assigned to an array of a shape, checked and broadcast."""
    if not isinstance(value, Tensor):
        return value
    spare = max(value.ndim - len(shape), 0)
    same_extent(t, ONE, *value.extents[:spare])
    value = value.viewed(value.axes[spare:])
    for own, extent in zip(reversed(value.extents), reversed(shape), strict=False):
        if own != ONE:
            same_extent(t, extent, own)
    return stretched(value, shape)


def element_of(value: Any, indices: Sequence[Any]) -> Any:
    return value.at(*indices) if isinstance(value, Tensor) else value


def elementwise(t: Trace, function: Callable[..., Any], *operands: Any, dense: bool = False) -> Any:
    """Broadcast a function of numbers. Unless it is `dense`, a result with no axes is a number."""
    given = [operand(t, x) for x in operands]
    shape = broadcast_shape(t, *(x.extents for x in given if isinstance(x, Tensor)))
    if not (shape or dense):
        return function(*(element_of(x, ()) for x in given))
    given = [stretched(x, shape) if isinstance(x, Tensor) else x for x in given]
    order = memory_order([x for x in given if isinstance(x, Tensor)], len(shape))
    return tabulate(t, shape, lambda *at: function(*(element_of(x, at) for x in given)), order)


def cast(t: Trace, array: Tensor, dtype: DType, order: Sequence[int] | None = None) -> Tensor:
    """A copy, in the array's own order unless another is given."""
    return tabulate(
        t, array.extents, lambda *at: scalars.convert(t, array.at(*at), dtype), order or array.order
    )


def check_writable(array: Tensor) -> None:
    if not array.writable:
        unsupported("it writes to a read-only array")


def assign(t: Trace, target: Tensor, value: Any) -> None:
    """`target[...] = value`."""
    check_writable(target)
    value = operand(t, value)
    if not isinstance(value, Tensor):
        value = scalars.stored(t, value, target.dtype)
    value = fitted(t, value, target.extents)
    if isinstance(value, Tensor) and _is_same_view(value, target):
        return
    made = _placed(t, target, target.extents, lambda *at: (at, element_of(value, at)))
    if target.ndim:
        t.emit(ir.Assign(target.base, made))
    else:
        rank = len(target.origin)
        t.statements += made.statements
        t.emit(ir.Write(target.base, made.values[:rank], made.values[rank:], t.line))


def _is_same_view(a: Tensor, b: Tensor) -> bool:
    steps = [[axis.steps for axis in x.axes if axis.extent != ONE] for x in (a, b)]
    return a.base is b.base and a.origin == b.origin and steps[0] == steps[1]


def scatter(
    t: Trace, target: Tensor, shape: Sequence[Value], element: Element, ufunc: Any = None
) -> None:
    """For each position in turn, write or combine a number at the indices that come with it.

    `element` gives the pair `(indices, number)`. The indices must be known to be in range.
    """
    check_writable(target)
    combine = ufunc and scalars.combiner(ufunc, target.dtype)
    t.emit(ir.Scatter(target.base, _placed(t, target, shape, element), combine))


def _placed(t: Trace, target: Tensor, shape: Sequence[Value], element: Element) -> ir.Formula:
    def placed(*at: Any) -> tuple[Any, ...]:
        indices, value = element(*at)
        position = target.position([as_scalar(t, index).parts[0] for index in indices])
        return *(python_int(t, x) for x in position), scalars.convert(t, value, target.dtype)

    return formula(t, shape, placed)[0]


def reduce(
    t: Trace,
    array: Tensor,
    axes: Sequence[int],
    element: Element,
    monoid: ir.Monoid,
    dtypes: Sequence[DType],
    keepdims: bool = False,
) -> list[Any]:
    """Combine a formula's values over some axes of an array's shape, in the order of its memory.

    Each result is rounded to its dtype. With no axis left it is a number, unless `keepdims`.
    """
    made, wide = formula(t, array.extents, element)
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    results: list[Any]
    if kept:
        shape = [array.extents[axis] for axis in kept]
        order = [kept.index(axis) for axis in array.order if axis in kept]
        arrays = tuple(t.array(dtype, shape, order) for dtype in dtypes)
        t.emit(ir.Reduce(arrays, made, monoid, array.order, tuple(sorted(axes))))
        results = [Tensor(t, each) for each in arrays]
    else:
        totals = tuple(Var(value.type) for value in made.values)
        t.emit(ir.Fold(totals, made, (monoid,), array.order))
        parts = iter(totals)
        found = [scalar(t, [next(parts) for _ in range(1 + (x.kind == "c"))], x) for x in wide]
        results = [scalars.convert(t, x, dtype) for x, dtype in zip(found, dtypes, strict=True)]
    if not keepdims:
        return results
    shape = [ONE if axis in axes else extent for axis, extent in enumerate(array.extents)]
    return [
        tabulate(t, shape, lambda *at, x=x: element_of(x, [at[k] for k in kept]), array.order)
        for x in results
    ]


def require_all(t: Trace, condition: Callable[..., Any], array: Tensor) -> None:
    """Go on only if every element meets a condition. That is how a formula's needs are checked."""
    everywhere = scalars.monoid(t, np.bitwise_and, np.True_)
    axes = range(array.ndim)
    (holds,) = reduce(t, array, axes, lambda *at: condition(array.at(*at)), everywhere, [BOOL])
    t.check(holds.parts[0])


def nonzero(t: Trace, mask: Tensor) -> Tensor:
    """The indices of the elements that are not zero, a row for each. It must not be written to.

    Equal masks give one array, so that fusion sees that `x[m] = f(x[m])` needs none.
    """
    if (key := (ir.Nonzero, mask.content())) not in t.known:

        def holds(*at: Any) -> Any:
            return scalars.convert(t, mask.at(*at), BOOL)

        def counted(*at: Any) -> Any:
            return scalars.convert(t, holds(*at), INT64)

        adding = scalars.monoid(t, np.add, np.int64(0))
        count, ones = t.size(), formula(t, mask.extents, counted)[0]
        t.emit(ir.Fold((count,), ones, (adding,), mask.order))
        rows = t.array(INT64, (count, t.add(mask.ndim)), (0, 1))
        t.emit(ir.Nonzero(rows, formula(t, mask.extents, holds)[0]))
        t.known[key] = rows
    return Tensor(t, t.known[key])


# The memory orders of copies. Those of other results are in `ir.program.orders`.


def order_of(letter: Any, ndim: int, like: Tensor | None = None) -> Sequence[int]:
    """The axes, outermost first, that an `order` argument asks for."""
    if not (isinstance(letter, str) and letter in ("C", "F", "K" if like is not None else "C")):
        unsupported("this memory order is left to NumPy")
    if letter == "K" and like is not None and like.ndim == ndim:
        return kept_order(like)
    return range(ndim)[:: -1 if letter == "F" else 1]


def kept_order(a: Tensor) -> Sequence[int]:
    """The order of a copy, in which an axis that was broadcast is innermost."""
    return sorted(a.order, key=lambda axis: a.extents[axis] != ONE and not a.stride_rank(axis))


def fortran_or_c_order(t: Trace, a: Tensor) -> Sequence[int]:
    """Fortran order for an array that is contiguous in that order alone, and else C order."""
    c, fortran = range(a.ndim), range(a.ndim)[::-1]
    moving = [axis for axis in a.order if a.extents[axis] != ONE]
    if moving == sorted(moving):
        return c
    if a.is_contiguous(fortran):
        return fortran
    require_gaps(t, a, fortran)
    return c


def require_gaps(t: Trace, a: Tensor, order: Sequence[int]) -> None:
    """Go on only if an array is not contiguous in an order, which its lengths may decide."""
    dense = t.array(a.dtype, a.extents, order)

    def is_dense(axis: int) -> Value:
        is_next = t.equal(a.stride(a.axes[axis]), dense.strides[axis])
        return t.any([t.equal(a.extents[axis], 1), is_next])

    t.check(t.negated(t.any([t.equal(t.count(a.extents), 0), t.all(map(is_dense, order))])))
