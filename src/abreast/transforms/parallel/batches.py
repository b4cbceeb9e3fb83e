"""The rounds of a parallel loop. In each, the twin runs some iterations, and then a batch is tried.

The first batch is sized by an estimate, and each later one by the fuel that the last one burnt.
The twin has none to run while batches succeed. It repeats one that has been stopped, and takes all
that are left if they do not pay.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from abreast.ir import ops
from abreast.ir.kernel.nodes import FALSE, ZERO, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import exits_of
from abreast.ir.program.boundary import SMALL, Array
from abreast.ir.program.builder import integer
from abreast.ir.program.outcomes import Arrangement
from abreast.ir.program.rewriter import Copier
from abreast.ir.types import I64
from abreast.transforms.parallel import estimates
from abreast.transforms.parallel.planning import Serial
from abreast.transforms.parallel.sharing import Batch, Sharing
from abreast.transforms.parallel.undoing import Snapshots, Undoing, footprint, unless
from abreast.transforms.stretches import opening_of

LEAST_WORK, LEAST_REPEATED_WORK = 2**17, 2**19
"""The additions that repay sharing a loop. A repeated one has its data in one core's cache."""
WORK_PER_COPY = 6
"""The additions that an iteration must have for each element that is copied or stored for it."""
FUEL_FOR_A_CORE, BLOCKS_FOR_A_CORE = 2**21, 16
"""What a batch is to have."""
FIRST_TURNS = 16
"""The fewest iterations that run in order before any is run that a `break` might have spared."""
FIRST_ALLOWANCE = 2**15
"""The fuel that a core may burn on those at first. It grows with what has proved to be needed."""
PATIENCE = 2**28
"""The fuel that a batch may burn in vain, before the twin looks for an error in an iteration."""

_ELEMENTS_FOR_A_CORE, _MOST_FOR_AN_ITERATION = 2**17, 2**20
"""The limits on what a batch copies."""
_BLOCK_WORK = 2**19
"""A core's share of less is one block, since taking each from the counter costs a cache miss."""
_MOST_FOR_GRAINS = 2**10
"""A core's least iterations in a batch are no more than this, lest Ctrl-C go long unheard."""
_COPIES_PER_FUEL = 2
_GROWTH, _LONGEST = 4, 2**30


class _Round(NamedTuple):
    """What a round begins with, before what the loop itself carries."""

    serial: Value
    """How many iterations the twin runs."""
    size: Value
    allowance: Value
    first: Value


class Batches:
    def __init__(self, sharing: Sharing, is_repeated: bool) -> None:
        """Weigh a plan, and raise `Serial` if it can never pay."""
        plan, out = sharing.plan, sharing.plan.bounds.out
        self._out, self._plan, self._loop, self._sharing = out, plan, plan.bounds.loop, sharing
        self._terms = cast(dict[Var, Var], plan.parts.terms)
        self._may_leave = exits_of(plan.parts.ordered) != {self._loop.head}
        if self._may_leave and is_repeated:
            raise Serial("it may be left early, and is inside another loop")
        estimate = estimates.Estimate(plan.bounds, is_cautious=is_repeated)
        self._work, self._is_a_guess = estimate.of(plan.parts.independent), estimate.is_a_guess
        is_brief = out.less(self._work, estimates.MOST) if estimate.is_bounded else FALSE
        self._is_safe = out.all([sharing.cannot_fail, is_brief])
        """Whether no batch will have to be undone, or to be cut short for Ctrl-C."""
        self._copied = self._copied_for_each()
        self._stored = out.add(self._copied, len(self._terms))
        ordered = estimate.of(plan.parts.ordered.statements) if self._terms else ZERO
        overhead = out.add(out.multiply(self._stored, WORK_PER_COPY), ordered, ordered)
        if (pays := out.less(overhead, self._work)) == FALSE:
            raise Serial("too little of an iteration is independent of the one before")
        total = out.multiply(out.minimum(self._loop.count, estimates.MOST), self._work)
        is_long = out.at_most(LEAST_REPEATED_WORK if is_repeated else LEAST_WORK, total)
        fits = out.at_most(self._stored, _MOST_FOR_AN_ITERATION)
        is_valid = plan.is_independent, sharing.is_possible, plan.bounds.are_exact()
        self._is_due = out.all([is_long, pays, fits, *is_valid])
        if self._is_due == FALSE:
            raise Serial("it is short")

    def _copied_for_each(self) -> Value:
        out, plan, count = self._out, self._plan, self._loop.count
        boxes = {footprint(plan.bounds, x, ZERO, out.subtract(count, 1)): 0 for x in plan.writes}
        copied = out.select(self._is_safe, 0, out.add(*(out.count(box.shape) for box in boxes)))
        return out.divide_up(copied, out.maximum(count, 1))

    def emit(self, twin: ir.For) -> None:
        """Emit the rounds, in the place of the user's loop."""
        out, done = self._out, ir.Label(twin.head.params)
        first = self._first_round()
        head = Copier(out).label(ir.Label((*(Var(I64) for _ in first), *done.params)))
        now, carried = _Round(*cast(Any, head.params[: len(first)])), head.params[len(first) :]

        def one_round() -> ir.Jump:
            count = out.minimum(now.serial, out.subtract(twin.count, now.first))
            state = in_order(Copier(out), twin, now.first, count, carried, twin.body)
            later = now._replace(first=out.add(now.first, count))
            unless(out, out.less(later.first, twin.count), ir.Jump(done, tuple(state)))
            if settled := self._plan.settled:
                is_ready = out.all(out.equal(cast(Value, state[k]), tag) for k, tag in settled)
                waiting = later._replace(serial=out.divide_up(out.add(later.first, 1), _GROWTH))
                unless(out, is_ready, ir.Jump(head, (*waiting, *state)))
            return self._batch(head, later, state)

        rounds = ir.Loop((*first, *twin.initial), head, out.block(one_round))
        out.emit(ir.Scope(ir.Block((rounds,), None), done, is_exact=True))

    def _first_round(self) -> _Round:
        out, plan, count = self._out, self._plan, self._loop.count

        def ask() -> Sequence[Value]:
            out.emit(ir.Support("cores", (), (found := Var(I64),)))
            return [found]

        (cores,) = (self._cores,) = out.choose(self._is_due, ask, lambda: [ZERO])
        # With few iterations, it is better to share each of their nests.
        has_nests = any(isinstance(x, ir.Nest) for x in ir.walk(plan.parts.independent))
        is_many = out.at_most(out.add(cores, cores) if has_nests else 2, count)
        needs_a_second = self._sharing.arrangement is Arrangement.PLAIN
        gains = out.all([out.less(int(needs_a_second), cores), is_many])
        if self._may_leave:
            serial = out.maximum(out.divide_up(LEAST_WORK, self._work), FIRST_TURNS)
            return _Round(out.select(gains, serial, count), ZERO, integer(FIRST_ALLOWANCE), ZERO)
        size = self._balanced(out.divide_up(out.multiply(cores, FUEL_FOR_A_CORE), self._work))
        size = out.select(out.less(0, self._copied), 0, size) if self._is_a_guess else size
        # A later iteration that never ends would keep the ordered part, or a lane, from its error.
        is_speculative = plan.may_raise or (self._sharing.lanes > 1 and self._is_a_guess)
        allowance = integer(PATIENCE // _GROWTH if is_speculative else SMALL)
        return _Round(out.select(gains, 0, count), size, allowance, ZERO)

    def _within_limits(self, size: Value) -> Value:
        out, cores = self._out, self._cores
        room = out.divide_up(out.multiply(cores, _ELEMENTS_FOR_A_CORE), self._stored)
        most = out.select(out.less(0, self._stored), room, _LONGEST)
        return out.maximum(out.minimum(size, most), cores)

    def _balanced(self, size: Value) -> Value:
        """A size at which the cores do not wait long for the last of them."""
        grains = min(4 * self._sharing.grain, _MOST_FOR_GRAINS)
        share = 2 if self._may_leave else max(BLOCKS_FOR_A_CORE, grains)
        return self._out.maximum(size, self._out.multiply(self._cores, share))

    def _batch(self, head: ir.Label, now: _Round, state: Sequence[Any]) -> ir.Jump:
        out, plan, loop, first = self._out, self._plan, self._loop, now.first
        count = out.minimum(self._within_limits(now.size), out.subtract(loop.count, first))
        (opening := Copier(out)).bind((loop.counter, *loop.head.params), (first, *state))
        opening.statements(opening_of(loop))
        snapshots = Snapshots(plan, first, count, is_needed=out.negated(self._is_safe))
        terms = [out.array(term.type.dtype, [count], [0]) for term in self._terms]
        out.statements += map(ir.Allocate, terms)
        stopped = ir.Label((why := Var(I64),))

        def attempt() -> ir.Jump:
            fuel, shares = out.select(self._is_safe, 0, now.allowance), self._shares(count)
            batch = Batch(first, count, self._cores, shares, fuel, terms, snapshots)
            burnt = self._sharing.emit(batch)
            unless(out, out.less(0, burnt), ir.Jump(stopped, (burnt,)))
            undo = ir.Jump(stopped, (integer(ir.Parallel.FAILED),))
            copier = Undoing(out, undo) if plan.writes or plan.scratch else Copier(out)
            ordered = plan.parts.ordered
            rest = ir.Block((*opening_of(loop), *ordered.statements), ordered.exit)
            stored = dict(zip(self._terms, terms, strict=True))
            following = in_order(copier, loop, first, count, state, rest, stored)
            return ir.Jump(head, (*self._after(now, count, burnt), *following))

        out.emit(ir.Scope(out.block(attempt), stopped))
        snapshots.restore()
        out.check(out.negated(out.equal(why, ir.Parallel.INTERRUPTED)))
        is_only_long = FALSE if self._may_leave else out.equal(why, ir.Parallel.EXHAUSTED)
        probed = out.minimum(out.apply(ops.QUOTIENT, now.allowance, integer(PATIENCE)), count)
        serial = out.select(is_only_long, probed, count)
        allowance = out.minimum(out.multiply(now.allowance, _GROWTH), SMALL)
        return ir.Jump(head, (*_Round(serial, count, allowance, first), *state))

    def _after(self, now: _Round, count: Value, burnt: Value) -> _Round:
        """The round that follows a batch which has succeeded."""
        out = self._out
        size = out.divide_up(out.multiply(count, self._cores, FUEL_FOR_A_CORE), burnt)
        copied = out.multiply(count, self._copied if self._is_a_guess else 0)
        has_lost = out.less(out.multiply(burnt, _COPIES_PER_FUEL, self._sharing.lanes), copied)
        return _Round(
            out.select(has_lost, self._loop.count, 0),
            self._balanced(out.minimum(size, out.multiply(count, _GROWTH))),
            out.maximum(now.allowance, out.multiply(burnt, _GROWTH)),
            out.add(now.first, count),
        )

    def _shares(self, count: Value) -> Value:
        """The blocks of a batch for each core."""
        out, work = self._out, self._out.multiply(count, self._work)
        shares = out.divide_up(work, out.multiply(self._cores, _BLOCK_WORK))
        return out.minimum(BLOCKS_FOR_A_CORE if self._is_a_guess else shares, BLOCKS_FOR_A_CORE)


def in_order(
    copier: Copier,
    loop: ir.For,
    first: Value,
    count: Value,
    state: Sequence[ir.Operand],
    body: ir.Block,
    stored: dict[Var, Array] | None = None,
) -> Sequence[ir.Operand]:
    """Emit some of a loop's iterations, with a body that may read what was `stored` for each."""
    out = copier.out
    counter, head = out.counter(count), copier.label(loop.head)

    def iteration() -> ir.Jump | None:
        copier.bind([loop.counter], [out.add(first, counter)])
        for term, array in (stored or {}).items():
            copier.bind([term], out.read(array, [counter]))
        copier.statements(body.statements)
        return copier.renamed(body.exit)

    out.emit(ir.For(count, counter, tuple(state), head, out.block(iteration)))
    return head.params
