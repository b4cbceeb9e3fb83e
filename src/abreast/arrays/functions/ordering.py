"""NumPy's names for sorting and counting, over the skeletons that do them."""

from __future__ import annotations

from typing import Any

import numpy as np

from abreast.arrays import orders
from abreast.arrays.array import Array
from abreast.arrays.dispatch import Function
from abreast.arrays.functions.borrowing import as_numpys, implements_in_place
from abreast.arrays.functions.fallback import NeedsNumPy
from abreast.arrays.functions.primitives import numbers, reals, with_values
from abreast.arrays.functions.slices import axis_of
from abreast.arrays.skeletons import histograms, sorting

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


def _sorting(original: Function, skeleton: Function) -> Function:
    @as_numpys(original)
    def function(
        a: Any, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None
    ) -> Any:
        array = numbers(a)
        if kind not in _KINDS or order is not None or None not in (kind, stable):
            raise NeedsNumPy
        if axis is None:
            return skeleton(array.reshape(-1))
        axis = axis_of(array, axis)
        if original is np.sort and (axes := orders.of_copy(array)):
            return orders.restored(skeleton(array.transpose(axes), axis=axes.index(axis)), axes)
        return skeleton(array, axis=axis)

    return function


sort, argsort = _sorting(np.sort, sorting.sort), _sorting(np.argsort, sorting.argsort)


@implements_in_place(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: None = None
) -> tuple[Array, Array]:
    if weights is not None or isinstance(bins, str):
        raise NeedsNumPy
    bins, range = with_values((bins, range))
    return histograms.histogram(reals(a), bins, range, density)


@implements_in_place(np.bincount)
def bincount(x: Any, /, weights: None = None, minlength: Any = 0) -> Array:
    if weights is not None:
        raise NeedsNumPy
    return histograms.bincount(reals(x), minlength=with_values(minlength))
