"""What a function is seen to use, before it runs: names, other functions, and objects."""

from __future__ import annotations

import ast
import collections
import contextlib
import dis
import functools
import inspect
import itertools
import sysconfig
import textwrap
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from abreast.capture.reflection import Wrapper
from abreast.capture.source.recompile import parse
from abreast.span import OWN_FOLDER

_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), OWN_FOLDER)
_WRITES_GLOBALS = {"STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME", "LOAD_NAME"}


class Code(NamedTuple):
    """Of one function, with those that are nested in it."""

    names: frozenset[str]
    """Globals, attributes and free variables."""
    assigned: frozenset[str]
    """Attributes, other than those of `self`."""
    strings: frozenset[str]
    changes_globals: bool
    catches: bool
    subscripts: bool
    loops: bool
    branches: bool
    operators: int


class Survey(NamedTuple):
    functions: list[types.FunctionType]
    """Itself, and those of the user's that it names, directly or not."""
    names: set[str]
    objects: list[Any]
    """What those names may stand for."""


def survey(function: Any, arguments: Iterable[Any] = ()) -> Survey:
    """Any name may be an attribute of any object, so this errs towards finding too much."""
    found = Survey([], set(), [])
    home = getattr(function, "__globals__", None)
    holders = [x for x in arguments if _has_attributes(x)]
    unvisited, seen = [function], set()
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, types.MethodType | staticmethod | classmethod):
            value = value.__func__
        elif isinstance(value, Wrapper):
            value = value.__wrapped__
        if id(value) in seen:
            continue
        seen.add(id(value))
        if type(value) is types.FunctionType:
            if value.__globals__ is home or _is_the_users(value.__code__.co_filename):
                found.functions.append(value)
                found.names.update(names := code_of(value.__code__).names)
                unvisited += _outside(value, names)
                unvisited += [x for holder in holders for x in _attributes(holder, names)]
            continue
        found.objects.append(value)
        if _has_attributes(value):
            holders.append(value)
            unvisited += _attributes(value, found.names)
    return found


def _outside(function: types.FunctionType, names: Iterable[str]) -> Iterator[Any]:
    yield from [function.__globals__[name] for name in names if name in function.__globals__]
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents


def _has_attributes(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return _is_the_users(vars(value).get("__file__") or _LIBRARIES[0])
    return type(value).__dictoffset__ != 0 and not type(value).__module__.startswith("abreast")


def _attributes(holder: Any, names: Iterable[str]) -> list[Any]:
    """No property is run."""
    kind = holder if isinstance(holder, type) else type(holder)
    spaces = [getattr(holder, "__dict__", {}), *map(vars, kind.__mro__[:-1])]
    return [space[name] for space in spaces for name in names if name in space]


def _is_the_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES)


@functools.lru_cache(maxsize=1024)
def code_of(code: types.CodeType) -> Code:
    codes = [*_within(code)]
    names = frozenset(name for each in codes for name in (*each.co_names, *each.co_freevars))
    instructions = [x for each in codes for x in dis.get_instructions(each)]
    assigned = frozenset(
        x.argval
        for owner, x in itertools.pairwise(instructions)
        if x.opname == "STORE_ATTR" and not owner.argrepr.endswith("self")
    )
    strings = frozenset(x for each in codes for x in each.co_consts if type(x) is str)
    used = collections.Counter(map(_kind, instructions))
    changes_globals = bool({"globals", "eval", "exec"} & names or used.keys() & _WRITES_GLOBALS)
    subscripts = any("SUBSCR" in name for name in used)
    loops = any("JUMP_BACKWARD" in name for name in used)
    branches = any("_IF_" in name for name in used)
    catches, operators = "CHECK_EXC_MATCH" in used, used["BINARY_OP"]
    return Code(
        names, assigned, strings, changes_globals, catches, subscripts, loops, branches, operators
    )


def _kind(instruction: dis.Instruction) -> str:
    """From Python 3.12 a slice has instructions of its own, and from 3.14 `[]` is an operator."""
    name = instruction.opname
    return "SUBSCR" if name.endswith("_SLICE") or instruction.argrepr == "[]" else name


def _within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _within(constant)


def inserts_axes(function: types.FunctionType) -> bool:
    """As in `x[:, None] - x`, whose result is far larger than its operands."""
    if {"newaxis", "outer"} & code_of(function.__code__).names:
        return True
    try:
        tree = parse(textwrap.dedent(inspect.getsource(function.__code__)))
    except (OSError, SyntaxError):
        return False
    keys = [node.slice for node in ast.walk(tree) if isinstance(node, ast.Subscript)]
    items = [item for key in keys if isinstance(key, ast.Tuple) for item in key.elts]
    return any(isinstance(item, ast.Constant) and item.value is None for item in items)
