"""Device code reads a named tuple by position, which is right only if its class leaves that be."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable

import numpy as np

from abreast.errors import UnsupportedError

_Model = collections.namedtuple("_Model", "field")
_SPECIAL = {name for kind in (tuple, float, np.ndarray) for name in dir(kind) if name[:2] == "__"}
_SPECIAL |= {"__getattr__", "__call__", "__reversed__"}
_SPECIAL -= {"__repr__", "__str__", "__format__", "__getnewargs__", "__reduce__", "__reduce_ex__"}
_SPECIAL -= {"__getstate__", "__setstate__", "__copy__", "__deepcopy__", "__dir__", "__sizeof__"}
_SPECIAL -= {"__class_getitem__", "__init_subclass__"}
"""The methods that Python or NumPy may call for something in device code."""
_ACCESS = {
    *("_make", "__getattribute__", "__getitem__"),
    *("__contains__", "__iter__", "__len__", "__reversed__"),
}
REMEDY = "Use a named tuple that does not, or a plain tuple of its items."


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def is_plain_named_tuple(kind: type) -> bool:
    """Whether a named tuple acts as its items do, and overrides no field, operator or maker."""
    return is_named_tuple(kind) and not _overridden(kind)


def why_not_plain(kind: type) -> str | None:
    """What a named tuple overrides, as an error's cause, or None for any other class."""
    return _cause(kind, _overridden(kind)) if is_named_tuple(kind) else None


def record_of(value: object) -> type | None:
    """The class of a named tuple that can be taken apart and put together. Operators ask later."""
    kind: type = type(value)
    if not is_named_tuple(kind):
        return None
    if cause := _cause(kind, _overridden(kind) & {*_ACCESS, *getattr(kind, "_fields", ())}):
        raise UnsupportedError(cause, remedy=REMEDY)
    return kind


def _cause(kind: type, overridden: Iterable[str]) -> str | None:
    name = min(overridden, default=None)
    return name and f"{kind.__name__} may not act as a tuple does, since it overrides `{name}`"


@functools.lru_cache(maxsize=256)
def _overridden(kind: type) -> frozenset[str]:
    bases = [base for base in reversed(kind.__mro__) if base not in (tuple, object)]
    own = {name: x for base in bases for name, x in vars(base).items()}
    names = {name for name in _SPECIAL & own.keys() if _is_method(own[name])}
    if "_tuple_new" in getattr(kind.__new__, "__globals__", ()):  # As `namedtuple` wrote it.
        names.discard("__new__")
    if type(kind).__call__ is not type.__call__:
        names.add("__call__")
    make = getattr(own.get("_make"), "__func__", None)
    if getattr(make, "__code__", None) != vars(_Model)["_make"].__func__.__code__:
        names.add("_make")
    places = tuple(range(len(fields := own.get("_fields", ()))))
    for place, field in enumerate(fields):
        getter = own.get(field)
        if not isinstance(getter, type(vars(_Model)["field"])) or getter.__get__(places) != place:
            names.add(field)
    return frozenset(names)


def _is_method(attribute: object) -> bool:
    return callable(attribute) or hasattr(type(attribute), "__get__")
