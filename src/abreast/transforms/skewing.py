"""Time skewing: several steps of a stencil's loop are taken on each strip of rows, in the cache.

Each write of each step is a *stage*. A stage works on rows that lie a little behind those of the
stage before, as far as any read reaches. So what it reads is finished and not yet overwritten, and
every element is computed from the same values as in the loop's own order.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast import config
from abreast.ir import ops
from abreast.ir.kernel.nodes import ONE, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import Affine, AffineForms
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.rewriter import Copier, rewrite_statements
from abreast.transforms.buffering import Pairs
from abreast.transforms.dead_code import pruned
from abreast.transforms.formulas import Accesses, split_values
from abreast.transforms.stretches import Stretches, Versioned, opening_of

BYTES_FOR_A_CORE = 2**21
"""One core's share of a strip, of all the arrays together."""

_FEWEST_STRIPS = 4
_MAX_WRITES, _MAX_REACH = 12, 4
_SCALAR = Apply | ir.Read | ir.Check | ir.Index | ir.Checkpoint | ir.Poll


class _Write(NamedTuple):
    """How an `Assign` of a step moves through the rows."""

    axis: int | None
    """The formula's axis that goes down them, or None if it writes one row."""
    reach: int
    """How many rows away it reads what the loop writes."""
    needs_a_spare: bool
    """Whether it reads elements that it also replaces."""


def skew_time_loops(program: ir.Program) -> ir.Program:
    aliasing = Aliasing(program)

    def skew(out: Builder, statement: ir.Statement) -> None:
        if not (isinstance(statement, ir.For) and _is_plain(statement, aliasing)):
            out.emit(statement)
        elif not _in_pairs(out, statement):
            _skew(out, statement)

    return rewrite_statements(program, skew)


def _is_plain(loop: ir.For, aliasing: Aliasing) -> bool:
    """Whether a loop only writes to arrays, with one name for each, and carries nothing."""
    statements = loop.body.statements
    assigns = [each for each in statements if isinstance(each, ir.Assign)]
    is_plain = all(isinstance(each, _SCALAR | ir.Assign) for each in statements)
    goes_on = loop.body.exit and loop.body.exit.target is loop.head and not loop.head.params
    if not (is_plain and goes_on and opening_of(loop) and 0 < len(assigns) <= _MAX_WRITES):
        return False
    written = {assign.array for assign in assigns}
    arrays = written | {x.array for x in ir.walk(statements) if isinstance(x, ir.Read)}
    if any(aliasing.may_alias(a, b) for a in written for b in arrays - {a}):
        return False
    return not any(isinstance(x, ir.Read) and x.array in written for x in statements)


def _writes(loop: ir.For, forms: AffineForms) -> dict[ir.Assign, _Write]:
    """How each write of a loop moves through the rows, or nothing if one does not."""
    assigns = [each for each in loop.body.statements if isinstance(each, ir.Assign)]
    written = {assign.array for assign in assigns}
    writes = {x: found for x in assigns if (found := _write_of(x, written, forms))}
    is_whole = len(writes) == len(assigns) and any(x.axis is not None for x in writes.values())
    return writes if is_whole else {}


def _in_pairs(out: Builder, loop: ir.For) -> bool:
    """Double the buffers of a loop's updates in place, if each is its array's only write."""
    writes = _writes(loop, out.forms)
    in_place = [assign for assign, write in writes.items() if write.needs_a_spare]
    arrays = [assign.array for assign in writes]
    if not in_place or any(arrays.count(assign.array) > 1 for assign in in_place):
        return False
    pairs = Pairs(out, loop, in_place, lambda each: _skew(out, each))
    if not _size_of_a_step(pairs, writes):
        return False
    pairs.emit()
    return True


def _skew(out: Builder, loop: ir.For) -> None:
    """Emit a loop, skewed if it can be. One whose rows need no others is left to be tiled."""
    writes = _writes(loop, out.forms)
    if any(write.reach for write in writes.values()):
        stretches = _SkewedStretches(out, loop, writes)
        if size := _size_of_a_step(stretches, writes):
            stretches.conditions += (
                out.less(1, loop.count),
                out.less(_FEWEST_STRIPS * _room(), size),
            )
            return stretches.emit()
    return out.emit(loop)


def _size_of_a_step(proof: Versioned, assigns: Iterable[ir.Assign]) -> Value | None:
    """The bytes that a step writes, if every step writes the same elements and cannot fail."""
    out, sizes, statements = proof.out, [], proof.loop.body.statements
    if not all(x in proof.proven for x in statements if isinstance(x, ir.Check | ir.Index)):
        return None
    checked = {x.result: x.value for x in proof.proven if isinstance(x, ir.Index)}
    for assign in assigns:
        formula, (place, _) = assign.formula, split_values(assign)
        terms = [x for index in place for x in out.forms(index).without(*formula.indices).terms]
        known = [*filter(None, (proof.before(checked.get(x, x)) for x in terms))]
        shape = [*filter(None, map(proof.before, formula.shape))]
        if len(shape) < len(formula.shape) or len(known) < len(terms):
            return None
        sizes.append(out.multiply(*shape, assign.array.dtype.itemsize))
    return out.add(*sizes)


def _room() -> int:
    return BYTES_FOR_A_CORE * config.THREADS.get()


def _row(array: Array, indices: Sequence[Value], forms: AffineForms) -> Affine:
    return forms(indices[array.order[0]])


def _write_of(assign: ir.Assign, written: set[Array], forms: AffineForms) -> _Write | None:
    """None unless it goes down the rows one by one, and reads only a few rows from there."""
    formula, (place, _) = assign.formula, split_values(assign)
    if not (place and all(map(Accesses(formula, forms).affine, place))):
        return None
    row, reach, needs_a_spare = _row(assign.array, place, forms), 0, False
    steps = [row.factor(index) for index in formula.indices]
    if [*filter(None, steps)] not in ([], [1]):
        return None
    for read in (each for each in ir.reads(formula) if each.array in written):
        if (gap := _row(read.array, read.indices, forms).minus(row)).terms:
            return None
        reach = max(reach, abs(gap.constant))
        if read.array is assign.array:
            needs_a_spare |= [*map(forms, read.indices)] != [*map(forms, place)]
    axis = steps.index(1) if 1 in steps else None
    return _Write(axis, reach, needs_a_spare) if reach <= _MAX_REACH else None


class _SkewedStretches(Stretches):
    length = 12

    def __init__(self, out: Builder, loop: ir.For, writes: dict[ir.Assign, _Write]) -> None:
        super().__init__(out, loop)
        self._writes, self._reach = writes, max(write.reach for write in writes.values())
        self._stages = sum(1 + write.needs_a_spare for write in writes.values())

    def stretch(
        self, first: Value, count: Value, state: Sequence[ir.Operand]
    ) -> tuple[ir.Operand, ...]:
        out, arrays = self.out, dict.fromkeys(assign.array for assign in self._writes)
        spared = dict.fromkeys(x.array for x, write in self._writes.items() if write.needs_a_spare)
        spares = {array: out.array(array.dtype, array.shape, array.order) for array in spared}
        out.statements += map(ir.Allocate, spares.values())
        rows, row_bytes = integer(0), integer(1)
        for array in (*arrays, *spares):
            lengths = [array.shape[axis] for axis in array.order]
            rows = out.maximum(rows, lengths[0])
            row_bytes = out.add(row_bytes, out.multiply(*lengths[1:], array.dtype.itemsize))
        height = out.maximum(
            out.apply(ops.QUOTIENT, integer(_room()), row_bytes), config.THREADS.get()
        )
        lag = self._reach * self._stages

        def strip(number: Value) -> Sequence[Value]:
            def step(offset: Value) -> Sequence[Value]:
                start = out.subtract(out.multiply(number, height), out.multiply(offset, lag))
                self._step(out.add(first, offset), start, height, spares)
                return ()

            return out.repeat(count, (), step)

        out.repeat(out.divide_up(out.add(rows, out.multiply(count, lag)), height), (), strip)
        return ()

    def _step(
        self, counter: Value, start: Value, height: Value, spares: dict[Array, Array]
    ) -> None:
        """Emit one step's stages, of which the first is on so many rows from `start`."""
        out, copier = self.out, self.unchecked()
        copier.bind([self.loop.counter], [counter])
        for statement in self.loop.body.statements:
            if isinstance(statement, ir.Assign):
                write, stages = self._writes[statement], [statement]
                if write.needs_a_spare:
                    stages = _by_way_of(statement, spares[statement.array])
                for stage in stages:
                    _emit_rows(copier, stage, write.axis, start, out.add(start, height))
                    start = out.subtract(start, self._reach)
            elif not isinstance(statement, ir.Checkpoint):
                copier.statement(statement)


def _by_way_of(assign: ir.Assign, spare: Array) -> list[ir.Assign]:
    """Two writes for one: its elements go to the same places of a spare, and then back."""
    place, parts = split_values(assign)
    where = pruned(replace(assign.formula, values=place))
    read = ir.Read(tuple(Var(part.type) for part in parts), spare, place)
    back = replace(where, statements=(*where.statements, read), values=(*place, *read.results))
    return [replace(assign, array=spare), replace(assign, formula=back)]


def _emit_rows(copier: Copier, assign: ir.Assign, axis: int | None, low: Value, end: Value) -> None:
    """Emit the part of a write that lies in the rows from `low` up to `end`."""
    out, formula = copier.out, assign.formula
    row = _row(assign.array, split_values(assign)[0], out.forms).without(*formula.indices)
    origin = out.add(
        *(out.multiply(copier.renamed(x), n) for x, n in row.terms.items()), row.constant
    )
    shape = [*copier.renamed(formula.shape)]
    skipped = out.maximum(out.subtract(low, origin), 0)
    rows = out.minimum(out.subtract(end, origin), ONE if axis is None else shape[axis])
    if axis is not None:
        shape[axis] = out.subtract(rows, skipped)

    def element(at: Sequence[Value]) -> Sequence[Value]:
        return copier.nested().values(
            formula, [out.add(i, skipped) if k == axis else i for k, i in enumerate(at)]
        )

    def write() -> Sequence[Value]:
        out.emit(ir.Assign(assign.array, out.formula(shape, element, formula.lines)))
        return ()

    out.choose(out.less(skipped, rows), write, tuple)
