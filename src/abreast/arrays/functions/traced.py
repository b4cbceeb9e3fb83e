"""The functions of lazy arrays that `abreast.numpy` supplies, as it does for fused regions."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.arrays import orders, windows
from abreast.arrays.array import Array, evaluate
from abreast.arrays.creation import asarray
from abreast.arrays.dispatch import Function
from abreast.arrays.footprints import footprint_of
from abreast.arrays.functions.fallback import Inferred, NeedsNumPy, implements, named
from abreast.arrays.graph import holding, share
from abreast.arrays.nesting import leaves, map_leaves
from abreast.arrays.programs import calls
from abreast.arrays.sites import calling_site
from abreast.backends.device import HostArray
from abreast.frontend.tracing.values import PARTS
from abreast.runtime import registry

_LEAST_BORROWED = 2**18
"""In bytes. A smaller NumPy array is copied, so that the result can stay lazy."""
_MAX_INTEGERS = 16
"""So many in a list may be a shape or some axes. Any other list of numbers is an array."""
_AS_THEY_ARE = {type(None), bool, int, float, complex, str, type}


def traced(original: Function, *aliases: object) -> Inferred:
    """The function that stands for one of NumPy's, and for its other names."""

    def function(*args: Any, device: Any = None, **kwargs: Any) -> Any:
        if device is not None:
            with registry.on(device):
                return function(*args, **kwargs)
        borrowed: list[Array] = []
        given = [_argument(each, borrowed) for each in args]
        options = {name: _argument(each, borrowed) for name, each in kwargs.items()}
        try:
            results = calls.call(original, given, options)
        except calls.Untraceable:
            raise NeedsNumPy from None
        return _independent(results, borrowed) if borrowed else results

    name = original.__name__
    entry = implements(original, *aliases)(named(function, name, f"As `numpy.{name}`."))
    with contextlib.suppress(ValueError):  # Some of NumPy's builtins have no signature.
        vars(entry)["__signature__"] = inspect.signature(original)
    return entry


def _argument(given: Any, borrowed: list[Array]) -> Any:
    """An argument with `Array`s for whatever NumPy would make an array of."""
    if isinstance(given, Array):
        return _without_lens(given) if given._lens else given
    if type(given) in _AS_THEY_ARE or isinstance(given, np.generic | np.dtype):
        return given
    if type(given) in (tuple, list):
        has_arrays = any(isinstance(x, Array | np.ndarray) for x in leaves(given))
        if has_arrays or _are_few_integers(given):
            return type(given)([_argument(item, borrowed) for item in given])
    if type(given) in (np.ndarray, np.memmap) and (view := _borrowing(given)) is not None:
        borrowed.append(view)
        return view
    return asarray(given)


def _are_few_integers(items: Sequence[Any]) -> bool:
    """Whether a sequence has only a few, alone or in pairs."""
    return len(items) <= _MAX_INTEGERS and all(
        isinstance(x, int | np.integer) or (type(x) in (tuple, list) and _are_few_integers(x))
        for x in items
    )


def _without_lens(array: Array) -> Array:
    """The elements of a view that has another dtype than its memory, as an array of their own."""
    order = orders.of_copy(array)
    elements = windows.value_of(orders.permuted(array, order), calling_site(2))
    restored: Array = orders.restored(Array(elements), order)
    return restored


def _borrowing(data: HostArray) -> Array | None:
    """A large NumPy array as a lazy one that reads it where it lies, if devices can."""
    if data.nbytes < _LEAST_BORROWED or data.dtype not in PARTS:
        return None
    if not (footprint := footprint_of([np.asarray(data)])):
        return None
    memory, (layout,) = footprint
    return Array._viewing(Array(share(holding(memory))), layout, read_only=True)


def _independent(results: Any, borrowed: list[Array]) -> Any:
    """Compute some results now, before the user can change what they were given."""

    def own(result: Any) -> Any:
        is_view = isinstance(result, Array) and any(result._root is x._root for x in borrowed)
        return asarray(result.numpy()) if is_view else result

    results = map_leaves(own, results)
    evaluate(*[result for result in leaves(results) if isinstance(result, Array)])
    return results


# Reductions, moments, norms and running totals

# Elementwise functions, searches, windows and products

# Creation, joining and gathering
