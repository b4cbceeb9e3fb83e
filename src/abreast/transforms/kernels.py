"""The kernel IR for an array statement: loops over a block's share, with a lane to an element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.nodes import ZERO, Apply, Buffer, Const, Value, Var
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import integer, part_types
from abreast.ir.types import I64

State = Sequence[Value]
"""What a loop carries."""
Position = dict[int, Value]
"""An index for each axis whose loop is open."""
Body = Callable[[Position, State], State]


class KernelWriter(Builder):
    """Values of the program are used as they are, and become the kernel's parameters."""

    def __init__(
        self, extents: Sequence[Value], shared: Sequence[int], lanes: int, has_tail: bool = True
    ) -> None:
        """Begin a kernel. Blocks share out one of the axes that are `shared`.

        The last, partial vector of a row has a copy of the code if it `has_tail`.
        """
        super().__init__()
        self.lanes, self._has_tail = lanes, has_tail
        self.shared_extents = tuple(extents[axis] for axis in shared)
        self.buffers: dict[Array, Buffer] = {}
        self.bounds: list[tuple[Value, Value]] = [(ZERO, extent) for extent in extents]
        self._first = [Var(I64) for _ in range(2 + len(shared))]
        split, grain, *lengths = self._first
        self.block_index = self.apply(ops.BLOCK_INDEX)
        start = self.apply(ops.MULTIPLY, self.block_index, grain)
        for position, (axis, length) in enumerate(zip(shared, lengths, strict=True)):
            is_split, end = self.apply(ops.EQUAL, split, integer(position)), self.add(start, grain)
            high = self.apply(ops.SELECT, is_split, self.minimum(end, length), length)
            self.bounds[axis] = self.apply(ops.SELECT, is_split, start, ZERO), high

    def finished(self) -> tuple[kernel.Function, tuple[Value | Array, ...]]:
        """The function, and the arguments that follow those which say how it is shared out."""
        body = kernel.Block(tuple(self.statements), kernel.Jump(done := kernel.Label()))
        own, free = set[object](self._first), dict[Var, None]()
        for part in kernel.walk(body):
            free |= {x: None for x in kernel.operands(part) if isinstance(x, Var) and x not in own}
            if not isinstance(part, kernel.Jump):
                labels = part.labels() if isinstance(part, kernel.Region) else ()
                own.update(kernel.results(part), *(x.params for x in labels))
        params: tuple[Var | Buffer, ...] = (*self._first, *self.buffers.values(), *free)
        return kernel.Function(params, body, done), (*self.buffers, *free)

    def add(self, a: Value, b: Value | int) -> Value:
        return self.apply(ops.ADD, a, integer(b))

    def less(self, a: Value, b: Value) -> Value:
        return self.apply(ops.LESS, a, b)

    def minimum(self, a: Value, b: Value) -> Value:
        return self.apply(ops.SELECT, self.less(a, b), a, b)

    def group(self, at: Position, axis: int, first: Value, end: Value, size: int) -> list[Position]:
        """So many positions side by side along an axis. Past the end, the last is repeated."""
        last = self.add(end, -1)
        return [at | {axis: self.minimum(self.add(first, i), last)} for i in range(size)]

    # Memory

    def _address(self, array: Array, indices: Sequence[Value]) -> tuple[Buffer, Value]:
        parts = part_types(array.dtype)
        offset: Value = ZERO
        for axis in array.order:
            offset = self.add(offset, self.apply(ops.MULTIPLY, indices[axis], array.strides[axis]))
        buffer = self.buffers.setdefault(array, Buffer(parts[0]))
        return buffer, self.apply(ops.MULTIPLY, offset, integer(len(parts)))

    def read(self, array: Array, indices: Sequence[Value]) -> State:
        return self.load(*self._address(array, indices), len(part_types(array.dtype)))

    def write(self, array: Array, indices: Sequence[Value], values: State) -> None:
        buffer, offset = self._address(array, indices)
        type = buffer.element
        words = [x if x.type is type else self.apply(ops.CAST, x, type=type) for x in values]
        self.store(buffer, offset, words)

    # Control

    def branch(
        self, condition: Value, then: Callable[[], State], otherwise: Callable[[], State]
    ) -> State:
        labels: list[kernel.Label] = []

        def arm(write: Callable[[], State]) -> kernel.Jump:
            values = tuple(write())
            labels.append(labels[0] if labels else kernel.fresh(values))
            return kernel.Jump(labels[0], values)

        arms = self.block(lambda: arm(then)), self.block(lambda: arm(otherwise))
        return self.region(kernel.If(condition, *arms, labels[0]))

    def count(
        self,
        low: Value,
        high: Value,
        step: int,
        state: State,
        body: Callable[[Value, State], State],
    ) -> tuple[Value, State]:
        """Emit a loop, as over `range`, and give the counter that ended it too."""
        head, done = kernel.fresh([low, *state]), kernel.fresh([low, *state])
        counter, *current = head.params

        def iteration() -> kernel.Jump:
            self.jump_unless(self.less(counter, high), kernel.Jump(done, head.params))
            return kernel.Jump(head, (self.add(counter, step), *body(counter, current)))

        last, *results = self.region(kernel.Loop((low, *state), head, self.block(iteration), done))
        return last, results

    def loops(self, axes: Sequence[int], at: Position, state: State, body: Body) -> State:
        """Emit a nest of loops, with every lane at the same position."""
        if not axes:
            return body(at, state)
        axis, *inner = axes
        return self.count(
            *self.bounds[axis], 1, state, lambda i, s: self.loops(inner, at | {axis: i}, s, body)
        )[1]

    def vectors(self, axes: Sequence[int], at: Position, state: State, body: Body) -> State:
        """Emit a nest of loops, in which each lane has its own position along the last axis."""
        if self.lanes == 1 or not axes:
            return self.loops(axes, at, state, body)
        *outer, axis = axes
        (low, high), lane = self.bounds[axis], self.apply(ops.THREAD_INDEX)

        def row(at: Position, state: State) -> State:
            def whole(first: Value, state: State) -> State:
                return body(at | {axis: self.add(first, lane)}, state)

            def partial(first: Value, state: State) -> State:
                is_inside = self.less(lane, self.apply(ops.SUBTRACT, high, first))
                return self.branch(is_inside, lambda: whole(first, state), lambda: state)

            if isinstance(high, Const) and low == ZERO and high.value <= self.lanes:
                return (whole if high.value == self.lanes else partial)(low, state)
            if not self._has_tail:
                return self.count(low, high, self.lanes, state, partial)[1]
            rest, state = self.count(low, self.add(high, 1 - self.lanes), self.lanes, state, whole)
            return self.branch(self.less(rest, high), lambda: partial(rest, state), lambda: state)

        return self.loops(outer, at, state, row)

    # Formulas

    def values(self, formula: ir.Formula, at: Position) -> State:
        names: dict[Any, Value] = {i: at.get(axis, ZERO) for axis, i in enumerate(formula.indices)}

        def renamed(values: Sequence[Any]) -> list[Value]:
            return [names.get(value, value) for value in values]

        def run(block: ir.Block) -> State:
            for each in block.statements:
                names.update(zip(ir.defined(each), results(each), strict=True))
            assert block.exit
            return renamed(block.exit.values)

        def results(statement: ir.Statement) -> State:
            match statement:
                case Apply(result, op, args):
                    return [self.apply(op, *renamed(args), type=result.type)]
                case ir.Evaluate(_, function, args):
                    return inline(self, function, renamed(args))
                case ir.Read(_, array, indices):
                    return self.read(array, renamed(indices))
                case ir.If(condition, then, otherwise):
                    holds = names.get(condition, condition)
                    return self.branch(holds, lambda: run(then), lambda: run(otherwise))
            assert isinstance(statement, ir.For), f"a formula cannot have {statement}"

            def iteration(counter: Value, state: State) -> State:
                names[statement.counter] = counter
                names.update(zip(statement.head.params, state, strict=True))
                return run(statement.body)

            count, *initial = renamed([statement.count, *statement.initial])
            return self.count(ZERO, count, 1, initial, iteration)[1]

        return run(ir.Block(formula.statements, ir.Jump(ir.Label(), formula.values)))
