"""Share a loop's iterations among the cores, where that cannot change what it does.

The loop runs in batches. In each, the cores run the independent parts of the iterations, and then
one thread runs the ordered parts. If anything fails, the batch's writes are undone, and a serial
twin of the loop carries on from the batch's first iteration. So it is the twin that meets the
error, with all before it done and nothing after. The twin also runs a loop that is too small, or
whose arrays turn out to overlap.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.analyses.intervals import Interval
from abreast.ir.kernel.nodes import FALSE, TRUE, ZERO, Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import SMALL, Array, Given
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.outcomes import LoopSchedule, Note
from abreast.ir.program.rewriter import Copier, with_blocks
from abreast.ir.program.words import boxes_in
from abreast.ir.types import I64
from abreast.transforms import distribution, estimates, lanes
from abreast.transforms.bounds import Bounds
from abreast.transforms.dependences import Access, Conflict, Dependences, accesses
from abreast.transforms.distribution import Parts, Unsaved, exits_of, opening_of
from abreast.transforms.launching import Target
from abreast.transforms.undoing import Snapshot, footprints

LEAST_WORK = 2**17
"""The additions in a loop that repay sharing it."""

_FEWEST_ITERATIONS = 4
_LONGEST_LOOP = 2**56
"""More iterations than anyone could wait for."""
_MAX_SIZE, _MAX_FOOTPRINTS = 3000, 12
_TRIPS_OUTSIDE, _TRIPS_INSIDE = 256, 4
"""What is assumed of a `while`. A guess that is too high costs more in a loop that is repeated."""
_WORK_PER_COPY = 6
"""The additions that an iteration must have for each element that is copied or stored for it."""
_FUEL_FOR_A_CORE, _ELEMENTS_FOR_A_CORE = 2**21, 2**17
"""What a batch is to burn, and the most that it copies."""
_BLOCKS_FOR_A_CORE, _GROWTH = 16, 8
_SPECULATIVE_FUEL = 2**28
"""The most that is burnt on iterations which the serial loop might never have reached."""
_SCALAR = Apply | ir.Evaluate | ir.Check | ir.Index | ir.Read | ir.If | ir.Scope | ir.Checkpoint


class _Serial(Exception):
    """Says why a loop stays in order."""


class _Plan(NamedTuple):
    loop: ir.For
    """The loop that is shared, which computes what the user's does."""
    bounds: Bounds
    parts: Parts
    writes: list[Access]
    """Those of the independent part, to memory that is not its own."""
    is_independent: Value
    cannot_fail: Value
    is_speculative: bool
    """Whether the ordered part may end the loop before iterations that have been begun."""


def parallelise(program: ir.Program, target: Target, notes: list[Note]) -> ir.Program:
    aliasing, forms = Aliasing(program), AffineForms(program.body.statements)
    counters = {x.counter for x in ir.walk(program.body.statements) if isinstance(x, ir.For)}

    def visit(block: ir.Block, is_repeated: bool) -> ir.Block:
        out = Builder(forms)
        for statement in block.statements:
            if not (isinstance(statement, ir.For) and shared(out, statement, is_repeated)):
                repeats = is_repeated or isinstance(statement, ir.Loop | ir.For)
                out.emit(with_blocks(statement, lambda x: visit(x, repeats)))  # noqa: B023
        return ir.Block(tuple(out.statements), block.exit)

    def shared(out: Builder, loop: ir.For, is_repeated: bool) -> bool:
        if not (opening := opening_of(loop)):
            return False
        mark, lines = (
            out.mark(),
            frozenset(x.line for x in opening if isinstance(x, ir.Poll) and x.line),
        )
        _bound_what_is_known(out, loop, counters)
        try:
            plan = _planned(out, loop, aliasing)
            choice = lanes.choose(loop.counter, plan.parts.independent, forms, aliasing)
            sharer = _Sharer(out, plan, is_repeated, choice, lanes.lane_count(target.vector_bytes))
        except _Serial as serial:
            out.take(mark)
            notes.append(LoopSchedule(lines, str(serial)))
            return False
        notes.append(
            LoopSchedule(lines, is_checked=plan.is_independent != TRUE, lanes=sharer.lanes)
        )
        if plan.is_independent != TRUE:
            loop = replace(loop, body=visit(loop.body, is_repeated=True))
        _resume(out, loop, *sharer.emit())
        return True

    return ir.Program(program.inputs, visit(program.body, False), program.apart)


def _bound_what_is_known(out: Builder, loop: ir.For, counters: set[Var]) -> None:
    """Tell a builder the ranges of lengths and counters, so that more tests come out constant."""
    inside = [*ir.walk((loop,))]
    names = set[ir.Name]().union(*map(ir.used, inside)).difference(*map(ir.defined, inside))
    names.difference_update(*(x.head.params for x in inside if isinstance(x, ir.Loop)))
    for length in (x for array in names if isinstance(array, Array) for x in array.shape):
        if isinstance(length, Var):
            out.facts.narrow(length, Interval(0, SMALL))
    terms = {x for name in names if isinstance(name, Var) for x in out.forms(name).terms}
    for counter in terms & counters:
        out.facts.narrow(counter, Interval(0, _LONGEST_LOOP))


def _resume(out: Builder, loop: ir.For, first: Value, state: Sequence[ir.Operand]) -> None:
    """Emit the serial twin, from one of the loop's iterations on."""
    counter = out.counter(count := out.subtract(loop.count, first))
    body = ir.Block(
        (Apply(loop.counter, ops.ADD, (first, counter)), *loop.body.statements), loop.body.exit
    )
    out.emit(ir.For(count, counter, tuple(state), loop.head, body))


# Whether a loop can be shared


def _planned(out: Builder, loop: ir.For, aliasing: Aliasing) -> _Plan:
    inside = [*ir.walk(loop.body.statements)]
    if isinstance(loop.count, Const) and loop.count.value < _FEWEST_ITERATIONS:
        raise _Serial("it is short")
    if not all(isinstance(param, Var) for param in loop.head.params):
        raise _Serial("each iteration leaves an array to the next")
    if len(inside) > _MAX_SIZE:
        raise _Serial("its body is very large")
    calls = any(isinstance(each, ir.Call | ir.Foreign) for each in inside)
    if not calls and distribution.only_sums_integers(loop):
        whole = distribution.with_sums_apart(out, loop)
        aliasing.learn(whole.body)
        try:
            return _split(out, whole, aliasing, is_regrouped=True)
        except _Serial:
            pass
    return _split(out, loop, aliasing, is_regrouped=False)


def _split(out: Builder, loop: ir.For, aliasing: Aliasing, is_regrouped: bool) -> _Plan:
    """Hold back the statements that conflict, until the rest of an iteration is independent."""
    bounds, held_back, reason = Bounds(out, loop), list[ir.Statement](), ""
    dependences = Dependences(bounds, aliasing)
    while True:
        parts = distribution.distributed(loop, held_back)
        early, late = map(dependences.shared, (parts.independent, parts.ordered.statements))
        writes = [access for access in early if access.is_write]
        found = dependences.independence(writes, early + late)
        if not isinstance(found, Conflict):
            later = dependences.independence([x for x in late if x.is_write], early)
            found = later if isinstance(later, Conflict) else out.all([found, later])
        if not isinstance(found, Conflict):
            break
        if is_regrouped:
            raise _Serial
        reason, arrays = reason or _described(found), {found.write.array, found.other.array}
        held_back += [x for x in parts.independent if arrays & {y.array for y in accesses([x])}]
    if obstacle := _obstacle(loop, parts, writes, aliasing):
        raise _Serial(reason or obstacle)
    if reason and not any(
        isinstance(x, ir.Control | ir.Nest | ir.Evaluate) for x in parts.independent
    ):
        raise _Serial(reason)
    rest = parts.ordered.statements
    may_end = exits_of(parts.ordered) != {loop.head} or any(map(ir.can_fail, ir.walk(rest)))
    cannot_fail = dependences.infallibility(parts.independent + rest)
    return _Plan(loop, bounds, parts, writes, found, cannot_fail, may_end and not is_regrouped)


def _obstacle(loop: ir.For, parts: Parts, writes: Sequence[Access], aliasing: Aliasing) -> str:
    """Why the ordered parts cannot wait until a batch's independent ones have run, if so."""
    rest = [*ir.walk(parts.ordered.statements)]
    calls = [each for each in rest if isinstance(each, ir.Call | ir.Foreign)]
    given = {
        x.input
        for y in calls
        if isinstance(y, ir.Call)
        for x in boxes_in([y.call])
        if isinstance(x, Given)
    }
    if given & {*aliasing.inputs.values()} or any(
        isinstance(x, Array) for x in ir.names_in(tuple(calls))
    ):
        return "it gives an array to NumPy's own code"
    if not all(isinstance(term, Var) for term in parts.terms):
        return "an array that it makes is needed in order"
    if writes and exits_of(parts.ordered) != {loop.head}:
        return "it writes to an array, and may be left early"
    is_scalar = all(isinstance(x, _SCALAR) for x in rest)
    if writes and not (
        is_scalar and not any(isinstance(x, ir.Evaluate) and ir.can_fail(x) for x in rest)
    ):
        return "it writes to an array, and then does more in order"
    if len(writes) > _MAX_FOOTPRINTS:
        return "it writes in many places"
    return ""


def _described(conflict: Conflict) -> str:
    write, other = (f"line {x.line[1]}" if x.line else "it" for x in conflict)
    verb = "writes" if conflict.other.is_write else "reads"
    return f"{write} may write an element that {other} {verb} in another iteration"


# Writing the batches


class _Sharer:
    """Writes the batches of a plan. They carry the next iteration, and the loop's own state."""

    def __init__(
        self,
        out: Builder,
        plan: _Plan,
        is_repeated: bool,
        choice: lanes.Choice | None,
        lane_count: int,
    ) -> None:
        self._out, self._plan, self._loop, self._choice = out, plan, plan.loop, choice
        self.lanes = lane_count if choice else 1
        self._grain = lane_count if choice and not choice.inner else 1
        """The iterations that a block should have a multiple of."""
        self._leaves = exits_of(plan.parts.ordered) != {plan.loop.head}
        if self._leaves and is_repeated:
            raise _Serial("it may be left early, and is inside another loop")
        estimate = estimates.Estimate(plan.bounds, _TRIPS_INSIDE if is_repeated else _TRIPS_OUTSIDE)
        self._work = work = estimate.of(plan.parts.independent)
        is_brief = out.less(work, estimates.MOST) if estimate.is_bounded else FALSE
        self._is_safe = out.all([plan.cannot_fail, is_brief])
        """Whether no batch will have to be undone, or to be cut short for Ctrl-C."""
        boxes = footprints(
            plan.bounds, plan.writes, ZERO, last := out.subtract(self._loop.count, 1)
        )
        copied = out.select(self._is_safe, 0, out.add(*(out.count(box.shape) for box in boxes)))
        self._stored = out.add(
            out.divide_up(copied, out.add(out.maximum(last, 0), 1)), len(plan.parts.terms)
        )
        overhead = out.multiply(self._stored, _WORK_PER_COPY)
        if plan.parts.terms:
            overhead = out.add(
                overhead, out.multiply(estimate.of(plan.parts.ordered.statements), 2)
            )
        if (pays := out.less(overhead, work)) == FALSE or not _has_work(plan.parts):
            raise _Serial("nearly all of an iteration needs the one before")
        total = out.multiply(out.minimum(self._loop.count, estimates.MOST), work)
        self._is_worth = out.all(
            [out.at_most(LEAST_WORK, total), pays, plan.is_independent, plan.bounds.are_exact()]
        )
        if self._is_worth == FALSE:
            raise _Serial("it is short")

    def emit(self) -> tuple[Value, Sequence[ir.Operand]]:
        """Emit the batches, and return the iteration and the state from which the twin goes on."""
        out, loop = self._out, self._loop
        self._twin = ir.Label((first := Var(I64), *Copier(out).label(loop.head).params))
        serial = ir.Jump(self._twin, (ZERO, *loop.initial))

        def batches() -> None:
            self._unless(self._is_worth, serial)
            out.emit(ir.Support("cores", (), (cores := Var(I64),)))
            # With fewer iterations than this, it is better to share each of their nests.
            has_nests = any(isinstance(x, ir.Nest) for x in ir.walk(self._plan.parts.independent))
            fewest = out.multiply(cores, 2) if has_nests else integer(2)
            self._unless(
                out.all([out.less(int(self.lanes == 1), cores), out.at_most(fewest, loop.count)]),
                serial,
            )
            self._cores, head = cores, ir.Label((Var(I64), *Copier(out).label(self._twin).params))
            wanted = out.divide_up(out.multiply(cores, _FUEL_FOR_A_CORE), self._work)
            size = self._within_limits(ZERO if self._leaves else wanted)
            body = out.block(lambda: self._batch(head, *head.params))
            out.emit(ir.Loop((size, ZERO, *loop.initial), head, body))

        out.emit(ir.Scope(out.block(batches), self._twin))
        return first, self._twin.params[1:]

    def _unless(self, condition: Value, jump: ir.Jump) -> None:
        onwards = ir.Label()
        arms = ir.Block((), ir.Jump(onwards)), ir.Block((), jump)
        self._out.emit(ir.If(condition, *arms, onwards))

    def _within_limits(self, size: Value) -> Value:
        out, cores = self._out, self._cores
        room = out.multiply(cores, _ELEMENTS_FOR_A_CORE)
        most = out.select(out.less(0, self._stored), out.divide_up(room, self._stored), 2**30)
        return out.maximum(
            out.minimum(size, most), out.multiply(cores, max(_BLOCKS_FOR_A_CORE, 4 * self._grain))
        )

    def _batch(self, head: ir.Label, size: Any, first: Any, *state: Any) -> ir.Jump:
        out, plan, loop = self._out, self._plan, self._loop
        self._unless(out.less(first, loop.count), resume := ir.Jump(self._twin, (first, *state)))
        count = out.minimum(size, out.subtract(loop.count, first))
        self._at(Copier(out), first, state).statements(opening_of(loop))
        boxes = footprints(plan.bounds, plan.writes, first, out.add(first, count, -1))
        snapshots = [Snapshot(out, box, out.negated(self._is_safe)) for box in boxes]
        terms = [out.array(term.type.dtype, [count], [0]) for term in self._terms()]
        out.statements += map(ir.Allocate, terms)
        burnt = Var(I64)

        def attempt() -> ir.Jump:
            self._share(burnt, first, count, terms)
            self._unless(out.less(0, burnt), ir.Jump(outcome, (burnt,)))
            following = self._in_order(first, count, state, terms, ir.Jump(outcome, (ZERO,)))
            fuel = out.multiply(count, out.minimum(self._cores, 2**10), _FUEL_FOR_A_CORE)
            wanted = out.minimum(out.divide_up(fuel, burnt), out.multiply(count, _GROWTH))
            return ir.Jump(head, (self._within_limits(wanted), out.add(first, count), *following))

        outcome = ir.Label((why := Var(I64),))
        out.emit(ir.Scope(out.block(attempt), outcome))
        for snapshot in snapshots:
            snapshot.restore()
        out.check(out.equal(why, ir.Parallel.FAILED))
        return resume

    def _terms(self) -> Iterator[Var]:
        return (term for term in self._plan.parts.terms if isinstance(term, Var))

    def _at(self, copier: Copier, counter: Value, state: Sequence[ir.Operand]) -> Copier:
        copier.bind((self._loop.counter, *self._loop.head.params), (counter, *state))
        return copier

    def _share(self, burnt: Var, first: Value, count: Value, terms: Sequence[Array]) -> None:
        """Emit a batch's independent parts. Each block is a run of neighbouring iterations."""
        out, plan = self._out, self._plan
        grain = out.divide_up(count, out.multiply(self._cores, _BLOCKS_FOR_A_CORE))
        whole = out.multiply(out.divide_up(grain, self._grain), self._grain)
        grain = out.minimum(whole, out.divide_up(count, self._cores))
        choice, lane_count = self._choice, self.lanes

        class Iteration(Unsaved):
            def statement(self, statement: ir.Statement) -> None:
                if not (choice and statement is choice.inner):
                    return super().statement(statement)
                self.statements(choice.test)
                super().statement(statement)
                _put_in_lanes(out, lane_count)

        block, done = out.counter(blocks := out.divide_up(count, grain)), ir.Label()

        def run() -> ir.Jump:
            start = out.multiply(block, grain)

            def iteration(offset: Value) -> Sequence[Value]:
                (copier := Iteration(out)).bind(
                    [self._loop.counter], [out.add(first, start, offset)]
                )
                out.emit(ir.Poll(integer(1)))
                copier.statements(x for x in opening_of(self._loop) if isinstance(x, Apply))
                copier.statements(plan.parts.independent)
                for array, term in zip(terms, self._terms(), strict=True):
                    out.emit(ir.Write(array, (out.add(start, offset),), (copier.renamed(term),)))
                return ()

            out.repeat(out.minimum(grain, out.subtract(count, start)), (), iteration)
            if choice and not choice.inner:
                _put_in_lanes(out, lane_count)
            return ir.Jump(done)

        # A lane that never ends would keep an earlier one from its error.
        is_open = choice and any(isinstance(x, ir.Loop) for x in ir.walk(plan.parts.independent))
        most = _SPECULATIVE_FUEL if plan.is_speculative or is_open else SMALL
        fuel = out.select(self._is_safe, 0, most)
        out.emit(ir.Parallel(burnt, blocks, block, out.block(run), done, fuel))

    def _in_order(
        self,
        first: Value,
        count: Value,
        state: Sequence[ir.Operand],
        terms: Sequence[Array],
        undo: ir.Jump,
    ) -> Sequence[ir.Operand]:
        """Emit a batch's ordered parts. After writes, they cannot leave until those are undone."""
        out, plan, loop, unless = self._out, self._plan, self._loop, self._unless

        class Undoing(Unsaved):
            def statement(self, statement: ir.Statement) -> None:
                match self.renamed(statement) if isinstance(statement, ir.Check) else statement:
                    case ir.Check(condition):
                        unless(condition, undo)
                    case ir.Index(result, value, extent):
                        value, extent = self.renamed((value, extent))
                        at = out.select(out.less(value, 0), out.add(value, extent), value)
                        unless(out.all([out.at_most(0, at), out.less(at, extent)]), undo)
                        self.names[result] = at
                    case _ if not isinstance(statement, ir.Poll):
                        super().statement(statement)

        copier = (Undoing if plan.writes else Copier)(out)
        counter, head = out.counter(count), copier.label(loop.head)

        def iteration() -> ir.Jump | None:
            copier.names[loop.counter] = out.add(first, counter)
            copier.statements(opening_of(loop))
            for array, term in zip(terms, self._terms(), strict=True):
                copier.bind([term], out.read(array, [counter]))
            copier.statements(plan.parts.ordered.statements)
            return copier.renamed(plan.parts.ordered.exit)

        out.emit(ir.For(count, counter, tuple(state), head, out.block(iteration)))
        return head.params


def _put_in_lanes(out: Builder, count: int) -> None:
    """Replace the loop that has just been emitted."""
    loop = out.statements.pop()
    assert isinstance(loop, ir.For)
    out.emit(lanes.in_lanes(loop, count))


def _has_work(parts: Parts) -> bool:
    """Whether the independent part does anything that is kept."""
    return bool(parts.terms) or distribution.has_effects(parts.independent)
