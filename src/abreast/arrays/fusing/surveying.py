"""What a function may reach when it runs: names, other functions, and objects."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sysconfig
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.fusing.bytecode import code_of
from abreast.arrays.nesting import leaves
from abreast.capture.reflection import Wrapper
from abreast.span import OWN_FOLDER

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), OWN_FOLDER)
_MAX_ITEMS = 64
"""A larger container is taken for data, since every call would pay for looking into it."""
MAX_OBJECTS = 4000
_IMPLIED = ("__call__", "__getitem__", "__setitem__", "__wrapped__")
_CONSTRUCTORS = ("__init__", "__post_init__")
"""They run without being named."""


class Survey(NamedTuple):
    functions: list[types.FunctionType]
    """Itself, and those of the user's that it reaches, directly or not."""
    indirect: set[types.FunctionType]
    """Those that it may reach otherwise than as globals of its module, which `namespaces` views."""
    names: set[str]
    objects: list[Any]
    """All else that it reaches, but for the arrays and containers that it is given."""


def survey(function: Any, arguments: Iterable[Any] = ()) -> Survey:
    """Any name may be an attribute of any object, so this errs towards finding too much."""
    found = Survey([], set(), set(), [])
    home = getattr(function, "__globals__", None)
    given = [x for each in arguments for x in itertools.islice(leaves(each), _MAX_ITEMS)]
    unvisited = [*[(x, False) for x in given if not isinstance(x, np.ndarray)], (function, True)]
    holders: list[Any] = []
    seen: set[tuple[int, bool]] = set()
    while unvisited and len(found.objects) < MAX_OBJECTS:
        value, is_global = unvisited.pop()
        is_function = type(value) is types.FunctionType
        is_at_home = is_function and value.__globals__ is home
        is_viewed = is_global and is_at_home and not code_of(value.__code__).changes_globals
        if (id(value), is_viewed) in seen or (seen and value is function):
            continue
        seen.add((id(value), is_viewed))
        if is_at_home or (is_function and _is_the_users(value.__code__.co_filename)):
            if value not in found.functions:
                found.functions.append(value)
            if not is_viewed:
                found.indirect.add(value)
            found.names.update(names := code_of(value.__code__).names)
            outside = value.__globals__
            unvisited += [(outside[name], is_viewed) for name in names if name in outside]
            reached = [*_captured(value), *[x for it in holders for x in _attributes(it, names)]]
        elif isinstance(value, Wrapper):
            reached = [value.__wrapped__]
        else:
            found.objects.append(value)
            reached = [*_held_by(value)]
            if not is_function and _has_attributes(value):
                holders.append(value)
                implied = _IMPLIED + _CONSTRUCTORS * isinstance(value, type)
                reached += _attributes(value, [*found.names, *implied])
        unvisited += [(x, False) for x in reached if not isinstance(x, int | float)]
    return found


def _captured(function: types.FunctionType) -> Iterator[Any]:
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents


def _held_by(value: Any) -> Iterable[Any]:
    """The items of a container, or what a callable passes its calls on to and adds to them."""
    match value:
        case list() | tuple() | dict() if len(value) <= _MAX_ITEMS:
            return value.values() if isinstance(value, dict) else value
        case types.MethodType():
            return value.__func__, value.__self__
        case types.BuiltinMethodType():
            return (value.__self__,)
        case staticmethod() | classmethod():
            return (value.__wrapped__,)
        case functools.partial():
            return value.func, *value.args, *value.keywords.values()
        case functools.cached_property():
            return (value.func,)
        case property():
            return value.fget, value.fset
        case types.FunctionType() if _wraps_the_users(value):
            return vars(value)["__wrapped__"], *_captured(value)
    return ()


def _wraps_the_users(function: types.FunctionType) -> bool:
    inner = inspect.unwrap(function)
    return type(inner) is types.FunctionType and _is_the_users(inner.__code__.co_filename)


def _has_attributes(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return _is_the_users(vars(value).get("__file__") or _LIBRARIES[0])
    kind = type(value)
    has_room = kind.__dictoffset__ != 0 or bool(getattr(kind, "__slots__", ()))
    return has_room and not kind.__module__.startswith("abreast")


def _attributes(holder: Any, names: Iterable[str]) -> Iterator[Any]:
    """No property is run."""
    kind = holder if isinstance(holder, type) else type(holder)
    spaces = [getattr(holder, "__dict__", {}), *map(vars, kind.__mro__[:-1])]
    for found in [space[name] for space in spaces for name in names if name in space]:
        with contextlib.suppress(AttributeError):
            is_slot = type(found) is types.MemberDescriptorType and kind is not holder
            yield found.__get__(holder) if is_slot else found


def _is_the_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES)
