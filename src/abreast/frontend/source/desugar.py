"""The two changes of meaning that CPython makes between a function's text and its bytecode.

Private names in a class are mangled, and `-O` drops assertions. Making both here spares every
reader of the tree from knowing where it was written or how Python was started.
"""

from __future__ import annotations

import ast
import copy
import sys
from types import CodeType

from abreast.frontend.source.definition import FunctionNode
from abreast.frontend.source.recompile import rewritten_by_pytest


def as_compiled(node: FunctionNode, owner: str | None, code: CodeType) -> FunctionNode:
    """`node` as the compiler of `code` read it, inside the class called `owner` if any."""
    prefix = (owner or "").lstrip("_")
    drops_asserts = sys.flags.optimize and not rewritten_by_pytest(code)
    if prefix or drops_asserts:
        node = copy.deepcopy(node)
    if prefix:
        for child in ast.iter_child_nodes(node):
            _mangle(child, prefix)
    if drops_asserts:
        _AssertDropper().visit(node)
    return node


def _mangle(node: ast.AST, prefix: str) -> None:
    """Rename in place. The keywords of a call stay as they are, as they do in Python."""

    def mangled(name: str) -> str:
        return f"_{prefix}{name}" if name.startswith("__") and not name.endswith("__") else name

    match node:
        case ast.ClassDef():  # It mangles by its own name.
            return
        case ast.Name():
            node.id = mangled(node.id)
        case ast.Attribute():
            node.attr = mangled(node.attr)
        case ast.arg():
            node.arg = mangled(node.arg)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            node.name = mangled(node.name)
        case ast.Global() | ast.Nonlocal():
            node.names = [mangled(name) for name in node.names]
    for child in ast.iter_child_nodes(node):
        _mangle(child, prefix)


class _AssertDropper(ast.NodeTransformer):
    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        return ast.copy_location(ast.Pass(), node)
