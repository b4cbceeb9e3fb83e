"""`print` of numbers and text, so that a loop which reports its progress still compiles whole."""

from __future__ import annotations

import ast
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from abreast.numpy import library
from abreast.numpy.trace import unsupported
from abreast.numpy.values import describe, is_number
from abreast.regions.tracing.objects import Objects
from abreast.regions.tracing.values import Reference, UnionValue
from abreast.runtime.entry.guards import is_the_users

_CONVERSIONS: dict[int, Callable[[Any], Any]] = {
    -1: lambda x: x,
    ord("s"): str,
    ord("r"): repr,
    ord("a"): ascii,
    ord("%"): lambda x: x[0] % x[1:],
    ord("{"): lambda x: x[0].format(*x[1:]),
}

Piece = tuple[Any, int, Sequence[Any]]
"""A value, the code of its conversion, and the pieces of its format. `%` and `{` fill templates."""


def trace_print(t: Objects, call: ast.Call, value_of: Callable[[ast.expr], Any]) -> None:
    def printable(node: ast.expr) -> Any:
        value = value_of(node)
        for each in value.options.values() if isinstance(value, UnionValue) else [value]:
            is_text = type(each.object if isinstance(each, Reference) else each) is str
            if not (is_text or is_number(each) or each is None):
                unsupported(f"it prints {describe(each)}", "Print numbers, or print it afterwards.")
        return value

    def pieces(node: ast.expr | None) -> tuple[Piece, ...]:
        match node:
            case ast.JoinedStr(parts):
                return tuple(piece for part in parts for piece in pieces(part))
            case ast.FormattedValue(value, conversion, specification):
                return ((printable(value), conversion, pieces(specification)),)
            case ast.BinOp(ast.Constant(str(text)), ast.Mod(), right):
                values = right.elts if isinstance(right, ast.Tuple) else [right]
                return (((text, *map(printable, values)), ord("%"), ()),)
            case ast.Call(ast.Attribute(ast.Constant(str(text)), "format"), values, []):
                return (((text, *map(printable, values)), ord("{"), ()),)
        return ((printable(node), ord("s"), ()),) if node else ()

    if any(isinstance(x, ast.Starred) for x in call.args) or not all(
        x.arg in ("sep", "end", "flush") for x in call.keywords
    ):
        unsupported("print() is compiled only with plain arguments, `sep`, `end` and `flush`")
    items = tuple(map(pieces, call.args))
    options = {str(each.arg): printable(each.value) for each in call.keywords}
    delegated = set(t.delegated)
    library.emit(t, print_at_once, (items,), options, has_effects=True)
    t.delegated &= delegated


def _joined(pieces: Sequence[Piece]) -> str:
    return "".join(
        format(_CONVERSIONS[code](value), _joined(specification))
        for value, code, specification in pieces
    )


def print_at_once(
    items: Sequence[Sequence[Piece]], sep: Any = None, end: Any = None, flush: Any = False
) -> None:
    """Print in one write, so that nothing has been printed if this raises and Python repeats it."""
    write = getattr(getattr(sys.stdout, "write", None), "__func__", None)
    if isinstance(write, types.FunctionType) and is_the_users(write):
        raise ValueError(
            "Python is to print, since the user's code may look at the program's state"
        )
    text = str.join(" " if sep is None else sep, map(_joined, items))
    print(text + ("\n" if end is None else end), end="", flush=flush)
