"""Compile one function's tree alone, in surroundings like those that a code object came from."""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import re
import sys
import warnings
from collections.abc import Callable, Collection
from types import CodeType
from typing import Any

from abreast.frontend.source.definition import Def, FunctionNode, plain_def
from abreast.frontend.source.instructions import nested_in
from abreast.garbage import collector_paused

_FILENAME = "<abreast>"
_STRICT_FILENAME = "<abreast, strictly>"
_PLACE: dict[str, Any] = {"lineno": 1, "col_offset": 0}


def parse(text: str) -> ast.Module:
    """Parse `text` without repeating the warnings that the user had when it was first compiled.

    Some releases of CPython count the depth of all trees in one place. So a parse fails if another
    begins meanwhile, which one can only during a collection.
    """
    _treat_warnings()
    with collector_paused():
        return ast.parse(text, _FILENAME)


def compile_quietly(
    tree: ast.Module, filename: str, compiler: Callable[..., CodeType] | None = None
) -> CodeType:
    """Compile a tree without repeating its warnings."""
    _treat_warnings()
    compiler = compiler or functools.partial(compile, mode="exec", dont_inherit=True)
    return refiled(compiler(tree, _FILENAME), filename)


def refiled(code: CodeType, filename: str) -> CodeType:
    constants = (refiled(x, filename) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(constants))


def recompile(node: FunctionNode, like: CodeType, imports: Collection[str] = ()) -> CodeType | None:
    """What `node` compiles to in the place of `like`, or None if it is not valid there.

    CPython compiles `a.b()` differently when the module imports `a`. Naming the `imports` is never
    needed for a match, but it gives the very same bytes, which are quicker to compare.
    """
    body: list[ast.stmt] = [_enclose(node, like)]
    if imports:
        body.append(ast.Import([ast.alias(name, **_PLACE) for name in imports], **_PLACE))
    module = ast.Module(body, type_ignores=[])
    if rewritten_by_pytest(like):
        module = _rewrite_asserts(module)
    flags = like.co_flags & __future__.annotations.compiler_flag
    _treat_warnings()
    try:
        compiled = compile(module, _FILENAME, "exec", flags, dont_inherit=True)
    except (SyntaxError, TypeError, ValueError):  # The last two mean a malformed tree.
        return None
    (scope,) = nested_in(compiled)
    (function,) = nested_in(scope)
    return function


def rewritten_by_pytest(code: CodeType) -> bool:
    return "@pytest_ar" in code.co_names or any(map(rewritten_by_pytest, nested_in(code)))


def _enclose(node: FunctionNode, like: CodeType) -> ast.stmt:
    """A function that holds `node` and provides the variables of its closure."""
    inner = ast.copy_location(_own_part(node, like.co_qualname), node)
    body: list[ast.stmt]
    if isinstance(inner, Def):
        # A class inside a function records the function's qualified name. A global keeps its own.
        body = [ast.Global([inner.name], **_PLACE), inner]
    else:
        body = [ast.Expr(inner, **_PLACE)]
    closure = [ast.arg(name, **_PLACE) for name in like.co_freevars]
    scope = plain_def("<scope>", ast.arguments([], closure, None, [], [], None, []), body)
    return ast.copy_location(scope, node)


def _own_part(node: FunctionNode, name: str) -> FunctionNode:
    """`node` without what the enclosing scope evaluates for it."""
    if isinstance(node, Def):
        # The first decorator decides the first line, so a stand-in keeps its place.
        marks = [ast.copy_location(ast.Name("_", ast.Load()), x) for x in node.decorator_list[:1]]
        fields: dict[str, Any] = vars(plain_def(name, bare(node.args), node.body))
        fields["decorator_list"] = marks
        return type(node)(**fields)
    if isinstance(node, ast.Lambda):
        return ast.Lambda(bare(node.args), node.body)
    first, *rest = node.generators
    iterable = ast.copy_location(ast.Name(".0", ast.Load()), first.iter)
    first = ast.comprehension(first.target, iterable, first.ifs, first.is_async)
    return ast.GeneratorExp(node.elt, [first, *rest])


def bare(args: ast.arguments) -> ast.arguments:
    """The same parameters without defaults or annotations."""

    def plain(parameter: ast.arg) -> ast.arg:
        return ast.arg(parameter.arg, **_PLACE)

    return ast.arguments(
        posonlyargs=[plain(parameter) for parameter in args.posonlyargs],
        args=[plain(parameter) for parameter in args.args],
        vararg=args.vararg and plain(args.vararg),
        kwonlyargs=[plain(parameter) for parameter in args.kwonlyargs],
        kw_defaults=[None] * len(args.kwonlyargs),
        kwarg=args.kwarg and plain(args.kwarg),
        defaults=[],
    )


def _rewrite_asserts(module: ast.Module) -> ast.Module:
    """Have the running pytest repeat its rewriting, so that assertions get checked as well."""
    rewrite = sys.modules.get("_pytest.assertion.rewrite")
    if rewrite is not None:
        module = copy.deepcopy(module)
        rewrite.rewrite_asserts(module, b"")
    return module


def warns(source: bytes) -> bool:
    """Whether compiling a module, which is valid, gives a warning."""
    _treat_warnings("error", _STRICT_FILENAME)
    try:
        compile(source, _STRICT_FILENAME, "exec", dont_inherit=True)
    except (SyntaxError, Warning):
        return True
    return False


def _treat_warnings(action: str = "ignore", filename: str = _FILENAME) -> None:
    """Set the action for the warnings of our own file name.

    `catch_warnings` would hide other threads' warnings too.

    The list is changed by hand, since `filterwarnings` makes warnings that were shown show again.
    """
    filters: Any = warnings.filters
    if (ours := (action, None, Warning, re.compile(filename), 0)) not in filters[:2]:
        filters[:] = [ours, *(each for each in filters if each != ours)]


def as_compiled(node: FunctionNode, owner: str | None, code: CodeType) -> FunctionNode:
    """`node` as the compiler of `code` read it, inside the class called `owner` if any.

    CPython mangles the private names in a class, and `-O` drops assertions. Making both changes
    here spares every reader of the tree from knowing where it was written or how Python was
    started.
    """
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
    """Mangle the private names under a node, in place.

    The keywords of a call stay as they are, as they do in Python.
    """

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
