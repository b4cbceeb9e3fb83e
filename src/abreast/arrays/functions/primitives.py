"""What this package's functions are written in, besides the skeletons and each other."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from abreast.arrays.array import Array, mutable
from abreast.arrays.columns import finished
from abreast.arrays.creation import asarray, converted
from abreast.arrays.functions.fallback import NeedsNumPy
from abreast.arrays.graph import Output
from abreast.arrays.memory import intake, layouts
from abreast.arrays.nesting import map_leaves
from abreast.arrays.recording import Recording, broadcast_shapes
from abreast.arrays.views import orders, strided_access, writing
from abreast.arrays.views.orders import Order
from abreast.backends.device import HostArray
from abreast.errors import ShapeError
from abreast.frontend.tracing.values import DType
from abreast.patterns.compiling import Trusting
from abreast.patterns.jobs import Shape


def as_array(data: Any) -> Array:
    """As `asarray`, but a scalar stays one."""
    return data if isinstance(data, Array) else asarray(data)


def numbers(data: Any, kinds: str = "biufc") -> Array:
    """As `as_array`, but a dtype of any other kind leaves the call to NumPy."""
    if (array := as_array(data)).dtype.kind not in kinds:
        raise NeedsNumPy
    return array


def reals(data: Any) -> Array:
    return numbers(data, "biuf")


def with_values(arguments: Any) -> Any:
    """Arguments with NumPy's values for any arrays, since they decide a shape and cannot wait."""
    return map_leaves(lambda x: x._as_numpy() if isinstance(x, Array) else x, arguments)


def mapped(function: Callable[..., Any], *operands: Any) -> Any:
    """As `map`, with nothing checked: an index must be in range, and not negative."""
    with Recording() as recording:
        return finished(recording, recording.map(function, operands, Trusting))


def in_common_order(operands: Sequence[Any], target: Any = None) -> tuple[Order, tuple[Any, ...]]:
    """The order of an elementwise result, or of its target, and the operands permuted to that."""
    if orders.are_all_c(operands if target is None else [target]):
        return (), tuple(operands)
    given = [x if isinstance(x, Array) or np.isscalar(x) else intake.as_numpy(x) for x in operands]
    arrays: list[Any] = [x for x in given if getattr(x, "shape", ())]
    shape = broadcast_shapes([x.shape for x in arrays])
    order = orders.of_elementwise(*map(orders.layout_of, arrays if target is None else [target]))
    if len(order) != len(shape) or (target is not None and shape != target.shape):
        return (), tuple(operands)
    permuted = {id(x): orders.permuted(x, order) for x in given}
    return order, tuple([permuted[id(x)] for x in given])


def generated(function: Callable[..., Any], shape: Shape) -> Any:
    """As `tabulate`, with nothing checked."""
    with Recording() as recording:
        return finished(recording, recording.tabulate(function, shape, Trusting))


def positions(shape: Shape) -> Array:
    """The position of each element, in C order."""
    with Recording() as recording:
        return Array(strided_access.positions(layouts.contiguous(shape), recording.site))


def filled(element: np.generic, shape: Shape) -> Array:
    with Recording() as recording:
        return mutable(Output(recording.filled(element, shape)))


def copied(array: Array, dtype: DType | None = None, order: Order = ()) -> Array:
    """A copy, which costs nothing until one of the two is written to."""
    if order:
        return orders.restored(copied(array.transpose(order), dtype), order)
    with Recording() as recording:
        output = converted(recording, array, array.dtype if dtype is None else dtype)
        return Array(output) if array._is_scalar else mutable(output)


def taken(array: Array, places: Array) -> Array:
    """The elements at some positions in C order, which must be in range and `int64`."""
    with Recording() as recording:
        whole, given = recording.whole(array).output, recording.array(places)
        return Array(strided_access.gathered(whole, given, recording.site))


def rearranged(array: Array, function: Callable[[HostArray], Any]) -> Any:
    """The view, or the views, that a function of NumPy's would make, or else those of a copy."""
    results = function(layouts.phantom(array._extent))
    several = isinstance(results, list | tuple)
    views = []
    for result in results if several else [results]:
        if (layout := layouts.of_phantom(result)) is None:
            return rearranged(copied(array), function)
        owner = Array(array._output) if array._is_scalar else array
        views.append(Array._viewing(owner, layout, read_only=not result.flags.writeable))
    if array._is_scalar:
        array._output.node.shared = True
    return type(results)(views) if several else views[0]


def assign(target: Array, value: Any) -> None:
    """`target[...] = value`."""
    with Recording() as recording, writing.begin(target):
        if isinstance(value, Array):
            if value._root is target._root and _place(value) == _place(target):
                return
        elif not isinstance(value, np.ndarray):
            value = elements_for(target.dtype, value)
        if value.shape != target.shape:
            fitted_to(target.shape, value.shape)
        if not writing.write_few(target, value):
            if value.ndim <= target.ndim:
                _, (target, value) = in_common_order((target, value), target)
            writing.write(
                target, prepared(recording, value, target.dtype, target.shape), recording.site
            )


def _place(array: Array) -> object:
    return array._lens, array._extent


def elements_for(dtype: DType, value: Any) -> HostArray:
    """Python's numbers as an assignment converts them, which is more strictly than `astype`."""
    if np.isscalar(value):
        (element := np.empty((), dtype))[()] = value
        return element
    return np.array(value, dtype)


def fitted_to(shape: Shape, given: Shape) -> None:
    """Check that a value broadcasts to a shape, once any extra axes of length 1 are dropped."""
    pairs = zip(reversed(given), (*reversed(shape), *[1] * len(given)), strict=False)
    if any(length not in (1, wanted) for length, wanted in pairs):
        cause = f"could not broadcast input array from shape {given} into shape {shape}"
        raise ShapeError(cause, remedy="Counting from the last axis, lengths must be equal or 1.")


def prepared(recording: Recording, value: Array | HostArray, dtype: DType, shape: Shape) -> Output:
    """A value that fits, with the dtype and the shape of what it is assigned to."""
    if value.ndim > len(shape):
        value = value.reshape(value.shape[value.ndim - len(shape) :])
    if isinstance(value, np.ndarray) and not value.shape:
        return Output(recording.filled(value.astype(dtype).flat[0], shape))
    if isinstance(value, Array) and value.dtype == dtype and not value._is_volatile:
        return strided_access.value_of(value, recording.site, shape)
    return strided_access.value_of(Array(converted(recording, value, dtype)), recording.site, shape)


def axis_of(array: Array, axis: Any) -> int:
    """An axis, from the front. NumPy is left to say if a scalar has one, or a bool is one."""
    if not array.shape or isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise NeedsNumPy
    return normalize_axis_index(operator.index(axis), array.ndim)
