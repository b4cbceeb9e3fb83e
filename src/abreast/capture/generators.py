"""A generator object that has not started, as functions of a position in each of its `for`s."""

from __future__ import annotations

import array
import ast
import functools
import inspect
import types
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from abreast.capture import flow, numbers, scopes, sequences
from abreast.capture.expressions import Expressions
from abreast.capture.operators import python_bool
from abreast.capture.reflection import Reflector, free_reads
from abreast.capture.source import Definition, definition_of
from abreast.capture.specs import CallSpec, FunctionTracer, Named, Spec, declare_frame
from abreast.capture.tables import as_table
from abreast.capture.values import DType, Known, Native, Series, Value, python_number, tuple_like
from abreast.errors import UnsupportedError

Rewinders = Mapping[type, Callable[[Any], object]]
"""For each kind of iterator, a way to get the sequence of its remaining items."""


class Goal(NamedTuple):
    """What to compute: the element, or one clause's length, or whether its `if`s pass."""

    what: Literal["element", "length", "test"]
    clause: int = -1
    dtype: DType | None = None


class ComprehensionSpec(NamedTuple):
    definition: Definition
    captured: Named
    sources: tuple[Spec | None, ...]
    """Each clause's iterable, or None if it depends on an earlier clause."""
    goal: Goal

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        node, goal = self.definition.node, self.goal
        assert isinstance(node, ast.GeneratorExp)
        tracer.span = self.definition.span(node)
        frame = declare_frame(tracer, self.captured)
        scope = Expressions(tracer, self.definition, "<genexpr>", frame, library=False).inside(node)
        sources = [None if source is None else source.declare(tracer) for source in self.sources]

        def series(clause: int) -> Series:
            iterable, source = node.generators[clause].iter, sources[clause]
            with scope.at(iterable):
                given = scope.evaluate(iterable) if source is None else tracer.usable(source)
                return sequences.as_series(tracer, given)

        def passes(tests: Sequence[ast.expr]) -> Value:
            if not tests:
                return Known(True)
            first = scope.condition(tests[0])
            return flow.branch(tracer, first, lambda: passes(tests[1:]), lambda: python_bool(first))

        def converted(value: Value) -> Value:
            if isinstance(value, tuple):
                return tuple_like(value, map(converted, value))
            return value if goal.dtype is None else numbers.convert(tracer, value, goal.dtype)

        def call(positions: Sequence[Value], _: Mapping[str, Value]) -> Value:
            for clause, position in enumerate(positions):
                item = series(clause).item(numbers.number(tracer, position).value)
                scope.assign(node.generators[clause].target, item)
            if goal.what == "length":
                return python_number(series(goal.clause).length)
            if goal.what == "test":
                return passes(node.generators[goal.clause].ifs)
            with scope.at(node.elt):
                return converted(scope.evaluate(node.elt))

        return Native(call)


class OpenGenerator:
    def __init__(self, generator: types.GeneratorType[Any, Any, Any], rewinders: Rewinders) -> None:
        frame, code = generator.gi_frame, generator.gi_code
        if (
            code.co_name != "<genexpr>"
            or inspect.getgeneratorstate(generator) != inspect.GEN_CREATED
        ):
            raise UnsupportedError(
                "only a generator expression that has not been started can be compiled",
                remedy="Write it in the call: `fromiter(f(x) for x in xs)`.",
            )
        assert frame is not None
        self._definition, self._rewinders = definition_of(code), rewinders
        self.reflector = Reflector()
        variables = dict(frame.f_locals)
        reads, visible = (
            free_reads(self._definition),
            ChainMap(variables, frame.f_globals, frame.f_builtins),
        )
        self._captured = self.reflector.named(reads, visible.__getitem__)
        clauses = _clauses(self._definition)
        self.filtered = [bool(clause.ifs) for clause in clauses]
        self.lengths: list[int | None] = []
        """Of each clause, or None if that depends on an earlier one."""
        self._sources: list[Spec | None] = []
        self._add(variables[".0"])
        for iterable in _independent(self._definition):
            # Python evaluates this again for every outer item, to the same end. Once will do.
            self._add(iterable and eval(iterable, {n: visible[n] for n in reads if n in visible}))

    def spec(self, goal: Goal) -> Spec:
        return ComprehensionSpec(self._definition, self._captured, tuple(self._sources), goal)

    def _add(self, iterable: object) -> None:
        source, length = (None, None) if iterable is None else self._source(iterable)
        self._sources.append(source)
        self.lengths.append(length)

    def _source(self, iterable: Any) -> tuple[Spec, int]:
        """The spec of a sequence with the same items, and its length."""
        kind = type(iterable)
        if kind in self._rewinders:
            return self._source(self._rewinders[kind](iterable))
        if isinstance(iterable, list | tuple):
            table = as_table(iterable)
            if (
                table is None
                and len({type(item) for item in iterable}) == 1
                and isinstance(iterable[0], tuple)
            ):
                return self._source(zip(*zip(*iterable, strict=True), strict=True))
            return self.reflector.array(*table) if table else self.reflector.spec(iterable), len(
                iterable
            )
        if hasattr(iterable, "__len__") and hasattr(iterable, "__getitem__") and kind is not dict:
            return self.reflector.spec(iterable), len(iterable)
        return self._iterator(iterable)

    def _iterator(self, iterator: Any) -> tuple[Spec, int]:
        """Builtin iterators tell `pickle` what they run over and how far they have got."""
        transparent = type(iterator) in _TRANSPARENT
        recipe: Any = iterator.__reduce__() if transparent else (None, ())
        maker, args, *state = recipe
        if maker is iter:
            (sequence,) = args
            return self._source(sequence[state[0] :] if state and state[0] else sequence)
        if maker is reversed and state and state[0] == len(args[0]) - 1:
            inner, length = self._source(args[0])
            return CallSpec(reversed, (inner,)), length
        if maker is enumerate:
            inner, length = self._source(args[0])
            return CallSpec(enumerate, (inner, self.reflector.spec(args[1]))), length
        if maker is zip and args and len(set(map(id, args))) == len(args):
            columns, lengths = zip(*map(self._source, args), strict=True)
            if state and len(set(lengths)) > 1:
                raise ValueError("zip() arguments have different lengths")
            return CallSpec(zip, columns), min(lengths)
        return self._source(list(iterator))


_SEQUENCES: tuple[Any, ...] = (range(0), [], (), b"", bytearray(), array.array("b"), np.empty(0))
_TRANSPARENT = {type(iter(sequence)) for sequence in _SEQUENCES}
_TRANSPARENT |= {zip, enumerate, reversed, type(reversed([]))}


def _clauses(definition: Definition) -> list[ast.comprehension]:
    assert isinstance(definition.node, ast.GeneratorExp)
    return definition.node.generators


@functools.lru_cache(maxsize=1024)
def _independent(definition: Definition) -> list[types.CodeType | None]:
    """For each clause after the first, the code of its iterable if that needs no earlier clause."""
    assert isinstance(definition.node, ast.GeneratorExp)
    bound = scopes.local_names(definition.node)
    return [
        None
        if scopes.names_read(clause.iter) & bound
        else _compiled(clause.iter, definition.filename)
        for clause in _clauses(definition)[1:]
    ]


def _compiled(expression: ast.expr, filename: str) -> types.CodeType:
    return compile(ast.fix_missing_locations(ast.Expression(expression)), filename, "eval")
