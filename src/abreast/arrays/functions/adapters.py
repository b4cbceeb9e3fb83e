"""Adapters that make a function stand for one of NumPy's, and give it its arguments as arrays.

Most functions are traced from `abreast.numpy`. A large NumPy array is not copied for them but
borrowed, and what reads it is then computed before the call returns.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from abreast.arrays.array import Array, evaluate
from abreast.arrays.creation import asarray
from abreast.arrays.dispatch import IMPLEMENTATIONS, SHORTCUTS, Function, implementation
from abreast.arrays.functions.fallback import F, Inferred, NeedsNumPy, implements, named
from abreast.arrays.graph import holding, share
from abreast.arrays.memory.intake import footprint_of
from abreast.arrays.nesting import leaves, map_leaves
from abreast.arrays.programs import calls
from abreast.arrays.sites import calling_site
from abreast.arrays.views import orders, strided_access
from abreast.frontend.tracing.values import PARTS
from abreast.runtime import registry

_PLAIN = (np.ndarray, np.memmap)
_LEAST_BORROWED = 2**18
"""The least bytes that are borrowed. Less is copied, so that the result can stay lazy."""
_MAX_NUMBERS = 16
"""The most numbers in a list that may be a shape, axes or choices. More are an array."""
_AS_THEY_ARE = {type(None), bool, int, float, complex, str, type}
_MAX_SHORTCUTS = 1024


def traced(original: Function, *aliases: object) -> Inferred:
    """The function that stands for one of NumPy's, and for its other names."""
    form = lazy_form(original)

    def function(*args: Any, **kwargs: Any) -> Any:
        results = form(*args, **kwargs)
        is_alone = len(args) == 1 and not kwargs and type(args[0]) is Array
        if is_alone and (key := (original, args[0]._form)) not in SHORTCUTS:
            if len(SHORTCUTS) == _MAX_SHORTCUTS:
                SHORTCUTS.clear()
            SHORTCUTS[key] = calls.shortcut(original, args[0])
        return results

    return standing_for(original, function, *aliases)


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
        return _independent(results, borrowed) if borrowed else results

    return function


def implements_borrowing(original: Function) -> Callable[[F], F]:
    """As `implements`, for a function of several steps that may borrow its first argument."""

    def register(function: F) -> F:
        name = original.__name__
        doc = function.__doc__ or f"As `numpy.{name}`."
        inner = implements(original)(named(function, name, doc))

        @functools.wraps(inner)
        def entry(*args: Any, **kwargs: Any) -> Any:
            if not args or (view := _borrow(args[0])) is None:
                return inner(*args, **kwargs)
            return _independent(inner(view, *args[1:], **kwargs), [view])

        IMPLEMENTATIONS[original] = entry
        return cast(F, entry)

    return register


def _argument(given: Any, borrowed: list[Array]) -> Any:
    """An argument with `Array`s for whatever NumPy would make an array of."""
    if isinstance(given, Array):
        return _without_lens(given) if given._lens else given
    if type(given) in _AS_THEY_ARE or isinstance(given, np.generic | np.dtype):
        return given
    if type(given) in (tuple, list):
        has_arrays = any(isinstance(x, Array | np.ndarray) for x in leaves(given))
        if has_arrays or _are_few_numbers(given):
            return type(given)([_argument(item, borrowed) for item in given])
    if (view := _borrow(given)) is not None:
        borrowed.append(view)
        return view
    return asarray(given)


def _are_few_numbers(items: Sequence[Any]) -> bool:
    """Whether a sequence has only a few, alone or in pairs. An option's name counts as one."""
    return len(items) <= _MAX_NUMBERS and all(
        isinstance(x, int | float | complex | np.number | str)
        or (type(x) in (tuple, list) and _are_few_numbers(x))
        for x in items
    )


def _without_lens(array: Array) -> Array:
    """The elements of a view that has another dtype than its memory, as an array of their own."""
    order = orders.of_copy(array)
    elements = strided_access.value_of(orders.permuted(array, order), calling_site(2))
    return orders.restored(Array(elements), order)


def _borrow(data: Any) -> Array | None:
    """A large NumPy array as a lazy one that reads it where it lies. Anything else gives None."""
    if type(data) not in _PLAIN or data.nbytes < _LEAST_BORROWED or data.dtype not in PARTS:
        return None
    if not (footprint := footprint_of([np.asarray(data)])):
        return None
    memory, (layout,) = footprint
    return Array._viewing(Array(share(holding(memory))), layout, read_only=True)


def _independent(results: Any, borrowed: Sequence[Array]) -> Any:
    """Compute now the results that may read what was borrowed, before the user can change it."""

    def own(result: Any) -> Any:
        is_view = isinstance(result, Array) and any(result._root is x._root for x in borrowed)
        return asarray(result.numpy()) if is_view else result

    results = map_leaves(own, results)
    newest = max(x._root._output.node.serial for x in borrowed)
    arrays = [x for x in leaves(results) if isinstance(x, Array)]
    evaluate(*[x for x in arrays if x._root._output.node.eldest <= newest])
    return results
