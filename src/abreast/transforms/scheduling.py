"""Each array statement as a launch for the CPU: which loop goes to the lanes, and which to cores.

Loops go in the order of memory, and the innermost is the one in vectors. A sum along that axis has
`SUM_LANES` running totals, each of every so-manieth term, which are then added by halves. A sum of
a whole array is first cut into pieces by its shape alone. Other sums are in order.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast.ir import nodes as kernel
from abreast.ir import ops
from abreast.ir.analyses.work import work_of
from abreast.ir.nodes import FALSE, ONE, ZERO, Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer, part_types
from abreast.ir.program.outcomes import Schedule
from abreast.ir.program.rewriter import rewrite_blocks
from abreast.ir.types import BOOL, I64
from abreast.transforms.formulas import Accesses, cost_of, moving_axes, own_position, split_values
from abreast.transforms.kernels import KernelWriter, Position, State

SUM_LANES = 16
PIECE = 2**13
"""The fewest elements in a piece of a whole sum."""
MAX_PIECES = 256

_HEAVY = 60
"""The cost from which a formula waits on its own results, unless several vectors are in flight."""
_GATHER_COST = 12
_ROWS_AT_ONCE = 8
"""Of a sum down columns. More streams than this defeat the prefetcher."""


class Target(NamedTuple):
    vector_bytes: int
    least_streamed: int
    """In bytes: the size of a result that is stored past the cache."""


Access = tuple[Array, Sequence[Value]]


def schedule(program: ir.Program, target: Target, notes: list[Schedule]) -> ir.Program:
    forms = AffineForms(program.body.statements)

    def lower(block: ir.Block) -> Iterable[ir.Statement]:
        out = Builder(forms)
        for statement in block.statements:
            if isinstance(statement, ir.Nest):
                _Scheduler(out, statement.formula, target, notes).lower(statement)
            else:
                out.statements.append(statement)
        return out.statements

    return rewrite_blocks(program, lower)


class _Scheduler:
    def __init__(
        self, out: Builder, formula: ir.Formula, target: Target, notes: list[Schedule]
    ) -> None:
        self._out, self._formula, self._target, self._notes = out, formula, target, notes
        self._accesses = Accesses(formula, out.forms)
        self._reads: list[Access] = [(read.array, read.indices) for read in ir.reads(formula)]
        self._cost = cost_of(formula.statements)
        self._extents = [*formula.shape]

    def lower(self, nest: ir.Nest) -> None:
        formula = self._formula
        match nest:
            case ir.Map(results):
                self._allocate(results)
                self._store(
                    [(result, formula.indices) for result in results],
                    results[0].order,
                    formula.values,
                    True,
                )
            case ir.Assign(array):
                place, parts = split_values(nest)
                self._store([(array, place)], self._accesses.order(array, place), parts, False)
            case ir.Scatter():
                self._scatter(nest)
            case ir.Fold():
                self._fold(nest)
            case ir.Reduce():
                self._reduce(nest)
            case ir.Scan():
                self._scan(nest)
            case ir.Nonzero():
                self._nonzero(nest)

    # Decisions

    def _moving(self, order: Iterable[int]) -> list[int]:
        return [axis for axis in order if axis in moving_axes(self._formula.shape)]

    def _step(self, access: Access, axis: int) -> int | None:
        """How far an access moves along an axis, in elements, if that is known."""
        index = self._formula.indices[axis]
        if not self._accesses.is_affine_along(index, access[1]):
            return None
        stride = self._accesses.stride(Builder(self._out.forms), *access, index)
        return stride.value if isinstance(stride, Const) else None

    def _lanes(self, axes: Sequence[int], writes: Sequence[Access]) -> int:
        """One, if moving the elements in and out of vectors would cost more than it saves."""
        if not axes:
            return 1
        steps = [self._step(access, axes[-1]) for access in (*self._reads, *writes)]
        gathers = sum(step not in (-1, 0, 1) for step in steps[: len(self._reads)])
        gathers += 2 * sum(step != 1 for step in steps[len(self._reads) :])
        if _GATHER_COST * gathers > self._cost + 2 * steps.count(1):
            return 1
        inside = [*ir.walk(self._formula.statements)]
        sizes = [part_types(array.dtype)[0].size for array, _ in (*self._reads, *writes)]
        sizes += [
            x.result.type.size for x in inside if isinstance(x, Apply) and x.result.type.is_float
        ]
        sizes += [work_of(x.function).widest_float for x in inside if isinstance(x, ir.Evaluate)]
        registers = 4 if self._cost >= _HEAVY else 1
        return self._narrowed(
            min(registers * self._target.vector_bytes // max(sizes), 64), axes[-1]
        )

    def _narrowed(self, lanes: int, axis: int) -> int:
        extent = self._extents[axis]
        return (
            min(lanes, 1 << max(extent.value - 1, 0).bit_length())
            if isinstance(extent, Const)
            else lanes
        )

    def _flatten(
        self, axes: Sequence[int], writes: Sequence[Access], values: Sequence[Value]
    ) -> None:
        """Make one long row of rows that turn out to follow each other in every array."""
        out, formula, accesses = self._out, self._formula, (*self._reads, *writes)
        if len(axes) < 2 or self._uses_position(values):
            return
        inner = formula.indices[axes[-1]]
        if any(
            out.forms(x).factor(inner) and out.forms(x).constant for _, at in accesses for x in at
        ):
            return
        follows = out.all([])
        for axis in reversed(axes[:-1]):
            length, index = self._extents[axes[-1]], formula.indices[axis]
            pairs = [
                [self._accesses.stride(out, *each, i) for i in (index, inner)] for each in accesses
            ]
            if any((outer == ZERO) != (step == ZERO) for outer, step in pairs):
                return
            follows = out.all([follows, *(out.equal(a, out.multiply(b, length)) for a, b in pairs)])
            self._extents[axes[-1]] = out.select(
                follows, out.multiply(length, self._extents[axis]), length
            )
            self._extents[axis] = out.select(follows, 1, self._extents[axis])

    def _uses_position(self, values: Sequence[Value]) -> bool:
        """Whether the indices are used for anything but to move evenly through arrays."""
        forms, indices = self._out.forms, self._formula.indices
        used: list[object] = [*values]
        for each in ir.walk(self._formula.statements):
            is_affine = isinstance(each, Apply) and forms(each.result).terms != {each.result: 1}
            used += [] if is_affine or isinstance(each, ir.Read) else ir.used(each)
            used += [x for block in ir.blocks(each) if block.exit for x in block.exit.values]
        return any(
            isinstance(x, Var) and not forms(x).terms.keys().isdisjoint(indices) for x in used
        )

    # Launches

    def _allocate(self, arrays: Iterable[Array]) -> None:
        self._out.statements += map(ir.Allocate, arrays)

    def _writer(self, shared: Sequence[int], lanes: int) -> KernelWriter:
        self._shared = [
            x for x in shared if not (isinstance(n := self._extents[x], Const) and n.value <= lanes)
        ]
        return KernelWriter(self._extents, self._shared, lanes, has_tail=self._cost < _HEAVY)

    def _launch(
        self,
        writer: KernelWriter,
        may_stop: bool,
        blocks: Value | int = ir.Sharing.BY_WORK,
        streams: Value = FALSE,
    ) -> Var:
        out, (function, args) = self._out, writer.finished()
        weight = max((self._cost + 2 * len(self._reads) + 2) // min(writer.lanes, 8), 1)
        work = out.multiply(*self._formula.shape, min(weight, 2**12))
        extents = tuple(self._extents[axis] for axis in self._shared)
        made = kernel.Kernel.of(function, writer.lanes)
        out.emit(
            ir.Launch(
                count := Var(I64), made, extents, args, work, out.add(blocks), may_stop, streams
            )
        )
        self._notes.append(Schedule(self._formula.lines, writer.lanes, bool(extents)))
        return count

    def _store(
        self, writes: Sequence[Access], order: Sequence[int], parts: Sequence[Value], is_new: bool
    ) -> None:
        out, axes, arrays = self._out, self._moving(order), [array for array, _ in writes]
        self._flatten(axes, writes, parts)
        writer, rank = self._writer(axes, self._lanes(axes, writes)), len(writes[0][1])
        formula = replace(self._formula, values=(*writes[0][1], *parts))

        def element(at: Position, state: State) -> State:
            values = writer.values(formula, at)
            for array, own in zip(arrays, ir.grouped(arrays, values[rank:]), strict=True):
                writer.write(array, values[:rank], own)
            return state

        writer.vectors(axes, {}, (), element)
        size = out.multiply(*formula.shape, sum(array.dtype.itemsize for array in arrays))
        streams = out.at_most(self._target.least_streamed, size) if is_new else FALSE
        self._launch(writer, may_stop=is_new, streams=streams)

    def _scatter(self, scatter: ir.Scatter) -> None:
        array, (place, _), axes = (
            scatter.array,
            split_values(scatter),
            self._moving(range(len(self._extents))),
        )
        is_row = bool(axes) and self._step((array, place), axes[-1]) == 1
        writer = self._writer((), self._lanes(axes, [(array, place)]) if is_row else 1)

        def element(at: Position, state: State) -> State:
            values = writer.values(self._formula, at)
            where, parts = values[: len(place)], values[len(place) :]
            if scatter.combine:
                parts = writer.combined(scatter.combine, writer.read(array, where), parts)
            writer.write(array, where, parts)
            return state

        writer.vectors(axes, {}, (), element)
        self._launch(writer, may_stop=False)

    def _total(
        self, writer: KernelWriter, monoids: Sequence[ir.Monoid], axes: Sequence[int], at: Position
    ) -> State:
        """Over axes of which the last is in vectors. Every lane ends with the same values."""

        def combined(first: State, second: State) -> State:
            return [
                x
                for monoid, *pair in _by_monoid(monoids, first, second)
                for x in writer.combined(monoid.combine, *pair)
            ]

        neutral = [value for monoid in monoids for value in monoid.neutral]
        totals = writer.vectors(
            axes, at, neutral, lambda at, s: combined(s, writer.values(self._formula, at))
        )
        for shift in reversed(range(writer.lanes.bit_length() - 1)):
            totals = combined(
                totals, [writer.apply(ops.ROTATE, x, integer(1 << shift)) for x in totals]
            )
        return totals

    def _sum_lanes(self, monoids: Sequence[ir.Monoid], axes: Sequence[int]) -> int:
        if not axes or any(monoid.in_order for monoid in monoids):
            return 1
        widest = max(value.type.size for monoid in monoids for value in monoid.neutral)
        return self._narrowed(SUM_LANES * (1 if widest == 8 else 2), axes[-1])

    def _fold(self, fold: ir.Fold) -> None:
        out, axes, monoids = self._out, self._moving(fold.order), fold.monoids
        self._flatten(axes, (), self._formula.values)
        lanes = self._sum_lanes(monoids, axes)
        writer = self._writer(axes if lanes > 1 else (), lanes)
        pieces = [out.array(x.type.dtype, [integer(MAX_PIECES)], [0]) for x in fold.results]
        out.statements += (ir.Scratch(each, MAX_PIECES * i) for i, each in enumerate(pieces))
        for array, total in zip(pieces, self._total(writer, monoids, axes, {}), strict=True):
            writer.write(array, [writer.block_index], [total])
        wanted = out.apply(ops.QUOTIENT, out.multiply(*self._formula.shape), integer(PIECE))
        count = self._launch(
            writer, may_stop=True, blocks=out.minimum(out.add(wanted, 1), MAX_PIECES)
        )

        def piece(position: Value) -> State:
            return [value for array in pieces for value in out.read(array, [position])]

        def add_piece(position: Value, *totals: Value) -> State:
            groups = _by_monoid(monoids, totals, piece(out.add(position, 1)))
            return [x for monoid, a, b in groups for x in out.evaluate(monoid.combine, [*a, *b])]

        done = ir.Label(fold.results)
        body = out.block(
            lambda: ir.Jump(done, out.repeat(out.subtract(count, 1), piece(ZERO), add_piece))
        )
        out.emit(ir.Scope(body, done))

    def _reduce(self, reduce: ir.Reduce) -> None:
        axes, results = self._moving(reduce.order), reduce.results
        kept, reduced = (
            [x for x in axes if (x in reduce.axes) == which] for which in (False, True)
        )
        own = [axis for axis in range(len(self._extents)) if axis not in reduce.axes]
        self._allocate(results)

        def store(at: Position, totals: State) -> State:
            for array, parts in zip(results, ir.grouped(results, totals), strict=True):
                writer.write(array, [at.get(axis, ZERO) for axis in own], parts)
            return ()

        if not kept or axes[-1] in reduced:
            writer = self._writer(kept, self._sum_lanes([reduce.monoid], reduced))
            writer.loops(
                kept,
                {},
                (),
                lambda at, _: store(at, self._total(writer, [reduce.monoid], reduced, at)),
            )
            self._launch(writer, may_stop=True)
            return
        indices = [self._formula.indices[axis] for axis in own]
        writer = self._writer(kept, self._lanes(kept, [(results[0], indices)]))

        def columns(at: Position, is_first: Value) -> State:
            def earlier(at: Position) -> State:
                return [
                    x
                    for array in results
                    for x in writer.read(array, [at.get(k, ZERO) for k in own])
                ]

            def add(at: Position, totals: State) -> State:
                return writer.combined(
                    reduce.monoid.combine, totals, writer.values(self._formula, at)
                )

            def column(at: Position, _: State) -> State:
                start = writer.branch(is_first, lambda: reduce.monoid.neutral, lambda: earlier(at))
                return store(at, writer.loops(reduced, at, start, add))

            return writer.vectors(kept[-1:], at, (), column)

        def in_bands(at: Position, _: State) -> State:
            if not reduced:
                return columns(at, self._out.all([]))
            rows = writer.bounds[reduced[0]][1]

            def band(first: Value, _: State) -> State:
                end = writer.add(first, _ROWS_AT_ONCE)
                writer.bounds[reduced[0]] = (
                    first,
                    writer.apply(ops.SELECT, writer.less(end, rows), end, rows),
                )
                return columns(at, writer.apply(ops.EQUAL, first, ZERO))

            at_least_one = writer.apply(ops.SELECT, writer.less(rows, ONE), ONE, rows)
            return writer.count(ZERO, at_least_one, _ROWS_AT_ONCE, (), band)[1]

        writer.loops(kept[:-1], {}, (), in_bands)
        self._launch(
            writer,
            may_stop=True,
            blocks=ir.Sharing.ONE_A_CORE if len(kept) == 1 else ir.Sharing.BY_WORK,
        )

    def _scan(self, scan: ir.Scan) -> None:
        result, along, formula = scan.result, scan.axis, self._formula
        axes, rank = self._moving(result.order), range(len(formula.shape))
        others = [axis for axis in axes if axis != along]
        is_inner = axes[-1:] == [along]
        self._allocate([result])
        writer = self._writer(
            others, 1 if is_inner else self._lanes(axes, [(result, formula.indices)])
        )

        def element(at: Position, before: State) -> State:
            values = writer.values(formula, at)
            total = writer.combined(scan.combine, before, values) if before else values
            writer.write(result, [at.get(axis, ZERO) for axis in rank], total)
            return total

        def row(at: Position, _: State) -> State:
            def rest() -> State:
                first = element(at | {along: ZERO}, ())
                writer.count(
                    ONE, formula.shape[along], 1, first, lambda i, s: element(at | {along: i}, s)
                )
                return ()

            return writer.branch(writer.less(ZERO, formula.shape[along]), rest, tuple)

        def across(at: Position, _: State) -> State:
            position = at.get(along, ZERO)
            above = [
                writer.add(position, -1) if axis == along else at.get(axis, ZERO) for axis in rank
            ]
            writer.branch(
                writer.less(ZERO, position),
                lambda: element(at, writer.read(result, above)),
                lambda: element(at, ()),
            )
            return ()

        if is_inner:
            writer.loops(others, {}, (), row)
        else:
            writer.vectors(axes, {}, (), across)
        self._launch(
            writer, may_stop=True, blocks=ir.Sharing.BY_WORK if is_inner else ir.Sharing.ONE_A_CORE
        )

    def _nonzero(self, nonzero: ir.Nonzero) -> None:
        out, formula, rows = self._out, self._formula, nonzero.result
        rank = range(len(formula.shape))
        own = own_position(formula)
        match formula.statements:
            case [ir.Read(results, mask, at)] if (results, at, mask.shape, mask.order) == (
                formula.values,
                own,
                formula.shape,
                tuple(rank),
            ) and mask.contiguous:
                pass
            case _:
                self.lower(ir.Map((mask := out.array(BOOL.dtype, formula.shape, rank),), formula))
        self._allocate([rows])
        out.emit(ir.Scratch(shape := out.array(I64.dtype, [integer(len(rank))], [0]), 0))
        out.statements += (ir.Write(shape, (integer(k),), (formula.shape[k],)) for k in rank)
        out.emit(ir.Support("nonzero", (rows, mask, integer(len(rank)), shape, rows.shape[0])))


def _by_monoid(
    monoids: Sequence[ir.Monoid], first: State, second: State
) -> Iterable[tuple[ir.Monoid, State, State]]:
    start = 0
    for monoid in monoids:
        end = start + len(monoid.neutral)
        yield monoid, first[start:end], second[start:end]
        start = end
