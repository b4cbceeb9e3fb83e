"""Copies of what a batch may write, so that its writes can be undone.

A copy is of a box. Where the batch does not write all of that, another thread may be writing the
rest. Then each write also leaves a mark, and only what is marked is put back.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.nodes import TRUE, ZERO, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.rewriter import Copier
from abreast.ir.types import BOOL
from abreast.transforms.dead_code import pruned
from abreast.transforms.formulas import mask_of, split_values
from abreast.transforms.parallel.bounds import Bounds, wrapped
from abreast.transforms.parallel.dependences import Access, accesses
from abreast.transforms.parallel.distribution import Unsaved
from abreast.transforms.parallel.planning import Plan
from abreast.transforms.parallel.proofs import unguarded

Writing = ir.Write | ir.Assign | ir.Scatter


class Footprint(NamedTuple):
    """A box of an array's elements."""

    array: Array
    starts: tuple[Value, ...]
    shape: tuple[Value, ...]
    lookups: tuple[Array | None, ...]
    """For an axis that goes through an index array, its positions. The box spans iterations."""

    def place(self, out: Builder, at: Sequence[Value]) -> list[Value]:
        pairs = zip(map(out.add, self.starts, at), self.lookups, strict=True)
        return [out.read(positions, [i])[0] if positions else i for i, positions in pairs]


def footprint(bounds: Bounds, write: Access, first: Value, last: Value) -> Footprint:
    """A box that holds all that a write reaches, from one iteration to another."""
    out = bounds.out

    def along(index: Value, extent: Value) -> tuple[Value, Value]:
        if index in bounds.lookups:
            return first, out.subtract(out.add(last, 1), first)
        form, is_plain = bounds.unwrapped(index)
        if not (span := bounds.span(form, (first, last))):
            return integer(0), extent
        holds = out.all([is_plain, span.holds])
        start = out.select(holds, out.maximum(span.low, 0), 0)
        end = out.select(holds, out.minimum(out.add(span.high, 1), extent), extent)
        return start, out.maximum(out.subtract(end, start), 0)

    starts, shape = zip(*map(along, write.indices, write.array.shape), strict=True)
    lookups = (x and x.positions for x in map(bounds.lookups.get, write.indices))
    return Footprint(write.array, starts, shape, tuple(lookups))


class Snapshots:
    """The copies for one batch, which are empty unless they are needed."""

    def __init__(self, plan: Plan, first: Value, count: Value, is_needed: Value) -> None:
        self._out = out = plan.bounds.out
        self._counter = plan.bounds.loop.counter
        self._is_needed, self._boxes = is_needed, dict[ir.Statement, Footprint]()
        written, last = {write.array for write in plan.writes}, out.add(first, count, -1)
        for each in ir.walk(plan.parts.independent):
            if isinstance(each, Writing) and each.array in written:
                self._boxes[each] = footprint(plan.bounds, [*accesses([each])][-1], first, last)
        whole = (
            Footprint(x, (ZERO,) * len(x.shape), x.shape, (None,) * len(x.shape))
            for x in plan.scratch
        )
        self._copies = {x: self._copy(x) for x in dict.fromkeys((*self._boxes.values(), *whole))}
        full = {
            self._boxes[x]
            for x, loops in unguarded(plan.parts.independent, (plan.bounds.loop,))
            if x in self._boxes and _fills(x, loops, plan.bounds)
        }
        self._marks = {
            box: replace(self._copies[box], dtype=BOOL.dtype)
            for box in self._boxes.values()
            if box.array in plan.foreign and box not in full
        }
        out.statements += (ir.Allocate(marks, zeroed=True) for marks in self._marks.values())

    def _copy(self, box: Footprint) -> Array:
        out = self._out
        shape = tuple(out.select(self._is_needed, extent, 0) for extent in box.shape)
        copy = out.array(box.array.dtype, shape, box.array.order)
        made = out.formula(shape, lambda at: out.read(box.array, box.place(out, at)))
        out.emit(ir.Map((copy,), made))
        return copy

    def mark(self, statement: ir.Statement, copier: Copier) -> None:
        """Emit the marks of a statement that is about to be copied, if it needs any."""
        out, box = self._out, self._boxes.get(statement)
        if not (box and (marks := self._marks.get(box))):
            return

        def within(place: Sequence[Value]) -> tuple[Value, ...]:
            iteration = copier.renamed(self._counter)
            at = (iteration if x else i for i, x in zip(place, box.lookups, strict=True))
            return tuple(map(out.subtract, at, box.starts))

        def write() -> Sequence[Value]:
            if isinstance(statement, ir.Write):
                out.emit(ir.Write(marks, within(copier.renamed(statement.indices)), (TRUE,)))
                return ()
            assert isinstance(statement, ir.Assign | ir.Scatter)
            mask = isinstance(statement, ir.Assign) and mask_of(statement)
            where = pruned(
                replace(statement.formula, values=(mask or TRUE, *split_values(statement)[0]))
            )

            def element(at: Sequence[Value]) -> Sequence[Value]:
                holds, *place = copier.nested().values(where, at)
                before = out.read(marks, within(place)) if mask else [TRUE]
                return *within(place), out.apply(ops.OR, holds, *before)

            out.emit(type(statement)(marks, out.formula(copier.renamed(where.shape), element)))
            return ()

        out.choose(self._is_needed, write, tuple)

    def restore(self) -> None:
        for box, copy in self._copies.items():
            self._restore(box, copy, self._marks.get(box))

    def _restore(self, box: Footprint, copy: Array, marks: Array | None) -> None:
        out = self._out

        def element(at: Sequence[Value]) -> Sequence[Value]:
            place = box.place(out, at)
            (is_marked,) = out.read(marks, at) if marks else [TRUE]
            old, kept = (lambda: out.read(copy, at)), (lambda: out.read(box.array, place))
            return *place, *out.choose(is_marked, old, kept)

        kind = ir.Scatter if any(box.lookups) else ir.Assign
        out.emit(kind(box.array, out.formula(copy.shape, element)))


def _fills(write: ir.Statement, loops: Sequence[ir.For], bounds: Bounds) -> bool:
    """Whether a write reaches all of its box: each axis follows a counter of its own, or none."""
    counters = [loop.counter for loop in loops]
    if not all(bounds.before(loop.count) for loop in loops):
        return False
    if (
        isinstance(write, ir.Assign)
        and not mask_of(write)
        and all(map(bounds.before, write.formula.shape))
    ):
        counters = [*counters, *write.formula.indices]
    elif not isinstance(write, ir.Write):
        return False
    indices = [*accesses([write])][-1].indices
    forms = [bounds.out.forms(bounds.loop.counter if x in bounds.lookups else x) for x in indices]
    moves = [[(x, n) for x, n in form.terms.items() if not bounds.before(x)] for form in forms]
    terms = [x for move in moves for x, n in move if x in counters and abs(n) == len(move) == 1]
    return len({*terms}) == sum(map(len, moves))


def unless(out: Builder, condition: Value, jump: ir.Jump) -> None:
    onwards = ir.Label()
    out.emit(ir.If(condition, ir.Block((), ir.Jump(onwards)), ir.Block((), jump), onwards))


class Undoing(Unsaved):
    """Copies scalar statements that follow writes. Where one would fail, it jumps to undo those."""

    def __init__(self, out: Builder, undo: ir.Jump) -> None:
        super().__init__(out)
        self._undo = undo

    def statement(self, statement: ir.Statement) -> None:
        out = self.out
        match statement:
            case ir.Check(condition):
                unless(out, self.renamed(condition), self._undo)
            case ir.Index(result, value, extent):
                at = wrapped(out, self.renamed(value), length := self.renamed(extent))
                unless(out, out.all([out.at_most(0, at), out.less(at, length)]), self._undo)
                self.bind([result], [at])
            case _ if not isinstance(statement, ir.Poll):
                super().statement(statement)
