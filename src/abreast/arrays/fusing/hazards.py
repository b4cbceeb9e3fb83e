"""The uses of an array in which a lazy one would not pass for NumPy's, or not be seen to fail."""

from __future__ import annotations

import datetime
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from abreast.arrays.fusing.bytecode import FLATTENERS, code_of
from abreast.arrays.fusing.surveying import MAX_OBJECTS, Survey, package_of, uses_abreast
from abreast.arrays.nesting import MAX_DEPTH, items_of, leaves
from abreast.backends.device import HostArray

_NEED_MEMORY = {"shuffle", "flat", "nditer", "resize", "as_strided", "setflags", "ctypes"}
_NEED_MEMORY |= {"shares_memory", "may_share_memory", "byte_bounds"}
_NEED_MEMORY |= {"blas", "lapack", "get_blas_funcs", "get_lapack_funcs"}
_FIXED = {"real", "imag", "shape", "dtype", "strides", "writeable"}
"""Attributes that can be assigned to only in NumPy."""
_LATE_ERRORS = {kind.__name__ for kind in (*IndexError.__mro__[:-1], ValueError)}
"""What catches a bad index, or a negative power of an integer."""
_NAMED_TO_CATCH = {"IndexError", "LookupError"}
_STRICT = {"raise", "call"}
_NUMBERS = {"float", "complex", "Number", "Complex", "Real", "Rational", "Integral"}
_NUMBERS |= {"generic", "number", "inexact", "floating", "complexfloating", "bool_"}
_NUMBERS |= {"integer", "signedinteger", "unsignedinteger"}
_NUMBERS |= {kind.__name__ for kind in np.sctypeDict.values() if issubclass(kind, np.number)}
_NUMBERS |= {"Sized", "Iterable", "Container", "Collection"}
"""What tells NumPy's scalars from lazy ones. Neither is an `int` or a `bool`."""
_PROTOCOLS = {"__len__", "__iter__", "__contains__", "__setitem__"}
"""The methods that only lazy ones have."""


def hazards(arguments: Sequence[Any], found: Survey) -> Iterator[str]:
    """Each is a reason to leave the whole call to NumPy."""
    given = [*leaves(tuple(arguments))]
    arrays = [x for x in given if isinstance(x, np.ndarray)]
    if len(found.objects) >= MAX_OBJECTS:
        yield "it reaches too many objects for all of them to be checked"
    yield from _of_memory(arrays, found)
    yield from _of_errors(found)
    yield from _of_types(found)
    if _meets_pandas(given, found):
        yield "pandas misreads lazy arrays: fuse a function of the columns' `to_numpy()`"
    containers = {id(x) for x in _holding_arrays(arguments)}
    for other in found.objects:
        is_array = type(other) in (np.ndarray, np.memmap)
        if id(other) in containers or (
            is_array and any(np.may_share_memory(other, x) for x in arrays)
        ):
            yield "it also reaches an argument by another name"


def tests_numbers(found: Survey) -> bool:
    """Whether it could see that a scalar is lazy."""
    codes = [code_of(each.__code__) for each in found.functions]
    if any(_PROTOCOLS & x.strings for x in codes):
        return True
    tests = [found.names if x.tested is None else x.tested for x in codes if x.tests_types]
    return bool(tests) and not _NUMBERS.isdisjoint(_classes(found).union(*tests))


def _classes(found: Survey) -> set[str]:
    """The names of those that it reaches, as through a tuple of them."""
    return {x.__name__ for x in found.objects if issubclass(type(x), type)}


def _of_memory(arrays: Sequence[HostArray], found: Survey) -> Iterator[str]:
    """A lazy array has no address, is in C order, and has copies for some of NumPy's views."""
    codes = [code_of(each.__code__) for each in found.functions]
    for name in sorted(_NEED_MEMORY & found.names):
        yield f"`{name}` is right only for NumPy's own arrays"
    if any(type(x).__name__ == "fortran" for x in found.objects):
        yield "a Fortran routine may write to its arguments"
    for each, code in zip(found.functions, codes, strict=True):
        for name in sorted(_FIXED & code.assigned):
            yield f"{each.__name__} assigns to `.{name}`"
    if any({"K", "A"} & code.orders for code in codes):
        yield "it may flatten an array in the order of its memory"
    if any(code.writes for code in codes):
        if "view" in found.names or any(x.dtype.names for x in arrays):
            yield "it writes to arrays, and uses records or `view`"
        has_fortran = any("F" in code.strings for code in codes) or any(map(_is_transposed, arrays))
        if has_fortran and FLATTENERS & found.names:
            yield "it writes to arrays, and flattens one that may not be in C order"


def _is_transposed(array: HostArray) -> bool:
    steps = [abs(step) for step in array.squeeze().strides if step]
    return steps != sorted(steps, reverse=True)


def _of_errors(found: Survey) -> Iterator[str]:
    decorators = [x for x in found.objects if type(x) is np.errstate]
    for modes in (np.geterr, *[decorator(np.geterr) for decorator in decorators]):
        if not _STRICT.isdisjoint(modes().values()):
            yield "NumPy has been told to stop at floating-point errors"
    for each in found.functions:
        code = code_of(each.__code__)
        if {"errstate", "seterr"} & code.names:
            strings = code.strings | {x for x in found.objects if type(x) is str}
            if "raise" in strings or "call" in code.strings or not {"ignore", "warn"} & strings:
                yield f"{each.__name__} may tell NumPy to stop at floating-point errors"
        if {"simplefilter", "filterwarnings"} & code.names and "error" in code.strings:
            yield f"{each.__name__} turns warnings into errors"
        if _LATE_ERRORS & code.caught or (
            code.catches and (_NAMED_TO_CATCH & code.names or _LATE_ERRORS & _classes(found))
        ):
            yield f"{each.__name__} catches an error that a lazy array would raise too late"


def _of_types(found: Survey) -> Iterator[str]:
    """Only a view of a function's globals has an `ndarray` of which lazy arrays are instances."""
    if any(type(x) is types.FunctionType and "dispatch" in vars(x) for x in found.objects):
        yield "`singledispatch` would see that its arrays are not NumPy's"
    if tests_numbers(found) and uses_abreast(found):
        yield "it tests for NumPy's numbers, and has abreast's as well"
    for each in found.functions:
        code = code_of(each.__code__)
        if (
            ({"ndarray", ".ndarray"} & code.compared and {"type", "__class__"} & code.names)
            or (id(each) in found.indirect and {"ndarray", "isscalar"} & code.names)
            or (id(np.ndarray) in found.indirect and code.tests_types)
        ):
            yield f"{each.__name__} would see that its arrays are not NumPy's"


def _meets_pandas(given: Sequence[Any], found: Survey) -> bool:
    """A Series that is only converted or computed with does no harm."""
    candidates = (*given, *found.objects) if "pandas" in sys.modules else ()
    theirs = [x for x in candidates if package_of(x) == "pandas" and not _is_a_time(x)]
    if any(type(x).__name__ != "Series" for x in theirs) or "pandas" in found.names:
        return True
    selects = "groupby" in found.names or any(
        code_of(x.__code__).subscripts for x in found.functions
    )
    return bool(theirs) and selects


def _is_a_time(value: Any) -> bool:
    return issubclass(type(value), datetime.datetime)


def _holding_arrays(values: Any, depth: int = 0) -> Iterator[Any]:
    """The lists and dicts of which the function would be given copies."""
    for value in values:
        if depth < MAX_DEPTH and (items := items_of(value)):
            if type(value) in (list, dict) and any(
                isinstance(x, np.ndarray) for x in leaves(value)
            ):
                yield value
            yield from _holding_arrays(items, depth + 1)
