"""Expressions, in Python's order of evaluation."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast import numpy
from abreast.frontend.tracing.operators import OPERATORS
from abreast.ir.kernel.nodes import FALSE, Value
from abreast.ir.program.boundary import UNBOUND, Access, Place
from abreast.numpy import indexing
from abreast.numpy.trace import unsupported
from abreast.numpy.values import BOOL, Scalar, Tensor, as_scalar, describe, is_number, python_bool
from abreast.regions.tracing import prelude, printing
from abreast.regions.tracing.calls import Calls
from abreast.regions.tracing.values import Reference, UnionValue

FUNCTIONS = {node: op.python for node, op in OPERATORS.items()}

MAX_STEPS = 40_000
"""The most expressions traced for one region, counting each time that a loop or a helper is."""

_NAMES = {
    ast.JoinedStr: "an f-string",
    ast.Dict: "a dict",
    ast.Set: "a set",
    ast.Lambda: "a lambda",
    ast.GeneratorExp: "this use of a generator expression",
    ast.DictComp: "a dict comprehension",
    ast.SetComp: "a set comprehension",
}


class Expressions(Calls):
    steps = 0

    def value_of(self, node: ast.expr) -> Any:
        """Trace an expression, whose value then waits among what its frame has `evaluated`."""
        self.steps += 1
        if self.steps > MAX_STEPS:
            unsupported("it is too long to compile", "Split the function.")
        frame, waiting = self.frame, len(self.frame.evaluated)
        value = self._value_of(node)
        del frame.evaluated[waiting:]
        if not isinstance(node, ast.Constant):
            frame.evaluated.append((node, value))
        if self.dirty:
            self.save()
        return value

    def _value_of(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.load(name)
            case ast.NamedExpr(ast.Name(name), value):
                self.write_variable(self.variable(name), result := self.value_of(value))
                return result
            case ast.Tuple(items):
                return tuple(self._spread(items))
            case ast.List(items):
                return self._spread(items)
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.value_of(part) for part in (lower, upper, step)))
            case ast.UnaryOp(ast.Not(), operand):
                return python_bool(self, self.negated(self.condition(operand)))
            case ast.UnaryOp(op, operand):
                return self._performed(node, self.call, FUNCTIONS[type(op)], self.value_of(operand))
            case ast.BinOp(left, op, right):
                operands = self.value_of(left), self.value_of(right)
                return self._performed(node, self.call, FUNCTIONS[type(op)], *operands)
            case ast.BoolOp(op, values):
                return self._short_circuit(isinstance(op, ast.Or), values, self.value_of)
            case ast.Compare(left, comparisons, others):
                return self._chain(self.value_of(left), comparisons, others)
            case ast.IfExp(test, body, orelse):
                holds = self.condition(test)
                return self.branch(
                    holds, lambda: self.value_of(body), lambda: self.value_of(orelse)
                )
            case ast.Attribute(owner, name):
                return self._performed(node, self.attribute, self.value_of(owner), name)
            case ast.Subscript(owner, key):
                return self._performed(
                    node, self.subscript, self.value_of(owner), self.value_of(key)
                )
            case ast.Call(function, args, keywords) if all(each.arg for each in keywords):
                if (callee := self.value_of(function)) is print:
                    return printing.trace_print(self, node, self.value_of)
                given = self._spread(args)
                named = {str(each.arg): self.value_of(each.value) for each in keywords}
                return self._performed(node, self.call, callee, *given, **named)
            case ast.ListComp(item, [ast.comprehension(target, source, [], 0)]):
                return self._unrolled(item, target, prelude.items_of(self, self.value_of(source)))
            case ast.Call():
                unsupported("a call with `**` is not compiled", "Name the arguments.")
        unsupported(f"{_NAMES.get(type(node), 'this kind of expression')} is not compiled")

    def _performed(
        self, node: ast.expr, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """The operation of a node, once its operands are known. It may inline a call."""
        self.frame.calling = node
        self.line = self.frame.syntax.definition.filename, node.lineno
        return function(*args, **kwargs)

    def load(self, name: str) -> Any:
        if name in self.frame.hidden:
            return self.frame.hidden[name]
        value = self.read_variable(variable := self.variable(name))
        if value is UNBOUND and isinstance(variable, Place) and variable.access is Access.ITEM:
            value = self.inputs.part(self.inputs.builtins(self.frame.function), Access.ITEM, name)
        return self.without(value, UNBOUND)

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.value_of(node))
            elif self.is_sequence(found := self.value_of(node.value)):
                items += self.items_of(found)
            else:
                unsupported(f"{describe(found)} is spread with `*`")
        return items

    def _unrolled(self, item: ast.expr, target: ast.expr, sources: list[Any]) -> list[Any]:
        outer, path, resumable = self.frame.hidden, self.path, self.is_resumable
        if any(isinstance(part, ast.NamedExpr) for part in ast.walk(item)):
            unsupported("a comprehension assigns to a variable")
        results = []
        try:
            self.is_resumable = False
            for position, source in enumerate(sources):
                self.frame.hidden, self.path = dict(outer), (*path, item, position)
                self.hide(target, source)
                results.append(self.value_of(item))
        finally:
            self.frame.hidden, self.path, self.is_resumable = outer, path, resumable
        return results

    def hide(self, target: ast.expr, item: Any) -> None:
        """Bind a comprehension's own variables."""
        for name, value in self.unpacked(target, item):
            if not isinstance(name, ast.Name):
                unsupported("a comprehension assigns to something other than a variable")
            self.frame.hidden[name.id] = value

    def unpacked(self, target: ast.expr, value: Any) -> list[tuple[ast.expr, Any]]:
        """Each simple target in a pattern, with the value that it is to be given."""
        if not isinstance(target, ast.Tuple | ast.List):
            return [(target, value)]
        return [x for pair in self.parts(target, value) for x in self.unpacked(*pair)]

    def parts(self, target: ast.Tuple | ast.List, value: Any) -> list[tuple[ast.expr, Any]]:
        if any(isinstance(part, ast.Starred) for part in target.elts):
            unsupported("it unpacks with `*`")
        items = prelude.items_of(self, self.without(value, None), len(target.elts))
        if len(items) != len(target.elts):
            self.check(FALSE)
        return [*zip(target.elts, items, strict=True)]

    # Conditions

    def condition(self, node: ast.expr) -> Value:
        """The truth of an expression, with no need for one type for the operands of `and`."""
        return as_scalar(self, self._tested(node)).parts[0]

    def _tested(self, node: ast.expr) -> Any:
        frame, waiting = self.frame, len(self.frame.evaluated)
        if isinstance(node, ast.BoolOp):
            result = self._short_circuit(isinstance(node.op, ast.Or), node.values, self._tested)
        else:
            value = self.value_of(node)
            is_flag = isinstance(value, Scalar) and value.dtype == BOOL
            if is_flag and self.inputs.source_of(value) is not None:
                value = bool(value)  # An option, whose other branch may be one that cannot compile.
            result = python_bool(self, prelude.truth(self, value))
        frame.evaluated[waiting:] = [(node, result)]
        if self.dirty:
            self.save()
        return result

    def _short_circuit(
        self, stops_at: bool, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Any]
    ) -> Any:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first

        def rest() -> Any:
            # The rest may change the first's truth, which Python must not test again.
            frame = self.frame
            frame.evaluated = [
                (x, not stops_at if x is nodes[0] else v) for x, v in frame.evaluated
            ]
            return self._short_circuit(stops_at, nodes[1:], evaluate)

        return self._unless(stops_at, first, rest)

    def _unless(self, stops_at: bool, first: Any, rest: Callable[[], Any]) -> Any:
        holds = prelude.truth(self, first)
        return self.branch(holds if stops_at else self.negated(holds), lambda: first, rest)

    def _chain(
        self, left: Any, comparisons: Sequence[ast.cmpop], others: Sequence[ast.expr]
    ) -> Any:
        right = self.value_of(others[0])
        result = self._compared(left, comparisons[0], right)
        if len(others) == 1:
            return result
        return self._unless(False, result, lambda: self._chain(right, comparisons[1:], others[1:]))

    def _compared(self, left: Any, comparison: ast.cmpop, right: Any) -> Any:
        match comparison:
            case ast.Is():
                return self.dispatch(self._is, left, right)
            case ast.In():
                return self._contains(right, left)
            case ast.IsNot() | ast.NotIn():
                opposite = ast.Is() if isinstance(comparison, ast.IsNot) else ast.In()
                return self.call(operator.eq, self._compared(left, opposite, right), False)
        return self.call(FUNCTIONS[type(comparison)], left, right)

    def _is(self, left: Any, right: Any) -> bool:
        """`left is right`. Numbers have no identity here, and two arrays may be one."""
        if left is right and not is_number(left):
            return True
        if isinstance(left, Reference) and isinstance(right, Reference):
            return self.inputs.are_one(left, right)
        for one, other in ((left, right), (right, left)):
            is_flag = type(one) is bool and not (isinstance(other, Scalar) and other.weak)
            if is_flag or one is None or one is Ellipsis or isinstance(one, type | np.ufunc):
                if isinstance(other, Reference) and type(other.object) is type(one):
                    other = self.inputs.identified(other)
                return one is other
        unsupported(f"it asks whether {describe(left)} is {describe(right)}")

    def _contains(self, sequence: Any, item: Any) -> Any:
        if not self.is_sequence(sequence):
            unsupported(f"it searches {describe(sequence)}")
        options = [self.resolved(each) for each in (item, *self.items_of(sequence))]
        for each in options:
            if not (self.is_integer(each) or isinstance(each, str | type | np.dtype | None)):
                unsupported(f"it searches among items of which one is {describe(each)}")
        matches = (prelude.truth(self, self.call(operator.eq, options[0], x)) for x in options[1:])
        return python_bool(self, self.any(matches))

    # Subscripts

    def subscript(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, UnionValue):
            return self.dispatch(lambda each: self.subscript(each, key), self.without(owner, None))
        if isinstance(owner, Tensor):
            return indexing.getitem(self, owner, self.key(key))
        if self.is_sequence(owner):
            return self.item_of(owner, key)
        if isinstance(owner, Reference) and type(owner.object) is dict:
            return self.read_variable(self.entry_of(owner, key))
        if owner is np.s_ or owner is np.index_exp:
            return key if owner is np.s_ or isinstance(key, tuple) else (key,)
        if owner is np.mgrid or owner is np.ogrid:
            return numpy.grid(self, self.key(key), sparse=owner is np.ogrid)
        unsupported(f"it indexes {describe(owner)}", "Make it a NumPy array.")

    def key(self, key: Any) -> Any:
        key = tuple(map(self.as_integer, key)) if type(key) is tuple else self.as_integer(key)
        return self.resolved(key)
