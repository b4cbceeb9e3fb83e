"""Functions that give another view of an array's memory, and the attributes of arrays."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.ir import ops
from abreast.ir.kernel.nodes import ONE, ZERO, Const, Value
from abreast.ir.program.boundary import Array, Layout
from abreast.numpy import library, primitives
from abreast.numpy.primitives import as_tensor
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import (
    Axis,
    Tensor,
    as_axes,
    as_axis,
    as_dtype,
    as_extent,
    as_index,
    as_scalar,
    as_shape,
    describe,
    is_number,
    python_int,
    scalar,
)


def as_array(value: Any) -> Tensor:
    """An argument in whose place NumPy refuses a list or a number, or treats it otherwise."""
    if not isinstance(value, Tensor):
        unsupported(f"{describe(value)} is given where an array is needed")
    return value


def as_items(value: Any) -> Sequence[Any]:
    """An argument that is one item or a sequence of them."""
    return value if isinstance(value, tuple | list) else [value]


def as_option(value: Any) -> int:
    """An integer that decides what is compiled."""
    if isinstance(value, Tensor) or not hasattr(value, "__index__"):
        unsupported(f"{describe(value)} is given where an integer is needed")
    return operator.index(value)


def narrow(a: Tensor, axis: int, start: Value, length: Value) -> Tensor:
    """A slice along one axis, which is known to be in range."""
    origin = a.position([start if k == axis else ZERO for k in range(a.ndim)])
    cut = Axis(a.trace.count([length]), a.axes[axis].steps)
    return a.viewed([*a.axes[:axis], cut, *a.axes[axis + 1 :]], origin)


@implements(np.shape, attribute="shape")
def shape(t: Trace, a: Any) -> Any:
    return getattr(primitives.operand(t, a), "shape", ())


@implements(np.ndim, attribute="ndim")
def ndim(t: Trace, a: Any) -> Any:
    return len(shape(t, a))


@implements(np.size, attribute="size")
def size(t: Trace, a: Any, axis: Any = None) -> Any:
    extents = [as_index(t, extent) for extent in shape(t, a)]
    return python_int(t, t.count(extents[k] for k in as_axes(axis, len(extents))))


@implements(attribute="dtype")
def dtype(t: Trace, a: Any) -> Any:
    return a.dtype


@implements(attribute="itemsize")
def itemsize(t: Trace, a: Any) -> Any:
    return a.dtype.itemsize


@implements(attribute="nbytes")
def nbytes(t: Trace, a: Any) -> Any:
    return a.size * a.dtype.itemsize


@implements(np.real, attribute="real")
def real(t: Trace, val: Any) -> Any:
    return _part(t, val, 0)


@implements(np.imag, attribute="imag")
def imag(t: Trace, val: Any) -> Any:
    return _part(t, val, 1)


def _part(t: Trace, value: Any, which: int) -> Any:
    z = value if isinstance(value := primitives.operand(t, value), Tensor) else as_scalar(t, value)
    if z.dtype.kind != "c":
        if isinstance(z, Tensor):
            return t.call(np.zeros_like, z).read_only() if which else z
        number = t.call(int, value) if z.weak and z.dtype.kind == "b" else value
        zero = Const.of(0, as_scalar(t, number).parts[0].type)
        return scalar(t, [zero], as_scalar(t, number).dtype, z.weak) if which else number
    half = np.dtype(f"f{z.dtype.itemsize // 2}")
    if not isinstance(z, Tensor):
        return scalar(t, [z.parts[which]], half, z.weak)
    strides = tuple(t.multiply(z.stride(axis), 2) for axis in z.axes)
    part = Array(half, z.extents, strides, z.order, contiguous=False)
    return Tensor(t, z.alias(part, which * half.itemsize), z.writable)


@implements(method="view")
def view(t: Trace, a: Any, dtype: Any = None) -> Any:
    a = as_tensor(t, a)
    if (other := a.dtype if dtype is None else as_dtype(dtype)) == a.dtype:
        return a.viewed(a.axes)
    if other.itemsize != a.dtype.itemsize or "b" in other.kind or "c" in (a.dtype.kind, other.kind):
        unsupported("a view as a type of another size is left to NumPy")
    array = a.as_array()
    same = Array(other, array.shape, array.strides, array.order, array.contiguous)
    return Tensor(t, a.alias(same), a.writable)


@implements(np.transpose, np.permute_dims, attribute="T")
def transpose(t: Trace, a: Any, axes: Any = None) -> Any:
    a = as_tensor(t, a) if isinstance(a, tuple | list) else as_array(a)
    order = range(a.ndim)[::-1] if axes is None else as_axes(axes, a.ndim)
    if len(order) != a.ndim:
        unsupported("the axes do not match the array")
    return a.viewed(a.axes[axis] for axis in order)


@implements(method="transpose")
def _transpose(t: Trace, a: Any, *axes: Any) -> Any:
    return transpose(t, a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
def swapaxes(t: Trace, a: Any, axis1: Any, axis2: Any) -> Any:
    order = [*range((a := as_tensor(t, a)).ndim)]
    first, second = as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    order[first], order[second] = second, first
    return transpose(t, a, order)


@implements(np.expand_dims)
def expand_dims(t: Trace, a: Any, axis: Any) -> Any:
    a = as_tensor(t, a)
    rank = a.ndim + len(as_items(axis))
    new, own = as_axes(as_items(axis), rank), iter(a.axes)
    return a.viewed(a.new_axis() if k in new else next(own) for k in range(rank))


@implements(np.flip)
def flip(t: Trace, m: Any, axis: Any = None) -> Any:
    axes = as_axes(axis, (m := as_tensor(t, m)).ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


@implements(np.broadcast_to)
def broadcast_to(t: Trace, array: Any, shape: Any) -> Any:
    array, extents = as_tensor(t, array), as_shape(t, shape)
    if array.ndim > len(extents):
        unsupported("the array has more axes than the shape")
    return primitives.fitted(t, array, extents).read_only()


@implements(np.reshape)
def reshape(t: Trace, a: Any, /, shape: Any, order: Any = "C") -> Any:
    """A view wherever NumPy gives one. Where only the strides can tell, NumPy is asked."""
    if is_number(a) and not as_items(shape):
        unsupported("what NumPy makes of a number with no axes depends on its type")
    a = as_tensor(t, a)
    if _is_fortran(order):
        return transpose(t, reshape(t, transpose(t, a), as_items(shape)[::-1]))
    extents = _completed(t, as_items(shape), a.extents)
    own = [axis for axis in a.axes if axis.extent != ONE]
    if [axis.extent for axis in own] == [extent for extent in extents if extent != ONE]:
        kept = iter(own)
        return a.viewed(a.new_axis() if extent == ONE else next(kept) for extent in extents)
    dense = t.array(a.dtype, extents, range(len(extents)))
    if a.is_contiguous(range(a.ndim)):
        return Tensor(t, a.alias(dense), a.writable)
    if len(own) == 1:
        strides = tuple(t.multiply(stride, a.stride(own[0])) for stride in dense.strides)
        return Tensor(t, a.alias(Array(a.dtype, extents, strides, dense.order, False)), a.writable)
    if not a.writable:
        unsupported("whether the result can be written to depends on the strides")
    layout = Layout(dense.order, (), False, any(a.stride(axis) == ONE for axis in own), True)
    sizes = tuple(python_int(t, extent) for extent in extents)
    return library.array_from(t, np.reshape, (a, sizes), a.dtype, extents, layout)


def _is_fortran(order: Any) -> bool:
    return primitives.order_of(order, 2)[0] == 1


def _completed(t: Trace, given: Sequence[Any], old: Sequence[Value]) -> tuple[Value, ...]:
    """A shape with a length for its -1, checked to have as many elements as another."""
    lengths = [as_index(t, each) for each in given]
    known = [as_extent(t, length) for length in lengths if length != Const(-1, ONE.type)]
    if len(known) < len(lengths) - 1:
        unsupported("more than one length is -1")
    size, product = t.count(old), t.multiply(*known[:1])
    for length in known[1:]:
        t.check(t.apply(ops.NOT, t.apply(ops.MULTIPLY_OVERFLOWS, product, length)))
        product = t.multiply(product, length)
    if len(known) == len(lengths):
        primitives.same_extent(t, size, product)
        return tuple(known)
    t.check(t.less(0, product))
    missing = size if product == ONE else t.apply(ops.QUOTIENT, size, product)
    primitives.same_extent(t, size, t.multiply(missing, product))
    return tuple(length if length in known else missing for length in lengths)


@implements(method="reshape")
def _reshape(t: Trace, a: Any, first: Any, /, *rest: Any, order: Any = "C") -> Any:
    return reshape(t, a, (first, *rest) if rest else first, order)


@implements(np.ravel, method="ravel")
def ravel(t: Trace, a: Any, order: Any = "C") -> Any:
    """A view of what is contiguous, and else a copy. Lengths may decide which an array is."""
    a = transpose(t, a) if _is_fortran(order) else as_tensor(t, a)
    if a.is_contiguous(range(a.ndim)):
        return reshape(t, a, -1)
    if not a.writable:
        unsupported("whether the result can be written to depends on the strides")
    return library.array_from(t, np.ravel, (a,), a.dtype, [t.count(a.extents)])


def flat(t: Trace, a: Any) -> Tensor:
    """The elements in C order, only to be read."""
    a = as_tensor(t, a)
    is_line = sum(extent != ONE for extent in a.extents) < 2
    if not (is_line or a.is_contiguous(range(a.ndim))):
        a = primitives.cast(t, a, a.dtype, range(a.ndim))
    result: Tensor = reshape(t, a, -1)
    return result


@implements(method="flatten")
def flatten(t: Trace, a: Any, order: Any = "C") -> Any:
    a = transpose(t, a) if _is_fortran(order) else a
    return reshape(t, primitives.cast(t, a, a.dtype, range(a.ndim)), -1)
