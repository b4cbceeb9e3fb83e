"""Letting a function of several steps read a large NumPy array where it lies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from abreast.arrays.array import Array, evaluate
from abreast.arrays.creation import asarray
from abreast.arrays.dispatch import IMPLEMENTATIONS, Function
from abreast.arrays.footprints import footprint_of
from abreast.arrays.functions.fallback import F, implements, named
from abreast.arrays.graph import holding, share
from abreast.arrays.nesting import leaves, map_leaves
from abreast.frontend.tracing.values import PARTS

_PLAIN = (np.ndarray, np.memmap)
_LEAST_BORROWED = 2**18
"""In bytes. Less is copied, so that the result can stay lazy."""


def implements_in_place(original: Function, *aliases: object) -> Callable[[F], F]:
    """As `implements`, for a function whose results are never its first argument's own memory."""

    def register(function: F) -> F:
        entry = _borrowing(implements(original, *aliases)(function))
        IMPLEMENTATIONS.update(dict.fromkeys((original, *aliases), entry))
        return entry

    return register


def as_numpys(original: Function, *aliases: object) -> Callable[[F], F]:
    """As `implements_in_place`, for a function that is made from a row of a table."""
    name, register = original.__name__, implements_in_place(original, *aliases)
    return lambda function: register(named(function, name, f"As `numpy.{name}`."))


def _borrowing(function: F) -> F:
    """A function that borrows its first argument, if that is worth it."""

    @functools.wraps(function)
    def entry(*args: Any, **kwargs: Any) -> Any:
        if not args or (view := borrow(args[0])) is None:
            return function(*args, **kwargs)
        return independent(function(view, *args[1:], **kwargs), [view])

    return cast(F, entry)


def borrow(data: Any) -> Array | None:
    """A large NumPy array as a lazy one that reads it where it lies. Anything else gives None."""
    if type(data) not in _PLAIN or data.nbytes < _LEAST_BORROWED or data.dtype not in PARTS:
        return None
    if not (footprint := footprint_of([np.asarray(data)])):
        return None
    memory, (layout,) = footprint
    return Array._viewing(Array(share(holding(memory))), layout, read_only=True)


def independent(results: Any, borrowed: Sequence[Array]) -> Any:
    """Compute now the results that may read what was borrowed, before the user can change it."""

    def own(result: Any) -> Any:
        is_view = isinstance(result, Array) and any(result._root is x._root for x in borrowed)
        return asarray(result.numpy()) if is_view else result

    results = map_leaves(own, results)
    newest = max(x._root._output.node.serial for x in borrowed)
    arrays = [x for x in leaves(results) if isinstance(x, Array)]
    evaluate(*[x for x in arrays if x._root._output.node.eldest <= newest])
    return results
