"""Standing in for NumPy's functions, and leaving to NumPy whatever abreast lacks."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from abreast.arrays import intake, layouts, reading
from abreast.arrays.array import Array, mutable
from abreast.arrays.dispatch import IMPLEMENTATIONS, ON_NUMPY, Function
from abreast.arrays.functions.flags import Flags
from abreast.arrays.graph import holding
from abreast.arrays.nesting import leaves, map_leaves
from abreast.backends.device import HostArray
from abreast.capture.reflection import IN_DEVICE_CODE
from abreast.capture.values import is_element
from abreast.errors import DTypeError
from abreast.runtime import counters

F = TypeVar("F", bound=Function)
Inferred = Any
"""A function that another makes. Editors then look at it, where `Function` hides its signature."""

_WRITERS = {np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask}
_WRITERS |= {operator.setitem, np.ndarray.partition, np.ndarray.sort, np.ndarray.setfield}
"""They change their first argument."""


class NeedsNumPy(Exception):
    """Raised by a function of this package, before it has changed anything, to leave the call."""


def implements(original: Function, *aliases: object) -> Callable[[F], F]:
    """Make a function the one that runs for one of NumPy's, and its other names.

    NumPy's runs after all if this one does not take the arguments, raises `NeedsNumPy`, or meets
    data that devices cannot hold. One that has no `out` is given that for nothing.
    """

    def register(function: F) -> F:
        takes_out = "out" in inspect.signature(function).parameters

        @functools.wraps(function)
        def entry(*args: Any, **kwargs: Any) -> Any:
            try:
                if takes_out or "out" not in kwargs:
                    return function(*args, **kwargs)
                others = {name: value for name, value in kwargs.items() if name != "out"}
                return _into(kwargs["out"], function(*args, **others))
            except (NeedsNumPy, DTypeError):
                pass
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next:
                    raise
            return on_numpy(original, *args, **kwargs)

        vars(entry)[IN_DEVICE_CODE] = original
        IMPLEMENTATIONS.update(dict.fromkeys((original, *aliases), entry))
        return cast(F, entry)

    return register


def named(function: F, name: str, doc: str) -> F:
    """For a function that is made from a row of a table."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _into(out: Any, result: Any) -> Any:
    if out is None:
        return result
    if not isinstance(out, Array | np.ndarray) or not isinstance(result, Array):
        raise NeedsNumPy
    if (out.shape, out.dtype) != (result.shape, result.dtype):
        raise NeedsNumPy
    out[...] = result
    return out


def on_numpy(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of NumPy's functions on the elements, now, and return its results as arrays."""
    counters.count("fallbacks")
    written = [x for x in leaves(_destinations(function, args, kwargs)) if isinstance(x, Array)]
    lent: dict[int, tuple[Array, Any]] = {id(x): (x, x.numpy()) for x in written}

    def plain(given: Any) -> Any:
        if isinstance(given, Array) and id(given) not in lent:
            lent[id(given)] = (
                given,
                given._as_numpy() if given._is_scalar else reading.view_of(given),
            )
        return lent[id(given)][1] if isinstance(given, Array) else given

    args, kwargs = map_leaves(plain, (args, kwargs))
    results = function(*args, **kwargs)
    for array in written:
        array[...] = lent[id(array)][1]
    originals = {id(stand_in): array for array, stand_in in lent.values()}
    inputs = [x for x in leaves((args, kwargs)) if isinstance(x, np.ndarray)]

    def lazy(result: Any) -> Any:
        if id(result) in originals:
            return originals[id(result)]
        is_plain = type(result) is np.ndarray or isinstance(result, np.generic)
        if not (is_plain and is_element(result.dtype)):
            return result
        if isinstance(result, np.generic):
            return Array(holding(np.array(result)))
        viewed = [x for x in inputs if np.may_share_memory(x, result)]
        if any(id(x) not in originals for x in viewed):
            return result
        for each in viewed:
            if (view := _as_view(originals[id(each)], each, result)) is not None:
                return view
        own = (
            not viewed
            and result.flags.writeable
            and intake.is_usable_in_place(result, result.dtype)
        )
        array = mutable(holding(result if own else intake.copied(result, result.dtype)))
        # A write could not reach the array that NumPy's result is a view of.
        return Array._viewing(array, array._extent, read_only=True) if viewed else array

    return map_leaves(lazy, results)


IMPLEMENTATIONS[ON_NUMPY] = on_numpy


def _as_view(array: Array, elements: HostArray, part: HostArray) -> Array | None:
    """NumPy's view of an array's elements, as one of the array, unless they had been rearranged."""
    size, (offset, _, strides) = array.itemsize, array._extent
    start, *steps = part.ctypes.data - elements.ctypes.data, *part.strides
    is_in_place = elements.strides == tuple([stride * size for stride in strides])
    if not is_in_place or part.dtype != array.dtype or any(x % size for x in (start, *steps)):
        return None
    layout = layouts.Layout(offset + start // size, part.shape, tuple([x // size for x in steps]))
    return Array._viewing(array, layout, read_only=True)


def _destinations(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_at = isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "at"
    if function in _WRITERS or is_at or (function is np.nan_to_num and not kwargs.get("copy", 1)):
        return (*args, *kwargs.values())[:1]
    position = _position_of_out(function)
    return kwargs.get("out", args[position : position + 1])


@functools.lru_cache(maxsize=1024)
def _position_of_out(function: Function) -> int:
    try:
        return [*inspect.signature(function).parameters].index("out")
    except (TypeError, ValueError):
        return 2**31


def attribute(array: Array, name: str) -> Any:
    """One of NumPy's that `Array` lacks."""
    if name == "flags" and not array._is_scalar:
        return Flags(array)
    if callable(found := getattr(array._numpy_kind, name)):
        return functools.partial(on_numpy, found, array)
    return getattr(array._as_numpy() if array._is_scalar else np.asarray(array), name)


IMPLEMENTATIONS[getattr] = attribute
