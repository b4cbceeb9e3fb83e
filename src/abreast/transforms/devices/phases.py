"""One kernel for many launches, each of which becomes a *phase* of it.

Every thread runs the scalars and the loops between the phases for itself, and so all agree. They
wait for each other only before a phase that needs what another has done. A thin phase is left to
the first block, since its threads meet far sooner than a grid's do.

A kernel has no pointers. An array that passes through a label is a *tag*, which says in which of
the kernel's *roots* it lies, and an offset there.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from abreast.backends.device import Device
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import FALSE, ONE, TRUE, ZERO, Apply, Buffer, Const, Value, Var
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array, Exit
from abreast.ir.program.builder import Builder, integer, part_types
from abreast.ir.types import BOOL, I64, U32, UNSIGNED
from abreast.transforms.devices.grids import GridWriter
from abreast.transforms.kernels import State

NO_ROOT = integer(-1)
_MOST_PARAMETERS = 480
_MOST_STATEMENTS = 4500
"""A kernel of this size takes NVRTC two seconds, and one of twice the size far longer."""
_FLIP = 2**31
"""What the blocks add to a counter in all, when each has come to a barrier."""


class Unfusible(Exception):
    """Raised for launches that cannot be one kernel."""


class Place(NamedTuple):
    tag: Value
    offset: Value
    """In bytes."""
    is_view: Value


class Departure(NamedTuple):
    """A way out of the kernel, and the names whose values it leaves in the record."""

    target: ir.Jump | Exit
    names: Sequence[ir.Name]


class Surroundings(NamedTuple):
    """What the host has settled for the kernel of a loop."""

    arrivals: Array
    """The counter at which the blocks meet."""
    record: Array
    """Where the kernel tells how it has ended."""
    slots: Mapping[Array, Sequence[Array]]
    """The roots that each of the kernel's own allocations may take."""
    candidates: Mapping[Array, Sequence[Array]]
    """The roots in which each array may lie. One that is not here is a root itself."""
    known: Mapping[object, Value]
    """The names that the host has computed, and the checks that it has made."""
    inside: Collection[object]
    """The names that the host cannot know, unless they are in the record."""


class _By(enum.Enum):
    GRID = enum.auto()
    FIRST_BLOCK = enum.auto()
    FIRST_BLOCK_BEFORE_A_BARRIER = enum.auto()


class _Touch(NamedTuple):
    """An access that some threads may not yet have seen made."""

    array: Array
    is_write: bool
    by: _By


def as_word(apply: Callable[..., Value], value: Value) -> Value:
    if value.type.is_float:
        value = apply(ops.BITCAST, value, type=UNSIGNED[value.type.bits])
    return value if value.type is I64 else apply(ops.CAST, value, type=I64)


def from_word(out: Builder, word: Value, like: Value) -> Value:
    if like.type is BOOL:
        return out.negated(out.equal(word, 0))
    if like.type.is_float:
        return out.apply(
            ops.BITCAST, out.apply(ops.CAST, word, type=UNSIGNED[like.type.bits]), type=like.type
        )
    return word if like.type is I64 else out.apply(ops.CAST, word, type=like.type)


class PhaseWriter(GridWriter):
    def __init__(self, aliasing: Aliasing, loop: Surroundings | None = None) -> None:
        """With no `loop`, the kernel is one block, which runs a few launches to their end."""
        super().__init__()
        self._aliasing = aliasing
        self._arrivals: Array | None = loop.arrivals if loop else None
        self._record: Array | None = loop.record if loop else None
        self._slots, self._candidates = (loop.slots, loop.candidates) if loop else ({}, {})
        self._known, self._inside = (loop.known, loop.inside) if loop else ({}, ())
        self.names |= {name: x for name, x in self._known.items() if isinstance(name, Var)}
        self._roots: list[Array] = []
        self.departures: list[Departure] = []
        self._pending: set[_Touch] = set()
        self._addresses: dict[Array, Var] = {}
        """The parameters that are to have the addresses of roots on the host."""
        self._heads: list[ir.Label] = []
        self._quiet: set[ir.Label] = set()
        self._finish, self._failure = kernel.Label(), kernel.Label()

    def whole(self, out: Builder, block: ir.Block, blocks: Value) -> ir.Enqueue:
        """The launch that runs a block. Raise `Unfusible` if a device could not take it."""
        self.region(kernel.Scope(self._block(block), self._finish))
        out.statements += (ir.Locate(address, root) for root, address in self._addresses.items())
        made = self.enqueued(out, blocks, ZERO)
        function = made.kernel.function
        shared = kernel.bytes_in(function, "shared")
        is_long = sum(1 for _ in kernel.walk(function.body)) > _MOST_STATEMENTS
        if is_long or len(function.params) > _MOST_PARAMETERS or shared > Device.max_shared_bytes:
            raise Unfusible
        signals = frozenset([self.place(self._arrivals)[0]] if self._arrivals else [])
        return replace(
            made, kernel=replace(made.kernel, may_stop=False, signals=signals, is_cooperative=True)
        )

    # Arrays

    def tag(self, root: Array) -> Value:
        if root not in self._roots:
            self._roots.append(root)
        return integer(self._roots.index(root))

    def _renamed(self, values: Sequence[Any]) -> tuple[Value, ...]:
        return tuple(
            x
            for each in values
            for x in (
                self._place(each) if not isinstance(each, Value) else [self.names.get(each, each)]
            )
        )

    def _place(self, array: Array | None) -> Place:
        return self.names.get(array) or Place(self.tag(array) if array else NO_ROOT, ZERO, FALSE)

    def _like(self, names: Sequence[Any]) -> Sequence[Value]:
        return [
            x
            for name in names
            for x in ((ZERO, ZERO, FALSE) if isinstance(name, Array) else [name])
        ]

    def _bind(self, names: Sequence[Any], values: State) -> None:
        rest = iter(values)
        for name in names:
            value = (
                Place(next(rest), next(rest), next(rest)) if isinstance(name, Array) else next(rest)
            )
            if name not in self._known:
                self.names[name] = value

    def in_its_root(self, array: Array, use: Callable[[Array], State]) -> State:
        """Emit code for each root that an array may lie in, of which only the right one runs."""

        def among(roots: Sequence[Array]) -> State:
            if len(roots) == 1:
                return use(roots[0])
            is_first = self.equal(self._place(array).tag, self.tag(roots[0]))
            return self.branch(is_first, lambda: use(roots[0]), lambda: among(roots[1:]))

        return among(self._candidates.get(array) or [array])

    def access(self, array: Array, index: Value, use: Callable[[Buffer, Value], State]) -> State:
        shift = integer(part_types(array.dtype)[0].size.bit_length() - 1)
        index = self.add(index, self.apply(ops.SHIFT_RIGHT, self._place(array).offset, shift))
        return self.in_its_root(
            array, lambda root: use(self.place(root)[0], self.add(self.place(root)[1], index))
        )

    def _allocate(self, array: Array) -> Place:
        """Take the first slot that no array of an earlier iteration still has."""
        held = [
            self._place(x).tag for head in self._heads for x in head.params if isinstance(x, Array)
        ]
        *others, tag = map(self.tag, self._slots[array])
        for other in reversed(others):
            is_taken: Value = FALSE
            for each in held:
                is_taken = self.apply(ops.OR, is_taken, self.equal(each, other))
            tag = self.apply(ops.SELECT, is_taken, tag, other)
        return Place(tag, ZERO, FALSE)

    # Waiting

    def _needs(self, read: Sequence[Array], written: Sequence[Array], by: _By) -> None:
        """Wait for what some accesses must follow, and note them."""
        touches = {_Touch(x, x in written, by) for x in read}
        earlier = {
            a.by
            for a in self._pending
            for b in touches
            if (a.is_write or b.is_write) and self._aliasing.may_alias(a.array, b.array)
        }
        if _By.GRID in earlier or (earlier and by is _By.GRID):
            self._synchronise()
        elif _By.FIRST_BLOCK in earlier:
            self.barrier()
            self._pending = {
                x._replace(by=_By.FIRST_BLOCK_BEFORE_A_BARRIER) if x.by is _By.FIRST_BLOCK else x
                for x in self._pending
            }
        self._pending |= touches

    def _synchronise(self) -> None:
        """Emit a barrier for the whole grid, unless nothing has happened since the last."""
        if not self._pending:
            return
        self._pending = set()
        self.barrier()
        if self._arrivals:
            is_due = self.apply(ops.AND, self.equal(self.thread, 0), self.less(ONE, self.blocks))
            self.when(is_due, functools.partial(self._wait_for_blocks, self._arrivals))
            self.barrier()

    def _wait_for_blocks(self, arrivals: Array) -> None:
        share = self.apply(
            ops.SELECT,
            self.equal(self.block_index, 0),
            self.subtract(integer(_FLIP + 1), self.blocks),
            ONE,
        )
        counter, head, done = self.place(arrivals), kernel.Label(), kernel.Label()
        self.statements.append(kernel.Fence())
        before = self.atomic("add", *counter, [self.apply(ops.CAST, share, type=U32)])

        def look() -> kernel.Jump:
            changed = self.apply(ops.XOR, before, *self.load(*counter))
            self.jump_unless(self.less(changed, Const(_FLIP, U32)), kernel.Jump(done))
            return kernel.Jump(head)

        self.region(kernel.Loop((), head, self.block(look), done))
        self.statements.append(kernel.Fence())

    # Control

    def _run(self, block: ir.Block) -> kernel.Jump | None:
        for position, statement in enumerate(block.statements):
            if isinstance(statement, ir.Return):
                return self._depart(statement.exit)
            if isinstance(statement, ir.Checkpoint):
                return self._saved(
                    statement.exit, ir.Block(block.statements[position + 1 :], block.exit)
                )
            self.statement(statement)
        return self._jump(block.exit) if block.exit else None

    def _saved(self, exit: Exit, rest: ir.Block) -> kernel.Jump:
        """Emit the rest of a block, and then the way out for its failures."""
        outer, self._failure = self._failure, kernel.Label()
        try:
            self.region(kernel.Scope(self._block(rest), self._failure))
        finally:
            self._failure = outer
        return self._depart(exit)

    def check(self, condition: Value, fault: kernel.Fault, details: Sequence[Value] = ()) -> None:
        self.jump_unless(condition, kernel.Jump(self._failure))

    def _block(self, block: ir.Block) -> kernel.Block:
        pending, made = set(self._pending), super()._block(block)
        self._pending = pending
        return made

    def _jump(self, exit: ir.Jump) -> kernel.Jump:
        if exit.target not in self.names:
            return self._depart(exit)
        if exit.target not in self._quiet:
            self._synchronise()
        return super()._jump(exit)

    def _depart(self, target: ir.Jump | Exit) -> kernel.Jump:
        if record := self._record:
            named = ir.names_in(target.values if isinstance(target, ir.Jump) else target)
            names = [x for x in dict.fromkeys(named) if x in self._inside and x not in self._known]
            words = [integer(len(self.departures)), *self._renamed(names)]
            self.departures.append(Departure(target, names))

            def write() -> None:
                for position, word in enumerate(words):
                    self.write(record, [integer(position)], [as_word(self.apply, word)])

            self.when(self.equal(self.add(self.thread, self.block_index), 0), write)
        return kernel.Jump(self._finish)

    def statement(self, statement: ir.Statement) -> None:
        if statement in self._known or (
            isinstance(statement, Apply | ir.Index) and statement.result in self._known
        ):
            return
        match statement:
            case ir.Enqueue():
                self._phase(statement)
            case ir.Read(results, array, indices):
                self._needs([array], (), _By.GRID)
                index = self.offset(array, self._renamed(indices))
                self._bind(
                    results,
                    self.access(array, index, functools.partial(self.load, count=len(results))),
                )
            case ir.Allocate(array):
                self.names[array] = self._allocate(array)
            case ir.Alias(array, source, offset):
                tag, first, is_view = self._place(source)
                moved = self.add(first, *self._renamed([offset or ZERO]))
                self.names[array] = Place(tag, moved, TRUE if offset else is_view)
            case ir.Locate(result, array):
                (first,) = self.in_its_root(
                    array, lambda root: [self._addresses.setdefault(root, Var(I64))]
                )
                self.names[result] = self.add(first, self._place(array).offset)
            case ir.If() | ir.Scope() | ir.Loop() | ir.For():
                self._control(statement)
            case ir.Transfer() | ir.Poll():
                pass
            case _:
                super().statement(statement)

    def _control(self, statement: ir.If | ir.Scope | ir.Loop | ir.For) -> None:
        """Threads meet before each jump, unless that ends a statement which touches no memory."""
        is_loop = isinstance(statement, ir.Loop | ir.For)
        is_quiet = not any(isinstance(x, ir.Enqueue | ir.Read) for x in ir.walk((statement,)))
        if is_quiet:
            self._quiet.add(ir.label_of(statement))
        elif is_loop:
            self._synchronise()
        self._heads += [ir.label_of(statement)] * is_loop
        try:
            super().statement(statement)
        finally:
            del self._heads[len(self._heads) - is_loop :]
        if not is_quiet:
            self._pending = set()

    def _phase(self, launch: ir.Enqueue) -> None:
        self._needs(launch.arrays, launch.written, _By.FIRST_BLOCK if launch.is_thin else _By.GRID)
        function, count = launch.kernel.function, 2 * len(launch.arrays)
        inliner = _Inliner(self, dict(zip(function.params[:count:2], launch.arrays, strict=True)))
        scalars = ONE if launch.is_thin else self.blocks, *self._renamed(launch.scalars[1:])
        inliner.bind(
            cast(Any, function.params[1:count:2] + function.params[count:]),
            (*[ZERO] * len(launch.arrays), *scalars),
        )
        scope = kernel.Scope(function.body, function.done)
        if launch.is_thin and self._arrivals:
            self.when(self.equal(self.block_index, 0), lambda: inliner.region(scope))
        else:
            inliner.region(scope)


class _Inliner(Rewriter):
    """Copies a launch's kernel, whose buffers stand for arrays that may be in several roots."""

    def __init__(self, writer: PhaseWriter, arrays: Mapping[Any, Array]) -> None:
        super().__init__(writer)
        self._writer, self._arrays = writer, arrays

    def statement(self, statement: kernel.Statement) -> None:
        if not (
            isinstance(statement, kernel.MemoryAccess)
            and (array := self._arrays.get(statement.buffer))
        ):
            return super().statement(statement)
        writer = self._writer

        def use(buffer: Buffer, index: Value) -> State:
            match statement:
                case kernel.Load(results):
                    return writer.load(buffer, index, len(results))
                case kernel.Atomic(_, update, _, _, values):
                    return [writer.atomic(update, buffer, index, self.each(values))]
            writer.store(buffer, index, self.each(statement.values))
            return ()

        self.bind(kernel.results(statement), writer.access(array, self.value(statement.index), use))
