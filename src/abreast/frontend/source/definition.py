"""A function's syntax tree, with what it takes to point into it."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any, TypeAlias

from abreast.span import Span

Def: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef
FunctionNode: TypeAlias = Def | ast.Lambda | ast.GeneratorExp


def plain_def(name: str, args: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    """A `def` without decorators, annotations or a place, whatever fields this version has."""
    empty: dict[str, Any] = {"decorator_list": []}
    if "type_params" in ast.FunctionDef._fields:
        empty["type_params"] = []
    return ast.FunctionDef(name=name, args=args, body=body, **empty)


class Definition:
    """The syntax of one code object. Compared by identity; its tree must not be changed.

    What the enclosing scope evaluates is no part of a code object, so it is unchecked and may be
    missing: the defaults, annotations and decorators of `node` itself, and the first iterable of a
    generator expression. Annotations of local variables leave no trace in one either.
    """

    __slots__ = ("__weakref__", "filename", "lines", "name", "node")

    def __init__(
        self, node: FunctionNode, name: str, filename: str, lines: Mapping[int, str]
    ) -> None:
        self.node = node
        self.name = name
        self.filename = filename
        self.lines = lines

    def __repr__(self) -> str:
        return f"<Definition of {self.name} at {self.filename}:{self.node.lineno}>"

    def span(self, node: ast.AST, function: str | None = None) -> Span:
        """The place of `node`, quoting the text that was checked and not today's file."""
        placed: Any = node if hasattr(node, "lineno") else self._stand_in(node)
        line = placed.lineno
        return Span(
            self.filename,
            function or self.name,
            line,
            placed.col_offset,
            placed.end_col_offset if placed.end_lineno == line else None,
            self.lines.get(line, ""),
        )

    def _stand_in(self, node: ast.AST) -> ast.AST:
        """The node to point at for one with no place, such as a `for` clause or an operator."""
        return next((part for part in ast.walk(node) if hasattr(part, "lineno")), self.node)
