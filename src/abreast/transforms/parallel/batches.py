"""The batches of a parallel loop, which carry the next iteration and the loop's own state.

The first batch is sized by an estimate, and each later one by the fuel that the last one burnt.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from abreast.ir.kernel.nodes import FALSE, ONE, ZERO, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import SMALL, Array
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.rewriter import Copier
from abreast.ir.types import I64
from abreast.transforms.launching import Target
from abreast.transforms.parallel import estimates, lanes, scratch
from abreast.transforms.parallel.distribution import exits_of
from abreast.transforms.parallel.planning import Plan, Serial
from abreast.transforms.parallel.undoing import Footprint, Snapshot, Undoing, footprints, unless
from abreast.transforms.stretches import opening_of

LEAST_WORK = 2**17
"""The additions in a loop that repay sharing it."""
WORK_PER_COPY = 6
"""The additions that an iteration must have for each element that is copied or stored for it."""
FUEL_FOR_A_CORE, BLOCKS_FOR_A_CORE = 2**21, 16
"""What a batch is to have."""
SPECULATIVE_FUEL = 2**28
"""The most that a core burns on iterations which the serial loop might never have reached."""

_ELEMENTS_FOR_A_CORE = 2**17
"""The most that a batch copies."""
_GROWTH, _LONGEST = 8, 2**30
_TRIPS_OUTSIDE, _TRIPS_INSIDE = 256, 4
"""What is assumed of a `while`. A guess that is too high costs more in a loop that is repeated."""


class Batches:
    def __init__(self, out: Builder, plan: Plan, target: Target, is_repeated: bool) -> None:
        """Weigh a plan, and raise `Serial` if it can never pay."""
        self._out, self._plan, self._loop = out, plan, plan.bounds.loop
        self._terms = cast(Sequence[Var], plan.parts.terms)
        self.lanes = lanes.lane_count(target.vector_bytes) if plan.lanes else 1
        self._grain = self.lanes if plan.lanes and not plan.lanes.inner else 1
        """What a block's iterations should be a multiple of."""
        self._may_leave = exits_of(plan.parts.ordered) != {self._loop.head}
        if self._may_leave and is_repeated:
            raise Serial("it may be left early, and is inside another loop")
        estimate = estimates.Estimate(plan.bounds, _TRIPS_INSIDE if is_repeated else _TRIPS_OUTSIDE)
        self._work = estimate.of(plan.parts.independent)
        is_brief = out.less(self._work, estimates.MOST) if estimate.is_bounded else FALSE
        self._is_safe = out.all([plan.cannot_fail, is_brief])
        """Whether no batch will have to be undone, or to be cut short for Ctrl-C."""
        self._stored = self._stored_for_each()
        ordered = estimate.of(plan.parts.ordered.statements) if self._terms else ZERO
        overhead = out.add(out.multiply(self._stored, WORK_PER_COPY), ordered, ordered)
        if (pays := out.less(overhead, self._work)) == FALSE:
            raise Serial("too little of an iteration is independent of the one before")
        total = out.multiply(out.minimum(self._loop.count, estimates.MOST), self._work)
        is_long = out.at_most(LEAST_WORK, total)
        self._is_due = out.all([is_long, pays, plan.is_independent, plan.bounds.are_exact()])
        if self._is_due == FALSE:
            raise Serial("it is short")

    def _stored_for_each(self) -> Value:
        """How many elements are copied or stored for one iteration."""
        out, count = self._out, self._loop.count
        boxes = footprints(self._plan.bounds, self._plan.writes, ZERO, out.subtract(count, 1))
        copied = out.select(self._is_safe, 0, out.add(*(out.count(box.shape) for box in boxes)))
        return out.add(out.divide_up(copied, out.maximum(count, 1)), len(self._terms))

    def emit(self) -> tuple[Value, Sequence[ir.Operand]]:
        """Emit the batches, and return the iteration and the state from which the twin goes on."""
        out, loop = self._out, self._loop
        self._twin = ir.Label((first := Var(I64), *Copier(out).label(loop.head).params))
        serial = ir.Jump(self._twin, (ZERO, *loop.initial))

        def batches() -> None:
            unless(out, self._is_due, serial)
            self._cores = cores = Var(I64)
            out.emit(ir.Support("cores", (), (cores,)))
            unless(out, out.less(int(self.lanes == 1), cores), serial)
            # With few iterations, it is better to share each of their nests.
            has_nests = any(isinstance(x, ir.Nest) for x in ir.walk(self._plan.parts.independent))
            unless(out, out.at_most(out.add(cores, cores) if has_nests else 2, loop.count), serial)
            wanted = out.divide_up(out.multiply(cores, FUEL_FOR_A_CORE), self._work)
            size = self._within_limits(ZERO if self._may_leave else wanted)
            head = ir.Label((Var(I64), *Copier(out).label(self._twin).params))
            body = out.block(lambda: self._batch(head, *head.params))
            out.emit(ir.Loop((size, ZERO, *loop.initial), head, body))

        out.emit(ir.Scope(out.block(batches), self._twin))
        return first, self._twin.params[1:]

    def _within_limits(self, size: Value) -> Value:
        out, cores = self._out, self._cores
        room = out.divide_up(out.multiply(cores, _ELEMENTS_FOR_A_CORE), self._stored)
        most = out.select(out.less(0, self._stored), room, _LONGEST)
        fewest = out.multiply(cores, max(BLOCKS_FOR_A_CORE, 4 * self._grain))
        return out.maximum(out.minimum(size, most), fewest)

    def _batch(self, head: ir.Label, size: Any, first: Any, *state: Any) -> ir.Jump:
        out, plan, loop = self._out, self._plan, self._loop
        unless(out, out.less(first, loop.count), resume := ir.Jump(self._twin, (first, *state)))
        count = out.minimum(size, out.subtract(loop.count, first))
        (opening := Copier(out)).bind((loop.counter, *loop.head.params), (first, *state))
        opening.statements(opening_of(loop))
        boxes = footprints(plan.bounds, plan.writes, first, out.add(first, count, -1))
        boxes += [Footprint(x, (ZERO,) * len(x.shape), x.shape) for x in plan.scratch]
        snapshots = [Snapshot(out, box, out.negated(self._is_safe)) for box in boxes]
        terms = [out.array(term.type.dtype, [count], [0]) for term in self._terms]
        out.statements += map(ir.Allocate, terms)
        stopped = ir.Label((why := Var(I64),))

        def attempt() -> ir.Jump:
            burnt = self._in_parallel(first, count, terms)
            unless(out, out.less(0, burnt), ir.Jump(stopped, (burnt,)))
            undo = ir.Jump(stopped, (integer(ir.Parallel.FAILED),))
            copier = Undoing(out, undo) if snapshots else Copier(out)
            following = self._in_order(copier, first, count, state, terms)
            fuel = out.multiply(count, self._cores, FUEL_FOR_A_CORE)
            wanted = out.minimum(out.divide_up(fuel, burnt), out.multiply(count, _GROWTH))
            return ir.Jump(head, (self._within_limits(wanted), out.add(first, count), *following))

        out.emit(ir.Scope(out.block(attempt), stopped))
        for snapshot in snapshots:
            snapshot.restore()
        out.check(out.equal(why, ir.Parallel.FAILED))
        return resume

    def _in_parallel(self, first: Value, count: Value, terms: Sequence[Array]) -> Var:
        """Emit a batch's independent parts. Each block is a run of neighbouring iterations."""
        out, plan = self._out, self._plan
        length = out.divide_up(count, out.multiply(self._cores, BLOCKS_FOR_A_CORE * self._grain))
        length = out.minimum(out.multiply(length, self._grain), out.divide_up(count, self._cores))
        block, done = out.counter(blocks := out.divide_up(count, length)), ir.Label()

        def run() -> ir.Jump:
            start, private = out.multiply(block, length), [*map(replace, plan.scratch)]
            out.statements += map(ir.Allocate, private)

            def iteration(offset: Value) -> Sequence[Value]:
                out.emit(ir.Poll(ONE))
                copier, place = lanes.WithLanes(out, plan.lanes, self.lanes), out.add(start, offset)
                copier.bind([self._loop.counter], [out.add(first, place)])
                is_last = out.equal(out.add(place, 1), count)
                for array, own in zip(plan.scratch, private, strict=True):
                    copier.bind([array], [scratch.either(out, is_last, array, own)])
                copier.statements(x for x in opening_of(self._loop) if isinstance(x, Apply))
                copier.statements(plan.parts.independent)
                for array, term in zip(terms, self._terms, strict=True):
                    out.emit(ir.Write(array, (place,), (copier.renamed(term),)))
                return ()

            out.repeat(out.minimum(length, out.subtract(count, start)), (), iteration)
            if self._grain > 1:
                lanes.put_in_lanes(out, self.lanes)
            return ir.Jump(done)

        fuel = out.select(self._is_safe, 0, SPECULATIVE_FUEL if plan.is_speculative else SMALL)
        out.emit(ir.Parallel(burnt := Var(I64), blocks, block, out.block(run), done, fuel))
        return burnt

    def _in_order(
        self, copier: Copier, first: Value, count: Value, state: Sequence[Any], terms: list[Array]
    ) -> Sequence[ir.Operand]:
        """Emit a batch's ordered parts, and return what the loop then carries."""
        out, loop, ordered = self._out, self._loop, self._plan.parts.ordered
        counter, head = out.counter(count), copier.label(loop.head)

        def iteration() -> ir.Jump | None:
            copier.bind([loop.counter], [out.add(first, counter)])
            copier.statements(opening_of(loop))
            for array, term in zip(terms, self._terms, strict=True):
                copier.bind([term], out.read(array, [counter]))
            copier.statements(ordered.statements)
            return copier.renamed(ordered.exit)

        out.emit(ir.For(count, counter, tuple(state), head, out.block(iteration)))
        return head.params
