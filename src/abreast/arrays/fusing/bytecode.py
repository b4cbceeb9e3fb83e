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
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from abreast.capture.source.recompile import parse

_WRITES_GLOBALS = {"STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME", "LOAD_NAME"}
_WRITERS = {"out", "fill", "put", "putmask", "place", "copyto", "at", "sort", "partition"}
FLATTENERS = frozenset({"ravel", "reshape", "flatten", "tobytes"})
_TYPE_TESTS = {"isinstance", "type", "__class__"}
_COMPARISONS = {"IS_OP", "COMPARE_OP", "CONTAINS_OP", "SUBSCR"}
"""A subscript compares its key with those of a dict."""
_HANDLERS = {"CHECK_EXC_MATCH", "CHECK_EG_MATCH"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_NAMING = {"LOAD_GLOBAL", "LOAD_DEREF", *_ATTRIBUTES}
_LISTING = {"BUILD_TUPLE", "BUILD_LIST", "BUILD_SET"}

Instructions = Sequence[dis.Instruction]


class Code(NamedTuple):
    names: frozenset[str]
    """Globals, attributes and free variables."""
    assigned: frozenset[str]
    """Attributes, other than those of `self`."""
    called: frozenset[str]
    """Globals."""
    compared: frozenset[str]
    """What is on the right of a comparison, or in a subscript: `np` and `.ndarray`, for example."""
    caught: frozenset[str]
    """The names of errors. A bare `except` counts as `BaseException`."""
    tested: frozenset[str] | None
    """The names of the classes that it may test for, or None if they could be any."""
    strings: frozenset[str]
    """The constants that are not just compared."""
    orders: frozenset[str]
    """The strings that it gives to one of `FLATTENERS`."""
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
    compared = _spelled_before(_COMPARISONS, instructions)
    return Code(
        names,
        assigned=frozenset(
            x.argval
            for owner, x in pairs
            if x.opname == "STORE_ATTR" and not owner.argrepr.endswith("self")
        ),
        called=frozenset(
            x.argval
            for x, following in pairs
            if x.opname == "LOAD_GLOBAL"
            and "NULL" in x.argrepr
            and following.opname not in _ATTRIBUTES
        ),
        compared=compared,
        caught=caught.union(["BaseException"] * any(map(_has_bare_except, codes))),
        tested=None if "MATCH_CLASS" in used else _tested(instructions, compared),
        strings=_strings([x for x, user in pairs if _kind(user) not in _COMPARISONS]),
        orders=_strings([x for call in _calls_of(FLATTENERS, instructions) for x in call]),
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


def _strings(instructions: Instructions) -> frozenset[str]:
    constants = [x.argval for x in instructions if x.opname == "LOAD_CONST"]
    return frozenset(x for x in constants if type(x) is str)


def _spelled_before(kinds: Set[str], instructions: Instructions) -> frozenset[str]:
    """The last operand of some kinds of instruction, where it is a name or a list of names."""
    found: set[str] = set()
    operand: list[str] = []
    for x in instructions:
        if x.opname in _ATTRIBUTES:
            operand[-1:] = [f".{x.argval}"]
        elif x.opname in _NAMING:
            operand.append(x.argval)
        elif x.opname not in _LISTING:
            found.update(operand if _kind(x) in kinds else ())
            operand.clear()
    return frozenset(found)


def _calls_of(names: Set[str], instructions: Instructions) -> Iterator[Instructions]:
    """For each, the instructions that compute its arguments. A branch among them cuts it short."""
    for start, callee in enumerate(instructions, 1):
        if callee.opname in _NAMING and callee.argval in names:
            effects = (dis.stack_effect(x.opcode, x.arg, jump=False) for x in instructions[start:])
            depths = itertools.takewhile(lambda depth: depth > 0, itertools.accumulate(effects))
            yield instructions[start : start + len([*depths])]


def _tested(instructions: Instructions, compared: Set[str]) -> frozenset[str] | None:
    calls = [*_calls_of({"isinstance"}, instructions)]
    if not all(call and "FAST" not in call[-1].opname for call in calls):
        return None
    given = [x.argval for call in calls for x in call if x.opname in _NAMING]
    return frozenset([*given, *[name.lstrip(".") for name in compared]])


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
