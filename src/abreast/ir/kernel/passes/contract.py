"""Fuse products into the sums that use them. That changes roundings, so it is for `fastmath`."""

from __future__ import annotations

from abreast.ir import ops
from abreast.ir.kernel.nodes import Function, Value
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.types import Type


def contract(function: Function) -> Function:
    return _Contractor().function(function)


class _Contractor(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.factors: dict[Value, tuple[Value, ...]] = {}

    def apply(self, op: ops.Op, args: tuple[Value, ...], type: Type) -> Value:
        if type.is_float and op in (ops.ADD, ops.SUBTRACT):
            left, right = args

            def signed(value: Value) -> Value:
                return self.out.apply(ops.NEGATE, value) if op is ops.SUBTRACT else value

            if right in self.factors:
                a, b = self.factors[right]
                return self.out.apply(ops.FMA, signed(a), b, left)
            if left in self.factors:
                return self.out.apply(ops.FMA, *self.factors[left], signed(right))
        result = super().apply(op, args, type)
        if op is ops.MULTIPLY:
            self.factors[result] = args
        return result
