"""Which names a piece of syntax binds, and which it reads from outside."""

from __future__ import annotations

import ast
import functools
import types
from collections.abc import Iterable, Iterator, Sequence

Path = tuple[str, ...]
"""A name and the attributes that are read from it: `self.model.rate`."""

Function = ast.FunctionDef | ast.Lambda
Comprehension = ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp
Names = frozenset[str]

_cached = functools.lru_cache(maxsize=4096)


def parameters(function: Function) -> list[str]:
    args = function.args
    declared = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    return [arg.arg for arg in declared if arg]


def defaults(function: types.FunctionType) -> dict[str, object]:
    code, values = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(values) : code.co_argcount]
    return dict(zip(names, values, strict=True)) | (function.__kwdefaults__ or {})


def body_of(function: Function) -> Sequence[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else function.body


@_cached
def assigned(node: ast.AST) -> Names:
    """The names that a statement or target binds in its own scope."""
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name) | ast.ClassDef(name):
            return frozenset({name})
        case ast.alias(name, renamed):
            return frozenset({renamed or name.partition(".")[0]})
        case ast.Lambda() | ast.comprehension():
            return frozenset()
    return _union(map(assigned, ast.iter_child_nodes(node)))


@_cached
def local_names(scope: Function | Comprehension) -> Names:
    if isinstance(scope, Comprehension):
        return _union(assigned(clause.target) for clause in scope.generators)
    return _union(map(assigned, body_of(scope))).union(parameters(scope))


@_cached
def inner_paths(scope: Function | Comprehension) -> frozenset[Path]:
    """Everything that is read inside a scope, its own variables included."""
    if isinstance(scope, Function):
        return frozenset(path for part in body_of(scope) for path in paths(part))
    first = scope.generators[0]
    parts = [first.target, *first.ifs, *(n for n in ast.iter_child_nodes(scope) if n is not first)]
    return frozenset(path for part in parts for path in paths(part))


def free_paths(scope: Function | Comprehension) -> list[Path]:
    """What a scope reads from outside. A comprehension's first iterable is not part of it."""
    return [path for path in inner_paths(scope) if path[0] not in local_names(scope)]


def paths(node: ast.AST) -> Iterator[Path]:
    """What running a node reads from the scope that it stands in."""
    attributes: Path = ()
    while isinstance(node, ast.Attribute):
        attributes, node = (node.attr, *attributes), node.value
    outside: Iterable[ast.AST | None] = ast.iter_child_nodes(node)
    match node:
        case ast.Name(name, ast.Load()):
            yield (name, *attributes)
        case ast.AugAssign(ast.Name(name)):
            yield (name,)
        case ast.AnnAssign(target, _, value):
            outside = [target, value]
        case ast.FunctionDef() | ast.Lambda():
            yield from free_paths(node)
            outside = [*node.args.defaults, *node.args.kw_defaults]
            outside += getattr(node, "decorator_list", ())
        case ast.GeneratorExp() | ast.ListComp() | ast.SetComp() | ast.DictComp():
            yield from free_paths(node)
            outside = [node.generators[0].iter]
    for child in outside:
        if child:
            yield from paths(child)


def names_read(node: ast.AST) -> Names:
    return frozenset(path[0] for path in paths(node))


def _union(sets: Iterable[Names]) -> Names:
    return frozenset[str]().union(*sets)
