"""A formula as an elementwise node of the lazy graph.

A read that moves evenly through an array becomes a strided read, and an operand of the node. The
graph can fuse those with what made them, and stream them. Any other read captures its array whole.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from abreast.arrays.array import Array as LazyArray
from abreast.arrays.graph import Call, Elementwise, Output, Scalar, Whole, distinct
from abreast.arrays.memory.layouts import Layout, contiguous
from abreast.arrays.running import backlog
from abreast.arrays.sites import Site
from abreast.arrays.views import strided_access
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import INT64, Number
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.nodes import Const, Value, Var
from abreast.ir.kernel.passes.dead_code import remove_dead_code
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import Affine, AffineForms
from abreast.ir.program.boundary import Array, DType
from abreast.ir.program.builder import integer, part_types
from abreast.ir.types import I64
from abreast.patterns.jobs import Shape
from abreast.transforms.dead_code import pruned
from abreast.transforms.formulas import Accesses, moving_axes
from abreast.transforms.kernels import KernelWriter, State

T = TypeVar("T")
Step = Callable[[Sequence[Output], Site], Sequence[Output]]
"""A function that records a statement with known scalars, from its inputs' elements.
"""
Values = Mapping[Any, Any]
"""What the program's names stand for: numbers, and views."""


class View(NamedTuple):
    """A running program's array. Its dtype is its owner's, or that of a part of a complex one."""

    owner: LazyArray
    slot: int
    layout: Layout
    dtype: DType

    def part(self, layout: Layout, writable: bool = True) -> LazyArray:
        return LazyArray._viewing(self.owner, layout, read_only=not writable)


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
    """A writer that addresses arrays from the start of their storage."""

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


def grouped(dtypes: Sequence[DType], parts: Sequence[T]) -> list[tuple[T, ...]]:
    """The parts of a number of each dtype."""
    rest = iter(parts)
    return [tuple(itertools.islice(rest, len(part_types(dtype)))) for dtype in dtypes]


class Elements:
    """A formula, compiled for its axes in some order. Those that always have length 1 go."""

    def __init__(
        self,
        formula: ir.Formula,
        order: Sequence[int],
        dtypes: Sequence[DType],
        parts_of_complex: Container[Array],
        target: Array | None = None,
    ) -> None:
        """Compile a formula whose values are the parts of numbers of some `dtypes`.

        With a `target` they begin with indices into that, which become a flat position.
        """
        self.axes = [axis for axis in order if axis in moving_axes(formula.shape)]
        self._extents = [formula.shape[axis] for axis in self.axes]
        accesses = Accesses(formula, AffineForms(formula.statements))
        self._reads: list[AffineAccess] = []
        operands, others = list[tuple[Var, ...]](), list[ir.Statement]()
        for each in (formula := pruned(formula)).statements:
            if (
                isinstance(each, ir.Read)
                and each.array not in parts_of_complex
                and (access := AffineAccess.of(accesses, each.array, each.indices, self.axes))
            ):
                self._reads.append(access)
                operands.append(each.results)
            else:
                others.append(each)

        out, indices = _Writer(), [Var(I64) for _ in self.axes]
        rest = pruned(replace(formula, statements=tuple(others)))
        values = [*out.values(rest, dict(zip(self.axes, indices, strict=True)))]
        rank = len(target.shape) if target else 0
        results: list[Sequence[Value]] = [[out.position(target, values[:rank])]] if target else []
        results += grouped(dtypes, values[rank:])
        self._only_reads = results == operands
        is_uniform = len(results) == 1 and not formula.statements and {*indices}.isdisjoint(values)
        self._fill = (dtypes[0], values) if is_uniform else None
        """The dtype and the parts of the number that is every element, if one is."""

        free = _free_in(traced(out, (), 0, results).function)
        self._is_indexed = not free.keys().isdisjoint(indices)
        own = {*indices, *itertools.chain(*operands), *out.offsets.values()}
        self._numbers = [x for x in free if x not in own]
        self.tables, self._addressed = [*out.buffers], [*out.offsets]
        self.inputs = [*self.tables, *(access.array for access in self._reads)]
        """The arrays whose elements its `Step` takes."""
        captured = [*out.buffers.values(), *out.offsets.values(), *self._numbers]
        params = [*captured, *indices * self._is_indexed, *itertools.chain(*operands)]
        self._traced = traced(out, params, len(captured), results)

    def shape(self, values: Values) -> Shape:
        return tuple([x.value if type(x) is Const else values[x] for x in self._extents])

    def bind(self, values: Values, shape: Shape, is_new: bool = True) -> Step:
        """The step for a shape with elements. Unless it `is_new`, a result may be an input."""
        if self._fill:
            dtype, parts = self._fill
            known = [distinct(x.value if type(x) is Const else values[x]) for x in parts]
            number = Scalar(dtype, (*known,))
            return lambda _, site: [strided_access.copied(number, shape, site)]
        numbers = [Scalar(INT64, (values[x].layout.offset,)) for x in self._addressed]
        numbers += [Scalar(x.type.dtype, (distinct(values[x]),)) for x in self._numbers]
        layouts = [access.layout(values, shape) for access in self._reads]
        function, tables, space = self._traced, len(self.tables), shape * self._is_indexed
        only_reads = self._only_reads and not is_new

        def as_they_are(inputs: Sequence[Output], site: Site) -> Sequence[Output]:
            for given in inputs:
                if given.node.shape != shape:
                    return step(inputs, site)
                given.node.shared = True
            return inputs

        def step(inputs: Sequence[Output], site: Site) -> Sequence[Output]:
            operands = [
                strided_access.strided_read(given, layout, site)
                for given, layout in zip(inputs[tables:], layouts, strict=False)
            ]
            if only_reads:
                return operands
            call = Call(function, (*map(Whole, inputs[:tables]), *numbers))
            recipe = Elementwise(call, (*operands,), space)
            return backlog.record(shape, function.dtypes, recipe, site).outputs

        are_whole = all(layout == contiguous(shape) for layout in layouts)
        return as_they_are if only_reads and are_whole else step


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
