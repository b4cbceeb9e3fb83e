"""Each array statement as a launch for the CPU.

Loops go in the order of memory. The innermost goes to the lanes, and one of them to the cores.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from abreast.ir.kernel.nodes import FALSE, TRUE, Value
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.outcomes import Note
from abreast.ir.program.rewriter import rewrite_statements
from abreast.ir.types import BOOL, I64
from abreast.transforms import reductions
from abreast.transforms.formulas import mask_of, own_position, split_values
from abreast.transforms.kernels import Position, State
from abreast.transforms.launching import Launcher, Target


def schedule(program: ir.Program, target: Target, notes: list[Note]) -> ir.Program:
    def lower(out: Builder, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Nest):
            _lower(Launcher(out, statement.formula, target, notes), statement)
        else:
            out.emit(statement)

    return rewrite_statements(program, lower)


def _lower(launcher: Launcher, nest: ir.Nest) -> None:
    match nest:
        case ir.Map(results, formula):
            launcher.allocate(results)
            _store(launcher, results, formula.indices, formula.values, results[0].order)
        case ir.Assign(array):
            assign(launcher, [array])
        case ir.Scatter():
            _scatter(launcher, nest)
        case ir.Nonzero():
            _nonzero(launcher, nest)
        case ir.Fold():
            reductions.lower_fold(launcher, nest)
        case ir.Reduce():
            reductions.lower_reduce(launcher, nest)
        case ir.Scan():
            reductions.lower_scan(launcher, nest)


def assign(launcher: Launcher, arrays: Sequence[Array]) -> None:
    """Launch a formula that gives the indices to write at, and then an element for each array."""
    place, parts = split_values(first := ir.Assign(arrays[0], launcher.formula))
    order, mask = launcher.accesses.order(first.array, place), mask_of(first) or TRUE
    _store(launcher, arrays, place, parts, order, mask)


def _store(
    launcher: Launcher,
    arrays: Sequence[Array],
    place: Sequence[Value],
    parts: Sequence[Value],
    order: Sequence[int],
    mask: Value | None = None,
) -> None:
    """Launch a formula that writes its elements.

    It writes to new arrays, or else only where a mask holds: the other elements may be another
    thread's.
    """
    is_new, mask = mask is None, mask or TRUE
    out, axes, writes = launcher.out, launcher.moving(order), [(array, place) for array in arrays]
    launcher.flatten(axes, writes, [*parts, mask])
    writer = launcher.writer(axes, launcher.lanes(axes, writes))
    formula = replace(launcher.formula, values=(mask, *place, *parts))

    def element(at: Position, state: State) -> State:
        holds, *values = writer.values(formula, at)

        def write() -> State:
            for array, own in zip(arrays, ir.grouped(arrays, values[len(place) :]), strict=True):
                writer.write(array, values[: len(place)], own)
            return state

        return write() if holds == TRUE else writer.branch(holds, write, lambda: state)

    writer.vectors(axes, {}, (), element)
    size = out.multiply(*formula.shape, sum(array.dtype.itemsize for array in arrays))
    streams = out.at_most(launcher.target.least_streamed, size) if is_new else FALSE
    launcher.launch(writer, may_stop=is_new, streams=streams)


def _scatter(launcher: Launcher, scatter: ir.Scatter) -> None:
    """Launch a scatter on one core, and in vectors for a whole row, which has no element twice."""
    array, formula, (place, _) = scatter.array, scatter.formula, split_values(scatter)
    axes = launcher.moving(range(len(formula.shape)))
    is_row = bool(axes) and launcher.step((array, place), axes[-1]) == 1
    writer = launcher.writer((), launcher.lanes(axes, [(array, place)]) if is_row else 1)

    def element(at: Position, state: State) -> State:
        values = writer.values(formula, at)
        where, parts = values[: len(place)], values[len(place) :]
        if scatter.combine:
            parts = inline(writer, scatter.combine, [*writer.read(array, where), *parts])
        writer.write(array, where, parts)
        return state

    writer.vectors(axes, {}, (), element)
    launcher.launch(writer, may_stop=False)


def _nonzero(launcher: Launcher, nonzero: ir.Nonzero) -> None:
    out, formula, rows = launcher.out, nonzero.formula, nonzero.result
    rank = range(len(formula.shape))
    if not (mask := _stored_mask(formula)):
        _lower(launcher, ir.Map((mask := out.array(BOOL.dtype, formula.shape, rank),), formula))
    launcher.allocate([rows])
    out.emit(ir.Scratch(shape := out.array(I64.dtype, [integer(len(rank))], [0]), 0))
    out.statements += (ir.Write(shape, (integer(k),), (formula.shape[k],)) for k in rank)
    out.emit(ir.Support("nonzero", (rows, mask, integer(len(rank)), shape, rows.shape[0])))


def _stored_mask(formula: ir.Formula) -> Array | None:
    """The array in C order of which the formula is just the elements, if there is one."""
    match formula.statements:
        case [ir.Read(results, array, at)] if array.contiguous and array.shape == formula.shape:
            is_whole = (results, at) == (formula.values, own_position(formula))
            return array if is_whole and sorted(array.order) == [*array.order] else None
    return None
