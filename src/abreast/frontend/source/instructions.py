"""Bytecode in one spelling for every version of CPython.

Fused instructions are taken apart, variants get one name, and whatever serves only the interpreter
is left out. An opcode that is not mentioned here passes through under its own name.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

# The flags of a code object. `inspect` has them too, but takes milliseconds to import.
CO_OPTIMIZED = 0x01
CO_VARARGS = 0x04
CO_VARKEYWORDS = 0x08
CO_GENERATOR = 0x20
CO_ASYNC = 0x80 | 0x200


class Operation(NamedTuple):
    name: str
    argument: Any = None
    targets: tuple[int | None, ...] = (None,)
    """The offsets where control can go from here. None stands for the next operation."""


_NOTHING = Operation("GOTO")
_NOT = Operation("UNARY_NOT")
_RETURN = Operation("RETURN_VALUE", targets=())
_JUMPS = frozenset(dis.hasjrel)

# `PUSH_NULL` and `LOAD_METHOD` are two ways to call `a.b()`, chosen by what the module imports.
_IGNORED = {
    "COPY_FREE_VARS",
    "END_FOR",
    "EXTENDED_ARG",
    "MAKE_CELL",
    "NOP",
    "NOT_TAKEN",
    "PRECALL",
    "PUSH_NULL",
    "RESUME",
}
_INLINED_BUILTINS = {"tuple", repr(all), repr(any)}
_RENAMED = {
    "LOAD_CLOSURE": "LOAD_FAST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SMALL_INT": "LOAD_CONST",
}
_PAIRS = {
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}


def nested_in(code: CodeType) -> Iterator[CodeType]:
    """The code objects of the functions that `code` itself defines."""
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def decode(code: CodeType) -> Iterator[tuple[dis.Instruction, list[Operation]]]:
    """Each instruction of `code`, with the operations (at least one) that it stands for."""
    previous = ""
    for instruction in dis.get_instructions(code):
        yield instruction, _operations(instruction, previous, code)
        if instruction.opname not in ("EXTENDED_ARG", "PRECALL"):
            previous = instruction.opname


def _operations(instruction: dis.Instruction, previous: str, code: CodeType) -> list[Operation]:
    name, value, bits = instruction.opname, instruction.argval, instruction.arg or 0
    if name in _IGNORED or (previous == "END_FOR" and name in ("POP_TOP", "POP_ITER")):
        return [_NOTHING]
    if name in _PAIRS:
        return [Operation(*half) for half in zip(_PAIRS[name], value, strict=True)]
    if instruction.opcode in _JUMPS:
        return _jump(name, value)
    match name:
        case "RETURN_VALUE" | "RAISE_VARARGS" | "RERAISE":
            return [Operation(name, value, targets=())]
        case "RETURN_CONST":
            return [Operation("LOAD_CONST", value), _RETURN]
        case "TO_BOOL":
            return [_NOT, _NOT]
        case "COMPARE_OP" if instruction.argrepr.startswith("bool("):
            return [Operation(name, value), _NOT, _NOT]
        case "IS_OP":
            return [Operation("COMPARE_OP", "is not" if bits else "is")]
        case "CONTAINS_OP":
            return [Operation("COMPARE_OP", "not in" if bits else "in")]
        case "BINARY_OP" if instruction.argrepr == "[]":
            return [Operation("BINARY_SUBSCR")]
        case "BINARY_OP":
            return [Operation(name, instruction.argrepr)]
        case "BINARY_SLICE":
            return [Operation("BUILD_SLICE", 2), Operation("BINARY_SUBSCR")]
        case "CALL_INTRINSIC_1":
            return [Operation(instruction.argrepr.removeprefix("INTRINSIC_"))]
        case "LOAD_COMMON_CONSTANT" if instruction.argrepr in _INLINED_BUILTINS:
            return [Operation("LOAD_BUILTIN", value)]
        case "KW_NAMES":
            return [Operation("LOAD_CONST", code.co_consts[bits])]
        case "CALL" if previous == "KW_NAMES":
            return [Operation("CALL_KW", value)]
        case "CALL_FUNCTION_EX" if value is None:  # 3.14 pushes a null if there are no keywords.
            return [Operation(name, int(previous not in ("PUSH_NULL", "LOAD_GLOBAL")))]
        case "MAKE_FUNCTION":
            attributes = [bit for bit in (8, 4, 2, 1) if bits & bit]
            return [Operation(name), *(Operation("SET_FUNCTION_ATTRIBUTE", a) for a in attributes)]
    return [Operation(_RENAMED.get(name, name), value)]


def _jump(name: str, target: int) -> list[Operation]:
    """A jump's operations.

    All conditional ones become `BRANCH`, which pops a value and goes to `targets[truth]`.
    """
    if_true = Operation("BRANCH", targets=(None, target))
    if_false = Operation("BRANCH", targets=(target, None))
    is_none = [Operation("LOAD_CONST", None), Operation("COMPARE_OP", "is")]
    match name.replace("_FORWARD", "").replace("_BACKWARD", ""):
        case "JUMP" | "JUMP_NO_INTERRUPT":
            return [Operation("GOTO", targets=(target,))]
        case "POP_JUMP_IF_TRUE":
            return [if_true]
        case "POP_JUMP_IF_FALSE":
            return [if_false]
        case "POP_JUMP_IF_NONE":
            return [*is_none, if_true]
        case "POP_JUMP_IF_NOT_NONE":
            return [*is_none, if_false]
        case "JUMP_IF_TRUE_OR_POP":
            return [Operation("COPY", 1), if_true, Operation("POP_TOP")]
        case "JUMP_IF_FALSE_OR_POP":
            return [Operation("COPY", 1), if_false, Operation("POP_TOP")]
    return [Operation(name, targets=(target, None))]
