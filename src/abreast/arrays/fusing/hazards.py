"""The uses of an array in which a lazy one would not pass for NumPy's, or not be seen to fail."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from abreast.arrays.fusing.namespaces import can_rebind
from abreast.arrays.fusing.surveying import Survey, code_of
from abreast.arrays.nesting import MAX_DEPTH, items_of, leaves

_NEED_MEMORY = {"shuffle", "flat", "nditer", "resize", "as_strided", "setflags", "ctypes"}
_NEED_MEMORY |= {"shares_memory", "may_share_memory", "byte_bounds"}
_FIXED = {"real", "imag", "shape", "dtype", "strides"}
"""Attributes that can be assigned to only in NumPy."""
_LATE_ERRORS = {"IndexError", "LookupError", "FloatingPointError"}
_STRICT = {"raise", "call"}
_TELL_TYPES = {"ndarray", "isscalar"}


def hazards(function: Any, arguments: Sequence[Any], found: Survey) -> Iterator[str]:
    """Each is a reason to leave the whole call to NumPy."""
    given = [*leaves(tuple(arguments))]
    for name in sorted(_NEED_MEMORY & found.names):
        yield f"`{name}` is right only for NumPy's own arrays"
    if not _STRICT.isdisjoint(np.geterr().values()):
        yield "NumPy has been told to stop at floating-point errors"
    for each in found.functions:
        code = code_of(each.__code__)
        if _TELL_TYPES & code.names and not can_rebind(each, function):
            yield f"{each.__name__} would see that its arrays are not NumPy's"
        if {"errstate", "seterr"} & code.names and _STRICT & code.strings:
            yield f"{each.__name__} tells NumPy to stop at floating-point errors"
        if code.catches and _LATE_ERRORS & code.names:
            yield f"{each.__name__} catches an error that a lazy array would raise too late"
        for name in sorted(_FIXED & code.assigned):
            yield f"{each.__name__} assigns to `.{name}`"
    if _meets_pandas(given, found):
        yield "pandas misreads lazy arrays: fuse a function of the columns' `to_numpy()`"
    arrays = [x for x in given if isinstance(x, np.ndarray)]
    containers = {id(x) for x in _holding_arrays(arguments)}
    for other in found.objects:
        is_array = type(other) is np.ndarray
        if id(other) in containers or (
            is_array and any(np.may_share_memory(other, x) for x in arrays)
        ):
            yield "it also reaches an argument by another name"


def _meets_pandas(given: Sequence[Any], found: Survey) -> bool:
    """A Series that is only converted or computed with does no harm."""
    candidates = (*given, *found.objects) if "pandas" in sys.modules else ()
    theirs = [x for x in candidates if _package(x) == "pandas"]
    if any(type(x).__name__ != "Series" for x in theirs) or "pandas" in found.names:
        return True
    selects = "groupby" in found.names or any(
        code_of(x.__code__).subscripts for x in found.functions
    )
    return bool(theirs) and selects


def _package(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0]
    return str((value if isinstance(value, type) else type(value)).__module__).partition(".")[0]


def _holding_arrays(values: Any, depth: int = 0) -> Iterator[Any]:
    """The lists and dicts of which the function would be given copies."""
    for value in values:
        if depth < MAX_DEPTH and (items := items_of(value)):
            if type(value) in (list, dict) and any(
                isinstance(x, np.ndarray) for x in leaves(value)
            ):
                yield value
            yield from _holding_arrays(items, depth + 1)
