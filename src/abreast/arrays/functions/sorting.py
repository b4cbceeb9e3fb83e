"""NumPy's functions that rest on a device's sort or histogram: sorts, counts and sets."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.creation import asarray
from abreast.arrays.dispatch import Function
from abreast.arrays.functions.adapters import implements_borrowing, lazy_form
from abreast.arrays.functions.fallback import NeedsNumPy
from abreast.arrays.functions.primitives import (
    axis_of,
    copied,
    filled,
    generated,
    numbers,
    positions,
    reals,
    taken,
    with_values,
)
from abreast.arrays.functions.table import cumsum, flatnonzero, searchsorted
from abreast.arrays.recording import Recording
from abreast.arrays.skeletons import histograms, sorting
from abreast.arrays.views import orders, writing


def _implement_sort(original: Function, skeleton: Function) -> None:
    """Register a skeleton for one of NumPy's sorts, with the arguments that that takes."""

    @implements_borrowing(original)
    def function(
        a: Any, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None
    ) -> Any:
        array = numbers(a)
        if kind not in sorting.KINDS or order is not None or None not in (kind, stable):
            raise NeedsNumPy
        if axis is None:
            return skeleton(array, None)
        axis = axis_of(array, axis)
        if original is np.sort and (axes := orders.of_copy(array)):
            return orders.restored(skeleton(array.transpose(axes), axis=axes.index(axis)), axes)
        return skeleton(array, axis=axis)


_implement_sort(np.sort, sorting.sort)
_implement_sort(np.argsort, sorting.argsort)


@implements_borrowing(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if isinstance(bins, str):
        raise NeedsNumPy
    bins, range = with_values((bins, range))
    if weights is not None:
        return lazy_form(np.histogram)(a, bins, range, density, weights)
    return histograms.histogram(reals(a), bins, range, density)


@implements_borrowing(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if weights is not None:
        return lazy_form(np.bincount)(x, weights, with_values(minlength))
    return histograms.bincount(reals(x), minlength=with_values(minlength))


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


@implements_borrowing(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """As `numpy.unique`. The values are always in order."""
    if axis is not None:
        raise NeedsNumPy
    array = numbers(ar)
    flat = array.reshape(-1)
    if return_index or return_inverse:
        ordered, origins = sorting.sort((flat, positions(flat.shape)), key=_first)
    else:
        ordered = sorting.sort(flat)
    is_new = generated(functools.partial(_starts_a_run, ordered, bool(equal_nan)), flat.shape)
    starts = flatnonzero(is_new)
    results = [taken(ordered, starts)]
    if return_index:
        results.append(taken(origins, starts))
    if return_inverse:
        results.append(_put_back(cumsum(is_new) - 1, origins).reshape(array.shape))
    if return_counts:
        results.append(generated(functools.partial(_run_length, starts, flat.size), starts.shape))
    return tuple(results) if results[1:] else results[0]


def _first(pair: Any) -> Any:
    return pair[0]


def _starts_a_run(ordered: Any, equal_nan: bool, i: int) -> Any:
    previous = ordered[max(i - 1, 0)]
    return (i == 0) | ((ordered[i] != previous) & ~(np.isnan(previous) & equal_nan))


def _run_length(starts: Any, size: int, i: int) -> Any:
    return (starts[i + 1] if i + 1 < len(starts) else size) - starts[i]


def _put_back(values: Array, origins: Array) -> Array:
    result = copied(filled(np.int64(0), values.shape))
    with Recording() as recording:
        places, elements = recording.array(origins), recording.array(values)
        writing.scatter(result, places, elements, may_conflict=False, site=recording.site)
    return result


@implements_borrowing(np.unique_all)
def unique_all(x: Any, /) -> UniqueAllResult:
    """The distinct values in order, with all that `unique` can add. No NaN equals another."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


@implements_borrowing(np.unique_counts)
def unique_counts(x: Any, /) -> UniqueCountsResult:
    """The distinct values in order, and how often each occurs. No NaN equals another."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@implements_borrowing(np.unique_inverse)
def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """The distinct values in order, and each element's index among them. No NaN equals another."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@implements_borrowing(np.unique_values)
def unique_values(x: Any, /) -> Array:
    """The distinct values in order. No NaN equals another."""
    values: Array = unique(x, equal_nan=False)
    return values


@implements_borrowing(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Array:
    """As `numpy.isin`."""
    elements, members = reals(element), reals(test_elements)
    kinds = {elements.dtype.kind, members.dtype.kind}
    if "f" not in kinds and np.promote_types(elements.dtype, members.dtype).kind == "f":
        raise NeedsNumPy
    if not members.size:
        return filled(np.bool_(invert), elements.shape)
    if isinstance(test_elements, Array):
        ordered = sorting.sort(members.reshape(-1))
    else:
        ordered = reals(np.sort(np.asarray(members), axis=None))
    found = taken(ordered, searchsorted(ordered[:-1], elements)) == elements
    return asarray(~found if invert else found)
