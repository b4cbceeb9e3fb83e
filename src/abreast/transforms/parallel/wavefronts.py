"""Wavefronts: a table whose cells need those above and to the left is filled by anti-diagonals.

Each core has a range of columns, and is one tile behind the core to its left. Within a tile of
floats a few rows advance together, each a cell behind the one above, so that no cell waits for the
one just before it. A batch is a band of whole rows, which is undone like any other if it fails.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.nodes import FALSE, ONE, ZERO, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing, exits_of
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.outcomes import Arrangement
from abreast.ir.types import I64
from abreast.transforms.parallel import distribution, planning
from abreast.transforms.parallel.bounds import Bounds
from abreast.transforms.parallel.dependences import Access, Conflict, Dependences, accesses
from abreast.transforms.parallel.sharing import Batch, Iteration, Sharing, iteration_of
from abreast.transforms.parallel.undoing import unless

FEWEST_COLUMNS = 64
"""For a core."""
_TILES_FOR_A_CORE = 8
"""In a band's height. The cores are idle for one tile each, as the wave begins and ends."""
_ROWS_TOGETHER, _MAX_ACCESSES = 4, 40

_BEFORE_A_ROW = Apply | ir.Index | ir.Check | ir.Read
_IN_A_CELL = _BEFORE_A_ROW | ir.Evaluate | ir.Write | ir.If | ir.Scope | ir.Checkpoint | ir.Poll


def wavefront_of(out: Builder, loop: ir.For, aliasing: Aliasing) -> Wavefront | None:
    """How a loop over the rows of such a table can be shared, if it is one."""
    kinds = _IN_A_CELL | ir.For
    inside = [*ir.walk(loop.body.statements)]
    is_scalar = all(isinstance(x, Var) for x in loop.head.params) and all(
        isinstance(x, kinds) for x in inside
    )
    if not is_scalar or sum(isinstance(x, ir.For) for x in inside) != 1:
        return None
    version = planning.versions_of(out, loop, aliasing, may_settle=True)[0]
    parts, bounds = distribution.distributed(version.loop), Bounds(out, version.loop)
    steps = [x for x in parts.independent if not isinstance(x, Apply)]
    if not (steps and isinstance(row := steps[-1], ir.For) and _is_a_row(bounds, parts, row)):
        return None
    dependences = Dependences(bounds, aliasing)
    touched, early = dependences.shared([row]), [*accesses(steps[:-1])]
    writes, rest = [x for x in touched if x.is_write], parts.ordered.statements
    if len(touched) > _MAX_ACCESSES or planning.obstacle(version.loop, parts, len(writes)):
        return None
    if any(aliasing.may_alias(x.array, y.array) for x in writes for y in early):
        return None
    if (holds := _flows_down_and_right(dependences, bounds, row, touched)) == FALSE:
        return None
    plan = planning.Plan(
        bounds,
        parts,
        writes,
        {x.array for x in writes if not aliasing.is_local(x.array)},
        [],
        out.all([holds, version.holds, out.less(0, bounds.before(row.count) or row.count)]),
        dependences.infallibility(parts.independent + rest),
        planning.may_raise(rest),
        version.settled,
    )
    return Wavefront(plan, row)


def _is_a_row(bounds: Bounds, parts: distribution.Parts, row: ir.For) -> bool:
    """Whether an iteration is one loop of a fixed length, which gives all that is needed later."""
    return (
        all(isinstance(x, _BEFORE_A_ROW) or x is row for x in parts.independent)
        and exits_of(row.body) == {row.head}
        and all(isinstance(x, Value) and bounds.before(x) for x in (row.count, *row.initial))
        and {*parts.terms.values()} <= {*row.head.params}
        and not any(accesses(parts.ordered.statements))
    )


def _flows_down_and_right(
    dependences: Dependences, bounds: Bounds, row: ir.For, touched: Sequence[Access]
) -> Value:
    """The condition on which no cell must follow one that is above it and to its right.

    It is false too if no cell needs another of its row, since then each row runs in vectors.
    """
    tests, is_recurrence = list[Value](), False
    for write, other in itertools.product((x for x in touched if x.is_write), touched):
        down, along = (_distance(bounds, write, other, x) for x in (bounds.loop, row))
        if down and along and down[0] * along[0] >= 0:
            tests += down[1], along[1]
            is_recurrence |= down[0] == 0 != along[0]
        elif isinstance(apart := dependences.independence([write], [other]), Conflict):
            return FALSE
        else:
            tests.append(apart)
    return bounds.out.all(dict.fromkeys(tests)) if is_recurrence else FALSE


def _distance(
    bounds: Bounds, write: Access, other: Access, loop: ir.For
) -> tuple[int, Value] | None:
    """By how many iterations of a loop two accesses to an element differ, and on what condition."""
    if write.array is not other.array:
        return None
    for pair in zip(write.indices, other.indices, strict=True):
        (a, is_a), (b, is_b) = map(bounds.unwrapped, pair)
        step, gap = a.factor(loop.counter), b.minus(a)
        if (
            abs(step) == 1
            and not gap.terms
            and all(map(bounds.before, a.without(loop.counter).terms))
        ):
            return gap.constant * step, bounds.out.all([is_a, is_b])
    return None


class _Tile(NamedTuple):
    """Its rows are counted from the batch's first."""

    top: Value
    height: Value
    left: Value
    width: Value


class Wavefront(Sharing):
    """Shares a band of a table's rows as tiles, one anti-diagonal after another."""

    arrangement = Arrangement.WAVEFRONT
    grain = _TILES_FOR_A_CORE * _ROWS_TOGETHER // 4

    def __init__(self, plan: planning.Plan, row: ir.For) -> None:
        super().__init__(plan, iteration_of(plan))
        self._row, self._columns = row, plan.bounds.before(row.count) or row.count
        has_floats = any(x.array.dtype.kind in "fc" for x in plan.writes)
        self._together = _ROWS_TOGETHER if has_floats else 1

    def emit(self, batch: Batch) -> Value:
        out, carried = self.out, self._carried(batch)
        most = out.apply(ops.QUOTIENT, self._columns, integer(FEWEST_COLUMNS))
        cores = out.maximum(out.minimum(batch.cores, most), 1)
        width = out.divide_up(self._columns, cores)
        strips = out.divide_up(batch.length, out.multiply(cores, _TILES_FOR_A_CORE, self._together))
        height, done = out.multiply(strips, self._together), ir.Label((result := Var(I64),))

        def diagonal(step: Value, total: Value) -> Sequence[Value]:
            core, end, burnt = out.counter(cores), ir.Label(), Var(I64)

            def run() -> ir.Jump:
                top, left = (
                    out.multiply(out.subtract(step, core), height),
                    out.multiply(core, width),
                )
                unless(out, out.at_most(0, top), ir.Jump(end))
                rows = out.minimum(out.subtract(batch.length, top), height)
                columns = out.minimum(out.subtract(self._columns, left), width)
                self._tile(batch, _Tile(top, rows, left, out.maximum(columns, 0)), carried)
                return ir.Jump(end)

            out.emit(ir.Parallel(burnt, cores, core, out.block(run), end, batch.allowance))
            unless(out, out.less(0, burnt), ir.Jump(done, (burnt,)))
            return [out.add(total, burnt)]

        steps = out.add(out.divide_up(batch.length, height), cores, -1)
        out.emit(
            ir.Scope(out.block(lambda: ir.Jump(done, out.repeat(steps, [ZERO], diagonal))), done)
        )
        return result

    def _carried(self, batch: Batch) -> list[Array]:
        """Emit an array for each variable that passes along the rows, with its first value."""
        out, arrays = self.out, []
        terms = dict(zip(self.plan.parts.terms.values(), batch.terms, strict=True))
        for param, value in zip(self._row.head.params, self._row.initial, strict=True):
            assert isinstance(param, Var) and isinstance(value, Value)
            if not (array := terms.get(param)):
                out.emit(ir.Allocate(array := out.array(param.type.dtype, [batch.length], [0])))
            self._fill(array, self.plan.bounds.before(value) or value)
            arrays.append(array)
        return arrays

    def _fill(self, array: Array, value: Value) -> None:
        def write(position: Value) -> Sequence[Value]:
            self.out.emit(ir.Write(array, (position,), (value,)))
            return ()

        self.out.repeat(array.shape[0], (), write)

    def _tile(self, batch: Batch, tile: _Tile, carried: Sequence[Array]) -> None:
        out, together = self.out, self._together

        def strip(number: Value) -> Sequence[Value]:
            top = out.multiply(number, together)

            def step(time: Value) -> Sequence[Value]:
                out.emit(ir.Poll(ONE))
                for lag in range(together):
                    down, along = out.add(top, lag), out.subtract(time, lag)
                    tests = (
                        out.less(down, tile.height),
                        out.at_most(0, along),
                        out.less(along, tile.width),
                    )
                    at = out.add(tile.top, down), out.add(tile.left, along)
                    cell = functools.partial(self._cell, batch, *at, carried)
                    out.choose(out.all(tests if together > 1 else ()), cell, tuple)
                return ()

            return out.repeat(out.add(tile.width, together - 1), (), step)

        out.repeat(out.divide_up(out.maximum(tile.height, 0), together), (), strip)

    def _cell(self, batch: Batch, down: Value, along: Value, carried: Sequence[Array]) -> tuple[()]:
        out, row, copier = self.out, self._row, Iteration(self, batch)
        copier.bind([self.plan.bounds.loop.counter], [out.add(batch.first, down)])
        copier.statements(self.statements[: self.statements.index(row)])
        end, state = copier.label(row.head), (out.read(x, [down])[0] for x in carried)
        copier.bind((row.counter, *row.head.params), (along, *state))
        steps = tuple(x for x in row.body.statements if not isinstance(x, ir.Poll))
        out.emit(ir.Scope(copier.block(ir.Block(steps, row.body.exit)), end))
        for array, value in zip(carried, end.params, strict=True):
            assert isinstance(value, Var)
            out.emit(ir.Write(array, (down,), (value,)))
        return ()
