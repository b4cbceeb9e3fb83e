"""The functions of lazy arrays that `abreast.numpy` supplies, as it does for fused regions."""

from __future__ import annotations

import builtins
import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.arrays import orders, windows
from abreast.arrays.array import Array
from abreast.arrays.creation import asarray
from abreast.arrays.dispatch import Function, implementation
from abreast.arrays.functions.borrowing import borrow, independent
from abreast.arrays.functions.fallback import Inferred, NeedsNumPy, implements, named
from abreast.arrays.nesting import leaves
from abreast.arrays.programs import calls
from abreast.arrays.sites import calling_site
from abreast.numpy import statistics
from abreast.runtime import registry

_MAX_NUMBERS = 16
"""So many in a list may be a shape, some axes or some choices. A longer list is an array."""
_AS_THEY_ARE = {type(None), bool, int, float, complex, str, type}


def traced(original: Function, *aliases: object) -> Inferred:
    """The function that stands for one of NumPy's, and for its other names."""
    return standing_for(original, lazy_form(original), *aliases)


def standing_for(original: Function, function: Function, *aliases: object) -> Inferred:
    """A function, registered under the name and the signature of one of NumPy's."""
    name = original.__name__
    entry = implements(original, *aliases)(named(function, name, f"As `numpy.{name}`."))
    with contextlib.suppress(ValueError):  # Some of NumPy's builtins have no signature.
        vars(entry)["__signature__"] = inspect.signature(original)
    return entry


def lazy_form(original: Any) -> Function:
    """A function of `abreast.numpy`, on lazy arrays. It raises `NeedsNumPy` for a form it lacks."""

    def function(*args: Any, device: Any = None, **kwargs: Any) -> Any:
        if device is not None:
            with registry.on(device):
                return implementation(original)(*args, **kwargs)
        borrowed: list[Array] = []
        given = [_argument(each, borrowed) for each in args]
        options = {name: _argument(each, borrowed) for name, each in kwargs.items()}
        try:
            results = calls.call(original, given, options)
        except calls.Untraceable:
            raise NeedsNumPy from None
        return independent(results, borrowed) if borrowed else results

    return function


def _argument(given: Any, borrowed: list[Array]) -> Any:
    """An argument with `Array`s for whatever NumPy would make an array of."""
    if isinstance(given, Array):
        return _without_lens(given) if given._lens else given
    if type(given) in _AS_THEY_ARE or isinstance(given, np.generic | np.dtype):
        return given
    if type(given) in (tuple, list):
        has_arrays = builtins.any(isinstance(x, Array | np.ndarray) for x in leaves(given))
        if has_arrays or _are_few_numbers(given):
            return type(given)([_argument(item, borrowed) for item in given])
    if (view := borrow(given)) is not None:
        borrowed.append(view)
        return view
    return asarray(given)


def _are_few_numbers(items: Sequence[Any]) -> bool:
    """Whether a sequence has only a few, alone or in pairs."""
    return len(items) <= _MAX_NUMBERS and builtins.all(
        isinstance(x, int | float | complex | np.number)
        or (type(x) in (tuple, list) and _are_few_numbers(x))
        for x in items
    )


def _without_lens(array: Array) -> Array:
    """The elements of a view that has another dtype than its memory, as an array of their own."""
    order = orders.of_copy(array)
    elements = windows.value_of(orders.permuted(array, order), calling_site(2))
    restored: Array = orders.restored(Array(elements), order)
    return restored


# Reductions, moments, norms and running totals
min = amin = traced(np.min, np.amin)
max = amax = traced(np.max, np.amax)
sum = traced(np.sum)
prod = traced(np.prod)
any = traced(np.any)
all = traced(np.all)
ptp = traced(np.ptp)
count_nonzero = traced(np.count_nonzero)
trace = traced(np.trace)
argmin = traced(np.argmin)
argmax = traced(np.argmax)
mean = traced(np.mean)
var = traced(np.var)
std = traced(np.std)
average = traced(np.average)
nansum = traced(np.nansum)
nanprod = traced(np.nanprod)
nanmin = traced(np.nanmin)
nanmax = traced(np.nanmax)
nanargmin = traced(np.nanargmin)
nanargmax = traced(np.nanargmax)
nanmean = traced(np.nanmean)
nanvar = traced(np.nanvar)
nanstd = traced(np.nanstd)
cumsum = traced(np.cumsum)
cumprod = traced(np.cumprod)
nancumsum = traced(np.nancumsum)
nancumprod = traced(np.nancumprod)
diff = traced(np.diff)
cumulative_sum = traced(statistics.CUMULATIVE_SUM)
cumulative_prod = traced(statistics.CUMULATIVE_PROD)
norm = traced(np.linalg.norm)
vector_norm = traced(np.linalg.vector_norm)
matrix_norm = traced(np.linalg.matrix_norm)

# Elementwise functions, searches, windows and products
round = around = traced(np.round, np.around)
where = traced(np.where)
select = traced(np.select)
angle = traced(np.angle)
sinc = traced(np.sinc)
isposinf = traced(np.isposinf)
isneginf = traced(np.isneginf)
isclose = traced(np.isclose)
allclose = traced(np.allclose)
array_equal = traced(np.array_equal)
nonzero = traced(np.nonzero)
flatnonzero = traced(np.flatnonzero)
argwhere = traced(np.argwhere)
searchsorted = traced(np.searchsorted)
digitize = traced(np.digitize)
interp = traced(np.interp)
convolve = traced(np.convolve)
correlate = traced(np.correlate)
outer = traced(np.outer)
vdot = traced(np.vdot)
vecdot = traced(np.vecdot, np.linalg.vecdot)

# Creation, joining and gathering
empty = traced(np.empty)
zeros = traced(np.zeros)
ones = traced(np.ones)
full = traced(np.full)
empty_like = traced(np.empty_like)
zeros_like = traced(np.zeros_like)
ones_like = traced(np.ones_like)
full_like = traced(np.full_like)
arange = traced(np.arange)
linspace = traced(np.linspace)
logspace = traced(np.logspace)
meshgrid = traced(np.meshgrid)
eye = traced(np.eye)
identity = traced(np.identity)
tri = traced(np.tri)
tril = traced(np.tril)
triu = traced(np.triu)
diag = traced(np.diag)
append = traced(np.append)
roll = traced(np.roll)
tile = traced(np.tile)
repeat = traced(np.repeat)
