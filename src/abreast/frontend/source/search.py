"""Find the node that a code object was compiled from, in texts that may have changed since."""

from __future__ import annotations

import ast
import bisect
import functools
from collections.abc import Iterable, Iterator
from types import CodeType

from abreast.frontend.source.compare import same_behaviour
from abreast.frontend.source.definition import Def, Definition, FunctionNode
from abreast.frontend.source.desugar import as_compiled
from abreast.frontend.source.recompile import parse, recompile
from abreast.frontend.source.texts import Excerpt, texts_of


class _Source:
    """One text, parsed once for all the functions in it."""

    def __init__(self, text: str) -> None:
        self.tree = parse(text)
        self.lines = dict(enumerate(text.split("\n"), start=1))
        self.imports = frozenset(_imported_names(self.tree))


def find(code: CodeType) -> Definition | None:
    """The definition of `code`, if some text holds a function that compiles to it."""
    sources = []
    for text in texts_of(code):
        if source := _source_of(text):
            if definition := _match(code, source, code.co_firstlineno):
                return definition
            sources.append(source)
    if code.co_name.isidentifier():  # An edit higher up moves a `def` without changing it.
        for source in sources:
            if definition := _match(code, source, line=None):
                return definition
    return None


def statement_around(definition: Definition) -> Excerpt:
    """The lines of the outermost statement that holds a definition which `find` gave."""
    source, line = _source_of("\n".join(definition.lines.values())), definition.node.lineno
    assert source is not None
    statements = [statement for statement in source.tree.body if _may_cover(statement, line)]
    first, last = _start(statements[0]), statements[-1].end_lineno or line
    return Excerpt(first, "\n".join(source.lines[number] for number in range(first, last + 1)))


@functools.lru_cache(maxsize=64)
def _source_of(text: str) -> _Source | None:
    try:
        return _Source(text)
    except (SyntaxError, ValueError):
        return None


def _match(code: CodeType, source: _Source, line: int | None) -> Definition | None:
    """Of the nodes that compile to `code`, the one whose columns agree too, or else the first."""
    best = None
    for written, owner in _candidates(source.tree, code.co_name, line, owner=None):
        node = as_compiled(written, owner, code)
        compiled = recompile(node, code, source.imports)
        if compiled is None or not same_behaviour(compiled, code):
            continue
        if best is None or list(compiled.co_positions()) == list(code.co_positions()):
            best = node
    return Definition(best, code.co_name, code.co_filename, source.lines) if best else None


def _candidates(
    parent: ast.AST, name: str, line: int | None, owner: str | None
) -> Iterator[tuple[FunctionNode, str | None]]:
    """The functions called `name` that start on `line`, each with the class that it lies in."""
    for node in _children_near(parent, line):
        if line is not None and not _may_cover(node, line):
            continue
        scope = owner
        if isinstance(parent, ast.ClassDef) and isinstance(node, ast.stmt):
            scope = parent.name
        if isinstance(node, FunctionNode) and _name(node) == name and line in (None, _start(node)):
            yield node, scope
        yield from _candidates(node, name, line, scope)


def _children_near(parent: ast.AST, line: int | None) -> Iterable[ast.AST]:
    """A module may have thousands of statements, and be searched for each."""
    if line is None or not isinstance(parent, ast.Module):
        return ast.iter_child_nodes(parent)
    first = bisect.bisect_left(parent.body, line, key=lambda node: node.end_lineno or line)
    return parent.body[first : bisect.bisect_right(parent.body, line, key=_start)]


def _may_cover(node: ast.AST, line: int) -> bool:
    if isinstance(node, (ast.stmt, ast.expr)):
        return _start(node) <= line <= (node.end_lineno or line)
    return True


def _start(node: ast.stmt | ast.expr) -> int:
    """As `co_firstlineno` counts it: a definition starts at its first decorator."""
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return (decorators[0] if decorators else node).lineno


def _name(node: FunctionNode) -> str:
    if isinstance(node, Def):
        return node.name
    return "<lambda>" if isinstance(node, ast.Lambda) else "<genexpr>"


def _imported_names(parent: ast.AST) -> Iterator[str]:
    """The names that `import` statements bind in the scope of `parent`."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif not isinstance(node, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield from _imported_names(node)
