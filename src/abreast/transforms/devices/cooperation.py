"""Fewer launches: one kernel for a small loop, and one for a run of boundary writes.

The loop's kernel runs a stretch of whole iterations, tests and checks included. It then leaves a
record of how it ended, by which the host goes on: round the loop, out of it, or back to Python.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

from abreast.backends.device import Device
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import FALSE, ONE, TRUE, ZERO, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing, jumps_in
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer, part_types
from abreast.ir.program.outcomes import DeviceSchedule, Note, Side
from abreast.ir.program.rewriter import Copier, with_blocks
from abreast.ir.types import I64, U32
from abreast.transforms.devices.exchanging import without_exchanges
from abreast.transforms.devices.nests import allocate
from abreast.transforms.devices.phases import Departure, PhaseWriter, Place, from_word
from abreast.transforms.devices.typical import Typical
from abreast.transforms.formulas import uses_host_math
from abreast.transforms.parallel.bounds import wrapped
from abreast.transforms.stretches import lines_of, opening_of

PHASES_AT_ONCE = 2**13
"""The length of a stretch, which bounds how long Ctrl-C takes to be felt."""
FEWEST_ITERATIONS = 4
_ROUNDS, _ROUNDS_FOR_A_WAIT, _ROUNDS_IF_THIN = 1, 4, 16
"""The tiles that a block may take in a phase before a launch of its own is quicker."""
_MOST_PHASES, _MOST_PARAMETERS, _MOST_SLOTS = 48, 480, 4
_BETWEEN = Apply | ir.Check | ir.Index | ir.Checkpoint
_IN_A_KERNEL = (
    _BETWEEN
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


class _Apart(Exception):
    """Raised for launches that cannot be one kernel."""


def fuse_launches(program: ir.Program, notes: list[Note]) -> ir.Program:
    aliasing, forms = Aliasing(program), AffineForms(program.body.statements)

    def visit(block: ir.Block) -> ir.Block:
        out, statements = Builder(forms), [*block.statements]
        while statements:
            if run := _thin_run(statements):
                _fuse_run(out, run, aliasing)
                del statements[: len(run)]
                continue
            mark, statement = out.mark(), statements.pop(0)
            apart = with_blocks(statement, visit)
            try:
                if not isinstance(statement, ir.Loop | ir.For):
                    raise _Apart
                _FusedLoop(out, cast(ir.For, without_exchanges(statement)), aliasing).emit(apart)
                notes.append(DeviceSchedule(lines_of(statement), Side.FUSED))
            except _Apart:
                out.take(mark)
                out.emit(apart)
        return ir.Block(tuple(out.statements), block.exit)

    return replace(program, body=visit(program.body))


def _checked(launch: ir.Enqueue) -> ir.Enqueue:
    function = launch.kernel.function
    if (
        len(function.params) > _MOST_PARAMETERS
        or kernel.bytes_in(function, "shared") > Device.max_shared_bytes
    ):
        raise _Apart
    return launch


# Boundaries


def _thin_run(statements: Sequence[ir.Statement]) -> Sequence[ir.Statement]:
    """The first statements, if they are thin launches with only scalars between them."""
    ends: list[int] = []
    for position, each in enumerate(statements):
        if isinstance(each, ir.Enqueue) and each.is_thin and len(ends) < _MOST_PHASES // 4:
            ends.append(position + 1)
        elif not (ends and isinstance(each, _BETWEEN)):
            break
    return statements[: ends[-1]] if len(ends) > 1 else ()


def _fuse_run(out: Builder, run: Sequence[ir.Statement], aliasing: Aliasing) -> None:
    """Emit one launch for several, if they are short and the checks between them will pass."""
    steps, tests = list[ir.Statement](), list[Value]()
    for each in run:
        if isinstance(each, ir.Index):
            position = wrapped(out, each.value, each.extent)
            out.emit(Apply(each.result, ops.ADD, (position, ZERO)))
            each = ir.Check(out.all([out.at_most(0, position), out.less(position, each.extent)]))
        if isinstance(each, Apply):
            out.emit(each)
            continue
        steps.append(each)
        tests += [each.condition] if isinstance(each, ir.Check) else []
        tests += [out.at_most(each.blocks, _ROUNDS_IF_THIN)] if isinstance(each, ir.Enqueue) else []
    launches = ir.Block(
        tuple(x for x in steps if isinstance(x, ir.Enqueue)), ir.Jump(done := ir.Label())
    )
    with contextlib.suppress(_Apart):
        together = ir.Block(
            (_checked(PhaseWriter(aliasing).whole(out, launches, ONE)),), ir.Jump(done)
        )
        steps = [ir.If(out.all(tests), together, ir.Block(tuple(steps), ir.Jump(done)), done)]
    out.statements += steps


# Loops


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
        labels = [loop.head, *(ir.label_of(x) for x in inside if isinstance(x, ir.Control))]
        self._passings = [
            pair
            for label, values in jumps_in(ir.Block((loop,), None))
            if label in labels
            for pair in zip(label.params, values, strict=True)
        ]
        if not (
            0 < len(self._launches) <= _MOST_PHASES
            and all(map(_is_fusible, inside))
            and opening_of(loop)
        ):
            raise _Apart
        if not all(isinstance(param, Var | Array) for param, _ in self._passings):
            raise _Apart
        self._names = ir.defined_within((loop,)) | {
            x.counter for x in (loop, *inside) if isinstance(x, ir.For)
        }
        steady = self._deciding_sizes()
        while varying := self._find_invariants(steady):
            steady -= varying
        if uses_host_math(
            [
                x
                for x in inside
                if isinstance(x, Apply | ir.Evaluate) and not self._known.keys() & ir.defined(x)
            ]
        ):
            raise _Apart

    def _deciding_sizes(self) -> set[Value]:
        """The parameters of labels on which the sizes of allocations and inner loops rest."""
        sites = [each.result for each in self._inside if isinstance(each, ir.Allocate)]
        needed: set[Any] = {*ir.names_in(tuple(sites))}.difference(sites)
        needed.update(each.count for each in self._inside if isinstance(each, ir.For))
        flows = [(x.result, arg) for x in self._inside if isinstance(x, Apply) for arg in x.args]
        while (
            more := {value for name, value in (*flows, *self._passings) if name in needed} - needed
        ):
            needed |= more
        return {param for param, _ in self._passings if isinstance(param, Var) and param in needed}

    def _find_invariants(self, steady: set[Value]) -> set[Value]:
        """Compute what is invariant if some lengths are. Return any of those that may not be."""
        out, self._known, self._tests = self._out, dict[Any, Any](), list[Value]()

        def arrive(label: ir.Label) -> None:
            for param, value in self._passings:
                if param in steady and param in label.params and (known := self._before(value)):
                    self._known.setdefault(param, known)

        def visit(each: ir.Statement) -> None:
            if isinstance(each, ir.Loop | ir.For):
                arrive(each.head)
            for inner in (x for block in ir.blocks(each) for x in block.statements):
                visit(inner)
            match each:
                case ir.If(done=done) | ir.Scope(done=done):
                    arrive(done)
                case Apply(result, op, args) if all(map(self._before, args)):
                    self._known[result] = out.apply(op, *map(self._surely, args), type=result.type)
                case ir.Index(result, value, extent) if self._before(value) and self._before(
                    extent
                ):
                    self._known[result] = at = wrapped(
                        out, self._surely(value), n := self._surely(extent)
                    )
                    self._tests += out.at_most(0, at), out.less(at, n)
                case ir.Check(Var() as condition) if holds := self._before(condition):
                    self._known[each] = holds
                    self._tests.append(holds)

        visit(self._loop)
        pairs = [
            (param, self._before(param), self._before(value))
            for param, value in self._passings
            if param in steady
        ]
        self._tests += (out.equal(a, b) for _, a, b in pairs if a and b)
        return {cast(Value, param) for param, a, b in pairs if not (a and b)}

    def _before(self, value: Any) -> Value | None:
        known: Value | None = self._known.get(value) if value in self._names else value
        return known

    def _surely(self, value: Value) -> Value:
        if not (known := self._before(value)):
            raise _Apart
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
            *self._tests,
            out.less(0, turns),
            *(out.at_most(x, _ROUNDS_IF_THIN) for x in thin),
        ]
        tests.append(
            out.at_most(
                widest, out.multiply(resident_blocks, _ROUNDS_FOR_A_WAIT if waits else _ROUNDS)
            )
        )
        tests += [out.at_most(FEWEST_ITERATIONS, loop.count)] if isinstance(loop, ir.For) else []
        if (is_due := out.all(tests)) == FALSE:
            raise _Apart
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
        record = out.array(I64.dtype, [length := Var(I64)], [0])
        out.emit(ir.Allocate(arrivals := out.array(U32.dtype, [ONE], [0]), zeroed=True))
        writer = PhaseWriter(self._aliasing, arrivals, record)
        writer.known, writer.inside = self._known, self._names
        writer.names |= {
            name: value for name, value in self._known.items() if isinstance(name, Var)
        }
        self._place_arrays(writer, copier)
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
        launch = _checked(writer.whole(out, ir.Block((whole,), onwards), blocks))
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
            leaves = out.block(functools.partial(self._departed, writer, record, departure))
            out.emit(
                ir.If(
                    out.equal(taken, number),
                    leaves,
                    ir.Block((), ir.Jump(stays := ir.Label())),
                    stays,
                )
            )
        return self._departed(writer, record, last)

    def _place_arrays(self, writer: PhaseWriter, copier: Copier) -> None:
        """Find where each array may lie, and allocate the slots for those that the loop makes."""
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
                raise _Apart
            shape, strides = (tuple(map(self._surely, each)) for each in (site.shape, site.strides))
            slots[site] = [replace(site, shape=shape, strides=strides) for _ in range(count)]
            allocate(self._out, slots[site])
        writer.slots = slots
        writer.candidates = slots | {
            array: [x for y in found for x in slots.get(y, [y])] for array, found in origins.items()
        }

    def _departed(self, writer: PhaseWriter, record: Array, departure: Departure) -> ir.Jump | None:
        """Emit what the host does after one way out, with the values that the record has."""
        out, copier = self._out, Copier(self._out)
        copier.names |= {
            name: value for name, value in self._known.items() if isinstance(name, Var)
        }
        words = (out.read(record, [integer(position)])[0] for position in itertools.count(1))
        places = {}
        for name in departure.names:
            if isinstance(name, Array):
                places[name] = Place(next(words), next(words), from_word(out, next(words), FALSE))
            elif isinstance(name, Var):
                copier.bind([name], [from_word(out, next(words), name)])
        for array, place in places.items():
            copier.define([array])
            self._rebuild(
                copier.renamed(array), place, {x: writer.tag(x) for x in writer.candidates[array]}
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
