"""The IR's values in registers.

A varying value is a vector. A uniform or linear one is a scalar, that of the first lane, and is
widened only where a vector needs it. A mask is an integer with a bit for each lane, so that "any"
and "all" are scalar comparisons.
"""

from __future__ import annotations

import functools

from abreast.backends.cpu.instructions import OVERFLOWS, Instructions
from abreast.backends.cpu.toolchain import Processor
from abreast.backends.cpu.writer import (
    I1,
    I64,
    LlvmType,
    Operand,
    Writer,
    element_name,
    literal,
    sequence,
)
from abreast.ir import ops
from abreast.ir.kernel.analyses.uniformity import Uniformity
from abreast.ir.kernel.nodes import Apply, Const, Kernel, Value

_LOGIC = {ops.AND: "and", ops.OR: "or", ops.NOT: "xor"}
_ORDERINGS = (ops.LESS, ops.LESS_EQUAL)


class Lanes:
    def __init__(self, out: Writer, kernel: Kernel, processor: Processor) -> None:
        self.out = out
        self.count = kernel.lanes
        self.uniformity = Uniformity(kernel.function, kernel.lanes)
        self.stride = self.uniformity.stride
        self.full = LlvmType(f"i{self.count}").constant(-1)
        self.registers: dict[Value, Operand] = {}
        self._instructions = Instructions(out, processor)
        self._has_mask_registers = processor.has("avx512f")
        self._definitions: dict[Value, Apply] = {}

    def type_of(self, value: Value) -> LlvmType:
        return LlvmType(element_name(value.type), self.count if self.stride(value) is None else 0)

    def held(self, value: Value) -> Operand:
        """A value as it is held: a vector if it varies, and otherwise a scalar."""
        if isinstance(value, Const):
            return self.type_of(value).constant(literal(value))
        return self.registers[value]

    def vector(self, value: Value) -> Operand:
        stride = self.stride(value)
        if isinstance(value, Const):
            return LlvmType(element_name(value.type), self.count).constant(literal(value))
        if stride is None:
            return self.registers[value]
        same = self.out.splat(self.registers[value], self.count)
        steps = [stride * lane for lane in range(self.count)]
        return self.out.binary("add", same, sequence("i64", steps)) if stride else same

    def like(self, model: Value, value: Value) -> Operand:
        return self.vector(value) if self.stride(model) is None else self.held(value)

    def first_active(self, value: Value, mask: Operand) -> Operand:
        out, stride, held = self.out, self.stride(value), self.held(value)
        if stride == 0:
            return held
        zeros = out.intrinsic(mask.type, f"cttz.{mask.type.suffix}", mask, I1.constant(0))
        lane = out.cast("zext", zeros, I64)
        if stride is None:
            return out.emit(LlvmType(held.type.element), f"extractelement {held}, {lane}")
        return out.binary("add", held, out.binary("mul", lane, stride))

    def apply(self, apply: Apply) -> None:
        self._definitions[apply.result] = apply
        self.registers[apply.result] = self._compute(apply)

    def _compute(self, apply: Apply) -> Operand:
        if apply.op is ops.COUNT_LANES:
            mask = self.mask(apply.args[0])
            count = self.out.intrinsic(mask.type, f"ctpop.{mask.type.suffix}", mask)
            return self.out.cast("zext", count, I64)
        args = [self.like(apply.result, arg) for arg in apply.args]
        if apply.op is ops.SELECT and self.stride(apply.args[0]) == 0:
            args[0] = self.held(apply.args[0])
        return self._instructions.compute(apply, args)

    def flags(self, mask: Operand) -> Operand:
        """A mask as a vector of `i1`. Without mask registers, LLVM would move bit by bit."""
        out, word = self.out, LlvmType("i64" if self.count > 32 else "i32")
        if self._has_mask_registers:
            return out.cast("bitcast", mask, LlvmType("i1", self.count))
        bits = sequence(word.element, [1 << lane for lane in range(self.count)])
        own = out.binary("and", out.splat(out.cast("zext", mask, word), self.count), bits)
        return out.binary("icmp eq", own, bits)

    def mask(self, condition: Value) -> Operand:
        """The lanes in which a condition holds."""
        out, apply = self.out, self._definitions.get(condition)
        if self.stride(condition) == 0:
            return out.cast("sext", self.held(condition), self.full.type)
        if apply and apply.op in _LOGIC and self._has_shortcut(condition):
            a, b = [*map(self.mask, apply.args), self.full][:2]
            return out.binary(_LOGIC[apply.op], a, b)
        if apply and self._has_shortcut(condition):
            return self._mask_from_ends(apply)
        return out.cast("bitcast", self.held(condition), self.full.type)

    def _has_shortcut(self, condition: Value, depth: int = 4) -> bool:
        """Whether scalar code can usually find the mask of a condition, or of a part of it."""
        apply = self._definitions.get(condition)
        if self.stride(condition) == 0 or apply is None:
            return self.stride(condition) == 0
        if apply.op in _LOGIC:
            return depth > 0 and any(self._has_shortcut(arg, depth - 1) for arg in apply.args)
        strides = [self.stride(arg) for arg in apply.args]
        monotonic = apply.op in _ORDERINGS or apply.op in OVERFLOWS
        return monotonic and None not in strides and 0 in strides

    def _mask_from_ends(self, apply: Apply) -> Operand:
        """The mask of a test of a linear value against a uniform one, from its first and last
        lanes.

        Such a test changes its answer at most once, so if those two agree, all do. An overflow can
        happen at both ends and not between them, so there only "no" counts.
        """
        out, compute = self.out, functools.partial(self._instructions.compute, apply)
        firsts = [self.held(arg) for arg in apply.args]
        (linear,) = (i for i, arg in enumerate(apply.args) if self.stride(arg))
        reach = I64.constant((self.stride(apply.args[linear]) or 0) * (self.count - 1))
        lasts = [out.binary("add", x, reach) if i == linear else x for i, x in enumerate(firsts)]
        first, last = compute(firsts), compute(lasts)
        unsure = out.binary("or" if apply.op in OVERFLOWS else "xor", first, last)
        wraps = self._instructions.with_overflow("sadd", firsts[linear], reach)
        return out.usually(
            out.binary("xor", out.binary("or", unsure, wraps), -1),
            lambda: out.cast("sext", first, self.full.type),
            lambda: out.cast("bitcast", self._compute(apply), self.full.type),
        )
