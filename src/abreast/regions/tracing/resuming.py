"""Carrying on in Python from the middle of a region, after a check has failed there.

For each call that was under way, the rest of its statements are compiled as a function of its
variables. The values of what had been evaluated are put in the place of those expressions, and the
innermost call's function in the place of that call. So nothing happens twice, and an exception has
the user's own lines in its traceback.
"""

from __future__ import annotations
import __future__

import ast
import copy
import enum
import functools
import itertools
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from abreast.frontend.source.definition import plain_def
from abreast.frontend.source.instructions import nested_in
from abreast.frontend.source.recompile import compile_quietly
from abreast.ir.program.boundary import UNBOUND
from abreast.regions.tracing.syntax import RESULT, Syntax, syntax_of

END = 2**24
"""The code for the end of a block, which comes after those of all statements."""
BREAK, CONTINUE, RETURN = END + 1, END + 2, END + 3

_INNER = "<inner call>"


class Point(NamedTuple):
    """Where one call has got to. Nodes are given by their numbers."""

    statement: int
    variables: tuple[str, ...]
    evaluated: tuple[int, ...]
    targets: tuple[int, ...]
    loops: tuple[int, ...]
    calling: int | None


class Plan(NamedTuple):
    points: tuple[Point, ...]
    first: int | None
    """The region's first statement, if the outermost call is running in Python already."""


class Form(enum.IntEnum):
    """How Python is to go on at a statement."""

    BY_ITS_REGION = 0
    AS_WRITTEN = 1
    WITH_REGIONS = 2
    """With the regions that are inside the statement, or inside the functions that it calls."""


def code_of(syntax: Syntax, statement: ast.stmt, form: Form) -> int:
    """What a region returns to say where in its block it has stopped.

    One that has run nothing returns the negative: Python is to run all before that as written.
    """
    _, block = syntax.blocks[statement]
    return len(Form) * block.index(statement) + form


def continuation(plan: Plan, *frames: tuple[Any, ...]) -> Callable[[], Any]:
    """A function that does the rest. It returns what the region would have."""
    inner: Any = None
    for point, (function, cells, *values) in reversed([*zip(plan.points, frames, strict=True)]):
        syntax, count = syntax_of(function.__code__), len(point.variables)
        if cells:
            scope = dict(zip(syntax.cells, cells, strict=True))
        else:
            scope = {name: types.CellType() for name in syntax.locals}
            scope.update(zip(syntax.free, function.__closure__ or (), strict=True))
        for name, value in zip(point.variables, values, strict=False):
            if value is not UNBOUND:
                scope[name].cell_contents = value
        held = values[count : len(values) - len(point.loops)]
        held += [itertools.islice(x, n, None) for x, n in values[count + len(held) :]]
        scope.update({_held(i): types.CellType(value) for i, value in enumerate(held)})
        scope[_INNER] = types.CellType(inner)
        bound = {
            x for x, value in zip(point.variables, values, strict=False) if value is not UNBOUND
        }
        unbound = frozenset() if cells else syntax.locals - bound
        code = _rest(syntax, point, plan.first if cells else None, unbound, function.__code__)
        closure = tuple(scope[name] for name in code.co_freevars)
        inner = types.FunctionType(code, function.__globals__, closure=closure)
    return inner  # type: ignore[no-any-return]


def function_code(
    syntax: Syntax,
    like: types.CodeType,
    signature: ast.arguments,
    body: list[ast.stmt],
    free: Iterable[str],
) -> types.CodeType:
    """Compile statements as a function that has the name and the file of another."""
    outer, place = parameters(*free), syntax.definition.node
    inner = ast.copy_location(plain_def("<function>", signature, body), place)
    module = ast.Module([ast.copy_location(plain_def("<scope>", outer, [inner]), place)], [])
    flags = like.co_flags & __future__.annotations.compiler_flag
    compiler = functools.partial(compile, mode="exec", flags=flags, dont_inherit=True)
    ast.fix_missing_locations(module)
    (scope,) = nested_in(compile_quietly(module, like.co_filename, compiler))
    (code,) = nested_in(scope)
    return _renamed(code, code.co_qualname, like.co_qualname).replace(co_name=like.co_name)


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def declarations(syntax: Syntax, free: Sequence[str]) -> list[ast.stmt]:
    """Statements that declare the scope of every variable, whatever is left of the original."""
    both: list[ast.Global | ast.Nonlocal] = [
        ast.Global(sorted(syntax.globals)),
        ast.Nonlocal([*free]),
    ]
    own = [ast.Name(name, ast.Del()) for name in sorted(syntax.locals.difference(free))]
    never = ast.If(ast.Constant(False), [ast.Delete([*own]) if own else ast.Pass()], [])
    return [*(each for each in both if each.names), never]


class _Undeclaring(ast.NodeTransformer):
    def visit_Global(self, node: ast.stmt) -> Any:
        return ast.copy_location(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        """Drop an annotation, which a name that is declared nonlocal cannot have."""
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return ast.copy_location(plain, node)

    def visit_FunctionDef(self, node: ast.stmt) -> Any:
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef


def undeclared(statement: ast.stmt) -> ast.stmt:
    """A copy of a statement that can stand anywhere after `declarations`."""
    changed: ast.stmt = _Undeclaring().visit(copy.deepcopy(statement))
    return changed


def _renamed(code: types.CodeType, old: str, new: str) -> types.CodeType:
    """A code object under a new qualified name, as are the functions and classes in it."""

    def constant(value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return _renamed(value, old, new)
        return value.replace(old, new, 1) if type(value) is str and value.startswith(old) else value

    return code.replace(
        co_qualname=constant(code.co_qualname), co_consts=tuple(map(constant, code.co_consts))
    )


def _held(position: int) -> str:
    return f"<value {position}>"


@functools.lru_cache(maxsize=256)
def _rest(
    syntax: Syntax, point: Point, first: int | None, unbound: frozenset[str], like: types.CodeType
) -> types.CodeType:
    """The code that resumes a call. `unbound` variables are its own, so reading one raises."""
    nodes = [syntax.nodes[number] for number in point.evaluated + point.targets + point.loops]
    held = [ast.Name(_held(i), ast.Load()) for i in range(len(nodes))]
    values: dict[Any, ast.expr] = dict(zip(nodes[: len(point.evaluated)], held, strict=False))
    if point.calling is not None:
        values[syntax.nodes[point.calling]] = ast.Call(ast.Name(_INNER, ast.Load()), [], [])
    later = [*zip(nodes, held, strict=True)][len(point.evaluated) :]
    targets, iterators = later[: len(point.targets)], dict(later[len(point.targets) :])
    last = None if first is None else syntax.blocks[syntax.nodes[first]][1]  # type: ignore[index]
    writer = _Writer(syntax, values, iterators, last)
    body = writer.rest(syntax.nodes[point.statement], targets)  # type: ignore[arg-type]
    free = [*sorted({*syntax.cells} - unbound), _INNER, *map(_held, range(len(nodes)))]
    return function_code(syntax, like, parameters(), [*declarations(syntax, free), *body], free)


class _Writer(_Undeclaring):
    """Writes what is left of a function, or of one statement of the block `last`."""

    def __init__(
        self,
        syntax: Syntax,
        values: dict[Any, ast.expr],
        iterators: dict[Any, ast.Name],
        last: list[ast.stmt] | None,
    ) -> None:
        self._syntax, self._values, self._iterators, self._last = syntax, values, iterators, last

    def rest(self, statement: ast.stmt, targets: Sequence[tuple[ast.expr, ast.Name]]) -> list[Any]:
        body = self._begun(statement, targets)
        while True:
            parent, block = self._syntax.blocks[statement]
            if block is self._last:
                own = code_of(self._syntax, statement, Form.BY_ITS_REGION)
                return self._with_codes(body, own + len(Form))
            body += copy.deepcopy(self._syntax.following(statement))
            if parent is None:
                return [*map(self.visit, body)]
            if isinstance(parent, ast.For | ast.While) and block is parent.body:
                body = [_once(body, [self._later_iterations(parent)], parent)]
            statement = parent

    def _begun(
        self, statement: ast.stmt, targets: Sequence[tuple[ast.expr, ast.Name]]
    ) -> list[ast.stmt]:
        match statement:
            case _ if targets:
                stores = [ast.Assign([self._filled(target)], value) for target, value in targets]
                return [ast.copy_location(store, statement) for store in stores]
            case ast.AugAssign(target, op, value) if target in self._values:
                old = self._values.pop(target)
                assert isinstance(old, ast.Name)
                update = ast.AugAssign(ast.Name(old.id, ast.Store()), op, self._filled(value))
                store = ast.Assign([self._filled(target)], old)
                return [ast.copy_location(each, statement) for each in (update, store)]
            case ast.While(test, body, orelse) if self._values:
                assert not orelse, "the tracer refuses this"
                leave = ast.If(ast.UnaryOp(ast.Not(), self._filled(test)), [ast.Break()], [])
                iteration = [ast.copy_location(leave, test), *copy.deepcopy(body)]
                return [_once(iteration, [self._later_iterations(statement)], statement)]
            case ast.For() if statement in self._iterators:
                return [self._later_iterations(statement)]
        return [self._filled(statement)]

    def _later_iterations(self, loop: ast.For | ast.While) -> ast.stmt:
        later = copy.deepcopy(loop)
        if isinstance(later, ast.For):
            later.iter = ast.copy_location(self._iterators[loop], later.iter)
        return later

    def _filled(self, node: Any) -> Any:
        """A copy, with what has been evaluated in the place of its expression."""
        known = {id(old): ast.copy_location(new, old) for old, new in self._values.items()}
        return copy.deepcopy(node, known)

    def _with_codes(self, body: list[ast.stmt], following: int) -> list[ast.stmt]:
        """Say how the statement ended, as a region does. Its loop, if any, is the caller's."""

        def code(number: int) -> ast.stmt:
            return ast.Return(ast.Constant(number))

        iteration = _once([*map(self.visit, body), code(following)], [code(CONTINUE)], body[0])
        return [iteration, code(BREAK)]

    def visit_Return(self, node: ast.Return) -> Any:
        if self._last is None:
            return node
        store = ast.Assign([ast.Name(RESULT, ast.Store())], node.value or ast.Constant(None))
        both = ast.If(ast.Constant(True), [store, ast.Return(ast.Constant(RETURN))], [])
        return ast.copy_location(both, node)


def _once(body: list[ast.stmt], unless_broken: list[ast.stmt], place: ast.stmt) -> ast.stmt:
    """The rest of one iteration, as a loop in which `break` and `continue` still mean the same."""
    loop = ast.For(ast.Name("<once>", ast.Store()), ast.Constant("1"), body, unless_broken)
    return ast.copy_location(loop, place)
