"""How each value differs among threads that run in lockstep.

A value is *uniform* if all of them hold the same, *linear* if each holds its neighbour's plus a
constant, and otherwise *varying*. A vector back end keeps the first two kinds in scalar registers,
branches on uniform conditions for real, and turns linear indices into contiguous accesses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from abreast.ir import ops
from abreast.ir.kernel.nodes import (
    Apply,
    Atomic,
    Block,
    Buffer,
    Const,
    Function,
    If,
    Label,
    Load,
    Loop,
    Region,
    Value,
    Var,
    WarpOp,
)
from abreast.ir.types import I64

Stride = int | None
"""The difference between neighbouring threads: 0 if uniform, None if varying."""

_MAX_STRIDE = 2**20


class Uniformity:
    def __init__(
        self,
        function: Function,
        threads: int,
        exits: Collection[Label] = (),
        changing: Collection[Buffer] = (),
    ) -> None:
        """Threads that jump to one of `exits` are done, and do not count as going another way.

        A buffer in `changing` may be written between one thread's load and the next one's.
        """
        self._alone, self._exits, self._changing = threads == 1, exits, changing
        self._strides: dict[Var, Stride] = {}
        self._staggered: set[Label] = set()
        self._divergent: set[Region] = set()
        self._arrivals: dict[Label, list[int]] = defaultdict(list)
        self._loop_depth: dict[Label, int] = {function.done: 0}
        self._count_arrivals(function.body, 0)
        # Optimistic: every value starts as regular as its first definition, and only gets worse.
        self._changed = True
        while self._changed:
            self._changed = False
            self._block(function.body)

    def stride(self, value: Value) -> Stride:
        return 0 if isinstance(value, Const) else self._strides.get(value, 0)

    def diverges(self, region: Region) -> bool:
        """Whether threads that enter the region together can take different ways out of it."""
        return region in self._divergent

    def is_staggered(self, label: Label) -> bool:
        """Whether threads can reach the label by different jumps, or in different iterations."""
        return label in self._staggered

    def _count_arrivals(self, block: Block, depth: int) -> None:
        for region in block.statements:
            if isinstance(region, Region):
                inside = depth + isinstance(region, Loop)
                self._loop_depth.update(dict.fromkeys(region.labels(), inside))
                self._loop_depth[region.done] = depth
                for inner in region.blocks():
                    self._count_arrivals(inner, inside)
        if block.exit:
            self._arrivals[block.exit.target].append(depth)

    def _set(self, value: Var, stride: Stride) -> None:
        if value not in self._strides:
            self._strides[value] = stride
        elif self._strides[value] not in (stride, None):
            self._strides[value] = None
            self._changed = True

    def _pass(self, label: Label, values: Sequence[Value]) -> None:
        for param, value in zip(label.params, values, strict=True):
            self._set(param, None if label in self._staggered else self.stride(value))

    def _block(self, block: Block) -> bool:
        """Visit a block, and say whether some threads can leave it without the others."""
        splits = False
        for statement in block.statements:
            match statement:
                case Apply(result):
                    self._set(result, self._applied(statement))
                case Load(results, buffer, index):
                    differs = buffer.space == "local" or buffer in self._changing
                    same = self.stride(index) == 0 and (self._alone or not differs)
                    for result in results:
                        self._set(result, 0 if same else None)
                case Atomic(result):
                    self._set(result, 0 if self._alone else None)
                case WarpOp([result]):
                    self._set(result, self._exchanged(statement))
                case Region():
                    splits |= self._region(statement)
        if block.exit:
            self._pass(block.exit.target, block.exit.values)
        return splits

    def _region(self, region: Region) -> bool:
        if isinstance(region, Loop):
            self._pass(region.head, region.initial)
        splits = [self._block(block) for block in region.blocks()]
        forks = isinstance(region, If) and self.stride(region.condition) != 0
        if not (forks or any(splits)):
            return False
        if region not in self._divergent:
            self._divergent.add(region)
            self._changed = True
            for label in region.labels():
                # A lone jump that runs at most once brings all its threads at the same time.
                if self._arrivals[label] != [self._loop_depth[label]]:
                    self._staggered.add(label)
        return bool(region.escapes().difference(self._exits))

    def _exchanged(self, statement: WarpOp) -> Stride:
        return None

    def _applied(self, apply: Apply) -> Stride:
        op, args = apply.op, apply.args
        if op is ops.THREAD_INDEX:
            return 0 if self._alone else 1
        if op is ops.COUNT_LANES:
            return 0
        strides = [stride for arg in args if (stride := self.stride(arg)) is not None]
        if len(strides) < len(args):
            return None
        if not any(strides):
            return 0
        stride = _linear(op, args, strides) if apply.result.type is I64 else None
        return stride if stride is not None and abs(stride) <= _MAX_STRIDE else None


def _linear(op: ops.Op, args: Sequence[Value], strides: Sequence[int]) -> Stride:
    """The stride of a linear op's result. These rules hold even where the arithmetic wraps."""
    match op, args:
        case ops.ADD, _:
            return strides[0] + strides[1]
        case ops.SUBTRACT, _:
            return strides[0] - strides[1]
        case ops.NEGATE, _:
            return -strides[0]
        case ops.MULTIPLY, (_, Const(int(factor))):
            return strides[0] * factor
        case ops.SELECT, _ if strides[0] == 0 and strides[1] == strides[2]:
            return strides[1]
    return None
