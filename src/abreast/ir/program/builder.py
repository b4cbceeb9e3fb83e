"""Writing the program IR in the order in which it runs, folding and sharing on the way.

Lengths are compared by identity all through the compiler, so two that must be equal have to come
out as one value. Hence the affine forms, the ranges and the value numbering here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.errors import InternalError
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.analyses.facts import Facts
from abreast.ir.kernel.analyses.intervals import Interval
from abreast.ir.kernel.nodes import FALSE, ONE, TRUE, ZERO, Apply, Const, Value, Var, folded
from abreast.ir.kernel.passes.algebra import RULES, Term
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import Affine, AffineForms
from abreast.ir.program.boundary import SMALL, Array, DType
from abreast.ir.types import BOOL, BY_DTYPE, I64, Type

Integer = Value | int


class Leave(Exception):
    """Ends the block being written here and now, so that nothing unreachable is ever written."""

    def __init__(self, exit: ir.Jump | None) -> None:
        self.exit = exit


class Mark(NamedTuple):
    """A point in the block being written."""

    statements: int
    known: int
    facts: tuple[int, int]


class _OpenFormula(NamedTuple):
    outside: list[ir.Statement]
    inside: set[ir.Name | Const]
    """The names that depend on the formula's indices or on memory."""


def integer(value: Integer) -> Value:
    return Const(value, I64) if isinstance(value, int) else value


def part_types(dtype: DType) -> tuple[Type, ...]:
    if dtype.kind == "c":
        return (BY_DTYPE[np.dtype(f"f{dtype.itemsize // 2}")],) * 2
    return (BY_DTYPE[dtype],)


class Builder:
    def __init__(self, forms: AffineForms | None = None) -> None:
        self.statements: list[ir.Statement] = []
        self.facts = Facts()
        self.forms = forms or AffineForms()
        self.line: ir.Line | None = None
        self.known: dict[Hashable, Any] = {}
        """What has been computed or checked, and is still visible."""
        self._formula: _OpenFormula | None = None

    # Blocks

    def emit(self, statement: ir.Statement) -> None:
        if self._formula:
            if isinstance(statement, Apply) and self._formula.inside.isdisjoint(statement.args):
                self._formula.outside.append(statement)
                return
            self.varies(*ir.defined(statement))
        self.statements.append(statement)

    def varies(self, *names: ir.Name) -> None:
        """Keep what is computed from these inside the formula that is being written, if any."""
        if self._formula:
            self._formula.inside.update(names)

    @property
    def in_formula(self) -> bool:
        return self._formula is not None

    def mark(self) -> Mark:
        return Mark(len(self.statements), len(self.known), self.facts.mark())

    def take(self, since: Mark) -> tuple[ir.Statement, ...]:
        """Remove the latest statements, and forget what they showed."""
        taken = tuple(self.statements[since.statements :])
        del self.statements[since.statements :]
        while len(self.known) > since.known:
            self.known.popitem()
        self.facts.forget(since.facts)
        return taken

    def block(
        self, write: Callable[[], ir.Jump | None], given: tuple[Value, bool] | None = None
    ) -> ir.Block:
        """Collect what `write` emits into a block, in which a condition is known to hold or not."""
        outer, self.statements = self.statements, []
        mark = self.mark()
        try:
            if given:
                self.facts.learn(*given)
            exit = write()
        except Leave as leave:
            exit = leave.exit
        finally:
            statements, self.statements = self.take(mark), outer
        return ir.Block(statements, exit)

    def choose(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> tuple[Value, ...]:
        """The values of one function or the other. Only that one's statements run."""
        if isinstance(condition := self.settled(condition), Const):
            return tuple(then() if condition.value else otherwise())
        done = ir.Label()

        def arm(write: Callable[[], Sequence[Value]]) -> ir.Jump:
            values = tuple(write())
            done.params = tuple(Var(value.type) for value in values)
            return ir.Jump(done, values)

        first = self.block(lambda: arm(then), (condition, True))
        self.emit(ir.If(condition, first, self.block(lambda: arm(otherwise)), done))
        return tuple(param for param in done.params if isinstance(param, Var))

    def when(self, condition: Value, then: Callable[[], object]) -> None:
        """Emit statements that run only if a condition holds."""
        self.choose(condition, lambda: (then(), ())[1], tuple)

    def repeat(
        self, count: Value, initial: Sequence[Value], step: Callable[..., Sequence[Value]]
    ) -> tuple[Value, ...]:
        """The state after `state = step(counter, *state)` has been done `count` times."""
        counter, state = self.counter(count), tuple(Var(value.type) for value in initial)
        self.varies(counter, *state)
        head = ir.Label(state)
        body = self.block(lambda: ir.Jump(head, tuple(step(counter, *state))))
        self.emit(ir.For(count, counter, tuple(initial), head, body))
        return state

    def for_each(self, count: Value, write: Callable[[Var], object]) -> None:
        """Emit a loop that carries nothing."""
        self.repeat(count, (), lambda counter: (write(counter), ())[1])

    def formula(
        self,
        shape: Sequence[Value],
        element: Callable[[tuple[Var, ...]], Iterable[Value]],
        lines: frozenset[ir.Line] = frozenset(),
    ) -> ir.Formula:
        """Write a formula, with the arithmetic that is the same for all elements before it."""
        assert not self._formula, "formulas do not nest"
        indices, values = tuple(map(self.counter, shape)), list[Value]()
        self._formula = _OpenFormula(self.statements, set(indices))
        try:
            body = self.block(lambda: values.extend(element(indices)))
        finally:
            self._formula = None
        lines = lines or frozenset([self.line] if self.line else [])
        return ir.Formula(tuple(shape), indices, body.statements, tuple(values), lines)

    # Scalars

    def apply(self, op: ops.Op, *args: Value, type: Type | None = None) -> Value:
        """Emit an op, unless its value is already at hand. Conversions need `type`."""
        if op.typing:
            type = op.typing([arg.type for arg in args])
        if type is None:
            raise InternalError(f"{op} of {[arg.type for arg in args]} has no type")
        args = tuple(map(self.settled, args))
        if op.commutative and isinstance(args[0], Const):
            args = args[::-1]
        if simpler := self._simplified(op, args, type):
            return simpler
        expression = op, args, type
        form = self.forms.of_expression(expression)
        interval = None if type.is_float else self.facts.predict(expression)
        if form and interval and (bounds := self.bounds(form)).fits(I64):
            interval = interval.intersection(bounds)
        if interval and interval.low == interval.high:
            return Const(bool(interval.low) if type is BOOL else interval.low, type)
        if form and not form.constant and [*form.terms.values()] == [1]:
            return next(iter(form.terms))
        if (key := form.key if form else expression) not in self.known:
            self.known[key] = result = Var(type)
            self.facts.definitions[result] = expression
            self.forms.define(result, form)
            if interval:
                self.facts.bound(result, interval)
            self.emit(Apply(result, op, args))
        found: Var = self.known[key]
        return found

    def _simplified(self, op: ops.Op, args: tuple[Value, ...], type: Type) -> Value | None:
        if constant := folded(op, args, type):
            return constant
        for rule in RULES.get(op, ()):
            better = rule(args, type, self.facts)
            if isinstance(better, Term):
                return self.apply(better.op, *better.args, type=type)
            if better is not None:
                return better
        if op in _ORDERINGS and args[0].type is I64:
            low, high = self.bounds(self.forms(args[0]).minus(self.forms(args[1])))
            is_exact = all(self.bounds(self.forms(arg)).fits(I64) for arg in args)
            if is_exact and (answer := _ORDERINGS[op](low, high)) is not None:
                return TRUE if answer else FALSE
        return None

    def settled(self, value: Value) -> Value:
        """A constant for a condition whose answer is known here."""
        if value.type is BOOL and len(answers := {*self.facts.interval(value)}) == 1:
            return TRUE if answers.pop() else FALSE
        return value

    def bounds(self, form: Affine) -> Interval:
        """The range of an affine form, in unbounded integers."""
        low = high = form.constant
        for value, factor in form.terms.items():
            ends = [factor * end for end in self.facts.interval(value)]
            low, high = low + min(ends), high + max(ends)
        return Interval(low, high)

    def evaluate(self, function: kernel.Function, args: Sequence[Value]) -> tuple[Value, ...]:
        """Call a function of the kernel IR. One with no control flow is copied in."""
        body = function.body
        if body.exit and all(isinstance(each, Apply | kernel.Check) for each in body.statements):
            values: dict[object, Value] = dict(zip(function.params, args, strict=True))
            for each in body.statements:
                operands = [values.get(x, x) for x in kernel.operands(each)]
                if isinstance(each, Apply):
                    values[each.result] = self.apply(each.op, *operands, type=each.result.type)
                else:
                    self.check(operands[0])
            return tuple(values.get(x, x) for x in body.exit.values)
        if (key := (function, tuple(args))) not in self.known:
            self.known[key] = tuple(Var(param.type) for param in function.done.params)
            self.emit(ir.Evaluate(self.known[key], function, tuple(args)))
        results: tuple[Value, ...] = self.known[key]
        return results

    def check(self, condition: Value) -> None:
        if (condition := self.settled(condition)) != TRUE:
            self.emit(ir.Check(condition))
            self.facts.learn(condition, True)
        if condition == FALSE:
            raise Leave(None)

    # Integers of 64 bits, which are known not to overflow

    def size(self) -> Var:
        self.facts.bound(size := Var(I64), Interval(0, SMALL))
        return size

    def counter(self, count: Value) -> Var:
        self.facts.bound(counter := Var(I64), Interval(0, max(self.high(count) - 1, 1)))
        return counter

    def low(self, value: Value) -> int:
        return self.facts.interval(value).low

    def high(self, value: Value) -> int:
        return self.facts.interval(value).high

    def add(self, *terms: Integer) -> Value:
        return self._folded(ops.ADD, map(integer, terms), ZERO)

    def subtract(self, a: Integer, b: Integer) -> Value:
        return self.apply(ops.SUBTRACT, integer(a), integer(b))

    def multiply(self, *factors: Integer) -> Value:
        return self._folded(ops.MULTIPLY, map(integer, factors), ONE)

    def count(self, shape: Iterable[Value]) -> Value:
        """How many elements there are in a shape that an array could have."""
        self.facts.narrow(count := self.multiply(*shape), Interval(0, SMALL))
        return count

    def divide_up(self, a: Integer, b: Integer) -> Value:
        """a / b rounded up, for a dividend that is not negative and a positive divisor."""
        return self.apply(ops.QUOTIENT, self.add(a, b, -1), integer(b))

    def less(self, a: Integer, b: Integer) -> Value:
        return self.apply(ops.LESS, integer(a), integer(b))

    def at_most(self, a: Integer, b: Integer) -> Value:
        return self.apply(ops.LESS_EQUAL, integer(a), integer(b))

    def equal(self, a: Integer, b: Integer) -> Value:
        return self.apply(ops.EQUAL, integer(a), integer(b))

    def select(self, condition: Value, a: Integer, b: Integer) -> Value:
        return self.apply(ops.SELECT, condition, integer(a), integer(b))

    def minimum(self, a: Integer, b: Integer) -> Value:
        return self.select(self.at_most(a, b), a, b)

    def maximum(self, a: Integer, b: Integer) -> Value:
        return self.select(self.at_most(b, a), a, b)

    def negated(self, condition: Value) -> Value:
        return self.apply(ops.NOT, condition)

    def all(self, conditions: Iterable[Value]) -> Value:
        return self._folded(ops.AND, conditions, TRUE)

    def any(self, conditions: Iterable[Value]) -> Value:
        return self._folded(ops.OR, conditions, FALSE)

    def _folded(self, op: ops.Op, values: Iterable[Value], neutral: Value) -> Value:
        return functools.reduce(functools.partial(self.apply, op), values, neutral)

    def sum_of(self, form: Affine) -> Value:
        return self.add(*(self.multiply(x, n) for x, n in form.terms.items()), form.constant)

    def index(self, value: Value, extent: Value) -> Value:
        """A position that is in range, from one that may count from the end or be out of it."""
        if self.high(value) < 0:
            value = self.add(value, extent)
            self.check(self.at_most(0, value))
            return value
        if self.low(value) >= 0 and self.less(value, extent) == TRUE:
            return value
        if (key := (ir.Index, value, extent)) not in self.known:
            self.known[key] = result = self.counter(extent)
            self.emit(ir.Index(result, value, extent))
            if self.low(value) >= 0:
                self.known[key] = value
                self.facts.narrow(value, self.facts.interval(result))
        position: Value = self.known[key]
        return position

    # Arrays

    def array(self, dtype: DType, shape: Sequence[Value], order: Sequence[int]) -> Array:
        """The description of a contiguous array, which a statement has yet to define."""
        strides, stride = [*shape], integer(1)
        for axis in reversed(order):
            strides[axis], stride = stride, self.multiply(stride, shape[axis])
        return Array(dtype, tuple(shape), tuple(strides), tuple(order), contiguous=True)

    def read(self, array: Array, indices: Sequence[Value]) -> tuple[Value, ...]:
        if (key := (array, tuple(indices))) in self.known:
            results: tuple[Var, ...] = self.known[key]
            return results
        results = tuple(map(Var, part_types(array.dtype)))
        self.emit(ir.Read(results, array, tuple(indices), self.line))
        if self._formula:
            self.known[key] = results
        return results


_ORDERINGS: dict[ops.Op, Callable[[int, int], bool | None]] = {
    ops.LESS: lambda low, high: True if high < 0 else False if low >= 0 else None,
    ops.LESS_EQUAL: lambda low, high: True if high <= 0 else False if low > 0 else None,
    ops.EQUAL: lambda low, high: low == 0 if low == high or not low <= 0 <= high else None,
    ops.NOT_EQUAL: lambda low, high: low != 0 if low == high or not low <= 0 <= high else None,
}
"""The answer to a comparison, if the bounds of the difference between its sides decide it."""
