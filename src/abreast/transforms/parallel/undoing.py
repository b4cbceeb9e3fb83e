"""Copies of what some iterations of a loop may write, so that their writes can be undone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from abreast.ir.kernel.nodes import Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer
from abreast.transforms.parallel.bounds import Bounds, wrapped
from abreast.transforms.parallel.dependences import Access
from abreast.transforms.parallel.distribution import Unsaved


class Footprint(NamedTuple):
    """A box of an array's elements."""

    array: Array
    starts: tuple[Value, ...]
    shape: tuple[Value, ...]


def footprints(
    bounds: Bounds, writes: Sequence[Access], first: Value, last: Value
) -> list[Footprint]:
    """The boxes that hold all that is written from one iteration to another."""
    out = bounds.out

    def along(index: Value, extent: Value) -> tuple[Value, Value]:
        form, is_plain = bounds.unwrapped(index)
        if not (span := bounds.span(form, (first, last))):
            return integer(0), extent
        holds = out.all([is_plain, span.holds])
        start = out.select(holds, out.maximum(span.low, 0), 0)
        end = out.select(holds, out.minimum(out.add(span.high, 1), extent), extent)
        return start, out.maximum(out.subtract(end, start), 0)

    def box(write: Access) -> Footprint:
        starts, shape = zip(*map(along, write.indices, write.array.shape), strict=True)
        return Footprint(write.array, starts, shape)

    return [*dict.fromkeys(map(box, writes))]


class Snapshot:
    """A copy of a footprint, which is empty unless it is needed."""

    def __init__(self, out: Builder, footprint: Footprint, is_needed: Value) -> None:
        self._out, (self._array, self._starts, shape) = out, footprint
        shape = tuple(out.select(is_needed, extent, 0) for extent in shape)
        self._copy = out.array(self._array.dtype, shape, self._array.order)
        formula = out.formula(shape, lambda at: out.read(self._array, self._place(at)))
        out.emit(ir.Map((self._copy,), formula))

    def _place(self, at: Sequence[Value]) -> list[Value]:
        return [*map(self._out.add, self._starts, at)]

    def restore(self) -> None:
        out, copy = self._out, self._copy
        formula = out.formula(copy.shape, lambda at: (*self._place(at), *out.read(copy, at)))
        out.emit(ir.Assign(self._array, formula))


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
