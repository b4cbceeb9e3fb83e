"""Descriptions of Python objects, with all sizes and numbers left out.

Specs are hashable, and compiled code is keyed by them. Each can declare the IR parameters that
stand for what was left out, in the order in which `reflection` collects their values.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from abreast.frontend.source.definition import Definition
from abreast.frontend.tracing import enums, flow, numbers, operators, scopes, sequences, views
from abreast.frontend.tracing.calls import Tracer
from abreast.frontend.tracing.context import Traps
from abreast.frontend.tracing.specialising import Retrace, sources_of
from abreast.frontend.tracing.values import (
    Closure,
    DType,
    Frame,
    Known,
    Namespace,
    Native,
    Number,
    Record,
    Refusal,
    Refused,
    Series,
    Struct,
    Value,
    ZeroDArray,
    tuple_like,
    words_of,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import I64, MAX_SIZE, U8, Type


class FunctionTracer(Tracer):
    """A tracer that is writing a whole IR function, and so has parameters to hand out."""

    arrays_are_writable = False
    is_tentative = False
    """Whether the arguments may be such as the function never meets, and so may its errors."""

    def __init__(self, checks: bool, own_code: bool = False) -> None:
        super().__init__(checks, own_code)
        self.params: list[ir.Var | ir.Buffer] = []

    def scalar(self, type: Type, name: str = "") -> ir.Value:
        fixed = [x for position, x in self.specialisation.constants if position == len(self.params)]
        self.params.append(param := ir.Var(type, name))
        return ir.Const.of(fixed[0], type) if fixed else param

    def need_constant(self, *values: ir.Value) -> None:
        for with_conditions in (False, True):
            sources = sources_of(values, self.definitions, with_conditions)
            if positions := [
                position
                for position, param in enumerate(self.params[: self.specialisation.known])
                if isinstance(param, ir.Var) and param in sources
                if param in values or not param.type.is_float
            ]:
                raise Retrace(positions)

    def is_parameter(self, value: ir.Value) -> bool:
        return value in self.params

    def size(self, name: str = "size") -> ir.Value:
        return self.bounded(0, MAX_SIZE, name)

    def bounded(self, low: int, high: int, name: str) -> ir.Value:
        number = self.scalar(I64, name)
        self.assume(self.apply(ops.LESS_EQUAL, ir.Const(low, I64), number))
        self.assume(self.apply(ops.LESS_EQUAL, number, ir.Const(high, I64)))
        return number

    def buffer(self, dtype: DType, name: str = "") -> ir.Buffer:
        self.params.append(param := ir.Buffer(words_of(dtype)[0], name))
        return param


class TentativeTracer(FunctionTracer):
    is_tentative = True


class Spec(Protocol):
    """An object's description. Each kind is a `NamedTuple`, quick to hash, with its own fields."""

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value: ...

    def __hash__(self) -> int: ...


Named = tuple[tuple[str, Spec], ...]


def declare_named(tracer: FunctionTracer, specs: Named) -> dict[str, Value]:
    return {name: spec.declare(tracer, name) for name, spec in specs}


def declare_frame(tracer: FunctionTracer, captured: Named) -> Frame:
    frame = Frame(None, ())
    frame.variables = declare_named(tracer, captured)
    return frame


class KnownSpec(NamedTuple):
    value: object

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        return Known(self.value)


class LiteralSpec(NamedTuple):
    """A number that is compiled in. Its text tells 0 from 0.0, and that from -0.0."""

    text: str
    value: object

    @staticmethod
    def of(value: object) -> LiteralSpec:
        return LiteralSpec(repr(value), value)

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        return operators.lift(self.value)


class RefusedSpec(NamedTuple):
    reason: Refusal

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        return Refused(self.reason)


class NumberSpec(NamedTuple):
    """One element: a number, or a record."""

    dtype: DType
    weak: bool = False

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        parts = tuple(tracer.scalar(word, name) for word in words_of(self.dtype))
        element = Struct(parts, self.dtype) if self.dtype.names else Number(parts)
        return views.as_python(tracer, element) if self.weak else element


class MemberSpec(NamedTuple):
    """A member of an `IntEnum`, or of an `IntFlag`, whose operators need its value to be known."""

    kind: type
    value: int | None = None

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        value = tracer.scalar(I64, name) if self.value is None else ir.Const(self.value, I64)
        return enums.member(self.kind, value)


class UnionSpec(NamedTuple):
    """An item of a list that has numbers of several types: which it has, and then one of each."""

    options: tuple[NumberSpec, ...]

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        chosen = tracer.scalar(U8, name)
        return flow.pick(tracer, [option.declare(tracer, name) for option in self.options], chosen)


class IntegerSpec(NamedTuple):
    """A Python int in a known range, which spares checks and wide arithmetic."""

    low: int = I64.min
    high: int = I64.max

    def declare(self, tracer: FunctionTracer, name: str = "") -> Number:
        return Number((tracer.bounded(self.low, self.high, name),), weak=True)


class IndexSpec(NamedTuple):
    """A position in an array, and so a Python int that is neither negative nor huge."""

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        return Number((tracer.size(name),), weak=True)


class ArraySpec(NamedTuple):
    """An array, which is passed as a buffer in C order and then its shape."""

    dtype: DType
    ndim: int
    weak: bool = False
    containers: tuple[type, ...] = ()

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        buffer = tracer.buffer(self.dtype, name)
        shape = [tracer.size() for _ in range(self.ndim)]
        view = views.contiguous(tracer, buffer, self.dtype, shape)
        writable = tracer.arrays_are_writable and not self.containers
        view = replace(view, weak=self.weak, containers=self.containers, writable=writable)
        is_mutable = not (self.ndim or self.weak or self.dtype.names or tracer.own_code)
        return ZeroDArray(view) if is_mutable else views.read(tracer, view)


class ScalarSpec(NamedTuple):
    """A lazy scalar: a buffer of one number, which nothing can change."""

    dtype: DType

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        buffer = tracer.buffer(self.dtype, name)
        return views.read(tracer, views.contiguous(tracer, buffer, self.dtype, ()))


class MixtureSpec(NamedTuple):
    """A list of numbers of several types, as a list of which each has, and one for each type."""

    container: type
    chosen: ArraySpec
    options: tuple[ArraySpec, ...]

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        lists = [spec.declare(tracer, name) for spec in (self.chosen, *self.options)]
        chosen, *options = [sequences.as_series(tracer, each) for each in lists]

        def item(position: ir.Value) -> Value:
            cases = [functools.partial(option.item, position) for option in options]
            return flow.switch(tracer, cases, numbers.number(tracer, chosen.item(position)).value)

        return Series(self.container, chosen.length, item)


class RowsSpec(NamedTuple):
    """A list of tuples, as a list for each of their places."""

    container: type
    columns: TupleSpec

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        given = self.columns.declare(tracer, name)
        assert isinstance(given, tuple)
        columns = [sequences.as_series(tracer, tracer.usable(column)) for column in given]

        def row(position: ir.Value) -> Value:
            return tuple_like(given, [column.item(position) for column in columns])

        return Series(self.container, columns[0].length, row)


class RangeSpec(NamedTuple):
    """A range, which is passed as its stop, then its start and step unless they are the usual."""

    from_zero: bool
    by_one: bool
    bounds: IntegerSpec = IntegerSpec()

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        stop = self.bounds.declare(tracer, "stop").value
        start = ir.ZERO if self.from_zero else self.bounds.declare(tracer, "start").value
        step = ir.ONE if self.by_one else self.bounds.declare(tracer, "step").value
        return sequences.make_range(tracer, start, stop, step)


class TupleSpec(NamedTuple):
    items: tuple[Spec, ...]
    record: type | None = None

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        items = tuple(item.declare(tracer, name) for item in self.items)
        return Record(self.record, items) if self.record else items


class NamespaceSpec(NamedTuple):
    kind: str
    attributes: Named

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        return Namespace(self.kind, declare_named(tracer, self.attributes))


class FunctionSpec(NamedTuple):
    definition: Definition
    captured: Named
    defaults: Named

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        node = self.definition.node
        assert isinstance(node, scopes.Function)
        frame, defaults = declare_frame(tracer, self.captured), declare_named(tracer, self.defaults)
        return Closure(self.definition, node, frame, defaults, library=False)


class PartialSpec(NamedTuple):
    """A bound method, or a `functools.partial`."""

    function: Spec
    args: tuple[Spec, ...]
    keywords: Named = ()

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        function = self.function.declare(tracer, name)
        node = function.node if isinstance(function, Closure) else None
        names = itertools.chain(scopes.parameters(node) if node else (), itertools.repeat(""))
        first = [arg.declare(tracer, next(names)) for arg in self.args]
        keywords = declare_named(tracer, self.keywords)

        def call(args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
            return tracer.call(function, [*first, *args], {**keywords, **kwargs})

        return Native(call)


class TrappedSpec(NamedTuple):
    function: Spec
    traps: Traps

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        tracer.traps = self.traps
        return self.function.declare(tracer, name)


class CallSpec(NamedTuple):
    """What a builtin such as `zip` makes of other objects."""

    function: object
    args: tuple[Spec, ...]

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        return tracer.call(Known(self.function), [arg.declare(tracer, name) for arg in self.args])


class ItemCallSpec(NamedTuple):
    """`lambda i: function(sequence[i])`, for positions that are known to be in range."""

    function: Spec
    sequence: Spec

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        function = self.function.declare(tracer, name)
        series = sequences.as_series(tracer, tracer.usable(self.sequence.declare(tracer, name)))

        def call(args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
            return tracer.call(function, [series.item(numbers.number(tracer, args[0]).value)])

        return Native(call)
