"""Tracing expressions, in the order in which Python evaluates them."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from abreast.frontend.prelude import python_operators
from abreast.frontend.source.definition import Definition
from abreast.frontend.tracing import (
    attributes,
    deferring,
    flow,
    indexing,
    limits,
    merging,
    numbers,
    operators,
    scopes,
    sequences,
    wide,
)
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.operators import OPERATORS, python_bool
from abreast.frontend.tracing.values import (
    NONE,
    Closure,
    Frame,
    Known,
    Maybe,
    Namespace,
    Record,
    Stream,
    Unbound,
    Value,
    describe,
    python_type,
)
from abreast.frontend.tracing.views import is_record
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.span import Span

_UNSUPPORTED: dict[type[ast.AST], tuple[str, str]] = {
    ast.Dict: ("a dict", "Use a tuple or an array."),
    ast.DictComp: ("a dict", "Use a tuple or an array."),
    ast.Set: ("a set", "Use a tuple."),
    ast.SetComp: ("a set", "Use a generator expression."),
    ast.JoinedStr: ("an f-string", "Return the numbers, and format them outside."),
    ast.NamedExpr: ("`:=`", "Assign the name in a statement of its own."),
    ast.Yield: ("`yield`", "Use a generator expression."),
    ast.YieldFrom: ("`yield from`", "Use a generator expression."),
    ast.Try: ("`try`", "Test for the condition with `if`."),
    ast.With: ("`with`", "Move it out of the function."),
    ast.Match: ("`match`", "Use `if` and `elif`."),
    ast.Delete: ("`del`", "Leave it out."),
    ast.ClassDef: ("a class definition", "Move it out of the function."),
}
_READ_WHOLE = (sum, min, max)


class _Place(NamedTuple):
    """Puts back the place that errors are reported at."""

    ctx: Context
    outer: Span | None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self.ctx.span = self.outer


class Expressions:
    """The expressions of one call of one function."""

    def __init__(
        self, ctx: Context, definition: Definition, name: str, frame: Frame, library: bool
    ) -> None:
        self.ctx = ctx
        self.definition = definition
        self.name = name
        self.frame = frame
        self.library = library

    def at(self, node: ast.AST) -> _Place:
        """A context in which what is traced comes from `node`."""
        place = _Place(self.ctx, self.ctx.span)
        if self.library:
            self.ctx.work(1)
        else:
            self.ctx.span = self.definition.span(node, self.name)
            self.ctx.visit(node)
        return place

    def refuse(self, node: ast.AST) -> NoReturn:
        unknown = f"this syntax ({type(node).__name__})", "Rewrite the function without it."
        what, remedy = _UNSUPPORTED.get(type(node), unknown)
        self.ctx.unsupported(f"{what} cannot be used in a device function", remedy)

    def evaluate(self, node: ast.expr) -> Value:
        return wide.settled(self.ctx, self.operand(node))

    def operand(self, node: ast.expr) -> Value:
        """Evaluate for an operator or a variable, which can take a `Wide`."""
        with self.at(node):
            return self._evaluate(node)

    def _evaluate(self, node: ast.expr) -> Value:
        ctx, evaluate = self.ctx, self.evaluate
        match node:
            case ast.Name(name):
                return self._variable(name)
            case ast.Constant(value):
                return operators.lift(value)
            case ast.BinOp(left, op, right):
                return self.binary(op, self.operand(left), self.operand(right))
            case ast.Call():
                return self._call(node)
            case ast.Attribute(value, name):
                return ctx.usable(attributes.attribute(ctx, evaluate(value), name))
            case ast.Subscript(container, index):
                return ctx.usable(indexing.subscript(ctx, evaluate(container), evaluate(index)))
            case ast.Compare(left, comparators, rights):
                return self._chain(evaluate(left), comparators, rights)
            case ast.Tuple(items):
                return self._items(items)
            case ast.List(items):
                return self._list(self._items(items))
            case ast.UnaryOp(ast.Not(), operand):
                return python_bool(ctx.apply(ops.NOT, self.condition(operand)))
            case ast.UnaryOp(op, operand):
                return ctx.operate(OPERATORS[type(op)], evaluate(operand))
            case ast.BoolOp(op, operands):
                return self._short_circuit(op, [*map(self._later, operands)])
            case ast.IfExp():
                return self._conditional(node)
            case ast.Slice(lower, upper, step):
                return indexing.make_slice(
                    *(evaluate(n) if n else NONE for n in (lower, upper, step))
                )
            case ast.Lambda():
                return self.closure(node)
            case ast.GeneratorExp():
                return self._generator(node)
            case ast.ListComp():
                return self._comprehension(node)
        self.refuse(node)

    def condition(self, node: ast.expr) -> ir.Value:
        """The truth of an expression. The operands of `and` and `or` need no common type here."""

        def truth(operand: ast.expr) -> Value:
            return python_bool(self.condition(operand))

        with self.at(node):
            if isinstance(node, ast.BoolOp):
                operands = [functools.partial(truth, operand) for operand in node.values]
                return operators.truth(self.ctx, self._short_circuit(node.op, operands))
            return operators.truth(self.ctx, self.evaluate(node))

    def binary(self, op: ast.operator, left: Value, right: Value) -> Value:
        return wide.operate(self.ctx, OPERATORS[type(op)], left, right)

    def closure(self, node: ast.Lambda | ast.FunctionDef) -> Closure:
        args = node.args
        positional = reversed([*args.posonlyargs, *args.args])
        pairs = [*zip(positional, reversed(args.defaults), strict=False)]
        pairs += [(a, d) for a, d in zip(args.kwonlyargs, args.kw_defaults, strict=True) if d]
        defaults = {arg.arg: self.evaluate(default) for arg, default in pairs}
        return Closure(self.definition, node, self.frame, defaults, self.library)

    def assign(self, target: ast.expr, value: Value) -> None:
        ctx = self.ctx
        if not isinstance(target, ast.Name):
            value = wide.settled(ctx, value)
        with self.at(target):
            match target:
                case ast.Name(name):
                    self.bind(name, value)
                case ast.Tuple(parts) | ast.List(parts):
                    for part, item in zip(parts, self._unpack(parts, value), strict=True):
                        self.assign(part.value if isinstance(part, ast.Starred) else part, item)
                case _:
                    indexing.assign_item(ctx, *self.place(target), value)

    def place(self, target: ast.expr) -> tuple[Value, Value]:
        """The container that a target writes to, and the index or field."""
        match target:
            case ast.Subscript(container, index):
                return self.evaluate(container), self.evaluate(index)
            case ast.Attribute(owner, name) if is_record(record := self.evaluate(owner)):
                return record, Known(name)
        cause = "a device function cannot write to an attribute"
        self.ctx.unsupported(cause, "Return the new value instead.")

    def bind(self, name: str, value: Value) -> None:
        if not self.library and _holds_iterator(value):
            self.ctx.unsupported(
                f"`{name}` cannot hold a {describe(value)}: a device function has no memory for it",
                "Write it directly in the loop or the call that uses it.",
            )
        self.frame.variables[name] = value

    def inside(self, comprehension: scopes.Comprehension) -> Expressions:
        frame = Frame(self.frame, scopes.local_names(comprehension))
        return Expressions(self.ctx, self.definition, self.name, frame, self.library)

    def _later(self, node: ast.expr) -> Callable[[], Value]:
        return functools.partial(self.evaluate, node)

    def _variable(self, name: str) -> Value:
        value = self.frame.lookup(name)
        if isinstance(value, Maybe | Unbound):
            message = f"`{name}` is read before any value has been assigned to it"
            if isinstance(value, Unbound):
                self.ctx.fail(UnboundLocalError, message)
            self.ctx.require(value.assigned, UnboundLocalError, message)
            value = value.value
        return self.ctx.usable(value)

    def _conditional(self, node: ast.expr) -> Value:
        cases = []
        while isinstance(node, ast.IfExp):
            cases.append((functools.partial(self.condition, node.test), self._later(node.body)))
            node = node.orelse
        return merging.checked(self.ctx, flow.first(self.ctx, cases, self._later(node)))

    def _short_circuit(self, op: ast.boolop, operands: Sequence[Callable[[], Value]]) -> Value:
        ctx, (*early, last) = self.ctx, operands

        def choose(value: Value, stop: Callable[[], Value], go_on: Callable[[], Value]) -> Value:
            arms = (go_on, stop) if isinstance(op, ast.And) else (stop, go_on)
            return flow.branch(ctx, operators.truth(ctx, value), *arms)

        def nested(position: int) -> Value:
            if position == len(early):
                return last()
            value = early[position]()
            return choose(value, lambda: value, lambda: nested(position + 1))

        def flat(join: flow.Join) -> Value:
            for operand in early:
                choose(value := operand(), functools.partial(join.leave, value), tuple)
            return last()

        is_long = len(early) > flow.MAX_NESTED_CASES
        return merging.checked(ctx, flow.scope(ctx, flat) if is_long else nested(0))

    def _chain(
        self, left: Value, comparators: Sequence[ast.cmpop], rights: Sequence[ast.expr]
    ) -> Value:
        operands = [left]

        def compare(position: int) -> Value:
            operands.append(self.evaluate(rights[position]))
            return self._compare(comparators[position], *operands[-2:])

        if len(rights) == 1:
            return compare(0)
        links = [functools.partial(compare, position) for position in range(len(rights))]
        return self._short_circuit(ast.And(), links)

    def _compare(self, op: ast.cmpop, left: Value, right: Value) -> Value:
        ctx = self.ctx
        match op:
            case ast.Is() | ast.IsNot():
                result: Value = Known(_identical(ctx, left, right))
            case ast.In() | ast.NotIn():
                result = ctx.run(python_operators.contains, right, left)
            case _:
                return ctx.operate(OPERATORS[type(op)], left, right)
        holds = operators.truth(ctx, result)
        return python_bool(holds if isinstance(op, ast.Is | ast.In) else ctx.apply(ops.NOT, holds))

    def _items(self, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
        items: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += sequences.all_items(self.ctx, self.evaluate(node.value))
            else:
                items.append(self.evaluate(node))
        if not self.library:
            self.ctx.limit_items(limits.count_items(items))
        return tuple(items)

    def _unpack(self, targets: Sequence[ast.expr], value: Value) -> Sequence[Value]:
        star = next((i for i, t in enumerate(targets) if isinstance(t, ast.Starred)), None)
        if star is None:
            return sequences.unpack(self.ctx, value, len(targets))
        items = sequences.all_items(self.ctx, value)
        end = len(items) - (len(targets) - star - 1)
        if end < star:
            self.ctx.fail(ValueError, "not enough values to unpack")
        return [*items[:star], self._list(items[star:end]), *items[end:]]

    def _call(self, node: ast.Call) -> Value:
        function = self.evaluate(node.func)
        match function, node.args:
            case Known(known), [ast.ListComp() as items] if any(known is f for f in _READ_WHOLE):
                return self.ctx.call(function, [self._generator(items)], self._keywords(node))
            case Known(known), [ast.Starred(rows)] if known is zip and not node.keywords:
                return sequences.transposed(self.ctx, self.evaluate(rows))
        return self.ctx.call(function, *self.arguments(node))

    def arguments(self, node: ast.Call) -> tuple[Sequence[Value], dict[str, Value]]:
        return self._items(node.args), self._keywords(node)

    def _keywords(self, node: ast.Call) -> dict[str, Value]:
        kwargs: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            given = {keyword.arg: value} if keyword.arg else attributes.keywords(self.ctx, value)
            if not kwargs.keys().isdisjoint(given):
                self.ctx.mistyped("a keyword is given twice")
            kwargs |= given
        return kwargs

    def _list(self, items: tuple[Value, ...]) -> Value:
        """A list of items. abreast's own code makes no difference between lists and tuples."""
        return items if self.library else Record(list, items)

    def _comprehension(self, node: ast.ListComp) -> Value:
        stream = self._generator(node)
        if (known := stream.items()) is not None:
            return self._list(known)
        return deferring.comprehension(self.ctx, stream)

    def _generator(self, node: ast.GeneratorExp | ast.ListComp) -> Stream:
        """A comprehension's stream. As in Python, only the first iterable is evaluated at once."""
        ctx, clauses = self.ctx, node.generators
        first, inner = self.evaluate(clauses[0].iter), self.inside(node)

        def fold(state: Value, step: sequences.Step, depth: int = 0) -> Value:
            if depth == len(clauses):
                return step(inner.evaluate(node.elt), state)
            clause = clauses[depth]

            def passing(tests: Sequence[ast.expr], state: Value) -> Value:
                if not tests:
                    return fold(state, step, depth + 1)
                passes = inner.condition(tests[0])
                return flow.branch(ctx, passes, lambda: passing(tests[1:], state), lambda: state)

            def visit(item: Value, state: Value) -> Value:
                inner.assign(clause.target, item)
                return passing(clause.ifs, state)

            iterable = inner.evaluate(clause.iter) if depth else first
            with self.at(clause.iter):
                return sequences.fold(ctx, iterable, state, visit)

        def items() -> tuple[Value, ...] | None:
            given = None if clauses[0].ifs or clauses[1:] else sequences.fixed_items(ctx, first)
            return None if given is None else tuple(map(element, given))

        def element(item: Value) -> Value:
            inner.assign(clauses[0].target, item)
            return inner.evaluate(node.elt)

        is_list = isinstance(node, ast.ListComp) and not (clauses[0].ifs or clauses[1:])
        return Stream(fold, items, first if is_list and not isinstance(first, Stream) else None)


def _holds_iterator(value: Value) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_iterator, value))
    return sequences.is_iterator(value)


def _identical(ctx: Context, left: Value, right: Value) -> bool:
    if isinstance(left, Known) and isinstance(right, Known):
        return left.value is right.value
    for known, other in ((left, right), (right, left)):
        is_object = isinstance(known, Known) and not numbers.is_literal(known)
        if is_object and (python_type(known) is type(None) or not isinstance(other, Namespace)):
            return False
    ctx.unsupported("`is` cannot compare values that are computed on a device", "Use `==`.")
