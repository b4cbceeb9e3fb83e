"""Launches in the place of a region's array statements, and transfers before those of the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from abreast.ir.kernel.nodes import Apply, Const, Value
from abreast.ir.kernel.passes.contract import contract
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import jumps_in
from abreast.ir.program.boundary import DECLINED, Array
from abreast.ir.program.builder import Builder, part_types
from abreast.ir.program.outcomes import DeviceSchedule, Note, Side
from abreast.ir.program.rewriter import rewrite_blocks, with_blocks
from abreast.transforms import overlap
from abreast.transforms.dead_code import remove_dead_code
from abreast.transforms.deferring import as_arrays, deferral
from abreast.transforms.devices import exchanging, nests, reductions
from abreast.transforms.devices.cooperation import fuse_launches
from abreast.transforms.devices.loops import Grid
from abreast.transforms.devices.sides import Sides, outside_formulas
from abreast.transforms.formulas import moving_axes
from abreast.transforms.stretches import lines_of

_FEWEST_LINES, _LONGEST_LINE = 32, 2**8
"""A scan with fewer lines, which are longer, is quicker on the host."""


def lower_for_device(sides: Sides, fastmath: bool, notes: list[Note]) -> ir.Program:
    """Lower what a device runs. What is left for the host is still to be lowered for the CPU."""
    program = fuse_launches(_with_launches(sides, notes), notes)

    def contracted(each: ir.Statement) -> ir.Statement:
        """A parallel loop stays exact, as its twin does."""
        if not isinstance(each, ir.Enqueue) or each.results:
            return each
        return replace(each, kernel=replace(each.kernel, function=contract(each.kernel.function)))

    return (
        rewrite_blocks(program, lambda block: map(contracted, block.statements))
        if fastmath
        else program
    )


def _with_launches(sides: Sides, notes: list[Note]) -> ir.Program:
    lowering = _Lowering(sides, notes)
    body = lowering.block(sides.program.body, is_nested=False)
    # A transfer fails only if Python raises, so any checkpoint will do for one.
    body = replace(body, statements=(ir.Checkpoint(DECLINED), *body.statements))
    program = remove_dead_code(replace(sides.program, body=body))

    def with_fetches(block: ir.Block) -> list[ir.Statement]:
        """Only now is it known which of the host's reads are still needed."""
        statements: list[ir.Statement] = []
        for each in block.statements:
            if isinstance(each, ir.Read) and each in lowering.reads:
                statements.append(ir.Transfer(each.array, ir.Claim.READ, each.indices))
            statements.append(each)
        return statements

    return rewrite_blocks(program, with_fetches)


class _Lowering:
    def __init__(self, sides: Sides, notes: list[Note]) -> None:
        self._sides, self._aliasing, self._notes = sides, sides.aliasing, notes
        self._defer = deferral(sides.program, sides.aliasing, sides.forms)
        self.reads: set[ir.Read] = set()
        """The host's reads of single elements that the device may have."""
        statements = [*outside_formulas(sides.program.body.statements)]
        self._in_bulk = {
            origin
            for each in statements
            if isinstance(each, ir.Nest) or (isinstance(each, ir.For) and sides.grid_of(each))
            for inner in ir.walk((each,))
            for name in ir.used(inner)
            if isinstance(name, Array)
            for origin in self._aliasing.origins(name)
        } | {x for each in statements if isinstance(each, ir.Nest) for x in ir.defined(each)}
        """The memory that kernels use."""

    def block(self, block: ir.Block, is_nested: bool) -> ir.Block:
        out, totals = Builder(self._sides.forms), set[ir.Name]()

        def as_a_nest(each: ir.Statement) -> ir.Statement:
            """A write of what the device has found, or to what it has, does not wait for it."""
            if isinstance(each, ir.Fold) or (
                isinstance(each, Apply | ir.Evaluate) and totals & ir.used(each)
            ):
                totals.update(ir.defined(each))
            if isinstance(each, ir.Write) and (
                totals & ir.used(each) or self._is_in_bulk(each.array)
            ):
                return ir.Assign(each.array, ir.Formula((), (), (), (*each.indices, *each.values)))
            return each

        statements = self._defer(ir.Block(tuple(map(as_a_nest, block.statements)), block.exit))
        totals_made = tuple(x for x in statements if isinstance(x, ir.Reduce) and x.is_a_fold)
        self._aliasing.learn(ir.Block(totals_made, None))
        for statement in statements:
            self._statement(out, statement, is_nested)
        return ir.Block(tuple(out.statements), block.exit)

    def _is_in_bulk(self, array: Array) -> bool:
        return not self._in_bulk.isdisjoint(self._aliasing.origins(array))

    def _statement(self, out: Builder, statement: ir.Statement, is_nested: bool = False) -> None:
        sides = self._sides
        self._note(statement, is_nested)
        match statement:
            case ir.For() if sides.grid_of(statement):
                is_launched = sides.is_launched(statement, is_nested)
                twin = self._launched if is_launched else self._on_the_host
                Grid(out, statement, self._aliasing).emit(self._resolved, self._on_the_host, twin)
            case ir.Loop() | ir.For() if sides.is_launched(statement, is_nested):
                out.emit(with_blocks(statement, lambda block: self.block(block, True)))
            case ir.If() | ir.Scope():
                out.emit(with_blocks(statement, lambda block: self.block(block, is_nested)))
            case ir.Allocate(array, True) if self._is_in_bulk(array):
                zeros = [Const.of(0, part) for part in part_types(array.dtype)]
                nests.lower_map(out, ir.Map((array,), out.formula(array.shape, lambda _: zeros)))
            case ir.Loop() | ir.For() | ir.Write() | ir.Foreign():
                self._on_the_host(out, statement)
            case _ if isinstance(statement, ir.Nest) and not sides.runs_on_the_device(statement):
                self._on_the_host(out, statement)
            case ir.Assign() if exchanging.is_a_stencil(out, statement, self._aliasing):
                exchanging.by_exchange(
                    out, statement, functools.partial(self._with_copies, out, statement)
                )
            case ir.Assign(_, formula) | ir.Scatter(_, formula) if moving_axes(formula.shape):
                self._with_copies(out, statement)
            case _:
                self._resolved(out, statement)

    def _with_copies(self, out: Builder, nest: ir.Assign | ir.Scatter) -> None:
        resolved = out.block(lambda: overlap.resolve(out, nest, self._aliasing, has_a_cache=False))
        for step in resolved.statements:
            self._resolved(out, step)

    def _note(self, statement: ir.Statement, is_nested: bool) -> None:
        sides = self._sides
        if isinstance(statement, ir.Nest) and sides.runs_on_the_device(statement):
            self._notes.append(DeviceSchedule(statement.formula.lines, Side.KERNEL))
        elif isinstance(statement, ir.Nest):
            self._notes.append(
                DeviceSchedule(statement.formula.lines, Side.HOST, "it must go in order")
            )
        elif isinstance(statement, ir.Loop | ir.For):
            side = Side.LAUNCHED if sides.is_launched(statement, is_nested) else Side.HOST
            side = Side.GRID if sides.grid_of(statement) else side
            obstacle = sides.obstacles.get(statement, "") if side is Side.HOST else ""
            self._notes.append(DeviceSchedule(lines_of(statement), side, obstacle))

    def _launched(self, out: Builder, twin: ir.Statement) -> None:
        self._sides.learn(twin)
        self._in_bulk.update(x for x in ir.defined_within((twin,)) if isinstance(x, Array))
        noted = len(self._notes)
        out.emit(with_blocks(twin, lambda block: self.block(block, True)))
        del self._notes[noted:]

    def _resolved(self, out: Builder, statement: ir.Statement) -> None:
        """Emit a statement whose writes may go in any order."""

        def lowered(block: ir.Block) -> ir.Block:
            def write() -> ir.Jump | None:
                for each in block.statements:
                    self._resolved(out, each)
                return block.exit

            return out.block(write)

        match statement:
            case ir.Map():
                nests.lower_map(out, statement)
            case ir.Assign():
                nests.lower_assign(out, statement)
            case ir.Scatter():
                nests.lower_scatter(out, statement)
            case ir.Reduce():
                reductions.lower_reduce(out, statement)
            case ir.Nonzero():
                nests.lower_nonzero(out, statement)
            case ir.Scan(_, formula, _, axis):
                lines = out.multiply(*(formula.shape[k] for k in nests.axes_of_lines(statement)))
                is_wide = out.any(
                    [
                        out.at_most(_FEWEST_LINES, lines),
                        out.at_most(formula.shape[axis], _LONGEST_LINE),
                    ]
                )
                self._either(out, is_wide, statement)
            case ir.Fold():
                for step in as_arrays(out, statement):
                    self._resolved(out, step)
            case ir.Allocate(array, False):
                nests.allocate(out, [array])
            case ir.Read():
                self.reads.add(statement)
                out.emit(statement)
            case _:
                out.emit(with_blocks(statement, lowered))

    def _either(self, out: Builder, is_on_the_device: Value, scan: ir.Scan) -> None:
        done = ir.Label((scan.result,))

        def arm(lower: Callable[[Builder, ir.Scan], None]) -> ir.Block:
            copy = replace(scan, result=replace(scan.result))
            return replace(
                out.block(functools.partial(lower, out, copy)), exit=ir.Jump(done, (copy.result,))
            )

        out.emit(ir.If(is_on_the_device, arm(nests.lower_scan), arm(self._on_the_host), done))

    def _on_the_host(self, out: Builder, statement: ir.Statement) -> None:
        """Emit a statement as it is, after the transfers of all that it may touch."""
        inside = [x for x in ir.walk((statement,)) if not isinstance(x, ir.Checkpoint | ir.Return)]
        jumps = [*jumps_in(ir.Block((statement,), None))]
        names = dict.fromkeys(
            x for each in inside for x in ir.names_in(each) if not isinstance(each, ir.Control)
        )
        names |= dict.fromkeys(x for _, values in jumps for x in ir.names_in(values))

        written = {array for each in inside for array in ir.written(each)}
        sources: list[Any] = [(x.result, x.source) for x in inside if isinstance(x, ir.Alias)]
        sources += [
            pair for label, values in jumps for pair in zip(label.params, values, strict=True)
        ]
        while more := {source for array, source in sources if array in written} - written:
            written |= more
        own = ir.defined_within((statement,))
        for array in (x for x in names if isinstance(x, Array) and x not in own):
            out.emit(ir.Transfer(array, ir.Claim.WRITE if array in written else ir.Claim.READ))
        out.emit(statement)
