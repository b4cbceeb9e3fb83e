"""The primitive ops in LLVM, on scalars and vectors alike."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.backends.cpu import host_math, reciprocals
from abreast.backends.cpu.toolchain import Processor
from abreast.backends.cpu.writer import I1, LlvmType, Operand, Writer, element_name
from abreast.ir import ops
from abreast.ir.kernel.nodes import Apply, Const
from abreast.ir.types import F64, I64, Type

_BINARY = {
    # For floats, for signed integers, and for the rest.
    ops.ADD: ("fadd", "add", "add"),
    ops.SUBTRACT: ("fsub", "sub", "sub"),
    ops.MULTIPLY: ("fmul", "mul", "mul"),
    ops.DIVIDE: ("fdiv", "", ""),
    ops.AND: ("", "and", "and"),
    ops.OR: ("", "or", "or"),
    ops.XOR: ("", "xor", "xor"),
    ops.SHIFT_LEFT: ("", "shl", "shl"),
    ops.SHIFT_RIGHT: ("", "ashr", "lshr"),
    ops.EQUAL: ("fcmp oeq", "icmp eq", "icmp eq"),
    ops.NOT_EQUAL: ("fcmp une", "icmp ne", "icmp ne"),
    ops.LESS: ("fcmp olt", "icmp slt", "icmp ult"),
    ops.LESS_EQUAL: ("fcmp ole", "icmp sle", "icmp ule"),
}
_INTRINSICS = {
    ops.SQRT: "sqrt",
    ops.FMA: "fma",
    ops.ABS: "fabs",
    ops.COPYSIGN: "copysign",
    ops.FLOOR: "floor",
    ops.CEIL: "ceil",
    ops.TRUNC: "trunc",
    ops.RINT: "rint",
}
OVERFLOWS = {
    ops.ADD_OVERFLOWS: "sadd",
    ops.SUBTRACT_OVERFLOWS: "ssub",
    ops.MULTIPLY_OVERFLOWS: "smul",
}

_TWO_TO_52 = 0x4330000000000000
"""The bits of 2.0 ** 52, whose mantissa can be filled with an integer."""


class Instructions:
    def __init__(self, out: Writer, processor: Processor) -> None:
        self.out = out
        self._converts_int64 = not processor.triple.startswith("x86") or processor.has("avx512dq")

    def compute(self, apply: Apply, args: Sequence[Operand]) -> Operand:
        out, op, type, a = self.out, apply.op, apply.args[0].type, args[0]
        if op in _BINARY:
            b = args[1]
            if op in (ops.SHIFT_LEFT, ops.SHIFT_RIGHT):
                b = out.binary("and", b, type.bits - 1)
            return out.binary(_BINARY[op][0 if type.is_float else 1 if type.is_signed else 2], a, b)
        if op in _INTRINSICS:
            return out.intrinsic(a.type, f"{_INTRINSICS[op]}.{a.type.suffix}", *args)
        factor = apply.args[-1].value if isinstance(apply.args[-1], Const) else 0
        if op is ops.MULTIPLY_OVERFLOWS and a.type.lanes and factor > 0:
            above = out.binary("icmp sgt", a, I64.max // factor)
            return out.binary("or", above, out.binary("icmp slt", a, -(2**63 // factor)))
        if op in OVERFLOWS:
            return self._overflows(op, *args)
        if op in host_math.exported():
            return host_math.call(out, op, args)
        match op:
            case ops.ROTATE:
                distance, lanes = apply.args[1], a.type.lanes
                assert isinstance(distance, Const)
                order = [(lane + distance.value) % lanes for lane in range(lanes)]
                return out.shuffle(a, a, order) if lanes else a
            case ops.COMPRESS:
                name = f"x86.avx512.mask.compress.{a.type.suffix}"
                return out.intrinsic(a.type, name, a, a, args[1]) if a.type.lanes else a
            case ops.SELECT:
                return out.select(*args)
            case ops.NEGATE if type.is_float:
                return out.emit(a.type, f"fneg {a}")
            case ops.NEGATE:
                return out.binary("sub", a.type.zero(), a)
            case ops.NOT:
                return out.binary("xor", a, -1)
            case ops.QUOTIENT:
                if a.type.lanes:
                    if not isinstance(divisor := apply.args[1], Const):
                        return self._vector_quotient(type, *args)
                    if reciprocals.needs_reciprocal(divisor):
                        return reciprocals.quotient(out, a, divisor)
                return self._quotient(type, *args)
            case ops.BITCAST:
                return out.cast("bitcast", a, a.type.of(element_name(apply.result.type)))
        assert op is ops.CAST, f"{op} is not primitive"
        return self._cast(a, type, apply.result.type)

    def with_overflow(self, name: str, a: Operand, b: Operand) -> Operand:
        flags = a.type.of("i1")
        pair = LlvmType(f"{{{a.type}, {flags}}}")
        result = self.out.intrinsic(pair, f"{name}.with.overflow.{a.type.suffix}", a, b)
        return self.out.emit(flags, f"extractvalue {result}, 1")

    def _overflows(self, op: ops.Op, a: Operand, b: Operand) -> Operand:
        out = self.out
        if op is not ops.MULTIPLY_OVERFLOWS or not a.type.lanes:
            return self.with_overflow(OVERFLOWS[op], a, b)
        # No vector unit has the high half of a 64-bit product, but small factors do not need it.
        small = self._all_below(2**32, *(out.binary("add", x, 2**31) for x in (a, b)))
        return out.usually(small, a.type.of("i1").zero, lambda: self.with_overflow("smul", a, b))

    def _all_below(self, limit: int, a: Operand, b: Operand) -> Operand:
        """Whether every lane of both, taken as unsigned, is below a power of two."""
        out = self.out
        beyond = out.binary("icmp ne", out.binary("and", out.binary("or", a, b), -limit), 0)
        some = out.intrinsic(I1, f"vector.reduce.or.{beyond.type.suffix}", beyond)
        return out.binary("xor", some, -1)

    def _quotient(self, type: Type, a: Operand, b: Operand) -> Operand:
        """Emit an integer division that avoids the traps on a zero divisor and on min / -1."""
        out = self.out
        by_zero = traps = out.binary("icmp eq", b, 0)
        if type.is_signed:
            traps = out.binary("or", by_zero, negates := out.binary("icmp eq", b, -1))
            a = out.select(negates, out.binary("sub", a.type.zero(), a), a)
        divisor = out.select(traps, b.type.constant(1), b)
        quotient = out.binary("sdiv" if type.is_signed else "udiv", a, divisor)
        return out.select(by_zero, a.type.zero(), quotient)

    def _vector_quotient(self, type: Type, a: Operand, b: Operand) -> Operand:
        """Emit an integer division by way of floats, which are all that vector units divide.

        Below 2 ** 52, a truncated float64 quotient is exact.
        """
        out, doubles = self.out, a.type.of("double")
        by_zero = out.binary("icmp eq", b, 0)
        if type.bits < 64:
            quotient = out.binary("fdiv", *(self._cast(x, type, F64) for x in (a, b)))
            wrapped = self._cast(quotient, F64, type)
            if type.is_signed:
                negated = out.binary("sub", a.type.zero(), a)
                wrapped = out.select(out.binary("icmp eq", b, -1), negated, wrapped)
            return out.select(by_zero, a.type.zero(), wrapped)
        bias = doubles.constant(hex(_TWO_TO_52))

        def to_double(x: Operand) -> Operand:
            return out.binary(
                "fsub", out.cast("bitcast", out.binary("or", x, _TWO_TO_52), doubles), bias
            )

        def small() -> Operand:
            if self._converts_int64:
                quotient = out.binary("fdiv", *(self._cast(x, I64, F64) for x in (a, b)))
                return out.select(by_zero, a.type.zero(), self._cast(quotient, F64, I64))
            quotient = out.binary("fdiv", to_double(a), to_double(b))
            biased = out.binary(
                "fadd", out.intrinsic(doubles, f"floor.{doubles.suffix}", quotient), bias
            )
            whole = out.binary("xor", out.cast("bitcast", biased, a.type), _TWO_TO_52)
            return out.select(by_zero, a.type.zero(), whole)

        return out.usually(self._all_below(2**52, a, b), small, lambda: self._quotient(type, a, b))

    def _cast(self, value: Operand, source: Type, target: Type) -> Operand:
        out, llvm_type = self.out, value.type.of(element_name(target))
        if source.is_float and target.is_float:
            return out.cast("fpext" if target is F64 else "fptrunc", value, llvm_type)
        if source.is_float:
            # What does not fit is poison to LLVM, which must not spread to a branch.
            whole = out.cast("fptosi" if target.is_signed else "fptoui", value, llvm_type)
            return out.emit(llvm_type, f"freeze {whole}")
        if (source, target) == (I64, F64) and llvm_type.lanes and not self._converts_int64:
            return self._int64_to_double(value)
        if target.is_float:
            return out.cast("sitofp" if source.is_signed else "uitofp", value, llvm_type)
        return out.cast(
            "trunc" if target.bits < source.bits else "sext" if source.is_signed else "zext",
            value,
            llvm_type,
        )

    def _int64_to_double(self, value: Operand) -> Operand:
        """Emit a conversion that x86 lacks before AVX-512.

        Each half goes into the mantissa of a power of two, and only their sum is rounded.
        """
        out, doubles = self.out, value.type.of("double")
        low = out.binary("or", out.binary("and", value, 2**32 - 1), _TWO_TO_52)
        high = out.binary("xor", out.binary("lshr", value, 32), 0x4530000080000000)
        biases = doubles.constant("0x4530000080100000")  # 2 ** 84 + 2 ** 63 + 2 ** 52
        unbiased = out.binary("fsub", out.cast("bitcast", high, doubles), biases)
        return out.binary("fadd", unbiased, out.cast("bitcast", low, doubles))
