"""Read a flow graph as an expression: its branches, its loops and the functions inside it.

The reader assumes that it is looking at what CPython makes of an expression, and skips whatever
that implies. It may be wrong; the tree is compiled and compared afterwards.
"""

from __future__ import annotations

import ast
from types import CodeType

from abreast.frontend.source.definition import FunctionNode, plain_def
from abreast.frontend.source.flow import OPPOSITES, Step, flow_of
from abreast.frontend.source.instructions import CO_VARARGS, CO_VARKEYWORDS
from abreast.frontend.source.rebuild.branches import Joins, Test, condition_of, expression_of
from abreast.frontend.source.rebuild.operations import (
    COMPARISONS,
    RebuildError,
    Stack,
    evaluate,
    expect,
    keywords_of,
)

_STORES = ("STORE_FAST", "STORE_DEREF")
_CLAUSE_ENDS = ("FOR_ITER", "YIELD_VALUE", "UNPACK_SEQUENCE", *_STORES)
_DEFAULTS, _KEYWORD_DEFAULTS = 1, 2


class _Chain(ast.expr):
    """A stack entry for `a < b`, in a chained comparison that has more to come."""

    comparison: ast.Compare
    broken: Step


class _Comprehension(ast.expr):
    """A stack entry for a comprehension's function, before it is called on its first iterable."""

    node: ast.GeneratorExp | ast.ListComp
    made: Step


def read_function(code: CodeType) -> FunctionNode:
    """A tree for `code`, in which nodes have a line or no place at all."""
    reader = _Reader(code)
    if code.co_name == "<genexpr>":
        return ast.GeneratorExp(*reader.comprehension())
    if code.co_name == "<lambda>":
        return ast.Lambda(_parameters(code), reader.result())
    result = reader.result()
    return plain_def(
        code.co_name, _parameters(code), [ast.copy_location(ast.Return(result), result)]
    )


def _parameters(code: CodeType) -> ast.arguments:
    names = (ast.arg(name) for name in code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keyword_only = [next(names) for _ in range(code.co_kwonlyargcount)]
    return ast.arguments(
        posonlyargs=positional[: code.co_posonlyargcount],
        args=positional[code.co_posonlyargcount :],
        vararg=next(names) if code.co_flags & CO_VARARGS else None,
        kwonlyargs=keyword_only,
        kw_defaults=[None] * len(keyword_only),
        kwarg=next(names) if code.co_flags & CO_VARKEYWORDS else None,
        defaults=[],
    )


class _Reader:
    def __init__(self, code: CodeType) -> None:
        self._entry = flow_of(code)
        self._joins = Joins(self._entry)

    def result(self) -> ast.expr:
        """The expression that the function returns."""
        end = self._joins.end
        stop, stack = self._run(self._entry, end)
        if stop is end:
            return stack.only()
        if stop.name == "BRANCH" and (value := self._conditional(stop, stack.only(), end)):
            return value
        raise RebuildError

    def comprehension(self) -> tuple[ast.expr, list[ast.comprehension]]:
        """The element and clauses of a comprehension that has a code object to itself."""
        return self._clauses(self._next_loop(self._entry), ast.Name("iterable", ast.Load()))

    def _run(self, step: Step, end: Step) -> tuple[Step, Stack]:
        """Go on to `end`, to a branch whose sides meet only there, or to the end of a clause."""
        stack = Stack()
        while step is not end and not _ends_clause(step):
            start = step
            if step.name == "BRANCH":
                if (join := self._branch(step, stack, end)) is None:
                    break
                step = join
            elif step.name == "LOAD_FAST_AND_CLEAR":
                step = self._inlined_comprehension(step, stack)
            else:
                step = _advance(step, stack)
            if stack and not hasattr(stack[-1], "lineno") and start.place.lineno:
                stack[-1].lineno = start.place.lineno
        return step, stack

    def _branch(self, branch: Step, stack: Stack, end: Step) -> Step | None:
        """Read the conditional that starts here and return its join, if that lies before `end`."""
        tested = stack.take_one(ast.expr)
        for join in self._joins.after(branch):
            if join is end:
                break
            if value := self._conditional(branch, tested, join):
                stack.append(value)
                return join
        stack.append(tested)
        return None

    def _conditional(self, branch: Step, tested: ast.expr, join: Step) -> ast.expr | None:
        """The value that the sides of `branch` bring to `join`, if they have made one by then."""
        root, leaves = self._tests(branch, tested, join)
        for leaf, (stop, stack) in leaves.items():
            if stop is not join:
                raise RebuildError
            if not stack:
                return None
            leaf.value = stack.only()
        return expression_of(root)

    def _tests(
        self, branch: Step, tested: ast.expr, end: Step
    ) -> tuple[Test, dict[Test, tuple[Step, Stack]]]:
        """The tests from `branch` to `end`, and the state in which each way through them stops."""
        tests: dict[Step, Test] = {}
        leaves: dict[Test, tuple[Step, Stack]] = {}

        def test_at(branch: Step, tested: ast.expr) -> Test:
            sides = enumerate(branch.successors)
            return Test(tested, [None if t == branch.keeps else test_from(s) for t, s in sides])

        def test_from(start: Step) -> Test:
            if start not in tests:
                stop, stack = self._run(start, end)
                if stop is not end and stop.name == "BRANCH":
                    tests[start] = test_at(stop, stack.only())
                else:
                    tests[start] = Test(ast.Constant(stop is not end))
                    leaves[tests[start]] = stop, stack
            return tests[start]

        return test_at(branch, tested), leaves

    def _clauses(self, loop: Step, iterable: ast.expr) -> tuple[ast.expr, list[ast.comprehension]]:
        clauses = []
        step = loop.successors[1]
        while True:
            target, step = _target(step)
            step, stack, filters = self._filters(step, loop)
            clauses.append(ast.comprehension(target, iterable, filters, is_async=0))
            if step.name in ("YIELD_VALUE", "LIST_APPEND"):
                return stack.only(), clauses
            if step.name == "FOR_ITER":
                iterable, loop, step = stack.only(), step, step.successors[1]
            else:  # CPython compiles `for y in [value]` as an assignment.
                iterable = ast.List([stack.only()], ast.Load())

    def _filters(self, step: Step, loop: Step) -> tuple[Step, Stack, list[ast.expr]]:
        """The `if`s of a clause, and the state in which an item that passes them ends up."""
        stop, stack = self._run(step, loop)
        if stop.name != "BRANCH":
            return stop, stack, []
        root, leaves = self._tests(stop, stack.only(), loop)
        passed = [(stop, stack) for stop, stack in leaves.values() if stop is not loop]
        if len(passed) != 1:
            raise RebuildError
        return *passed[0], [condition_of(root)]

    def _inlined_comprehension(self, first: Step, stack: Stack) -> Step:
        """Read a list comprehension of 3.12 or later, which sets its variables aside and loops in
        place.
        """
        loop = self._next_loop(first)
        stack.append(ast.ListComp(*self._clauses(loop, stack.take_one(ast.expr))))
        step = loop.successors[0]
        if step.name == "SWAP":
            (step,) = step.successors
        while first.name == "LOAD_FAST_AND_CLEAR" and step.name == "STORE_FAST":
            (first,), (step,) = first.successors, step.successors
        return step

    def _next_loop(self, start: Step) -> Step:
        for step in self._joins.after(start):
            if step.name == "FOR_ITER":
                return step
        raise RebuildError


def _ends_clause(step: Step) -> bool:
    """Whether a step ends a comprehension's clause.

    A display appends to the list just below its item; a comprehension reaches further down.
    """
    return step.name in _CLAUSE_ENDS or (step.name == "LIST_APPEND" and step.argument > 1)


def _target(step: Step) -> tuple[ast.expr, Step]:
    """The target of a `for`, and the step after it."""
    match step:
        case Step(name, variable, [after]) if name in _STORES:
            return ast.Name(variable, ast.Store()), after
        case Step("POP_TOP", _, [after]):  # 3.13 drops a store that the next one overwrites.
            return _target(after)[0], after
        case Step("UNPACK_SEQUENCE", count, [after]):
            return _targets(after, count)
        case Step("UNPACK_EX", counts, [after]):
            trailing, leading = divmod(counts, 256)
            target, after = _targets(after, leading + 1 + trailing)
            target.elts[leading] = ast.Starred(target.elts[leading], ast.Store())
            return target, after
    raise RebuildError


def _targets(step: Step, count: int) -> tuple[ast.Tuple, Step]:
    targets = []
    for _ in range(count):
        target, step = _target(step)
        targets.append(target)
    return ast.Tuple(targets, ast.Store()), step


def _advance(step: Step, stack: Stack) -> Step:
    """Apply a step that does not branch, and return the next."""
    match step, stack[-2:]:
        case Step("GET_ITER"), _:
            pass
        case (Step("CHAIN"), _) | (Step("COMPARE_OP"), [_Chain(), _]):
            stack.append(_link(step, *stack.take(2)))
        case Step("COPY", 1, [Step(name, variable) as store]), _ if name in _STORES:
            stack.append(ast.NamedExpr(ast.Name(variable, ast.Store()), stack.take_one(ast.expr)))
            step = store
        case Step("LOAD_CONST", CodeType() as code, [Step("MAKE_FUNCTION") as made]), _:
            stack.append(_function(code, made))
            step = made
        case Step("SET_FUNCTION_ATTRIBUTE", attribute), [value, function]:
            _set_attribute(function, attribute, value)
            del stack[-2]
        case Step("CALL", 0), [_Comprehension() as function, iterable] if (
            step.place == function.made.place
        ):
            function.node.generators[0].iter = iterable
            stack[-2:] = [function.node]
        case _:
            stack.append(evaluate(step, stack))
    return step.successors[-1]


def _link(step: Step, left: ast.expr, right: ast.expr) -> ast.expr:
    """Add one comparison to a chain."""
    start = left.comparison if isinstance(left, _Chain) else ast.Compare(left, [], [])

    def extended(symbol: str) -> ast.Compare:
        operators = [*start.ops, COMPARISONS[symbol]()]
        return ast.Compare(start.left, operators, [*start.comparators, right])

    if step.name == "CHAIN":
        chain = _Chain()
        chain.comparison, chain.broken = extended(step.argument), step.successors[False]
        return chain
    match step:
        # A chain that breaks is false. If it goes the way of truth, its last link was turned round.
        case Step(_, "is" | "in", [Step("BRANCH", _, [_, if_true])]) if (
            if_true is expect(_Chain, left).broken
        ):
            return ast.UnaryOp(ast.Not(), extended(OPPOSITES[step.argument]))
    return extended(step.argument)


def _function(code: CodeType, made: Step) -> ast.expr:
    if code.co_name == "<lambda>":
        return ast.Lambda(_parameters(code), _Reader(code).result())
    if code.co_name not in ("<genexpr>", "<listcomp>"):
        raise RebuildError(f"it contains `{code.co_name}`")
    kind = ast.GeneratorExp if code.co_name == "<genexpr>" else ast.ListComp
    function = _Comprehension()
    function.node, function.made = kind(*_Reader(code).comprehension()), made
    return function


def _set_attribute(function: ast.expr, attribute: int, value: ast.expr) -> None:
    """Give a lambda its defaults. Closures need nothing: they follow from the names used."""
    if attribute == _DEFAULTS:
        expect(ast.Lambda, function).args.defaults = expect(ast.Tuple, value).elts
    elif attribute == _KEYWORD_DEFAULTS:
        parameters = expect(ast.Lambda, function).args
        defaults = {entry.arg: entry.value for entry in keywords_of(expect(ast.Dict, value))}
        parameters.kw_defaults = [defaults.get(only.arg) for only in parameters.kwonlyargs]
