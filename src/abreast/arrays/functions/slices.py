"""What reductions share: `axis`, `keepdims`, `where` and `dtype`."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from abreast.arrays import intake, orders
from abreast.arrays.array import Array
from abreast.arrays.functions.fallback import NeedsNumPy
from abreast.arrays.functions.primitives import (
    as_array,
    elementwise,
    numbers,
    rearranged,
)
from abreast.arrays.skeletons.folding import Axes
from abreast.frontend.tracing.intrinsics import select
from abreast.frontend.tracing.values import DType
from abreast.patterns.jobs import Shape


class Slices(NamedTuple):
    """An array, as the slices that each give one element of a result."""

    elements: Array
    axes: Axes
    """Those that a slice spans, in rising order."""
    keepdims: bool
    mask: Array | None = None
    """Of the elements that count."""
    order: Axes = ()
    """Which of the caller's axes each axis is, if they have been put in the order of memory."""

    @property
    def length(self) -> int:
        shape = self.elements.shape
        return math.prod([shape[axis] for axis in self.axes])

    @property
    def kept_shape(self) -> Shape:
        """With 1 for each axis that is reduced."""
        return tuple([1 if i in self.axes else n for i, n in enumerate(self.elements.shape)])

    def only(self, wanted: Array) -> Slices:
        return self._replace(mask=wanted if self.mask is None else self.mask & wanted)

    def masked(self, values: Array, filler: np.generic) -> Array:
        return values if self.mask is None else elementwise(_or_else, self.mask, values, filler)

    def spread(self, result: Array) -> Array:
        """One element for each slice, ready to be broadcast against the elements."""
        return result.reshape(self.kept_shape) if result.shape else result

    def finished(self, result: Array) -> Array:
        """One element for each slice, with the axes that the caller expects."""
        if self.keepdims and self.elements.shape:
            result = result.reshape(self.kept_shape)
        order = [axis for i, axis in enumerate(self.order) if self.keepdims or i not in self.axes]
        return result if order == sorted(order) else result.transpose(np.argsort(order))


def slices_of(data: Any, axis: Any, keepdims: Any, where: Any = True) -> Slices:
    """For a result that does not depend on the order of a slice's elements, rounding aside."""
    array = numbers(data)
    axes = axes_of(array, axis)
    mask = None
    if where is not True:
        if (mask := as_array(where)).dtype != bool:
            raise NeedsNumPy
        mask = rearranged(mask, lambda phantom: np.broadcast_to(phantom, array.shape))
    masks = [] if mask is None else [mask._extent]
    if array._layout is None or not (order := orders.of_elementwise(array._layout, *masks)):
        return Slices(array, axes, bool(keepdims), mask)
    moved = tuple(sorted(map(order.index, axes)))
    return Slices(
        array.transpose(order), moved, bool(keepdims), orders.permuted(mask, order), order
    )


def axes_of(array: Array, axis: Any) -> Axes:
    if axis is None:
        return tuple(range(array.ndim))
    if type(axis) is not tuple:
        return (axis_of(array, axis),)
    return tuple(sorted(normalize_axis_tuple([axis_of(array, x) for x in axis], array.ndim)))


def axis_of(array: Array, axis: Any) -> int:
    """NumPy's functions differ on whether a scalar has an axis, and a bool is one."""
    if not array.shape or isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise NeedsNumPy
    return normalize_axis_index(operator.index(axis), array.ndim)


def working_dtype(given: DType, wanted: Any, default: DType) -> DType:
    """The one that the caller has asked for, if any. NumPy warns when imaginary parts are lost."""
    if wanted is None:
        return default
    if (dtype := intake.device_dtype(wanted)).names or (given.kind == "c" and dtype.kind != "c"):
        raise NeedsNumPy
    return dtype


def _or_else(wanted: Any, element: Any, filler: Any) -> Any:
    return select(wanted, type(filler)(element), filler)
