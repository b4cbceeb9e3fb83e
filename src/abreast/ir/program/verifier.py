"""Checks that a program is well formed, which tests do after every pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from abreast.errors import InternalError
from abreast.ir.kernel.nodes import Apply, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array, Object
from abreast.ir.program.builder import part_types
from abreast.ir.program.printer import show
from abreast.ir.types import BOOL, I64, Type

_IN_FORMULAS = Apply | ir.Evaluate | ir.Read | ir.If | ir.For
_OF_PYTHON = ir.Checkpoint | ir.Call | ir.Foreign | ir.Return | ir.Parallel


def verify(program: ir.Program) -> None:
    try:
        _Verifier().block(program.body, set(ir.names_in(program.inputs)), set(), False)
    except _Malformed as problem:
        raise InternalError(f"the program is malformed: {problem}\n{show(program)}") from None


class _Malformed(Exception):
    pass


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise _Malformed(problem)


def _types(values: Iterable[Value]) -> list[Type]:
    return [value.type for value in values]


def _element(array: Array) -> list[Type]:
    return [*[I64] * len(array.shape), *part_types(array.dtype)]


class _Verifier:
    def __init__(self) -> None:
        self._defined: set[ir.Name] = set()

    def _define(self, names: Sequence[ir.Name], visible: set[ir.Name]) -> None:
        _require(self._defined.isdisjoint(names), "a name is defined twice")
        self._defined.update(names)
        visible.update(names)
        _require(visible.issuperset(ir.names_in(tuple(names))), "an array's shape is not visible")

    def block(
        self, block: ir.Block, outer: set[ir.Name], labels: set[ir.Label], is_saved: bool
    ) -> None:
        visible = set(outer)
        for statement in block.statements:
            name = type(statement).__name__
            _require(visible >= ir.used(statement), f"{name} uses a name that is not visible")
            _require(is_saved or not ir.can_fail(statement), f"{name} has no checkpoint")
            is_saved = is_saved or isinstance(statement, ir.Checkpoint)
            self._statement(statement, visible, labels, is_saved)
        if block.exit:
            _require(block.exit.target in labels, "a jump goes to a label that is not open")
            passed = ir.names_in(block.exit.values)
            _require(visible.issuperset(passed), "a jump passes what is not visible")
            _passes(block.exit.values, block.exit.target)

    def _statement(
        self, statement: ir.Statement, visible: set[ir.Name], labels: set[ir.Label], is_saved: bool
    ) -> None:
        if isinstance(statement, ir.Loop | ir.For):
            _passes(statement.initial, statement.head)
            counter = [statement.counter] if isinstance(statement, ir.For) else []
            self._define([*statement.head.params, *counter], inside := set(visible))
            self.block(statement.body, inside, labels | {statement.head}, is_saved)
            visible.update(ir.defined(statement))
            return
        if isinstance(statement, ir.Parallel):
            self._define([statement.block], inside := set(visible))
            self.block(statement.body, inside, {statement.done}, is_saved=True)
            steps = [*ir.walk(statement.body.statements)]
            _require(not any(isinstance(x, _OF_PYTHON) for x in steps), "a worker needs Python")
        elif isinstance(statement, ir.If | ir.Scope):
            for block in ir.blocks(statement):
                self.block(block, visible, labels | {statement.done}, is_saved)
        elif isinstance(statement, ir.Nest):
            formula = statement.formula
            steps = [*ir.walk(formula.statements)]
            is_total = all(isinstance(x, _IN_FORMULAS) and not ir.can_fail(x) for x in steps)
            _require(is_total, "a formula may fail")
            inside = visible | {*formula.indices}
            _Verifier().block(ir.Block(formula.statements, None), inside, set(), False)
        _require(_is_typed(statement), f"{type(statement).__name__} has the wrong types")
        self._define(ir.defined(statement), visible)


def _passes(values: Sequence[ir.Operand], label: ir.Label) -> None:
    _require(len(values) == len(label.params), "a jump has the wrong number of values")
    for value, param in zip(values, label.params, strict=True):
        if isinstance(param, Array):
            fits = value is None or (
                isinstance(value, Array) and _element(value) == _element(param)
            )
        elif isinstance(param, Object):
            fits = isinstance(value, Object | None)
        else:
            fits = isinstance(value, Value) and value.type is param.type
        _require(fits, "a jump has a value of the wrong type")


def _is_typed(statement: ir.Statement) -> bool:
    match statement:
        case Apply(result, op, args):
            allowed = all(arg.type in types for arg, types in zip(args, op.operands, strict=True))
            return allowed and (not op.typing or op.typing(_types(args)) is result.type)
        case ir.Check(condition) | ir.If(condition):
            return condition.type is BOOL
        case ir.Read(values, array, indices) | ir.Write(array, indices, values):
            return _types((*indices, *values)) == _element(array)
        case ir.Assign(array, formula) | ir.Scatter(array, formula):
            return _types(formula.values) == _element(array)
        case ir.Map(results, formula):
            return _types(formula.values) == [x for each in results for x in part_types(each.dtype)]
        case ir.Fold(results, formula, monoids):
            neutral = [value for monoid in monoids for value in monoid.neutral]
            return _types(formula.values) == _types(results) == _types(neutral)
        case ir.Reduce(_, formula, monoid):
            return _types(formula.values) == _types(monoid.neutral)
    return True
