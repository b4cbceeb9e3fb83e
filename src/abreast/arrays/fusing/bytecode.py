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
_TYPE_TESTS = {"isinstance", "isscalar", "type", "__class__"}
_COMPARISONS = {"IS_OP", "COMPARE_OP", "CONTAINS_OP", "SUBSCR"}
"""A subscript compares its key with those of a dict."""
_HANDLERS = {"CHECK_EXC_MATCH", "CHECK_EG_MATCH"}
_SPELLING = {"LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "BUILD_TUPLE", "BUILD_LIST", "BUILD_SET"}
"""All that it takes to write `(np.ndarray, list)`."""


class Code(NamedTuple):
    names: frozenset[str]
    """Globals, attributes and free variables."""
    assigned: frozenset[str]
    """Attributes, other than those of `self`."""
    compared: frozenset[str]
    """The names on the right of a comparison, or in a subscript."""
    caught: frozenset[str]
    """The names of errors. A bare `except` counts as `BaseException`."""
    strings: frozenset[str]
    """The constants that are not just compared."""
    changes_globals: bool
    writes: bool
    """Whether it may change an array."""
    catches: bool
    tests_types: bool
    subscripts: bool
    loops: bool
    branches: bool
    operators: int


@functools.lru_cache(maxsize=1024)
def code_of(code: types.CodeType) -> Code:
    codes = [*_within(code)]
    names = frozenset(name for each in codes for name in (*each.co_names, *each.co_freevars))
    instructions = [x for each in codes for x in _instructions(each)]
    pairs = [*itertools.pairwise(instructions)]
    constants = [x if type(x) is tuple else (x,) for each in codes for x in each.co_consts]
    keywords = {x for x in itertools.chain(*constants) if type(x) is str}
    used = collections.Counter(map(_kind, instructions))
    caught = names if "suppress" in names else _spelled_before(_HANDLERS, instructions)
    return Code(
        names,
        assigned=frozenset(
            x.argval
            for owner, x in pairs
            if x.opname == "STORE_ATTR" and not owner.argrepr.endswith("self")
        ),
        compared=_spelled_before(_COMPARISONS, instructions),
        caught=caught.union(["BaseException"] * any(map(_has_bare_except, codes))),
        strings=frozenset(
            x.argval
            for x, user in pairs
            if x.opname == "LOAD_CONST"
            and type(x.argval) is str
            and _kind(user) not in _COMPARISONS
        ),
        changes_globals=bool({"globals", "eval", "exec"} & names or used.keys() & _WRITES_GLOBALS),
        writes=any(map(_writes, instructions)) or not _WRITERS.isdisjoint(names | keywords),
        catches=bool(used.keys() & _HANDLERS or "suppress" in names),
        tests_types=bool(_TYPE_TESTS & names or "MATCH_CLASS" in used),
        subscripts="SUBSCR" in used,
        loops=any("JUMP_BACKWARD" in name for name in used),
        branches=any("_IF_" in name for name in used),
        operators=used["BINARY_OP"],
    )


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]


def _spelled_before(kinds: set[str], instructions: list[dis.Instruction]) -> frozenset[str]:
    """The names in the last operand of some kinds of instruction."""
    found: set[str] = set()
    operand: set[str] = set()
    for x in instructions:
        if x.opname in _SPELLING:
            operand |= {x.argval} if type(x.argval) is str else set()
        else:
            found |= operand if _kind(x) in kinds else set()
            operand = set()
    return frozenset(found)


def _has_bare_except(code: types.CodeType) -> bool:
    """It drops the error untested, as the first clause or where another has failed to match."""
    instructions = _instructions(code)
    dropping = {x.offset for x in instructions if x.opname == "POP_TOP"}
    return any(
        (x.opname == "PUSH_EXC_INFO" and following.offset in dropping)
        or (x.opname == "CHECK_EXC_MATCH" and following.argval in dropping)
        for x, following in itertools.pairwise(instructions)
    )


def _writes(instruction: dis.Instruction) -> bool:
    is_in_place = instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")
    return is_in_place or instruction.opname in ("STORE_SUBSCR", "STORE_SLICE")


def _kind(instruction: dis.Instruction) -> str:
    """From Python 3.12 a slice has instructions of its own, and from 3.14 `[]` is an operator."""
    name = instruction.opname
    is_subscript = name.endswith(("_SUBSCR", "_SLICE")) or instruction.argrepr == "[]"
    return "SUBSCR" if is_subscript else name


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
