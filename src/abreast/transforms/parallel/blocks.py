"""What a core does with a block of a batch's iterations.

It takes them in turn, unless one independent loop of the nest is tiled or put in lanes. That may be
the parallel loop itself, or one inside it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast.ir.kernel.nodes import FALSE, ONE, TRUE, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing, exits_of
from abreast.ir.program.builder import Builder
from abreast.ir.program.outcomes import Arrangement
from abreast.ir.program.rewriter import Copier
from abreast.ir.types import I64
from abreast.transforms.launching import Target
from abreast.transforms.parallel import interleaving, lanes, packing, scratch, sinking
from abreast.transforms.parallel.bounds import Bounds
from abreast.transforms.parallel.dependences import Dependences
from abreast.transforms.parallel.planning import Plan
from abreast.transforms.parallel.sharing import Batch, Iteration, Sharing, iteration_of
from abreast.transforms.parallel.slices import Statements

FEWEST_SIDE_BY_SIDE = 8
"""The iterations that repay tiling a loop, or putting it in sixteen lanes."""


class _Choice(NamedTuple):
    """The loop of a nest whose iterations run side by side, and how they do."""

    form: sinking.Strips | lanes.Vectors
    statements: Statements
    """The parallel loop's iteration."""
    inner: ir.For | None = None
    """The loop, unless it is the parallel one itself."""
    test: Statements = ()
    """Statements that check that its iterations are independent."""


class Blocks(Sharing):
    """Shares a batch of independent iterations as runs of neighbouring ones."""

    def __init__(self, plan: Plan, aliasing: Aliasing, target: Target) -> None:
        choices = () if plan.scratch else _choices(plan, aliasing, target.vector_bytes)
        self._choice = choice = min(choices, key=_rank, default=None)
        super().__init__(plan, choice.statements if choice else iteration_of(plan))
        if choice and isinstance(form := choice.form, lanes.Vectors):
            self.lanes = width = form.lanes(target.vector_bytes)
            self.arrangement = Arrangement.REFILLED if form.refills else Arrangement.LOCKSTEP
        elif choice and isinstance(form := choice.form, sinking.Strips):
            width = form.width
            self.arrangement = Arrangement.TILED if form.strided else Arrangement.INTERCHANGED
        if choice and not choice.inner:
            self.grain = width
        if interleaving.private_arrays(self.statements):
            self.cannot_fail = FALSE

    def emit(self, batch: Batch) -> Value:
        out, count = self.out, batch.length
        length = out.divide_up(count, out.multiply(batch.cores, batch.shares, self.grain))
        length = out.minimum(out.multiply(length, self.grain), out.divide_up(count, batch.cores))
        block, done = out.counter(blocks := out.divide_up(count, length)), ir.Label()

        def run() -> ir.Jump:
            start = out.multiply(block, length)
            self._block(batch, start, out.minimum(length, out.subtract(count, start)))
            return ir.Jump(done)

        burnt = Var(I64)
        out.emit(ir.Parallel(burnt, blocks, block, out.block(run), done, batch.allowance))
        return burnt

    def _block(self, batch: Batch, start: Value, count: Value) -> None:
        out, plan, choice, rearrange = self.out, self.plan, self._choice, self._rearrange
        loop, private = plan.bounds.loop, [*map(replace, plan.scratch)]
        out.statements += map(ir.Allocate, private)

        class Rearranging(Iteration):
            def statement(self, statement: ir.Statement) -> None:
                if choice and statement is choice.inner:
                    self.statements(choice.test)
                    super().statement(statement)
                    rearrange(choice.form)
                else:
                    super().statement(statement)

        def iteration(offset: Value) -> Sequence[Value]:
            out.emit(ir.Poll(ONE))
            copier, place = Rearranging(self, batch), out.add(start, offset)
            copier.bind([loop.counter], [out.add(batch.first, place)])
            is_last = out.equal(out.add(place, 1), batch.length)
            for array, own in zip(plan.scratch, private, strict=True):
                copier.bind([array], [scratch.either(out, is_last, array, own)])
            copier.statements(self.statements)
            for array, term in zip(batch.terms, plan.parts.terms.values(), strict=True):
                assert isinstance(term, Var)
                out.emit(ir.Write(array, (place,), (copier.renamed(term),)))
            return ()

        out.repeat(count, (), iteration)
        if choice and not choice.inner:
            rearrange(choice.form)

    def _rearrange(self, form: sinking.Strips | lanes.Vectors) -> None:
        """Replace the loop that has just been emitted. It stays too, for a few iterations."""
        out = self.out
        loop = out.statements.pop()
        assert isinstance(loop, ir.For)
        gains = out.at_most(FEWEST_SIDE_BY_SIDE * max(self.lanes // 16, 1), loop.count)
        if isinstance(form, lanes.Vectors):
            private = interleaving.Interleaving(out, loop, self.lanes)
            gains = out.all([private.fits, TRUE if form.is_sure else gains])

        def rearranged() -> Sequence[Value]:
            if isinstance(form, lanes.Vectors):
                lanes.emit_in_lanes(out, private.loop(loop), self.lanes, form.refills)
            else:
                sinking.emit_tiled(out, loop, form.width)
            return ()

        def plain() -> Sequence[Value]:
            Copier(out).statement(loop)
            return ()

        out.choose(gains, rearranged, plain)


def _rank(choice: _Choice) -> tuple[bool, bool, int]:
    """An order that follows memory is best, and then the fewest gathers. Ties go to inner loops."""
    form = choice.form
    if isinstance(form, sinking.Strips):
        return bool(form.strided), False, form.strided
    return bool(form.gathers), True, form.gathers


def _choices(plan: Plan, aliasing: Aliasing, vector_bytes: int) -> Iterator[_Choice]:
    bounds, whole = plan.bounds, iteration_of(plan)
    forms, counter = bounds.out.forms, bounds.loop.counter
    for loop in reversed([x for x in ir.walk(whole) if isinstance(x, ir.For)]):
        is_short = isinstance(loop.count, Const) and loop.count.value < FEWEST_SIDE_BY_SIDE
        if is_short or loop.head.params or exits_of(loop.body) != {loop.head}:
            continue
        body, own = loop.body.statements, Bounds(Builder(forms), loop)
        form = sinking.strips_for(loop.counter, body, forms, aliasing) or (
            interleaving.can_interleave(own, body)
            and lanes.vectors_for(loop.counter, body, forms, vector_bytes)
        )
        if form and (test := _independence(own, aliasing)):
            yield _Choice(form, whole, loop, test)
    if not plan.parts.terms and (strips := sinking.strips_for(counter, whole, forms, aliasing)):
        yield _Choice(strips, whole)
    if interleaving.can_interleave(bounds, whole):
        packed = packing.packed(bounds, whole, aliasing)
        if vectors := lanes.vectors_for(counter, packed, forms, vector_bytes):
            yield _Choice(vectors, packed)


def _independence(bounds: Bounds, aliasing: Aliasing) -> Statements | None:
    """What is left to check, if a loop is independent for all but absurd bounds."""
    dependences = Dependences(bounds, aliasing)
    touched = dependences.shared(bounds.loop.body.statements)
    if dependences.independence([x for x in touched if x.is_write], touched) != TRUE:
        return None
    bounds.out.emit(ir.Check(bounds.are_exact()))
    return tuple(bounds.out.statements)
