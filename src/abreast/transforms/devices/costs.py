"""What a region will ask of the CPU or of a device, as it can be computed when it is entered."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from abreast import config
from abreast.ir import ops
from abreast.ir.kernel.nodes import FALSE, Const, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import exits_of
from abreast.ir.program.boundary import Array, BoxedArray, Given
from abreast.ir.program.builder import Builder
from abreast.ir.program.nodes import Library
from abreast.ir.program.words import boxes_in, boxes_of
from abreast.ir.types import F64
from abreast.runtime.placement.regions import Costs
from abreast.transforms.devices.loops import Grid
from abreast.transforms.devices.sides import Sides, outside_formulas
from abreast.transforms.devices.typical import Typical
from abreast.transforms.formulas import cost_of, moving_axes
from abreast.transforms.parallel.dependences import accesses

_UNKNOWN_TRIPS = 64
_WORK_FOR_A_CORE = 2**17
_SCALAR = 2
"""The additions that a core makes in vectors, in the time of one that is not."""
_MEETING = 2**17
"""The additions that a core could make while all meet."""
_FULL_GRID, _LATENCY = 2**18, 50
"""The threads that a GPU runs at once, and the additions that one makes while it waits to read."""
_ON_ONE_CORE = {Library.TRANSFORM: 120, Library.FACTORISATION: 1200}
"""The additions for each element that NumPy's routine leaves to one core."""

Number = Value | float


def costs_of(out: Builder, sides: Sides, typical: Typical) -> Sequence[Value]:
    """Emit the fields of a `Costs`."""
    counter = _Counter(out, sides, typical)
    counter.block(sides.program.body.statements, 1.0, is_nested=False)
    aliasing, statements = sides.aliasing, [*outside_formulas(sides.program.body.statements)]
    given = [*aliasing.inputs]
    written = [x for x in given if aliasing.inputs[x] in aliasing.written_inputs()]
    returns = [x.exit for x in statements if isinstance(x, ir.Return)]
    made = {
        x.array: None for exit in returns[-1:] for x in boxes_of(exit) if isinstance(x, BoxedArray)
    }
    for name, arrays in (("given", given), ("written", written), ("returned", made)):
        counter.add(name, counter.sum(*map(counter.bytes_of, arrays)))
    return [counter.totals[name] for name in Costs._fields]


class _Counter:
    """Adds up costs in floats, which do not overflow."""

    def __init__(self, out: Builder, sides: Sides, typical: Typical) -> None:
        self._out, self._sides, self._typical = out, sides, typical
        self.totals: dict[str, Value] = dict.fromkeys(Costs._fields, Const(0.0, F64))
        self._arrays = {index: array for array, index in sides.aliasing.inputs.items()}

    def _float(self, number: Number) -> Value:
        if isinstance(number, Value):
            return number if number.type is F64 else self._out.apply(ops.CAST, number, type=F64)
        return Const(float(number), F64)

    def _folded(self, op: ops.Op, first: Number, *others: Number) -> Value:
        return functools.reduce(
            functools.partial(self._out.apply, op), map(self._float, others), self._float(first)
        )

    def sum(self, *terms: Number) -> Value:
        return self._folded(ops.ADD, *terms or [0])

    def _product(self, *factors: Number) -> Value:
        return self._folded(ops.MULTIPLY, *factors or [1])

    def _least(self, a: Number, b: Number) -> Value:
        a, b = self._float(a), self._float(b)
        return self._out.select(self._out.less(a, b), a, b)

    def _shared(self, work: Value, among: Number) -> Value:
        """The part of some work that each has, which is all of it for fewer than one."""
        return self._least(work, self._folded(ops.DIVIDE, work, self.sum(among, 1e-9)))

    def add(self, name: str, *factors: Number) -> None:
        self.totals[name] = self.sum(self.totals[name], self._product(*factors))

    def _size(self, shape: Sequence[Value]) -> Value:
        return self._product(*map(self._typical.length, shape))

    def bytes_of(self, array: Array) -> Value:
        return self._product(self._size(array.shape), array.dtype.itemsize)

    def _trips(self, loop: ir.Loop | ir.For) -> Value:
        if not isinstance(loop, ir.For):
            return self._float(_UNKNOWN_TRIPS)
        count = self._float(self._typical.length(loop.count))
        return count if exits_of(loop.body) == {loop.head} else self._least(count, _UNKNOWN_TRIPS)

    def _arms(self, statement: ir.If | ir.Scope, times: Number) -> list[tuple[ir.Block, Number]]:
        if isinstance(statement, ir.Scope):
            return [(statement.body, times)]
        holds = self._typical(statement.condition)
        share = self._float(holds or 0.5)
        rest = self._folded(ops.SUBTRACT, 1, share)
        return [
            (statement.then, self._product(times, share)),
            (statement.otherwise, self._product(times, rest)),
        ]

    def block(self, statements: Sequence[ir.Statement], times: Number, is_nested: bool) -> None:
        sides = self._sides
        for each in statements:
            if isinstance(each, ir.If | ir.Scope):
                for arm, share in self._arms(each, times):
                    self.block(arm.statements, share, is_nested)
            elif isinstance(each, ir.For) and (grid := sides.grid_of(each)):
                self._typical.learn(grid.prelude)
                share = self._float(self._typical(grid.is_due) or 1)
                self._grid(each, grid, self._product(times, share))
                self._in_order(
                    each, self._product(times, self._folded(ops.SUBTRACT, 1, share)), is_nested
                )
            elif isinstance(each, ir.Loop | ir.For):
                self._in_order(each, times, is_nested)
            elif isinstance(each, ir.Call) and (kind := sides.library_of(each)):
                self._library(each, kind, times)
            elif isinstance(each, ir.Nest) and sides.runs_on_the_device(each):
                self._nest(each, times)
            elif isinstance(each, ir.Nest | ir.Call):
                self._on_the_host(each, times, is_nested)

    def _in_order(self, loop: ir.Loop | ir.For, times: Number, is_nested: bool) -> None:
        if self._sides.is_launched(loop, is_nested):
            self.block(
                loop.body.statements, self._product(times, self._trips(loop)), is_nested=True
            )
        else:
            self._on_the_host(loop, times, is_nested)

    def _on_cores(self, work: Value, times: Number) -> None:
        cores = self._least(self._product(work, 1 / _WORK_FOR_A_CORE), config.THREADS.get())
        meeting = self._product(self._float(self._out.less(self._float(2), cores)), _MEETING)
        self.add("on_a_core", times, self.sum(self._shared(work, cores), meeting))
        self.add("work", times, work)

    def _weight(self, nest: ir.Nest, access: int = 2) -> Value:
        formula = nest.formula
        return self._product(
            self._size(formula.shape),
            cost_of(formula.statements) + access * (len(ir.reads(formula)) + 1),
        )

    def _nest(self, nest: ir.Nest, times: Number) -> None:
        size = self._size(nest.formula.shape)
        arrays = [
            *dict.fromkeys(x.array for x in accesses([nest])),
            *(x for x in ir.defined(nest) if isinstance(x, Array)),
        ]
        moved = (
            self._product(self._least(self._size(x.shape), size), x.dtype.itemsize) for x in arrays
        )
        self._on_cores(self._weight(nest), times)
        self.add("traffic", times, self.sum(*moved))
        ranks = [
            len(moving_axes(x)) for x in (nest.formula.shape, *(x.shape for x in ir.written(nest)))
        ]
        is_thin = ranks[0] < min(ranks[-1], 2)
        self.add(
            "launches",
            times,
            1 / 3 if is_thin else 1 + isinstance(nest, ir.Fold | ir.Scatter | ir.Nonzero),
        )
        self.add("waits", times, isinstance(nest, ir.Fold | ir.Nonzero) / 2)

    def _serial_work(self, statements: Sequence[ir.Statement], scalar: int, access: int) -> Value:
        """The additions of some statements, given what a scalar op and an access are worth."""
        fixed, parts = 0, list[Number]()
        for each in statements:
            inner = [
                self._serial_work(block.statements, scalar, access) for block in ir.blocks(each)
            ]
            if isinstance(each, ir.Loop | ir.For):
                parts.append(self._product(self._trips(each), *inner))
            elif isinstance(each, ir.Nest):
                parts += self._weight(each, access), 32 * scalar
            elif inner:
                parts += inner
            else:
                fixed += scalar * cost_of((each,)) + access * isinstance(each, ir.Read | ir.Write)
        return self.sum(*parts, fixed)

    def _grid(self, loop: ir.For, grid: Grid, times: Number) -> None:
        threads = self._product(self._trips(loop), *(self._trips(x.loop) for x in grid.levels))
        self._on_cores(self._serial_work([loop], _SCALAR, _SCALAR), times)
        work = self._serial_work([loop], 1, _LATENCY)
        self.add("on_a_thread", times, self._shared(work, self._least(threads, _FULL_GRID)))
        self.add("traffic", times, self.sum(*map(self.bytes_of, self._outer_arrays(loop))))
        self.add("launches", times, 2)
        self.add("waits", times, grid.plan.cannot_fail == FALSE or bool(grid.plan.parts.terms))
        self.add("shuttled", times, self._trips(loop), 8 * len(grid.plan.parts.terms))

    def _outer_arrays(self, statement: ir.Statement) -> list[Array]:
        own = ir.defined_within((statement,))
        return [*dict.fromkeys(x.array for x in accesses([statement]) if x.array not in own)]

    def _operands(self, call: ir.Call) -> list[Array]:
        boxes = boxes_in([call.call])
        found = (
            x.array
            if isinstance(x, BoxedArray)
            else isinstance(x, Given) and self._arrays.get(x.input)
            for x in boxes
        )
        return [array for array in found if array]

    def _on_the_host(self, statement: ir.Statement, times: Number, is_nested: bool) -> None:
        """Count what the host needs back. It runs the statement as quickly either way."""
        arrays = (
            self._operands(statement)
            if isinstance(statement, ir.Call)
            else self._outer_arrays(statement)
        )
        self.add("shuttled", times, self.sum(*map(self.bytes_of, arrays)), 1 + is_nested)

    def _library(self, call: ir.Call, kind: Library, times: Number) -> None:
        arrays = self._operands(call)
        first, last = arrays[0], arrays[-1]
        size, side = self._size(first.shape), self._size(last.shape[-1:] if last.shape[1:] else ())
        scale = first.dtype.itemsize / 8 * (2 if first.dtype.kind == "c" else 1)
        if kind is Library.FACTORISATION:
            self.add("launches", times, self._size(first.shape[-1:]), 1 / 4)
            side = self.sum(self._size(first.shape[-1:]), side)
        if kind is not Library.TRANSFORM:
            self.add("products", times, size, side, scale)
        self.add("on_a_core", times, size, _ON_ONE_CORE.get(kind, 0))
        self.add("traffic", times, self.sum(*map(self.bytes_of, arrays)))
        self.add("calls", times)
