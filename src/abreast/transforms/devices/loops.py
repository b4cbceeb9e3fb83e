"""A parallel loop as a kernel, with a thread to each iteration, or to each of an inner loop's too.

As on the CPU, it runs in batches, whose ordered parts are the host's. A batch that fails is undone,
and a twin of the loop runs it again. The twin also runs a loop that is not worth a kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from abreast.ir import ops
from abreast.ir.kernel.nodes import FALSE, TRUE, ZERO, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing, exits_of
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, Mark, integer, part_types
from abreast.ir.program.rewriter import Copier
from abreast.ir.types import BOOL, I64
from abreast.transforms.devices import serial
from abreast.transforms.devices.grids import THREADS
from abreast.transforms.devices.nests import allocate
from abreast.transforms.devices.threads import (
    OneThread,
    ThreadWriter,
    carried_by_value,
    is_local,
    local_buffer,
    overlaps_itself,
)
from abreast.transforms.formulas import uses_host_math
from abreast.transforms.kernels import State
from abreast.transforms.parallel import estimates
from abreast.transforms.parallel.batches import in_order
from abreast.transforms.parallel.bounds import Bounds
from abreast.transforms.parallel.dependences import Dependences
from abreast.transforms.parallel.planning import Serial, planned
from abreast.transforms.parallel.undoing import Snapshots, Undoing, unless
from abreast.transforms.statements import FAILURE
from abreast.transforms.stretches import opening_of

WORK_PER_LAUNCH = 100
"""The additions that one thread makes in the time of a launch."""
WORK_FOR_A_BATCH, _FEWEST_IN_A_BATCH, _MOST_THREADS = 2**38, 2**16, 2**27
_LEAST_FOR_A_TERM = 16
"""The additions that repay bringing an iteration's result to the host."""
_MOST_PRIVATE_BYTES = 2**28
_SCALAR = Apply | ir.Evaluate | ir.Check | ir.Index | ir.Read | ir.Checkpoint | ir.Poll
_IN_A_THREAD = (
    _SCALAR
    | ir.Write
    | ir.Alias
    | ir.Allocate
    | serial.Serial
    | ir.If
    | ir.Scope
    | ir.Loop
    | ir.For
)

Lower = Callable[[Builder, ir.Statement], None]


class _Level(NamedTuple):
    """An inner loop whose iterations have threads of their own."""

    loop: ir.For
    most: Value
    """How many it may have."""


class Grid:
    """The kernel for a loop. Its conditions are computed in the builder, before the loop."""

    def __init__(self, out: Builder, loop: ir.For, aliasing: Aliasing) -> None:
        """Raise `Serial` if the loop can have none."""
        if not opening_of(loop):
            raise Serial("it is not a loop of the user's")
        self._out, self._aliasing, self._given = out, aliasing, loop
        self._start = out.mark()
        self.plan = plan = planned(out, loop, aliasing)
        self._loop, independent = plan.bounds.loop, plan.parts.independent
        estimate = estimates.Estimate(plan.bounds, is_cautious=False)
        self.work = estimate.of(independent)
        self._check(estimate.is_bounded)
        self._tests = [plan.is_independent]
        self.levels = [] if plan.parts.terms or plan.scratch else self._inner_levels()
        self.threads = out.multiply(*(level.most for level in self.levels))
        """The threads for each iteration."""
        self._tests += (out.at_most(x.most, _MOST_THREADS >> 7) for x in self.levels)
        self._tests.append(out.at_most(self.threads, _MOST_THREADS))
        share = out.divide_up(self.work, self.threads)
        is_brief = out.less(share, estimates.MOST >> 4) if estimate.is_bounded else FALSE
        is_brief = out.all([is_brief, out.less(self.work, estimates.MOST)])
        self._is_safe = out.all([plan.cannot_fail, is_brief])
        if any(isinstance(x, ir.Nest) for x in ir.walk(independent)):
            launches = out.maximum(estimate.nests_in(independent), 1)  # Those of its twin.
            width = out.multiply(out.minimum(loop.count, estimates.MOST), self.threads)
            self._tests.append(
                out.less(out.divide_up(share, launches), out.multiply(width, WORK_PER_LAUNCH))
            )
        elif (
            not estimate.is_a_guess
            and plan.parts.terms
            and out.less(self.work, _LEAST_FOR_A_TERM) == TRUE
        ):
            raise Serial("too little of an iteration is independent of the one before")

        self.is_due = out.all([*self._tests, plan.bounds.are_exact(), out.less(1, loop.count)])
        self.prelude = tuple(out.statements)
        """The statements so far, among which are those that compute its conditions."""

    def _check(self, is_bounded: bool) -> None:
        plan, aliasing = self.plan, self._aliasing
        body = ir.Block(plan.parts.independent, None)
        if exits_of(plan.parts.ordered) != {self._loop.head} or (plan.may_raise and not is_bounded):
            raise Serial("it may be left early")
        if (carried := carried_by_value(body, aliasing)) is None:
            raise Serial("it chooses among arrays, or carries one whose size is not a constant")
        self._carried = carried
        if any(isinstance(each, ir.Nest) for each in ir.walk(plan.parts.ordered.statements)):
            raise Serial("each iteration changes an array that the next one needs")
        if uses_host_math(body.statements):
            raise Serial("it calls the C library")
        for each in ir.walk(body.statements):
            made = [x for x in ir.defined(each) if isinstance(x, Array)]
            if isinstance(each, ir.Alias):
                fits = part_types(each.result.dtype)[0] is part_types(each.source.dtype)[0]
            elif isinstance(each, ir.Assign | ir.Scatter) and overlaps_itself(
                self._out, each, aliasing
            ):
                fits = isinstance(each, ir.Assign) and all(
                    map(plan.bounds.before, each.formula.shape)
                )
            else:
                fits = all(plan.bounds.before(n) for array in made for n in array.shape)
            if not (fits and isinstance(each, _IN_A_THREAD)):
                raise Serial("an iteration needs the host")

    def _inner_levels(self) -> list[_Level]:
        """The loops that end the body, each of which is independent and follows only scalars."""
        levels, statements, bounds = [], self.plan.parts.independent, self.plan.bounds
        written = [write.array for write in self.plan.writes]
        while statements := tuple(x for x in statements if not isinstance(x, ir.Checkpoint)):
            *before, last = statements
            if (
                isinstance(last, ir.Scope)
                and not before
                and not last.done.params
                and _goes_on(last.body, last.done)
            ):
                statements = last.body.statements
                continue
            if not (
                isinstance(last, ir.For) and not last.head.params and _goes_on(last.body, last.head)
            ):
                break
            reads = [x.array for x in before if isinstance(x, ir.Read)]
            is_repeatable = not any(self._aliasing.may_alias(a, b) for a in reads for b in written)
            span = bounds.span(self._out.forms(last.count))
            if not (span and is_repeatable and all(isinstance(x, _SCALAR) for x in before)):
                break
            inner = Bounds(Builder(self._out.forms), last)
            dependences = Dependences(inner, self._aliasing)
            touched = dependences.shared(last.body.statements)
            # The outer loop's condition already keeps different arrays apart.
            pairs = [(x, y) for x in touched if x.is_write for y in touched if x.array is y.array]
            if any(dependences.independence([x], [y]) != TRUE for x, y in pairs):
                break
            self._tests.append(span.holds)
            levels.append(_Level(last, self._out.maximum(span.high, 1)))
            statements = last.body.statements
        return levels

    def emit(self, lower: Lower, on_the_host: Lower, as_twin: Lower) -> None:
        """Emit the loop, given what emits other statements: anywhere, on the host, and its twin."""
        out, loop = self._out, self._given
        _lower_since(out, self._start, lower)  # Its conditions may look at an index array.
        body = self._iteration()
        each = out.add(
            *(out.multiply(*x.shape, x.dtype.itemsize) for x in body.private if not is_local(x)),
            8 * len(self.plan.parts.terms),
        )
        size = out.maximum(
            out.divide_up(WORK_FOR_A_BATCH, self.work),
            out.divide_up(_FEWEST_IN_A_BATCH, self.threads),
        )
        room = out.apply(
            ops.QUOTIENT,
            integer(_MOST_PRIVATE_BYTES),
            out.maximum(out.multiply(each, self.threads), 1),
        )
        size = out.minimum(
            out.minimum(size, room), out.apply(ops.QUOTIENT, integer(_MOST_THREADS), self.threads)
        )
        is_due = out.all([self.is_due, self.plan.bounds.are_exact(), out.less(0, size)])
        size = out.select(is_due, size, out.maximum(loop.count, 1))
        batch, head = (
            out.counter(batches := out.select(is_due, out.divide_up(loop.count, size), 1)),
            loop.head,
        )

        def one_batch() -> ir.Jump:
            first = out.multiply(batch, size)
            count = out.minimum(size, out.subtract(loop.count, first))
            out.choose(is_due, lambda: self._attempt(first, count, body, lower, on_the_host), tuple)
            state = in_order(Copier(out), loop, first, count, head.params, loop.body)
            as_twin(out, out.statements.pop())
            return ir.Jump(head, tuple(state))

        out.emit(ir.For(batches, batch, loop.initial, head, out.block(one_batch)))

    def _attempt(
        self, first: Value, count: Value, body: _Iteration, lower: Lower, on_the_host: Lower
    ) -> State:
        """Emit a batch, which goes on to the next unless it has been undone."""
        out, plan, loop = self._out, self.plan, self._loop
        state, stopped = self._given.head.params, ir.Label((why := Var(I64),))
        (opening := Copier(out)).bind([loop.counter], [first])
        opening.statements(opening_of(loop))
        mark = out.mark()
        snapshots = Snapshots(
            plan._replace(foreign=set()), first, count, out.negated(self._is_safe)
        )
        _lower_since(out, mark, lower)
        allocate(out, terms := [out.array(x.type.dtype, [count], [0]) for x in self._terms()])

        def succeed() -> ir.Jump:
            outcome = self._launch(first, count, body, terms)
            unless(out, out.equal(outcome, ir.Enqueue.DONE), ir.Jump(stopped, (outcome,)))
            ordered, undo = plan.parts.ordered, ir.Jump(stopped, (integer(ir.Enqueue.FAULTED),))
            if not (ordered.statements or state):
                return ir.Jump(self._given.head)
            copier = Undoing(out, undo) if plan.writes or plan.scratch else Copier(out)
            rest = ir.Block((*opening_of(loop), *ordered.statements), ordered.exit)
            following = in_order(
                copier,
                loop,
                first,
                count,
                state,
                rest,
                dict(zip(self._terms(), terms, strict=True)),
            )
            on_the_host(out, out.statements.pop())
            return ir.Jump(self._given.head, tuple(following))

        out.emit(ir.Scope(out.block(succeed), stopped, is_exact=True))
        mark = out.mark()
        snapshots.restore()
        _lower_since(out, mark, lower)
        out.check(out.negated(out.equal(why, ir.Enqueue.INTERRUPTED)))
        return ()

    def _terms(self) -> dict[Var, Var]:
        return cast(dict[Var, Var], self.plan.parts.terms)

    def _iteration(self) -> _Iteration:
        """One thread's statements, which are all scalar, and the arrays that it has for itself."""
        out, plan, levels = Builder(self._out.forms), self.plan, self.levels
        counters, is_last = [Var(I64) for _ in range(len(levels) + 1)], Var(BOOL)
        copier = OneThread(
            out,
            plan.bounds,
            self._aliasing,
            dict(zip((x.loop for x in levels), counters[1:], strict=True)),
        )
        copier.bind(
            [self._loop.counter, *plan.scratch],
            [counters[0], *(own := [*map(replace, plan.scratch)])],
        )
        copier.define(self._carried)
        out.statements += map(ir.Allocate, (*own, *map(copier.renamed, self._carried)))
        copier.statements(x for x in opening_of(self._loop) if isinstance(x, Apply))
        copier.statements(plan.parts.independent)
        for array, copy in zip(plan.scratch, own, strict=True):
            formula = out.formula(array.shape, lambda at: (*at, *out.read(copy, at)))  # noqa: B023
            out.choose(is_last, lambda: serial.as_loops(out, ir.Assign(array, formula)), tuple)  # noqa: B023
        made = [x.result for x in ir.walk(tuple(out.statements)) if isinstance(x, ir.Allocate)]
        terms = copier.renamed(tuple(self._terms().values()))
        return _Iteration(tuple(out.statements), counters, is_last, terms, made)

    def _launch(
        self, first: Value, count: Value, body: _Iteration, terms: Sequence[Array]
    ) -> Value:
        """Emit the kernel: with its checks and a wait for them, or else with neither."""
        out = self._out
        extents = [count, *(level.most for level in self.levels)]
        size = out.multiply(*extents)
        large = [x for x in body.private if not is_local(x)]
        rows = {x: out.array(x.dtype, [size, out.multiply(*x.shape)], [0, 1]) for x in large}
        allocate(out, [*rows.values()])

        def launch(is_checked: bool) -> State:
            writer = ThreadWriter(is_checked)

            def thread(flat: Value) -> None:
                at = writer.unravel(flat, range(len(extents)), extents)
                writer.names |= zip(
                    body.counters,
                    (writer.add(first, at[0]), *(at[k] for k in range(1, len(extents)))),
                    strict=True,
                )
                writer.names[body.is_last] = writer.equal(writer.add(at[0], 1), count)
                for own in body.private:
                    writer.places[own] = (
                        writer.address(rows[own], [flat, ZERO])
                        if own in rows
                        else (local_buffer(own), ZERO)
                    )
                for statement in body.statements:
                    writer.statement(statement)
                for array, term in zip(terms, body.terms, strict=True):
                    writer.write(array, [flat], [writer.names.get(term, term)])

            # A thread has one iteration, lest one that never ends keep an earlier from failing.
            flat = writer.add(writer.multiply(writer.block_index, THREADS), writer.thread)
            if is_checked:  # So that the launch is waited for, and can be stopped.
                writer.check(writer.less(ZERO, writer.blocks), FAILURE)
            writer.when(writer.less(flat, size), lambda: thread(flat))
            work = out.multiply(count, self.work)
            out.emit(
                made := replace(
                    writer.enqueued(out, out.divide_up(size, THREADS), work), results=(Var(I64),)
                )
            )
            return made.results

        return out.choose(self._is_safe, lambda: launch(False), lambda: launch(True))[0]


class _Iteration(NamedTuple):
    statements: tuple[ir.Statement, ...]
    counters: Sequence[Var]
    is_last: Var
    terms: Sequence[Value]
    private: Sequence[Array]


def _lower_since(out: Builder, mark: Mark, lower: Lower) -> None:
    for statement in out.take(mark):
        lower(out, statement)


def _goes_on(block: ir.Block, label: ir.Label) -> bool:
    """Whether a block ends only at its end, by a jump to a label."""
    return exits_of(block) == {label} and not exits_of(ir.Block(block.statements, None))
