"""Which values are the same in all the threads of a warp, though they differ in a block."""

from __future__ import annotations

from collections.abc import Collection

from abreast.ir import ops
from abreast.ir.kernel.analyses.uniformity import Stride, Uniformity
from abreast.ir.kernel.nodes import (
    WARP,
    Apply,
    Const,
    Function,
    Label,
    Value,
    WarpOp,
    walk,
    written_buffers,
)


class WarpUniformity(Uniformity):
    """Uniformity within a warp, where `thread // 32`, `thread < 64` and a ballot are uniform."""

    def __init__(self, function: Function, threads: int, exits: Collection[Label]) -> None:
        self._made: dict[Value, Apply] = {
            x.result: x for x in walk(function.body) if isinstance(x, Apply)
        }
        super().__init__(function, threads, exits, written_buffers(function))

    def _exchanged(self, statement: WarpOp) -> Stride:
        return None if statement.operation == "shuffle" else 0

    def _applied(self, apply: Apply) -> Stride:
        match apply.op, apply.args:
            case ops.SHIFT_RIGHT, (x, Const(int(n))) if self._is_aligned(x) and 5 <= n < 32:
                return 0
            case (ops.FLOOR_DIVIDE | ops.LESS, (x, bound)) | (ops.LESS_EQUAL, (bound, x)):
                if self._is_aligned(x) and self._is_whole_warps(bound):
                    return 0
        return super()._applied(apply)

    def _is_aligned(self, value: Value) -> bool:
        """Whether a value is the thread's lane, plus a uniform multiple of 32."""
        match self._made.get(value):
            case Apply(_, ops.THREAD_INDEX):
                return True
            case Apply(_, ops.ADD, (a, b)):
                pairs = (a, b), (b, a)
                return any(self._is_whole_warps(x) and self._is_aligned(y) for x, y in pairs)
            case Apply(_, ops.REMAINDER, (x, Const(int(n)))) if n > 0 and n % WARP == 0:
                return self._is_aligned(x)
            case Apply(_, ops.AND, (x, Const(int(n)))) if n % WARP == WARP - 1:
                return self._is_aligned(x)
        return False

    def _is_whole_warps(self, value: Value) -> bool:
        """Whether a value is a uniform multiple of 32."""
        match self._made.get(value, value):
            case Const(int(n)):
                return n % WARP == 0
            case Apply(_, ops.MULTIPLY, (_, Const() as factor)):
                return self.stride(value) == 0 and self._is_whole_warps(factor)
        return False
