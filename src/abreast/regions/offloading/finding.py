"""The sites in a syntax tree, and what can be seen against them without running anything."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

Items = ast.ListComp | ast.GeneratorExp | ast.Call
"""The expression that gives a site's items. A call is one of `map`."""

_CONSUMERS = {"all", "any", "bytearray", "bytes", "list", "max", "min", "sorted", "sum", "tuple"}
_IN_MODULES = {"array", "fromiter"}
_NUMBER_METHODS = {"bit_count", "bit_length", "conjugate", "is_integer", "item", "to_bytes"}
_NEVER_COMPILED = {
    "dict",
    "format",
    "input",
    "next",
    "open",
    "print",
    "repr",
    "set",
    "str",
    "super",
}
_SYNTAX: dict[type[ast.AST], str] = {
    ast.Await: "`await`",
    ast.Dict: "a dict",
    ast.DictComp: "a dict",
    ast.Global: "`global`",
    ast.JoinedStr: "an f-string",
    ast.NamedExpr: "`:=`",
    ast.Nonlocal: "`nonlocal`",
    ast.Set: "a set",
    ast.SetComp: "a set",
    ast.Try: "`try`",
    ast.With: "`with`",
    ast.Yield: "`yield`",
    ast.YieldFrom: "`yield`",
}


class Obstacle(NamedTuple):
    """Syntax that keeps a site from compiling, and why."""

    reason: str
    node: ast.AST


class Found(NamedTuple):
    """One site in a syntax tree."""

    items: Items
    call: ast.Call | None
    """The call of the function that is given the items."""
    obstacle: Obstacle | None

    @property
    def node(self) -> ast.expr:
        return self.call or self.items


def survey(tree: ast.AST) -> list[Found]:
    """The sites, in the order of the source, outer ones first."""
    found: list[Found] = []
    taken: set[ast.AST] = set()
    pending: list[tuple[ast.AST, tuple[ast.AST, ...]]] = [(tree, ())]
    while pending:
        node, owners = pending.pop()
        if isinstance(node, ast.Call) and (items := _consumed(node)):
            found.append(Found(items, node, _obstacle(items, owners)))
            taken.add(items)
        elif isinstance(node, ast.ListComp) and node not in taken:
            found.append(Found(node, None, _obstacle(node, owners)))
        owners += (node,) * isinstance(node, ast.ClassDef | ast.FunctionDef)
        pending += [(child, owners) for child in reversed([*_evaluated(node)])]
    return found


def last_name(function: ast.expr) -> str:
    """The last part of a dotted name. What that really means is known only when it is called."""
    return str(getattr(function, "id", None) or getattr(function, "attr", ""))


def obstacle_in(node: ast.AST, variables: frozenset[str] = frozenset()) -> Obstacle | None:
    """The first thing in some code that never compiles. `variables` are known to be numbers."""
    match node:
        case ast.Raise() | ast.Assert() | ast.Expr(ast.Constant()):
            return None
        case ast.comprehension(is_async=1):
            return Obstacle("it has `async for`", node.target)
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return Obstacle("it writes to an object", node)
        case ast.Constant(str()):
            return Obstacle("it has text, such as a key or a message", node)
        case ast.Call(ast.Name(name)) if name in _NEVER_COMPILED:
            return Obstacle(f"it calls {name}()", node)
        case ast.Call(ast.Attribute(ast.Name(owner), name)):
            if owner in variables and name not in _NUMBER_METHODS:
                return Obstacle(f"it calls .{name}(), which numbers lack", node)
    if type(node) in _SYNTAX:
        return Obstacle(f"it has {_SYNTAX[type(node)]}", node)
    # Text may still choose among branches, or say how to pack numbers.
    takes_text = isinstance(node, ast.Compare | ast.Call | ast.keyword | ast.arguments)
    children = [x for x in _evaluated(node) if not (takes_text and isinstance(x, ast.Constant))]
    return next(filter(None, (obstacle_in(child, variables) for child in children)), None)


def _evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """A node's children but for annotations, which may be kept as text that must not change."""
    annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
    return (child for child in ast.iter_child_nodes(node) if child is not annotation)


def _consumed(call: ast.Call) -> Items | None:
    name, is_plain = last_name(call.func), isinstance(call.func, ast.Name)
    match call.func:
        case ast.Attribute(ast.Constant(bytes()), "join"):
            pass
        case _ if name not in _IN_MODULES and not (is_plain and name in _CONSUMERS):
            return None
    if any(isinstance(arg, ast.Starred) for arg in call.args):
        return None
    for items in call.args[: 2 if name == "array" else 1]:
        match items:
            case ast.ListComp() | ast.GeneratorExp():
                return items
            case ast.Call(ast.Name("map"), [_, _, *_], []):
                return None if any(isinstance(x, ast.Starred) for x in items.args) else items
    return None


def _obstacle(items: Items, owners: tuple[ast.AST, ...]) -> Obstacle | None:
    """What keeps a site from compiling, if anything. `owners` are the definitions around it."""
    in_class = any(isinstance(owner, ast.ClassDef) for owner in owners)
    if callee := _recursion(items, owners):
        return Obstacle("it is recursive", callee)
    if isinstance(items, ast.Call):
        return obstacle_in(ast.Call(items.args[0], [], []))
    first, *others = items.generators
    body: list[ast.AST] = [items.elt, first.target, *first.ifs, *others]
    parts = [part for each in body for part in ast.walk(each)]
    if first.is_async:
        return obstacle_in(first)
    for part in parts if in_class else ():
        name = last_name(part) if isinstance(part, ast.expr) else ""
        if name.startswith("__") and not name.endswith("__"):
            return Obstacle("it has a private name", part)
    names = [part for part in parts if isinstance(part, ast.Name)]
    variables = frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))
    return next(filter(None, (obstacle_in(part, variables) for part in body)), None)


def _recursion(items: Items, owners: tuple[ast.AST, ...]) -> ast.expr | None:
    """A site's call of a function that it lies in. Watching it would only use up the stack."""
    if isinstance(items, ast.Call):
        called = [items.args[0]]
    else:
        called = [part.func for part in ast.walk(items.elt) if isinstance(part, ast.Call)]
    match owners:
        case (*_, ast.ClassDef(), ast.FunctionDef(name)):
            kind: type = ast.Attribute
        case (*_, ast.FunctionDef(name)):
            kind = ast.Name
        case _:
            return None
    return next((x for x in called if type(x) is kind and last_name(x) == name), None)
