"""A formula as an elementwise node of the lazy graph.

A read that moves evenly through an array becomes an operand of the node, by way of a window. The
graph can fuse those with what made them, and stream them. Any other read captures its array whole.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from abreast.arrays import backlog, windows
from abreast.arrays.graph import Call, Elementwise, Node, Output, Scalar, Whole, distinct
from abreast.arrays.layouts import Layout
from abreast.arrays.sites import Site
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import INT64, Number
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.nodes import Const, Value, Var
from abreast.ir.kernel.passes.dead_code import remove_dead_code
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import Affine, AffineForms
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import integer, part_types
from abreast.ir.types import I64
from abreast.patterns.jobs import Shape
from abreast.span import Span
from abreast.transforms.dead_code import pruned
from abreast.transforms.formulas import Accesses, moving_axes
from abreast.transforms.kernels import KernelWriter, State

Values = Mapping[Any, Any]
"""What the program's names stand for: numbers, and views."""


class Origin(Site):
    """Where a node of a region comes from. The graph rolls a loop's turns by its identity."""

    def __init__(self, lines: frozenset[ir.Line], is_in_a_loop: bool) -> None:
        filename, line = max(lines, default=("<unknown>", 0))
        self.lines, self.is_in_a_loop = lines, is_in_a_loop
        self.span = Span(filename, "a fused region", line)

    def sibling(self) -> Origin:
        """For another node of the same statement."""
        return Origin(self.lines, self.is_in_a_loop)


class AffineAccess(NamedTuple):
    array: Array
    starts: tuple[Affine, ...]
    """The indices at the first position."""
    steps: tuple[tuple[int, ...], ...]
    """How far the indices move along each axis of the node."""

    @staticmethod
    def of(
        accesses: Accesses, array: Array, at: Sequence[Value], axes: Sequence[int]
    ) -> AffineAccess | None:
        indices = accesses.formula.indices
        if len(forms := [x for x in map(accesses.affine, at) if x is not None]) < len(at):
            return None
        steps = (tuple(form.factor(indices[axis]) for form in forms) for axis in axes)
        return AffineAccess(array, tuple(form.without(*indices) for form in forms), tuple(steps))

    def layout(self, values: Values, shape: Shape) -> Layout:
        offset, _, strides = values[self.array].layout
        for (terms, start), stride in zip(self.starts, strides, strict=True):
            offset += stride * sum([values[x] * factor for x, factor in terms.items()], start)
        moves = [sum(map(int.__mul__, steps, strides)) for steps in self.steps]
        return Layout(offset, shape, tuple(moves))


def traced(
    out: Builder, params: Sequence[Any], captured: int, results: Sequence[Sequence[Value]]
) -> Traced:
    """What a builder has written, as a function that returns some numbers, each given in parts."""
    parts = tuple(part for number in results for part in number)
    done = kernel.fresh(parts)
    body = kernel.Block(tuple(out.statements), kernel.Jump(done, parts))
    function = remove_dead_code(kernel.Function(tuple(params), body, done))
    return Traced(function, captured, tuple(Number(tuple(number)) for number in results))


class _Writer(KernelWriter):
    """Arrays are addressed from the start of their storage."""

    def __init__(self) -> None:
        super().__init__((), (), lanes=1)
        self.offsets: dict[Array, Var] = {}

    def position(self, array: Array, indices: Sequence[Value]) -> Value:
        position: Value = self.offsets.setdefault(array, Var(I64))
        for index, stride in zip(indices, array.strides, strict=True):
            position = self.add(position, self.apply(ops.MULTIPLY, index, stride))
        return position

    def read(self, array: Array, indices: Sequence[Value]) -> State:
        parts = part_types(array.dtype)
        word = self.apply(ops.MULTIPLY, self.position(array, indices), integer(len(parts)))
        return self.load(self.buffers.setdefault(array, kernel.Buffer(parts[0])), word, len(parts))


class Elements:
    """A formula, compiled for its axes in some order. Those that always have length 1 go."""

    def __init__(
        self,
        formula: ir.Formula,
        order: Sequence[int],
        arrays: Sequence[Array],
        parts_of_complex: Container[Array],
        origin: Origin,
        addresses: bool = False,
    ) -> None:
        """Its values make an element of each of some `arrays`, or with none an output each.

        If it `addresses` the array, they begin with indices, which become a flat position.
        """
        self.axes = [axis for axis in order if axis in moving_axes(formula.shape)]
        self._extents, self._origin = [formula.shape[axis] for axis in self.axes], origin
        accesses = Accesses(formula, AffineForms(formula.statements))
        self._windows: list[tuple[AffineAccess, Origin]] = []
        operands, others = list[Var](), list[ir.Statement]()
        for each in (formula := pruned(formula)).statements:
            if (
                isinstance(each, ir.Read)
                and each.array not in parts_of_complex
                and (access := AffineAccess.of(accesses, each.array, each.indices, self.axes))
            ):
                self._windows.append((access, origin.sibling()))
                operands += each.results
            else:
                others.append(each)
        out, indices = _Writer(), [Var(I64) for _ in self.axes]
        rest = pruned(replace(formula, statements=tuple(others)))
        values = [*out.values(rest, dict(zip(self.axes, indices, strict=True)))]
        results: list[Sequence[Value]] = []
        if addresses:
            rank = len(arrays[0].shape)
            results, values = [[out.position(arrays[0], values[:rank])]], values[rank:]
        results += ir.grouped(arrays, values) if arrays else [[value] for value in values]

        free = _free_in(traced(out, (), 0, results).function)
        self._is_indexed = not free.keys().isdisjoint(indices)
        own = {*indices, *operands, *out.offsets.values()}
        self._numbers = [x for x in free if x not in own]
        self.tables, self._addressed = [*out.buffers], [*out.offsets]
        captured = [*out.buffers.values(), *out.offsets.values(), *self._numbers]
        params = [*captured, *indices * self._is_indexed, *operands]
        self._traced = traced(out, params, len(captured), results)

    def shape(self, values: Values) -> Shape:
        return tuple([x.value if type(x) is Const else values[x] for x in self._extents])

    def operands(self, values: Values, shape: Shape) -> tuple[Output, ...]:
        return tuple(
            [
                windows.window(values[x.array].storage.output, x.layout(values, shape), origin)
                for x, origin in self._windows
            ]
        )

    def record(self, values: Values, shape: Shape) -> Node:
        """For a shape that is not empty."""
        captured: list[Scalar | Whole] = [Whole(values[x].storage.output) for x in self.tables]
        captured += [Scalar(INT64, (values[x].layout.offset,)) for x in self._addressed]
        captured += [Scalar(x.type.dtype, (distinct(values[x]),)) for x in self._numbers]
        call, space = Call(self._traced, tuple(captured)), shape * self._is_indexed
        recipe = Elementwise(call, self.operands(values, shape), space)
        return backlog.record(shape, self._traced.dtypes, recipe, self._origin)


def _free_in(function: kernel.Function) -> dict[Var, None]:
    """The values that it uses and does not define, in order."""
    used, defined = dict[Var, None](), set[Var]()
    for part in kernel.walk(function.body):
        used |= {x: None for x in kernel.operands(part) if isinstance(x, Var)}
        if isinstance(part, kernel.Region):
            defined.update(*(label.params for label in part.labels()))
        elif not isinstance(part, kernel.Jump):
            defined.update(kernel.results(part))
    return {x: None for x in used if x not in defined}
