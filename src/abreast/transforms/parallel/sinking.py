"""Loop interchange and tiling: strips of an independent loop move inside the loops that it has.

    for j in range(n):                      for strip in strips(range(n)):
        for i in range(m):                      for i in range(m):
            b[i, j] += a[i, j]                      for j in strip:
                                                        b[i, j] += a[i, j]

Each iteration keeps its own order, so sums keep their bits. Strips are wide if the new order is
that of memory, and narrow if neither order is, as in a transpose.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from abreast.ir.kernel.nodes import ONE, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing, exits_of
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.rewriter import Copier
from abreast.transforms.formulas import cost_of
from abreast.transforms.parallel.dependences import Access, accesses
from abreast.transforms.parallel.distribution import needs
from abreast.transforms.parallel.slices import SCALAR, Statements, backward_slice, varying_with

WIDE, NARROW = 1024, 64
_MOST_RECOMPUTED = 8
"""The cost of what the innermost loop repeats, of the statements that were outside it."""


class Strips(NamedTuple):
    strided: int
    """The innermost loops' accesses that still cross rows. A write counts twice."""
    width: int


def strips_for(
    counter: Var, statements: Statements, forms: AffineForms, aliasing: Aliasing
) -> Strips | None:
    """How to move an independent loop inwards, if that can be done and gains."""
    inside = [*ir.walk(statements)]
    loops = [x for x in inside if isinstance(x, ir.For)]
    written = {array for each in inside for array in ir.written(each)}
    if not (loops and all(isinstance(x, SCALAR | ir.If | ir.Scope | ir.For) for x in inside)):
        return None

    def can_repeat(step: ir.Statement) -> bool:
        if isinstance(step, ir.Read):
            return not any(aliasing.may_alias(step.array, x) for x in written)
        return isinstance(step, Apply | ir.Index)

    def can_sink(earlier: Statements, level: Statements) -> bool:
        for is_loop, group in itertools.groupby(level, lambda x: isinstance(x, ir.For)):
            block = ir.Block(tuple(group), None)
            steps = backward_slice(earlier, needs(block))
            is_cheap = all(map(can_repeat, steps)) and cost_of(tuple(steps)) <= _MOST_RECOMPUTED
            if exits_of(block) or not is_cheap:
                return False
            for each in (x for x in ir.walk(block.statements) if isinstance(x, ir.For)):
                if not is_loop or (each in level and not is_rectangular(earlier, each)):
                    return False
            earlier += block.statements
        return True

    def is_rectangular(earlier: Statements, loop: ir.For) -> bool:
        steps = backward_slice(earlier, [loop.count])
        is_fixed = loop.count not in varying and all(isinstance(x, Apply) for x in steps)
        return is_fixed and not loop.head.params and can_sink(earlier, loop.body.statements)

    def weights(moving: Var, touched: Sequence[Access]) -> list[int]:
        moved = varying_with([moving], statements)
        return [_is_strided(x, moving, moved, forms) * (1 + x.is_write) for x in touched]

    varying, before, after = varying_with([counter], statements), list[int](), list[int]()
    for loop in loops:
        if not any(x in loops for x in ir.walk(loop.body.statements)):
            touched = [*accesses(loop.body.statements)]
            before += weights(loop.counter, touched)
            after += weights(counter, touched)
    is_transposing = any(before) and not any(map(min, before, after))
    if not ((sum(after) < sum(before) or is_transposing) and can_sink((), statements)):
        return None
    return Strips(sum(after), NARROW if any(after) else WIDE)


def _is_strided(access: Access, counter: Var, moved: set[object], forms: AffineForms) -> bool:
    """Whether a loop takes an access across an array's rows, or unevenly along one."""
    moves = {axis: forms(x) for axis, x in enumerate(access.indices) if x in moved}
    return any(
        axis != access.array.order[-1] or moved.intersection(form.terms) != {counter}
        for axis, form in moves.items()
    )


def emit_tiled(out: Builder, loop: ir.For, width: int) -> None:
    """Emit a loop for which `strips_for` has an answer."""

    def strip(number: Value) -> tuple[()]:
        first = out.multiply(number, width)
        count = out.minimum(out.subtract(loop.count, first), width)
        _Strip(loop.counter, first, count).emit(Copier(out), (), loop.body.statements)
        return ()

    out.repeat(out.divide_up(loop.count, integer(width)), (), strip)


class _Strip(NamedTuple):
    counter: Var
    first: Value
    length: Value

    def emit(self, copier: Copier, earlier: Statements, level: Statements) -> None:
        """Emit one level of a nest, with a loop over the strip for each run of plain statements."""
        for is_loop, group in itertools.groupby(level, lambda x: isinstance(x, ir.For)):
            run = tuple(x for x in group if not isinstance(x, ir.Poll))
            if is_loop:
                for loop in (x for x in run if isinstance(x, ir.For)):
                    self._around(copier.nested(), earlier, loop)
            elif not all(isinstance(x, Apply | ir.Read) for x in run):
                steps = backward_slice(earlier, needs(ir.Block(run, None)))
                self._across(copier.nested(), (*steps, *run))
            earlier += run

    def _around(self, copier: Copier, earlier: Statements, loop: ir.For) -> None:
        def iteration(counter: Value) -> tuple[()]:
            copier.bind([loop.counter], [counter])
            self.emit(copier, earlier, loop.body.statements)
            return ()

        copier.statements(backward_slice(earlier, [loop.count]))
        copier.out.repeat(copier.renamed(loop.count), (), iteration)

    def _across(self, copier: Copier, statements: Statements) -> None:
        def iteration(offset: Value) -> tuple[()]:
            copier.out.emit(ir.Poll(ONE))
            copier.bind([self.counter], [copier.out.add(self.first, offset)])
            copier.statements(statements)
            return ()

        copier.out.repeat(self.length, (), iteration)
