"""Passing a site's iterable and its result through a `Site`.

    [f(x) for x in xs]        site.end([f(x) for x in site.begin(xs, lambda: (f,))])
    sum(f(x) for x in xs)     site.end(site.bind(sum, (f(x) for x in site.begin(xs, ...)))())
    list(map(f, xs))          site.end(site.bind(list, site.map(map, f, xs))())

Everything is still evaluated once, in its own order, scope and frame, and no name is added. The
lambda is never called: it is there for its closure. `site` is a constant, which is text until the
code is loaded. An innermost site also keeps its original beside it, which runs instead while the
site is `resting`, or if an iterable that has a name `is_short`.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from abreast.frontend.tracing import scopes
from abreast.regions.offloading.finding import Found, last_name, survey

_MARK = "\0abreast site"
_COMPOSED = {"enumerate", "iter_unpack", "reversed", "zip"}
_BOUNDED = {"abs", "bool", "divmod", "float", "int", "len", "round"}


class Traits(NamedTuple):
    """What a site has to know before its syntax is read."""

    number: int
    """Its place in the survey."""
    position: int
    """The position of its items among the consumer's arguments."""
    is_lazy: bool
    """Whether the consumer draws the items, and is not given a list."""
    is_open_ended: bool
    """Whether an item may take any time, whatever the ones before it took."""

    @staticmethod
    def read(constant: object) -> Traits | None:
        if not (isinstance(constant, str) and constant.startswith(_MARK)):
            return None
        number, position, is_lazy, is_open_ended = map(int, constant.removeprefix(_MARK).split())
        return Traits(number, position, bool(is_lazy), bool(is_open_ended))

    def written(self) -> str:
        return " ".join([_MARK, *(str(int(trait)) for trait in self)])


def rewritten(tree: ast.AST) -> Any:
    """A copy of the tree with its sites rewritten, or None if it has none that could compile."""
    if all(found.obstacle for found in survey(tree)):
        return None
    tree = copy.deepcopy(tree)
    sites = {x.node: (number, x) for number, x in enumerate(survey(tree)) if not x.obstacle}
    return ast.fix_missing_locations(_Rewriter(sites).visit(tree))


class _Rewriter(ast.NodeTransformer):
    """Wraps each site of a tree in calls of its mark."""

    def __init__(self, sites: dict[ast.expr, tuple[int, Found]]) -> None:
        self._sites = sites

    def visit(self, node: ast.AST) -> Any:
        if not (isinstance(node, ast.expr) and node in self._sites):
            return self.generic_visit(node)
        number, (items, call, _) = self._sites.pop(node)
        position = call.args.index(items) if call else 0
        site = Traits(number, position, not isinstance(items, ast.ListComp), _is_open_ended(items))
        is_innermost = not any(part in self._sites for part in ast.walk(node))
        original = copy.deepcopy(node) if is_innermost else None
        closure = [] if isinstance(items, ast.Call) else [_closure(items)]
        lead = copy.copy(_lead(items if isinstance(items, ast.Call) else items.generators[0].iter))
        self.generic_visit(node)
        watched: ast.expr = items
        if isinstance(items, ast.Call):
            watched = _call(site, "map", [items.func, *items.args], items)
        else:
            first = items.generators[0]
            first.iter = _call(site, "begin", [_composed(site, first.iter), *closure], first.iter)
        if call:
            call.args[position] = watched
            bound = _call(site, "bind", [call.func, *call.args], call, call.keywords)
            watched = ast.copy_location(ast.Call(bound, [], []), call)
        watched = _call(site, "end", [watched], node)
        if original is None:
            return watched
        resting = ast.Compare(ast.Constant(True), [ast.In()], [_member(site, "resting", node)])
        test: ast.expr = ast.copy_location(resting, node)
        if lead:
            test = ast.BoolOp(ast.Or(), [test, _call(site, "is_short", [lead], node)])
        return ast.copy_location(ast.IfExp(test, original, watched), node)


def _call(
    site: Traits,
    method: str,
    args: list[ast.expr],
    place: ast.expr,
    keywords: Sequence[ast.keyword] = (),
) -> ast.expr:
    return ast.copy_location(ast.Call(_member(site, method, place), args, [*keywords]), place)


def _member(site: Traits, name: str, place: ast.expr) -> ast.expr:
    member = ast.Attribute(ast.Constant(site.written()), name, ast.Load())
    # A traceback gives a method's call the line of its name, so that is put at the very start.
    for part in (member, member.value):
        part.lineno = part.end_lineno = place.lineno
        part.col_offset = part.end_col_offset = place.col_offset
    return member


def _closure(items: ast.ListComp | ast.GeneratorExp) -> ast.expr:
    names = sorted({path[0] for path in scopes.free_paths(items)})
    reads = ast.Tuple([ast.Name(name, ast.Load()) for name in names], ast.Load())
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), reads)


def _lead(iterable: ast.expr) -> ast.expr | None:
    """What tells an iterable's length, if that can be evaluated twice without effects."""
    match iterable:
        case ast.Name():
            return iterable
        case ast.Call(
            ast.Name("range"), [ast.Name() as stop] | [ast.Constant(), ast.Name() as stop]
        ):
            return stop
        case ast.Call(ast.Name("range"), [ast.Constant() as stop]):
            return stop
        case ast.Call(ast.Name("map"), [_, first, *_]):
            return _lead(first)
        case ast.Call(ast.Name("enumerate" | "reversed" | "zip"), [first, *_]):
            return _lead(first)
    return None


def _composed(site: Traits, iterable: ast.expr) -> ast.expr:
    """Route `zip` and the like through the site, since an iterator hides what it was made of."""
    if not (isinstance(iterable, ast.Call) and last_name(iterable.func) in _COMPOSED):
        return iterable
    args = [iterable.func, *(_composed(site, arg) for arg in iterable.args)]
    return _call(site, "compose", args, iterable, iterable.keywords)


def _is_open_ended(items: ast.ListComp | ast.GeneratorExp | ast.Call) -> bool:
    if isinstance(items, ast.Call) or len(items.generators) > 1:
        return True
    for part in (x for each in (items.elt, *items.generators[0].ifs) for x in ast.walk(each)):
        match part:
            case ast.Call(ast.Attribute(ast.Name("math"))):
                pass
            case ast.Call(function) if last_name(function) not in _BOUNDED:
                return True
            case ast.comprehension():
                return True
    return False
