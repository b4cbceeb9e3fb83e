"""Fewer launches: one persistent kernel for a small loop.

It runs a stretch of whole iterations, tests and checks included. It then leaves a
record of how it ended, by which the host goes on: round the loop, out of it, or back to Python.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import cast

from abreast.ir import ops
from abreast.ir.kernel.nodes import FALSE, ONE, TRUE, ZERO, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing, exits_of
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer, part_types
from abreast.ir.program.outcomes import DeviceSchedule, Note, Side
from abreast.ir.program.rewriter import Copier, with_blocks
from abreast.ir.types import I64, U32
from abreast.transforms.devices import boundaries
from abreast.transforms.devices.exchanging import without_exchanges
from abreast.transforms.devices.invariants import Invariants
from abreast.transforms.devices.nests import allocate
from abreast.transforms.devices.phases import (
    Departure,
    PhaseWriter,
    Place,
    Surroundings,
    Unfusible,
    from_word,
)
from abreast.transforms.devices.typical import Typical
from abreast.transforms.formulas import uses_host_math
from abreast.transforms.stretches import lines_of, opening_of

PHASES_AT_ONCE = 2**13
"""The length of a stretch, which bounds how long Ctrl-C takes to be felt."""
FEWEST_ITERATIONS = 4
_ROUNDS, _ROUNDS_FOR_A_WAIT = 1, 4
"""The tiles that a block may take in a phase before a launch of its own is quicker."""
_MOST_PHASES, _MOST_SLOTS = 48, 4
_IN_A_KERNEL = (
    boundaries.SCALAR
    | ir.Evaluate
    | ir.Read
    | ir.Alias
    | ir.Locate
    | ir.Poll
    | ir.Return
    | ir.If
    | ir.Scope
    | ir.For
)

_Roots = Mapping[Array, Sequence[Array]]


def fuse_launches(program: ir.Program, notes: list[Note]) -> ir.Program:
    aliasing, forms = Aliasing(program), AffineForms(program.body.statements)

    def visit(block: ir.Block) -> ir.Block:
        out, statements = Builder(forms), [*block.statements]
        while statements:
            if run := boundaries.leading_run(statements):
                boundaries.fuse(out, run, aliasing)
                del statements[: len(run)]
                continue
            mark, statement = out.mark(), statements.pop(0)
            apart = with_blocks(statement, visit)
            try:
                if not isinstance(statement, ir.Loop | ir.For):
                    raise Unfusible
                _FusedLoop(out, cast(ir.For, without_exchanges(statement)), aliasing).emit(apart)
                notes.append(DeviceSchedule(lines_of(statement), Side.FUSED))
            except Unfusible:
                out.take(mark)
                out.emit(apart)
        return ir.Block(tuple(out.statements), block.exit)

    return replace(program, body=visit(program.body))


def _is_fusible(statement: ir.Statement) -> bool:
    match statement:
        case ir.Enqueue(results):
            return not results
        case ir.Transfer(_, claim, indices):
            return claim is ir.Claim.DISCARD or indices is not None
        case ir.Allocate(_, zeroed):
            return not zeroed
        case ir.Alias(result, source):
            return part_types(result.dtype)[0] is part_types(source.dtype)[0]
    return isinstance(statement, _IN_A_KERNEL)


class _FusedLoop:
    def __init__(self, out: Builder, loop: ir.Loop | ir.For, aliasing: Aliasing) -> None:
        self._out, self._loop, self._aliasing = out, loop, aliasing
        self._inside = inside = [*ir.walk(loop.body.statements)]
        self._launches = [each for each in inside if isinstance(each, ir.Enqueue)]
        if not (
            0 < len(self._launches) <= _MOST_PHASES
            and all(map(_is_fusible, inside))
            and opening_of(loop)
        ):
            raise Unfusible
        if self._may_wait_for_others():
            raise Unfusible
        self._invariants = Invariants(out, loop)
        self._known, self._passings = self._invariants.known, self._invariants.passings
        if not all(isinstance(param, Var | Array) for param, _ in self._passings):
            raise Unfusible
        if uses_host_math(
            [
                x
                for x in inside
                if isinstance(x, Apply | ir.Evaluate) and not self._known.keys() & ir.defined(x)
            ]
        ):
            raise Unfusible

    def _may_wait_for_others(self) -> bool:
        """Whether it may end by an element that only another thread or process writes."""
        loop, aliasing = self._loop, self._aliasing
        if isinstance(loop, ir.For) and exits_of(loop.body) == {loop.head}:
            return False
        written = [array for launch in self._launches for array in launch.written]
        read = (each.array for each in self._inside if isinstance(each, ir.Read))
        given = (array for array in read if not aliasing.is_local(array))
        return any(not any(aliasing.may_alias(x, y) for y in written) for x in given)

    def _surely(self, value: Value) -> Value:
        if not (known := self._invariants.before(value)):
            raise Unfusible
        return known

    def _phases_in(self, statements: Iterable[ir.Statement]) -> Value:
        out, counts = self._out, list[Value]()
        for each in statements:
            inner = out.add(*(self._phases_in(block.statements) for block in ir.blocks(each)))
            if isinstance(each, ir.For):
                inner = out.multiply(
                    out.maximum(inner, 1), out.minimum(self._surely(each.count), 2 * PHASES_AT_ONCE)
                )
            counts.append(ONE if isinstance(each, ir.Enqueue) else inner)
        return out.minimum(out.maximum(out.add(*counts), 0), 2 * PHASES_AT_ONCE)

    def emit(self, apart: ir.Statement) -> None:
        """Emit the loop: as a kernel where that is quicker, and elsewhere as it is `apart`."""
        out, loop, typical = self._out, self._loop, Typical(self._out, (self._loop,))
        turns = out.apply(
            ops.QUOTIENT, integer(PHASES_AT_ONCE), self._phases_in(loop.body.statements)
        )
        thin, wide = (
            [typical.length(x.blocks) for x in self._launches if x.is_thin == which]
            for which in (True, False)
        )
        out.emit(
            ir.Support("resident_blocks", (), (resident_blocks := Var(I64),), has_context=True)
        )
        widest = functools.reduce(out.maximum, [*wide, ONE])
        waits = any(isinstance(each, ir.Read) for each in self._inside)
        tests = [
            *self._invariants.tests,
            out.less(0, turns),
            *(out.at_most(x, boundaries.ROUNDS) for x in thin),
        ]
        tests.append(
            out.at_most(
                widest, out.multiply(resident_blocks, _ROUNDS_FOR_A_WAIT if waits else _ROUNDS)
            )
        )
        tests += [out.at_most(FEWEST_ITERATIONS, loop.count)] if isinstance(loop, ir.For) else []
        if (is_due := out.all(tests)) == FALSE:
            raise Unfusible
        blocks, done = out.minimum(widest, resident_blocks), ir.Label(ir.defined(loop))

        def arm(write: Callable[[Copier], None]) -> ir.Block:
            def statements() -> ir.Jump | None:
                write(copier := Copier(out))
                return (
                    ir.Jump(done, copier.renamed(done.params)) if isinstance(loop, ir.For) else None
                )

            return out.block(statements)

        fused = arm(lambda copier: self._stretches(copier, turns, blocks))
        out.emit(ir.If(is_due, fused, arm(lambda copier: copier.statement(apart)), done))

    def _stretches(self, copier: Copier, turns: Value, blocks: Value) -> None:
        out, loop = self._out, self._loop
        head = copier.label(loop.head)
        if not isinstance(loop, ir.For):
            return out.emit(
                ir.Loop(loop.initial, head, out.block(lambda: self._stretch(copier, turns, blocks)))
            )
        stretch = out.counter(count := out.divide_up(loop.count, turns))

        def body() -> ir.Jump | None:
            copier.bind([loop.counter], [first := out.multiply(stretch, turns)])
            return self._stretch(
                copier, out.minimum(turns, out.subtract(loop.count, first)), blocks
            )

        out.emit(ir.For(count, stretch, loop.initial, head, out.block(body)))

    def _stretch(self, copier: Copier, turns: Value, blocks: Value) -> ir.Jump | None:
        out, loop = self._out, self._loop
        copier.nested().statements(opening_of(loop))
        out.emit(ir.Poll(out.multiply(turns, ir.Enqueue.FUEL)))
        record = out.array(I64.dtype, [length := Var(I64)], [0])
        out.emit(ir.Allocate(arrivals := out.array(U32.dtype, [ONE], [0]), zeroed=True))
        slots, candidates = self._place_arrays(copier)
        around = Surroundings(
            arrivals, record, slots, candidates, self._known, self._invariants.inside
        )
        writer = PhaseWriter(self._aliasing, around)
        counter, statements = Var(I64), loop.body.statements
        if isinstance(loop, ir.For):
            statements = (
                Apply(loop.counter, ops.ADD, (copier.renamed(loop.counter), counter)),
                *statements,
            )
        whole = ir.For(
            turns,
            counter,
            copier.renamed(loop.head.params),
            loop.head,
            ir.Block(statements, loop.body.exit),
        )
        onwards = ir.Jump(copier.renamed(loop.head), loop.head.params)
        launch = writer.whole(out, ir.Block((whole,), onwards), blocks)
        most = max(
            sum(len(Place._fields) if isinstance(x, Array) else 1 for x in each.names)
            for each in writer.departures
        )
        out.emit(Apply(length, ops.ADD, (ONE, integer(most))))
        allocate(out, [record])
        out.statements += launch, ir.Transfer(record, ir.Claim.READ)
        (taken,) = out.read(record, [ZERO])
        *others, last = writer.departures
        for number, departure in enumerate(others):
            leaves = out.block(functools.partial(self._departed, writer, around, departure))
            out.emit(
                ir.If(
                    out.equal(taken, number),
                    leaves,
                    ir.Block((), ir.Jump(stays := ir.Label())),
                    stays,
                )
            )
        return self._departed(writer, around, last)

    def _place_arrays(self, copier: Copier) -> tuple[_Roots, _Roots]:
        """Allocate the slots for the arrays that the loop makes, and find where each may lie."""
        sites = [each.result for each in self._inside if isinstance(each, ir.Allocate)]
        flows = [(x.result, x.source) for x in self._inside if isinstance(x, ir.Alias)]
        flows += [
            (x, y)
            for x, y in self._passings[len(self._loop.initial) :]
            if isinstance(x, Array) and isinstance(y, Array)
        ]
        flows += [(x, copier.renamed(x)) for x in self._loop.head.params if isinstance(x, Array)]
        origins: dict[Array, dict[Array, None]] = {array: {} for array, _ in flows}
        for _ in flows:
            for array, source in flows:
                origins[array] |= origins.get(source, {source: None})
        heads = [
            x
            for each in (self._loop, *self._inside)
            if isinstance(each, ir.Loop | ir.For)
            for x in each.head.params
        ]
        slots = {}
        for site in sites:
            count = 1 + sum(site in origins.get(cast(Array, param), ()) for param in heads)
            if count > _MOST_SLOTS:
                raise Unfusible
            shape, strides = (tuple(map(self._surely, each)) for each in (site.shape, site.strides))
            slots[site] = [replace(site, shape=shape, strides=strides) for _ in range(count)]
            allocate(self._out, slots[site])
        return slots, slots | {
            array: [x for y in found for x in slots.get(y, [y])] for array, found in origins.items()
        }

    def _departed(
        self, writer: PhaseWriter, around: Surroundings, departure: Departure
    ) -> ir.Jump | None:
        """Emit what the host does after one way out, with the values that the record has."""
        out, copier = self._out, Copier(self._out)
        copier.names |= {
            name: value for name, value in self._known.items() if isinstance(name, Var)
        }
        words = (out.read(around.record, [integer(position)])[0] for position in itertools.count(1))
        places = {}
        for name in departure.names:
            if isinstance(name, Array):
                places[name] = Place(next(words), next(words), from_word(out, next(words), FALSE))
            elif isinstance(name, Var):
                copier.bind([name], [from_word(out, next(words), name)])
        for array, place in places.items():
            copier.define([array])
            self._rebuild(
                copier.renamed(array), place, {x: writer.tag(x) for x in around.candidates[array]}
            )
        if isinstance(departure.target, ir.Jump):
            return copier.renamed(departure.target)
        out.emit(ir.Return(copier.renamed(departure.target)))
        return None

    def _rebuild(self, array: Array, place: Place, tags: dict[Array, Value]) -> None:
        """Define an array as the root that a tag names, or as a view of that."""
        out, done, choices = self._out, ir.Label((array,)), list[ir.Statement]()
        for (root, tag), offset in itertools.product(tags.items(), (place.offset, None)):
            is_it = out.all([out.equal(place.tag, tag), place.is_view if offset else TRUE])
            found = ir.Block(
                (ir.Alias(alias := replace(array), root, offset),), ir.Jump(done, (alias,))
            )
            choices.append(ir.If(is_it, found, ir.Block((), ir.Jump(other := ir.Label())), other))
        out.emit(ir.Scope(ir.Block(tuple(choices), ir.Jump(done, (None,))), done))
