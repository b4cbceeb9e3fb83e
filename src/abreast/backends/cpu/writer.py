"""LLVM as text. Formatting strings is many times quicker than building it with `llvmlite.ir`."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable
from typing import NamedTuple

from abreast.ir.kernel.nodes import Const
from abreast.ir.types import BOOL, F32, F64, Type


class LlvmType(NamedTuple):
    """An LLVM type: a scalar, or a vector of `lanes` of them."""

    element: str
    lanes: int = 0

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def suffix(self) -> str:
        """How the type is spelled in the name of an overloaded intrinsic."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return f"v{self.lanes}{element}" if self.lanes else element

    def of(self, element: str) -> LlvmType:
        return LlvmType(element, self.lanes)

    def constant(self, value: object) -> Operand:
        return Operand(self, f"splat ({self.element} {value})" if self.lanes else str(value))

    def zero(self) -> Operand:
        return Operand(self, "zeroinitializer")


class Operand(NamedTuple):
    type: LlvmType
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


I1, I32, I64, POINTER = LlvmType("i1"), LlvmType("i32"), LlvmType("i64"), LlvmType("ptr")
VOID = LlvmType("void")


def element_name(type: Type) -> str:
    return {BOOL: "i1", F32: "float", F64: "double"}.get(type) or f"i{type.bits}"


def literal(constant: Const) -> str:
    if constant.type.is_float:
        return "0x" + struct.pack(">d", constant.value).hex()
    return str(int(constant.value))


def sequence(element: str, values: list[int]) -> Operand:
    items = ", ".join(f"{element} {value}" for value in values)
    return Operand(LlvmType(element, len(values)), f"<{items}>")


class Writer:
    """The body of one function."""

    def __init__(self) -> None:
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._numbers = itertools.count()
        self._current = "start"

    def emit(self, type: LlvmType, instruction: str) -> Operand:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"  {name} = {instruction}")
        return Operand(type, name)

    def binary(self, instruction: str, a: Operand, b: Operand | int) -> Operand:
        b = a.type.constant(b) if isinstance(b, int) else b
        type = a.type.of("i1") if instruction.startswith(("icmp", "fcmp")) else a.type
        return self.emit(type, f"{instruction} {a}, {b.name}")

    def cast(self, instruction: str, value: Operand, type: LlvmType) -> Operand:
        return value if value.type == type else self.emit(type, f"{instruction} {value} to {type}")

    def select(self, condition: Operand, a: Operand, b: Operand) -> Operand:
        return self.emit(a.type, f"select {condition}, {a}, {b}")

    def shuffle(self, a: Operand, b: Operand, lanes: list[int]) -> Operand:
        type = LlvmType(a.type.element, len(lanes))
        return self.emit(type, f"shufflevector {a}, {b}, {sequence('i32', lanes)}")

    def splat(self, scalar: Operand, lanes: int) -> Operand:
        type = LlvmType(scalar.type.element, lanes)
        first = self.emit(type, f"insertelement {type} poison, {scalar}, i32 0")
        return self.emit(type, f"shufflevector {first}, {type} poison, {type.of('i32').zero()}")

    def intrinsic(self, type: LlvmType | None, name: str, *args: Operand) -> Operand:
        """Call `llvm.name`. With no type, it returns nothing."""
        return self.call(type or VOID, f"llvm.{name}", *args)

    def call(self, result: LlvmType, name: str, *args: Operand) -> Operand:
        """Call a function of another module."""
        declared = ", ".join(str(arg.type) for arg in args)
        self.declarations[f"declare {result} @{name}({declared})"] = None
        call = f"call {result} @{name}({', '.join(map(str, args))})"
        if result != VOID:
            return self.emit(result, call)
        self.lines.append(f"  {call}")
        return Operand(result, "")

    def slot(self, type: LlvmType | str, align: int = 64) -> Operand:
        """Memory on the stack. LLVM turns what it can of it into registers and phis."""
        name = f"%s{next(self._numbers)}"
        self.prologue.append(f"  {name} = alloca {type}, align {align}")
        return Operand(POINTER, name)

    def offset(self, pointer: Operand, element: str, index: Operand | int) -> Operand:
        index = I64.constant(index) if isinstance(index, int) else index
        return self.emit(index.type.of("ptr"), f"getelementptr {element}, {pointer}, {index}")

    def load(self, type: LlvmType, pointer: Operand, facts: str = "align 1") -> Operand:
        return self.emit(type, f"load {type}, {pointer}, {facts}")

    def store(self, value: Operand, pointer: Operand, facts: str = "align 1") -> None:
        self.lines.append(f"  store {value}, {pointer}, {facts}")

    def stream(self, value: Operand, pointer: Operand) -> None:
        """Store whole cache lines, past the cache."""
        self.lines.append(f"  store {value}, {pointer}, align 64, !nontemporal !{{i32 1}}")

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._current = label

    def goto(self, label: str) -> None:
        self.lines.append(f"  br label %{label}")

    def branch(self, condition: Operand, then: str, otherwise: str, likely: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 2000, i32 1}' if likely else ""
        self.lines.append(f"  br {condition}, label %{then}, label %{otherwise}{weights}")

    def mark_unpredictable(self) -> None:
        """Have LLVM make the branch that was just written a conditional move, if it can."""
        self.lines[-1] += ", !unpredictable !{}"

    def leave(self, value: Operand) -> None:
        self.lines.append(f"  ret {value}")

    def either(
        self,
        condition: Operand,
        then: Callable[[], Operand | None],
        otherwise: Callable[[], Operand | None],
        likely: bool = False,
    ) -> Operand:
        """`then() if condition else otherwise()`. Both give an operand, or neither does."""
        labels, join, incoming = (self.label(), self.label()), self.label(), []
        self.branch(condition, *labels, likely=likely)
        for label, write in zip(labels, (then, otherwise), strict=True):
            self.start(label)
            if result := write():
                incoming.append(f"[{result.name}, %{self._current}]")
            self.goto(join)
        self.start(join)
        if not result:
            return condition
        return self.emit(result.type, f"phi {result.type} {', '.join(incoming)}")

    def usually(
        self,
        condition: Operand,
        usual: Callable[[], Operand | None],
        rare: Callable[[], Operand | None],
    ) -> Operand:
        return self.either(condition, usual, rare, likely=True)
