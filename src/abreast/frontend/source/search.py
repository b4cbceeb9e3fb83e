"""Find the node that a code object was compiled from, in the places that may hold its text.

Any of those texts may have changed since.
"""

from __future__ import annotations

import ast
import bisect
import functools
import linecache
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.util import decode_source
from types import CodeType, ModuleType
from typing import NamedTuple

from abreast.frontend.source.compare import same_behaviour
from abreast.frontend.source.definition import Def, Definition, FunctionNode
from abreast.frontend.source.recompile import as_compiled, parse, recompile


class _ParsedText:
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
def _source_of(text: str) -> _ParsedText | None:
    try:
        return _ParsedText(text)
    except (SyntaxError, ValueError):
        return None


def _match(code: CodeType, source: _ParsedText, line: int | None) -> Definition | None:
    """The definition from a node that compiles to `code`, by preference one whose columns agree."""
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
    """The children that may cover a line. A module may have thousands, and be searched for each."""
    if line is None or not isinstance(parent, ast.Module):
        return ast.iter_child_nodes(parent)
    first = bisect.bisect_left(parent.body, line, key=lambda node: node.end_lineno or line)
    return parent.body[first : bisect.bisect_right(parent.body, line, key=_start)]


def _may_cover(node: ast.AST, line: int) -> bool:
    if isinstance(node, (ast.stmt, ast.expr)):
        return _start(node) <= line <= (node.end_lineno or line)
    return True


def _start(node: ast.stmt | ast.expr) -> int:
    """A node's first line, as in `co_firstlineno`: a definition's is its first decorator's."""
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


class Excerpt(NamedTuple):
    """Whole statements from a file."""

    line: int
    text: str

    def may_define(self, code: CodeType) -> bool:
        covers = 0 <= code.co_firstlineno - self.line <= self.text.count("\n")
        return covers or f"def {code.co_name}(" in self.text


_received: dict[Excerpt, None] = {}


def receive(excerpt: Excerpt) -> None:
    """Keep source that has come from another process."""
    _received[excerpt] = None


def texts_of(code: CodeType) -> Iterator[str]:
    """Each distinct text that might define `code`, likeliest first. Any of them may be wrong."""
    seen = {""}
    for read in _READERS:
        try:
            text = read(code).replace("\r\n", "\n").replace("\r", "\n")
        except (OSError, ImportError, SyntaxError, ValueError):  # missing, or not decodable
            continue
        if text not in seen:
            seen.add(text)
            yield text
    for excerpt in reversed(list(_received)):
        if excerpt.may_define(code):
            yield "\n" * (excerpt.line - 1) + excerpt.text


def _from_disk(code: CodeType) -> str:
    if _is_placeholder(code.co_filename):
        return ""
    with open(code.co_filename, "rb") as file:
        return decode_source(file.read())


def _from_linecache(code: CodeType) -> str:
    """The text of a notebook cell, a doctest, the 3.13.0 shell, or a file before an edit."""
    return "".join(linecache.getlines(code.co_filename))


def _from_shell(code: CodeType) -> str:
    """The input of a later shell, which keeps it by code object since it has one file name."""
    lines_of = getattr(linecache, "_getlines_from_code", None)
    return "".join(lines_of(code)) if lines_of else ""


def _from_loader(code: CodeType) -> str:
    """The text of a module that comes from a zip file or some other importer."""
    if _is_placeholder(code.co_filename):
        return ""
    for module in list(sys.modules.values()):
        if not issubclass(type(module), ModuleType):
            continue
        # Plain attribute access would make a lazy module load itself.
        spec = object.__getattribute__(module, "__dict__").get("__spec__")
        if getattr(spec, "origin", None) != code.co_filename:
            continue
        if hasattr(spec.loader, "get_data"):  # zipimport's `get_source` ignores coding lines
            return decode_source(spec.loader.get_data(spec.origin))
        if hasattr(spec.loader, "get_source"):
            return spec.loader.get_source(spec.name) or ""
    return ""


def _from_command_line(code: CodeType) -> str:
    """The argument of `python -c`, which may be joined to the flag, as in `-Icprint()`."""
    if code.co_filename != "<string>":
        return ""
    arguments = iter(sys.orig_argv)
    for argument in arguments:
        if flag := re.match(r"-[bBdEiIOPqRsSuvx]*c", argument):
            return argument[flag.end() :] or next(arguments, "")
    return ""


def _is_placeholder(filename: str) -> bool:
    return filename.startswith("<") and filename.endswith(">")


# The disk comes before `linecache`, which is stale once a module has been edited and reloaded.
_READERS: tuple[Callable[[CodeType], str], ...] = (
    _from_disk,
    _from_linecache,
    _from_shell,
    _from_loader,
    _from_command_line,
)
