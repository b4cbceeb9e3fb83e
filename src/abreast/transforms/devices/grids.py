"""The kernel IR for a grid of a GPU's threads, and the statement that launches it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import ONE, ZERO, Buffer, Value, Var
from abreast.ir.kernel.passes.dead_code import remove_dead_code
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, Integer, integer, part_types
from abreast.ir.types import I64, U64, Type
from abreast.transforms.kernels import Position, State
from abreast.transforms.statements import StatementWriter

THREADS = 256
MOST_BLOCKS = 2**20
"""Each block goes on by the size of the grid, so any number of them does all the work."""


@functools.cache
def _shared(type: Type, number: int, length: int) -> Buffer:
    return Buffer(type, space="shared", length=length)


class GridWriter(StatementWriter):
    """Writes a kernel whose arrays each lie at some offset in a buffer."""

    def __init__(self) -> None:
        super().__init__((), (), lanes=1)
        self.thread, self.blocks = self.apply(ops.THREAD_INDEX), Var(I64)
        self.places: dict[Array, tuple[Buffer, Value]] = {}
        self._given: dict[Array, tuple[Buffer, Var]] = {}

    def place(self, array: Array) -> tuple[Buffer, Value]:
        """Where an array begins. One that the kernel has not placed itself is a parameter."""
        if array not in self.places:
            self.places[array] = self._given[array] = Buffer(part_types(array.dtype)[0]), Var(I64)
        return self.places[array]

    def offset(self, array: Array, indices: Sequence[Value]) -> Value:
        """How far an element is from the first, in parts."""
        strides, parts = self._renamed(array.strides), len(part_types(array.dtype))
        total: Value = ZERO
        for axis in array.order:
            total = self.add(total, self.multiply(indices[axis], strides[axis]))
        return self.multiply(total, parts)

    def _address(self, array: Array, indices: Sequence[Value]) -> tuple[Buffer, Value]:
        buffer, first = self.place(array)
        return buffer, self.add(first, self.offset(array, indices))

    address = _address

    def shared(self, type: Type, number: int, length: int = THREADS) -> Buffer:
        """One of a block's shared buffers. The kernels that a loop's is made of reuse them."""
        return _shared(type, number, length)

    def multiply(self, a: Value, b: Integer) -> Value:
        return self.apply(ops.MULTIPLY, a, integer(b))

    def subtract(self, a: Value, b: Integer) -> Value:
        return self.apply(ops.SUBTRACT, a, integer(b))

    def equal(self, a: Value, b: Integer) -> Value:
        return self.apply(ops.EQUAL, a, integer(b))

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.apply(ops.SELECT, condition, a, b)

    def when(self, condition: Value, then: Callable[[], object]) -> None:
        self.branch(condition, lambda: (then(), ())[1], tuple)

    def barrier(self) -> None:
        self.statements.append(kernel.Barrier())

    def stepping(
        self,
        low: Value,
        high: Value,
        step: Value,
        state: State,
        body: Callable[[Value, State], State],
    ) -> State:
        """Emit a loop whose step is known only as it runs."""
        head, done = kernel.fresh([low, *state]), kernel.fresh(state)
        counter, *current = head.params

        def iteration() -> kernel.Jump:
            self.jump_unless(self.less(counter, high), kernel.Jump(done, tuple(current)))
            return kernel.Jump(head, (self.add(counter, step), *body(counter, current)))

        return self.region(kernel.Loop((low, *state), head, self.block(iteration), done))

    def tiles(self, count: Value, body: Callable[[Value], object]) -> None:
        """Emit a loop over this block's share of so many tiles."""
        self.stepping(self.block_index, count, self.blocks, (), lambda i, _: (body(i), ())[1])

    def unravel(self, flat: Value, axes: Sequence[int], extents: Sequence[Value]) -> Position:
        """The indices of a position among some axes, of which the first is the outermost."""
        at = {}
        for axis in reversed(axes[1:]):
            unsigned = (self.apply(ops.CAST, x, type=U64) for x in (flat, extents[axis]))
            outer = self.apply(ops.CAST, self.apply(ops.QUOTIENT, *unsigned), type=I64)
            at[axis], flat = self.subtract(flat, self.multiply(outer, extents[axis])), outer
        return at | dict.fromkeys(axes[:1], flat)

    def strided(
        self,
        out: Builder,
        first: Value,
        step: int,
        count: int,
        axes: Sequence[int],
        extents: Sequence[Value],
    ) -> list[tuple[Value, Position]]:
        """Some positions a step apart, each with whether it lies in the shape.

        One that does not is replaced by one that does. Only the first takes divisions.
        """
        size, digits, rest = out.multiply(*(extents[axis] for axis in axes)), {}, integer(step)
        for axis in reversed(axes if count > 1 else ()):
            outer = ZERO if axis == axes[0] else out.apply(ops.QUOTIENT, rest, extents[axis])
            digits[axis], rest = out.subtract(rest, out.multiply(outer, extents[axis])), outer
        last = out.subtract(size, 1)
        start = at = self.unravel(self.minimum(first, last), axes, extents)
        found = [(self.less(first, size), start)]
        for k in range(1, count):
            at, carry = dict(at), cast(Value, ZERO)
            for axis in reversed(axes):
                at[axis] = self.add(self.add(at[axis], digits[axis]), carry)
                if axis != axes[0]:
                    fits = self.less(at[axis], extents[axis])
                    at[axis] = self.select(fits, at[axis], self.subtract(at[axis], extents[axis]))
                    carry = self.select(fits, ZERO, ONE)
            holds = self.less(self.add(first, k * step), size)
            found.append(
                (holds, {axis: self.select(holds, at[axis], start[axis]) for axis in axes})
            )
        return found

    def enqueued(self, out: Builder, tiles: Value, work: Value) -> ir.Enqueue:
        """The statement that launches what has been written, with a block to each of some tiles."""
        function, args = self.finished()
        scalars = [x for x in args if isinstance(x, Var) and x is not self.blocks]
        offsets = {offset for _, offset in self._given.values()}
        scalars = [x for x in scalars if x not in offsets and x not in self._first]
        params = *(x for pair in self._given.values() for x in pair), self.blocks, *scalars
        function = remove_dead_code(replace(function, params=(*params, *self._first)))
        function, changed = replace(function, params=params), kernel.written_buffers(function)
        written = tuple(array for array, (buffer, _) in self._given.items() if buffer in changed)
        blocks = out.minimum(tiles, MOST_BLOCKS)
        made = kernel.Kernel.of(function, THREADS)
        return ir.Enqueue(
            (), made, blocks, (*self._given,), (blocks, *scalars), written, integer(-1), work
        )
