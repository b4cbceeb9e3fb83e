"""What one function's code is seen to do, with the functions that are nested in it."""

from __future__ import annotations

import ast
import collections
import dis
import functools
import inspect
import itertools
import textwrap
import types
from collections.abc import Iterator
from typing import NamedTuple

from abreast.capture.source.recompile import parse

_WRITES_GLOBALS = {"STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME", "LOAD_NAME"}
_WRITERS = {"out", "fill", "put", "putmask", "place", "copyto", "at", "sort", "partition"}


class Code(NamedTuple):
    names: frozenset[str]
    """Globals, attributes and free variables."""
    assigned: frozenset[str]
    """Attributes, other than those of `self`."""
    strings: frozenset[str]
    """Constants, and the keywords of calls."""
    changes_globals: bool
    writes: bool
    """Whether it may change an array."""
    catches: bool
    catches_all: bool
    """Whether it has a bare `except`."""
    matches_classes: bool
    subscripts: bool
    loops: bool
    branches: bool
    operators: int


@functools.lru_cache(maxsize=1024)
def code_of(code: types.CodeType) -> Code:
    codes = [*_within(code)]
    names = frozenset(name for each in codes for name in (*each.co_names, *each.co_freevars))
    instructions = [x for each in codes for x in dis.get_instructions(each)]
    pairs = [*itertools.pairwise(instructions)]
    constants = [x if type(x) is tuple else (x,) for each in codes for x in each.co_consts]
    strings = frozenset(x for x in itertools.chain(*constants) if type(x) is str)
    used = collections.Counter(map(_kind, instructions))
    return Code(
        names,
        frozenset(
            x.argval
            for owner, x in pairs
            if x.opname == "STORE_ATTR" and not owner.argrepr.endswith("self")
        ),
        strings,
        changes_globals=bool({"globals", "eval", "exec"} & names or used.keys() & _WRITES_GLOBALS),
        writes=any(map(_writes, instructions)) or not _WRITERS.isdisjoint(names | strings),
        catches="CHECK_EXC_MATCH" in used or "suppress" in names,
        catches_all=any((a.opname, b.opname) == ("PUSH_EXC_INFO", "POP_TOP") for a, b in pairs),
        matches_classes="MATCH_CLASS" in used,
        subscripts=any("SUBSCR" in name for name in used),
        loops=any("JUMP_BACKWARD" in name for name in used),
        branches=any("_IF_" in name for name in used),
        operators=used["BINARY_OP"],
    )


def _writes(instruction: dis.Instruction) -> bool:
    is_in_place = instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")
    return is_in_place or instruction.opname in ("STORE_SUBSCR", "STORE_SLICE")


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
