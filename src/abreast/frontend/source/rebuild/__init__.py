"""A tree from bytecode alone, for functions that consist of one expression.

This is what lets a lambda work when it was piped to Python or made by `eval`.
"""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any

from abreast.frontend.source.compare import same_behaviour
from abreast.frontend.source.definition import Definition, FunctionNode
from abreast.frontend.source.rebuild.operations import RebuildError
from abreast.frontend.source.rebuild.reader import read_function
from abreast.frontend.source.recompile import parse, recompile

__all__ = ["RebuildError", "rebuild"]


_MAX_REPEATS = 20


def rebuild(code: CodeType) -> Definition:
    """The definition of `code`, made without source. Raises `RebuildError`."""
    node = read_function(code)
    _limit_repeats(node)
    _fill_lines(node, code.co_firstlineno)
    compiled = recompile(node, code)
    if compiled is None or not same_behaviour(compiled, code):
        raise RebuildError("no expression was found that compiles to it")
    lines = {part.lineno for part in ast.walk(node) if hasattr(part, "lineno")}
    return Definition(node, code.co_name, code.co_filename, dict.fromkeys(lines, _quote(node)))


def _limit_repeats(function: FunctionNode) -> None:
    """Refuse a tree that repeats itself too much.

    Conditions that do not fold share their parts, and each can double the size of the tree.
    """
    distinct = set()
    for count, node in enumerate(ast.walk(function)):
        distinct.add(node)
        if count > _MAX_REPEATS * len(distinct):
            raise RebuildError("its conditions are too tangled")


def _fill_lines(node: Any, line: int) -> None:
    """Put each node on one line: that of its instruction, or else that of its parent."""
    if "lineno" in node._attributes:
        line = node.lineno = node.end_lineno = getattr(node, "lineno", line)
        node.col_offset = node.end_col_offset = 0
    for child in ast.iter_child_nodes(node):
        _fill_lines(child, line)


def _quote(function: FunctionNode) -> str:
    """One line of text for error messages, with the columns of the tree set to point into it."""
    shown = function.body[0] if isinstance(function, ast.FunctionDef) else function
    try:
        text = ast.unparse(shown)
        (statement,) = parse(text).body
    except (SyntaxError, ValueError):  # such as an integer with too many digits to print
        return ""
    _copy_columns(statement.value if isinstance(statement, ast.Expr) else statement, shown)
    return text


def _copy_columns(parsed: Any, rebuilt: Any) -> None:
    if hasattr(parsed, "col_offset"):
        rebuilt.col_offset, rebuilt.end_col_offset = parsed.col_offset, parsed.end_col_offset
    # A constant such as NaN is printed as an expression, whose parts have no counterpart.
    for pair in zip(ast.iter_child_nodes(parsed), ast.iter_child_nodes(rebuilt), strict=False):
        _copy_columns(*pair)
