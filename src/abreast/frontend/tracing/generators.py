"""A generator object that has not started, as functions of a position in each of its `for`s."""

from __future__ import annotations

import array
import ast
import functools
import inspect
import types
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from abreast.errors import UnsupportedError
from abreast.frontend.source.definition import Definition
from abreast.frontend.source.lookup import definition_of
from abreast.frontend.tracing import flow, numbers, scopes, sequences, views
from abreast.frontend.tracing.context import Traps
from abreast.frontend.tracing.expressions import Expressions
from abreast.frontend.tracing.operators import python_bool
from abreast.frontend.tracing.reflection import Reflector, free_reads
from abreast.frontend.tracing.specs import (
    CallSpec,
    FunctionTracer,
    IndexSpec,
    Named,
    Spec,
    TrappedSpec,
    declare_frame,
)
from abreast.frontend.tracing.tracing import Traced, trace_call
from abreast.frontend.tracing.values import (
    DType,
    Known,
    Native,
    Series,
    Value,
    python_number,
    tuple_like,
)

Rewinders = Mapping[type, Callable[[Any], object]]
"""For each kind of iterator, a way to get the sequence of its remaining items."""


class Encoder(Protocol):
    """Evaluates a comprehension's element, as it is to be stored. It is part of a kernel's key."""

    def encode(self, scope: Expressions, element: ast.expr) -> Value: ...

    def __hash__(self) -> int: ...


class Converted(NamedTuple):
    dtype: DType | None = None

    def encode(self, scope: Expressions, element: ast.expr) -> Value:
        def converted(value: Value) -> Value:
            if self.dtype is None:
                return value
            if isinstance(value, tuple) and not self.dtype.names:
                return tuple_like(value, map(converted, value))
            return views.convert(scope.ctx, value, self.dtype)

        return converted(scope.evaluate(element))


class Goal(NamedTuple):
    """What to compute: the element, or one clause's length, or whether its `if`s pass.

    A "trial" is a test that also computes the element that passes, for the sake of its errors.
    """

    what: Literal["element", "length", "test", "trial"]
    clause: int = -1
    encoder: Encoder = Converted()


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
                if goal.what == "trial":
                    goal.encoder.encode(scope, node.elt)
                return Known(True)
            first = scope.condition(tests[0])
            return flow.branch(tracer, first, lambda: passes(tests[1:]), lambda: python_bool(first))

        def call(positions: Sequence[Value], _: Mapping[str, Value]) -> Value:
            for clause, position in enumerate(positions):
                item = series(clause).item(numbers.number(tracer, position).value)
                scope.assign(node.generators[clause].target, item)
            if goal.what == "length":
                return python_number(series(goal.clause).length)
            if goal.what != "element":
                result = passes(traced := node.generators[goal.clause].ifs)
            else:
                with scope.at(node.elt):
                    result, traced = goal.encoder.encode(scope, node.elt), [node.elt]
            tracer.passed(ast.Tuple(traced))
            return result

        return Native(call)


class Comprehension:
    """A generator expression, with what it reads from outside and what its clauses run over."""

    tracer = FunctionTracer
    traps: Traps = ()

    def __init__(self, definition: Definition, reflector: Reflector, captured: Named) -> None:
        self.definition, self.reflector, self.captured = definition, reflector, captured
        self.filtered = [bool(clause.ifs) for clause in clauses_of(definition)]
        self.lengths: list[int | None] = []
        """The length of each clause, or None if the device has to find it."""
        self.sources: list[Spec | None] = []

    def trace(self, goal: Goal, positions: int) -> Traced:
        spec: Spec = ComprehensionSpec(self.definition, self.captured, tuple(self.sources), goal)
        spec = TrappedSpec(spec, self.traps) if self.traps else spec
        indices = (IndexSpec(),) * positions
        return trace_call(spec, indices, (), self.tracer, values=self.reflector.arguments)


class OpenGenerator(Comprehension):
    def __init__(self, generator: types.GeneratorType[Any, Any, Any], rewinders: Rewinders) -> None:
        frame, code = generator.gi_frame, generator.gi_code
        fresh = inspect.getgeneratorstate(generator) == inspect.GEN_CREATED
        if code.co_name != "<genexpr>" or frame is None or not fresh:
            raise UnsupportedError(
                "only a generator expression that has not been started can be compiled",
                remedy="Write it in the call: `fromiter(f(x) for x in xs)`.",
            )
        definition, reflector, variables = definition_of(code), Reflector(), dict(frame.f_locals)
        reads = free_reads(definition)
        visible = ChainMap(variables, frame.f_globals, frame.f_builtins)
        super().__init__(definition, reflector, reflector.named(reads, visible.__getitem__))
        self._rewinders = rewinders
        outside = {name: visible[name] for name in reads if name in visible}
        if any(isinstance(value, Iterator) for value in outside.values()):
            cause = "a generator expression cannot use an iterator but in its first `for`"
            raise UnsupportedError(cause, remedy="Make a list of it first.")
        self._add(variables[".0"])
        for iterable in invariant_iterables(definition):
            self._add(eval(iterable, outside) if iterable and 0 not in self.lengths else None)

    def _add(self, iterable: object) -> None:
        source, length = (None, None) if iterable is None else self._source(iterable)
        self.sources.append(source)
        self.lengths.append(length)

    def _source(self, iterable: Any) -> tuple[Spec, int]:
        """The spec of a sequence with the same items, and its length."""
        kind = type(iterable)
        if kind in self._rewinders:
            return self._source(self._rewinders[kind](iterable))
        if hasattr(iterable, "__len__") and hasattr(iterable, "__getitem__") and kind is not dict:
            return self.reflector.sequence(iterable) or self.reflector.spec(iterable), len(iterable)
        return self._iterator(iterable)

    def _iterator(self, iterator: Any) -> tuple[Spec, int]:
        """The source of an iterator. Builtin ones tell `pickle` their sequence and position."""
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


_PLAIN_CALLS = {"enumerate", "len", "max", "min", "range", "reversed", "zip"}
_SEQUENCES: tuple[Any, ...] = (range(0), [], (), b"", bytearray(), array.array("b"), np.empty(0))
_TRANSPARENT = {type(iter(sequence)) for sequence in _SEQUENCES}
_TRANSPARENT |= {zip, enumerate, reversed, type(reversed([]))}


def clauses_of(definition: Definition) -> list[ast.comprehension]:
    assert isinstance(definition.node, ast.GeneratorExp)
    return definition.node.generators


@functools.lru_cache(maxsize=1024)
def invariant_iterables(definition: Definition) -> list[types.CodeType | None]:
    """For each clause after the first, the code of its iterable if that is the same every time."""
    assert isinstance(definition.node, ast.GeneratorExp)
    bound = scopes.local_names(definition.node)

    def is_invariant(iterable: ast.expr) -> bool:
        called = (node.func for node in ast.walk(iterable) if isinstance(node, ast.Call))
        plain = all(isinstance(name, ast.Name) and name.id in _PLAIN_CALLS for name in called)
        return plain and not scopes.names_read(iterable) & bound

    iterables = [clause.iter for clause in clauses_of(definition)[1:]]
    return [_compiled(x, definition.filename) if is_invariant(x) else None for x in iterables]


def _compiled(expression: ast.expr, filename: str) -> types.CodeType:
    return compile(ast.fix_missing_locations(ast.Expression(expression)), filename, "eval")
