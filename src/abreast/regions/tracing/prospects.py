"""Guessing whether Python that does not compile will get to code that does.

Looking for regions costs a little at each statement and each call. A wrong guess only costs time.
"""

from __future__ import annotations

import contextlib
import dis
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from abreast.frontend.source.instructions import nested_in
from abreast.runtime.entry.entry import Compiled
from abreast.runtime.entry.guards import is_the_users
from abreast.runtime.placement.payoff import may_repay

_ARRAY_PACKAGES = "abreast", "numpy"


def is_of_arrays(value: Any) -> bool:
    """Whether it is NumPy or abreast, or one of their modules, functions or objects."""
    if isinstance(value, types.ModuleType):
        home = value.__name__
    else:
        home = (value if isinstance(value, types.FunctionType) else type(value)).__module__
    return str(home).partition(".")[0] in _ARRAY_PACKAGES and not isinstance(value, np.generic)


def is_promising(value: Any) -> bool:
    """Whether an object has arrays, or is a function that gets to some or to a loop."""
    if type(value) in (dict, list, tuple):
        return is_of_arrays(next(iter(value.values() if type(value) is dict else value), None))
    if not (function := _users_function(value)):
        return is_of_arrays(value)
    reached = _reached_from(function)
    others = [each for each in reached if not _users_function(each)]
    has_arrays = any(is_promising(x) or _is_the_users_module(x) for x in others)
    return any(
        may_repay(has_arrays=has_arrays, has_loops=_has_loops(x), is_recursive=is_recursive(x))
        for x in {function, *filter(None, map(_users_function, reached))}
    )


def is_recursive(value: Any) -> bool:
    function = _users_function(value)
    return bool(function) and any(_users_function(x) is function for x in _reached_from(function))


def _users_function(value: Any) -> Any:
    value = value.__func__ if type(value) is types.MethodType else value
    value = value.__wrapped__ if isinstance(value, Compiled) else value  # type: ignore[attr-defined]
    return value if type(value) is types.FunctionType and is_the_users(value) else None


def _is_the_users_module(value: Any) -> bool:
    names = vars(value).values() if isinstance(value, types.ModuleType) else ()
    return any(map(_users_function, [*names]))


def _reached_from(function: types.FunctionType) -> list[Any]:
    """The objects that it names, and those that the user's functions among them do."""
    reached, waiting = dict[int, Any](), [function]
    while waiting:
        for value in _named_by(waiting.pop()):
            if id(value) not in reached:
                reached[id(value)] = value
                waiting += filter(None, [_users_function(value)])
    return [*reached.values()]


def _named_by(function: types.FunctionType) -> Iterator[Any]:
    for code in _with_nested(function.__code__):
        yield from map(function.__globals__.get, code.co_names)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in nested_in(code):
        yield from _with_nested(inner)


def _has_loops(function: types.FunctionType) -> bool:
    instructions = (
        x for each in _with_nested(function.__code__) for x in dis.get_instructions(each)
    )
    return any("JUMP_BACKWARD" in each.opname for each in instructions)
