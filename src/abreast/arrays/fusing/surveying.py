"""What a function may reach when it runs: names, other functions, and objects."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.fusing.bytecode import code_of
from abreast.arrays.fusing.containers import own_attributes
from abreast.arrays.nesting import MAX_DEPTH, items_of
from abreast.capture.reflection import Wrapper
from abreast.span import OWN_FOLDER

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), OWN_FOLDER)
_CONTAINERS = (list, tuple, dict)
_FORWARDERS = (
    *(types.FunctionType, types.MethodType, types.BuiltinMethodType, types.UnionType),
    *(staticmethod, classmethod, property, functools.partial, functools.cached_property),
)
_MAX_ITEMS = 64
"""With more, at any depth, a container is taken for data: every call would pay for reading it."""
MAX_OBJECTS = 4000
_CALLS = frozenset({"__call__", "__wrapped__"})
_OPERATORS = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or")
_SPECIAL = _CALLS | {"__getitem__", "__setitem__"}
_SPECIAL |= {f"__{way}{name}__" for way in ("", "r", "i") for name in _OPERATORS}
_CONSTRUCTORS = {"__init__", "__post_init__"}


class Survey(NamedTuple):
    functions: list[types.FunctionType]
    """Itself, and those of the user's that it reaches, directly or not."""
    indirect: set[int]
    """The ids of what it may reach otherwise than by the globals that `namespaces` views."""
    names: set[str]
    objects: list[Any]
    """All else that it reaches, but for the arrays and containers that it is given."""


def survey(function: Any, arguments: Iterable[Any] = (), special_methods: bool = False) -> Survey:
    """Any name may be an attribute of any object, so this errs towards finding too much.

    Constructors and operators run without being named, so there is no telling whether they will.
    """
    found = Survey([], set(), set(), [])
    home = getattr(function, "__globals__", None)
    given = [x for each in arguments for x in itertools.islice(_given(each), _MAX_ITEMS)]
    unvisited = [*[(x, False) for x in given], (function, True)]
    implied = _SPECIAL if special_methods else _CALLS
    spaces: list[_Space] = []
    seen: set[tuple[int, bool]] = set()
    while unvisited and len(found.objects) < MAX_OBJECTS:
        value, is_viewed = unvisited.pop()
        is_function = type(value) is types.FunctionType
        is_at_home = is_function and value.__globals__ is home
        if is_function and is_viewed:
            is_viewed = is_at_home and not code_of(value.__code__).changes_globals
        if (id(value), is_viewed) in seen or (seen and value is function):
            continue
        seen.add((id(value), is_viewed))
        if not is_viewed:
            found.indirect.add(id(value))
        if is_at_home or (is_function and _is_the_users(value.__code__.co_filename)):
            if value not in found.functions:
                found.functions.append(value)
            found.names.update(names := code_of(value.__code__).names)
            unvisited += _globals_of(value, is_viewed)
            reached = [*_captured(value), *_attributes(spaces, names)]
        elif issubclass(type(value), Wrapper):
            reached = [value.__wrapped__]
        else:
            found.objects.append(value)
            reached = [*_held_by(value)]
            if not is_function and (own := _spaces_of(value)):
                spaces += own
                may_be_made = special_methods and not is_viewed and issubclass(type(value), type)
                unnamed = implied | _CONSTRUCTORS if may_be_made else implied
                reached += _attributes(own, found.names | unnamed)
        unvisited += [(x, False) for x in reached if type(x) not in (int, float)]
    return found


def uses_abreast(found: Survey) -> bool:
    """Whether it could have lazy arrays even if it was given none."""
    return "abreast" in map(package_of, found.objects)


def package_of(value: Any) -> str:
    if type(value) is types.ModuleType:
        return value.__name__.partition(".")[0]
    kind = value if issubclass(type(value), type) else type(value)
    return str(kind.__module__).partition(".")[0]


def _given(argument: Any, depth: int = 0) -> Iterator[Any]:
    """What it holds besides arrays, with the class of each named tuple."""
    if depth == MAX_DEPTH or (items := items_of(argument)) is None:
        yield from [] if isinstance(argument, np.ndarray) else [argument]
        return
    if type(argument) not in _CONTAINERS:
        yield type(argument)
    for item in itertools.islice(items, _MAX_ITEMS):
        yield from _given(item, depth + 1)


def _globals_of(function: types.FunctionType, is_viewed: bool) -> Iterator[tuple[Any, bool]]:
    """A class that is called counts as indirect, as its constructor is."""
    code = code_of(function.__code__)
    for name in function.__globals__.keys() & code.names:
        value = function.__globals__[name]
        yield value, is_viewed and not (name in code.called and issubclass(type(value), type))


def _captured(function: types.FunctionType) -> Iterator[Any]:
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents


def _held_by(value: Any) -> Iterable[Any]:
    """The items of a container, or what a callable passes its calls on to and adds to them."""
    if issubclass(type(value), _CONTAINERS):
        return _contents(value)
    if not issubclass(type(value), _FORWARDERS):  # A proxy might raise if it were matched.
        return ()
    match value:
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
        case types.UnionType():
            return value.__args__
    return (vars(value)["__wrapped__"], *_captured(value)) if _wraps_the_users(value) else ()


def _contents(container: Any) -> list[Any]:
    """No method of a subclass is run."""
    contents, unopened = list[Any](), [container]
    while unopened:
        each = unopened.pop()
        base: Any = next(kind for kind in _CONTAINERS if issubclass(type(each), kind))
        if len(contents) + base.__len__(each) > _MAX_ITEMS:
            return []
        items = [*base.__iter__(each)]
        if base is dict:
            items = [*dict.values(each), *[key for key in items if type(key) is not str]]
        contents += items
        unopened += [x for x in items if type(x) in _CONTAINERS]
    return contents


def _wraps_the_users(function: types.FunctionType) -> bool:
    inner = inspect.unwrap(function)
    return type(inner) is types.FunctionType and _is_the_users(inner.__code__.co_filename)


class _Space(NamedTuple):
    attributes: Mapping[str, Any]
    instance: Any = None
    """Whose slots they describe."""


def _spaces_of(value: Any) -> list[_Space]:
    """Where its attributes are, unless it has none of the user's."""
    kind = type(value)
    if issubclass(kind, types.ModuleType):
        is_the_users = _is_the_users(vars(value).get("__file__") or _LIBRARIES[0])
        return [_Space(vars(value))] if is_the_users else []
    if issubclass(kind, type):
        return [_Space(vars(base)) for base in value.__mro__[:-1]]
    has_room = kind.__dictoffset__ != 0 or hasattr(kind, "__slots__")
    if not has_room or kind.__module__.startswith("abreast"):
        return []
    return [_Space(own_attributes(value)), *[_Space(vars(x), value) for x in kind.__mro__[:-1]]]


def _attributes(spaces: Iterable[_Space], names: Set[str]) -> Iterator[Any]:
    """No property is run."""
    for attributes, instance in spaces:
        for name in attributes.keys() & names:
            found = attributes[name]
            if instance is None or type(found) is not types.MemberDescriptorType:
                yield found
            else:
                with contextlib.suppress(AttributeError):
                    yield found.__get__(instance)


def _is_the_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES)
