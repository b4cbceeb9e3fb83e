"""Keep small local arrays in registers.

Short loops whose counters index them are unrolled. An array whose indices are then all constants
becomes a value for each element, and the labels that its stores reach take those as parameters.
"""

from __future__ import annotations

from collections.abc import Sequence

from abreast.ir import ops
from abreast.ir.kernel.nodes import (
    ONE,
    ZERO,
    Apply,
    Assume,
    Block,
    Buffer,
    Const,
    Function,
    If,
    Jump,
    Label,
    Load,
    Loop,
    MemoryAccess,
    Region,
    Scope,
    Statement,
    Store,
    Value,
    Var,
    operands,
    results,
    touched_buffers,
    walk,
)
from abreast.ir.kernel.passes.simplify import simplify
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.types import BOOL, I64

_MAX_UNROLLED = 600
"""The size of an unrolled loop. A product of two 5 by 5 matrices fits."""
_LIBRARY_OP_SIZE = 64
_USUAL_TRIPS = 2
"""Of an inner loop whose bounds depend on an outer one's counter."""
_MAX_TRIPS = 32
_MAX_WORDS = 128

Cell = tuple[Buffer, int]


def promote_local_arrays(function: Function) -> Function:
    function = simplify(_Unroller().function(function))
    small = {x for x in touched_buffers(function, "local") if x.length <= _MAX_WORDS}
    for part in walk(function.body):
        if isinstance(part, MemoryAccess) and not isinstance(part.index, Const):
            small.discard(part.buffer)
    return _Promoter(small).function(function)


class _Unroller(Rewriter):
    def region(self, region: If | Scope | Loop) -> Sequence[Value]:
        if isinstance(region, If) and isinstance(known := self.value(region.condition), Const):
            arm = region.then if known.value else region.otherwise
            return super().region(Scope(arm, region.done, region.span))
        if not isinstance(region, Loop) or (trips := self._trips(region)) is None:
            return super().region(region)
        is_long = trips > _MAX_TRIPS or trips * self._size(region.body) > _MAX_UNROLLED
        if is_long or not _indexes_local_array(region):
            return super().region(region)
        done, iteration = self.label(region.done), Scope(region.body, region.head, region.span)

        def iterations() -> None:
            values: Sequence[Value] = self.each(region.initial)
            while True:  # The test of the last iteration raises `Leave`.
                self.bind(region.head.params, values)
                values = self.region(iteration)

        return self.out.region(Scope(self.out.block(iterations), done, region.span))

    def _trips(self, loop: Loop) -> int | None:
        """For a loop that begins by leaving unless its counter, from 0, is below a constant."""
        match [each for each in loop.body.statements if not isinstance(each, Assume)]:
            case [*before, _] if loop.initial[:1] == (ZERO,) and not loop.is_open:
                counter = loop.head.params[0]
            case _:
                return None
        tests = {x.result: x.args for x in before if isinstance(x, Apply) and x.op is ops.LESS}
        first = next((each for each in before if not isinstance(each, Apply)), None)
        if not isinstance(first, If) or {first.done, loop.head} & first.otherwise.targets:
            return None
        steps = {
            each.result
            for each in walk(loop.body)
            if isinstance(each, Apply) and (each.op, each.args) == (ops.ADD, (counter, ONE))
        }
        jumps = (x for x in walk(loop.body) if isinstance(x, Jump) and x.target is loop.head)
        tested, limit = tests.get(first.condition, (None, counter))  # type: ignore[arg-type]
        is_counted = tested is counter and all(jump.values[0] in steps for jump in jumps)
        return limit.value if is_counted and isinstance(limit := self.value(limit), Const) else None

    def _size(self, block: Block) -> int:
        """Once unrolled, when the arithmetic on indices has been folded."""
        total = 0
        for each in block.statements:
            if isinstance(each, Apply) and each.result.type not in (I64, BOOL):
                total += 1 if each.op.primitive else _LIBRARY_OP_SIZE
            elif isinstance(each, Loop):
                total += (self._trips(each) or _USUAL_TRIPS) * self._size(each.body)
            elif isinstance(each, Region):
                total += max(map(self._size, each.blocks()))
            total += isinstance(each, MemoryAccess)
        return total


def _indexes_local_array(loop: Loop) -> bool:
    varying: set[Value] = {loop.head.params[0]}
    for part in walk(loop.body):
        if isinstance(part, MemoryAccess):
            if part.buffer.space == "local" and part.index in varying:
                return True
        elif isinstance(part, Jump):
            varying.update(p for p, x in zip(part.target.params, part.values) if x in varying)  # noqa: B905
        elif isinstance(part, Apply) and not varying.isdisjoint(operands(part)):
            varying.update(results(part))
    return False


class _Promoter(Rewriter):
    def __init__(self, buffers: set[Buffer]) -> None:
        super().__init__()
        self._buffers = buffers
        self._held: dict[Cell, Value] = {}
        self._carried: dict[Label, Sequence[Cell]] = {}

    def _cells(self, part: Statement | Jump) -> list[Cell]:
        if not (isinstance(part, Load | Store) and part.buffer in self._buffers):
            return []
        assert isinstance(part.index, Const)
        count = len(part.results if isinstance(part, Load) else part.values)
        return [(part.buffer, part.index.value + k) for k in range(count)]

    def _read(self, cells: Sequence[Cell]) -> tuple[Value, ...]:
        return tuple(self._held.get(cell) or Const.of(0, cell[0].element) for cell in cells)

    def statement(self, statement: Statement) -> None:
        if not (cells := self._cells(statement)):
            super().statement(statement)
        elif isinstance(statement, Store):
            self._held.update(zip(cells, self.each(statement.values), strict=True))
        else:
            self.bind(results(statement), self._read(cells))

    def label(self, label: Label) -> Label:
        more = (Var(buffer.element) for buffer, _ in self._carried.get(label, ()))
        self.labels[label] = wider = Label((*super().label(label).params, *more))
        return wider

    def jump(self, jump: Jump) -> Jump:
        values = *self.each(jump.values), *self._read(self._carried.get(jump.target, ()))
        return Jump(self.labels[jump.target], values)

    def block(self, block: Block) -> Block:
        before, self._held = self._held, {**self._held}
        try:
            return super().block(block)
        finally:
            self._held = before

    def region(self, region: If | Scope | Loop) -> Sequence[Value]:
        stores = (x for block in region.blocks() for x in walk(block) if isinstance(x, Store))
        cells = [*dict.fromkeys(cell for store in stores for cell in self._cells(store))]
        self._carried.update(dict.fromkeys(region.labels(), cells))

        def received(label: Label, values: Sequence[Value]) -> Sequence[Value]:
            self._held.update(zip(cells, values[len(label.params) :], strict=True))
            return values[: len(label.params)]

        if not isinstance(region, Loop):
            return received(region.done, super().region(region))
        head, done = self.label(region.head), self.label(region.done)
        initial = self.jump(Jump(region.head, region.initial)).values
        self.bind(region.head.params, received(region.head, head.params))
        loop = Loop(initial, head, self.block(region.body), done, region.span, region.is_open)
        return received(region.done, self.out.region(loop))
