"""Arrays that are private to a lane. They are interleaved, so that an access is a whole vector."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from abreast.ir import ops
from abreast.ir.kernel.nodes import Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer, part_types
from abreast.ir.program.rewriter import Copier
from abreast.ir.types import I64
from abreast.transforms.parallel.bounds import Bounds
from abreast.transforms.parallel.slices import Statements

_MOST_FOR_A_LANE = 2**15
"""The elements of a private array. The lanes multiply it, and it should stay in the cache."""


def private_arrays(statements: Statements) -> list[Array]:
    made = (x for x in ir.walk(statements) if isinstance(x, ir.Allocate | ir.Map))
    return [name for each in made for name in ir.defined(each) if isinstance(name, Array)]


def can_interleave(bounds: Bounds, statements: Statements) -> bool:
    """Whether an iteration's arrays have the same shapes in all, and stay in their variables."""
    labels = (ir.label_of(x) for x in ir.walk(statements) if isinstance(x, ir.Control))
    are_scalars = all(isinstance(param, Var) for label in labels for param in label.params)
    lengths = (n for array in private_arrays(statements) for n in array.shape)
    return are_scalars and all(map(bounds.before, lengths))


class Interleaving(Copier):
    """Copies a loop's body, with each array that it makes as a column of a wider one."""

    def __init__(self, out: Builder, loop: ir.For, lanes: int) -> None:
        super().__init__(out)
        bounds, self._lane = Bounds(out, loop), Var(I64)
        self.wide: dict[Array, Array] = {}
        tests = list[Value]()
        for array in private_arrays(loop.body.statements):
            shape = [out.maximum(bounds.before(n) or n, 0) for n in array.shape]
            tests += (out.at_most(n, _MOST_FOR_A_LANE) for n in (*shape, out.multiply(*shape)))
            order = *array.order, len(shape)
            self.wide[array] = out.array(array.dtype, [*shape, integer(lanes)], order)
        self.fits = out.all(tests)

    def loop(self, loop: ir.For) -> ir.For:
        """Emit the allocations, and return the loop that uses them."""
        self.out.statements += map(ir.Allocate, self.wide.values())
        body, lane = self.block(loop.body), Apply(self._lane, ops.THREAD_INDEX, ())
        return replace(loop, body=ir.Block((lane, *body.statements), body.exit))

    def statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Read(_, array, at) | ir.Write(array, at) if array in self.wide:
                wide, at = self.wide[array], (*at, self._lane)
                super().statement(replace(statement, array=wide, indices=at))
            case ir.Allocate(array, True):
                self._fill([array], lambda _: [Const.of(0, x) for x in part_types(array.dtype)])
            case ir.Map(arrays, formula):
                self._fill(arrays, functools.partial(self.values, formula))
            case _ if not isinstance(statement, ir.Allocate):
                super().statement(statement)

    def _fill(
        self,
        arrays: Sequence[Array],
        element: Callable[[Sequence[Value]], Sequence[Value]],
        at: tuple[Value, ...] = (),
    ) -> tuple[()]:
        if len(at) < len(shape := self.wide[arrays[0]].shape[:-1]):
            self.out.repeat(shape[len(at)], (), lambda i: self._fill(arrays, element, (*at, i)))
            return ()
        for array, parts in zip(arrays, ir.grouped(arrays, element(at)), strict=True):
            self.out.emit(ir.Write(self.wide[array], (*at, self._lane), parts))
        return ()
