"""Running totals, and the differences that undo them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from abreast.arrays import orders
from abreast.arrays.array import Array
from abreast.arrays.dispatch import IMPLEMENTATIONS, Function
from abreast.arrays.functions.borrowing import as_numpys, implements_in_place
from abreast.arrays.functions.fallback import Inferred, implements
from abreast.arrays.functions.joining import concatenate
from abreast.arrays.functions.primitives import as_array, filled, mapped, numbers
from abreast.arrays.functions.reductions import fold_by, widened, without_nans
from abreast.arrays.functions.slices import Slices, axis_of, working_dtype
from abreast.arrays.functions.views import broadcast_to
from abreast.arrays.skeletons.folding import scanned
from abreast.errors import ConfigError


def _accumulated(ufunc: np.ufunc, array: Array, axis: int, dtype: Any) -> Array:
    default = widened(array.dtype) if ufunc in (np.add, np.multiply) else array.dtype
    how = fold_by(ufunc, working_dtype(array.dtype, dtype, default))
    if order := orders.of_elementwise(array._extent):
        in_order = scanned(how, array.transpose(order), order.index(axis))
        totals: Array = orders.restored(in_order, order)
        return totals
    return scanned(how, array, axis)


def _running(original: Function, ufunc: np.ufunc, skips_nans: bool = False) -> Inferred:
    @as_numpys(original)
    def function(a: Any, axis: Any = None, dtype: Any = None) -> Array:
        array = numbers(a)
        if skips_nans:
            everything = without_nans(Slices(array, (), keepdims=False))
            array = everything.masked(array, array.dtype.type(ufunc.identity))
        if axis is None:
            return _accumulated(ufunc, array if array.ndim == 1 else array.reshape(-1), 0, dtype)
        return _accumulated(ufunc, array, axis_of(array, axis), dtype)

    return function


def _cumulative(name: str, ufunc: np.ufunc) -> Inferred:
    def function(
        x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Array:
        array = given if (given := numbers(x)).shape else given.reshape(1)
        if axis is None and array.ndim > 1:
            cause = "For arrays which have more than one dimension ``axis`` argument is required."
            raise ConfigError(cause, remedy="Give an axis, or flatten the array.")
        axis = axis_of(array, axis or 0)
        totals = _accumulated(ufunc, array, axis, dtype)
        if not include_initial:
            return totals
        initial = filled(totals.dtype.type(ufunc.identity), _one_thick(totals, axis))
        joined: Array = concatenate([initial, totals], axis)
        return joined

    def stand_in(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Any:
        """For the calls that are left to NumPy, which has this function only from 2.1."""
        totals = ufunc.accumulate(np.atleast_1d(x), axis, dtype)
        totals = np.insert(totals, 0, ufunc.identity, axis) if include_initial else totals
        return totals if out is None else np.positive(totals, out=out, casting="unsafe")

    stand_in.__name__ = name
    return as_numpys(getattr(np, name, stand_in))(function)


def _register_accumulate(ufunc: np.ufunc) -> None:
    def function(array: Any, axis: Any = 0, dtype: Any = None) -> Array:
        given = numbers(array)
        return _accumulated(ufunc, given, axis_of(given, axis), dtype)

    IMPLEMENTATIONS[ufunc, "accumulate"] = implements(ufunc.accumulate)(function)


cumsum, cumprod = _running(np.cumsum, np.add), _running(np.cumprod, np.multiply)
nancumsum = _running(np.nancumsum, np.add, skips_nans=True)
nancumprod = _running(np.nancumprod, np.multiply, skips_nans=True)
cumulative_sum = _cumulative("cumulative_sum", np.add)
cumulative_prod = _cumulative("cumulative_prod", np.multiply)

for _ufunc in (np.minimum, np.maximum, np.fmin, np.fmax):
    _register_accumulate(_ufunc)


@implements_in_place(np.diff)
def diff(a: Any, n: int = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Array:
    """As `numpy.diff`."""
    array = numbers(a)
    if operator.index(n) < 0:
        raise ConfigError(f"order must be non-negative but got {n}", remedy="Give 0 or more.")
    axis = axis_of(array, axis)
    if n == 0:  # One that cannot be written to may be borrowed, and so must not be kept.
        return mapped(array.dtype.type, array) if array._read_only else array
    if prepend is not None or append is not None:
        parts = [as_array(part) for part in (prepend, array, append) if part is not None]
        edge = _one_thick(array, axis)
        array = concatenate([x if x.shape else broadcast_to(x, edge) for x in parts], axis)
    before, difference = (slice(None),) * axis, np.not_equal if array.dtype == bool else np.subtract
    for _ in range(n):
        array = difference(array[(*before, slice(1, None))], array[(*before, slice(-1))])
    return array


def _one_thick(array: Array, axis: int) -> tuple[int, ...]:
    return (*array.shape[:axis], 1, *array.shape[axis + 1 :])
