"""The IR as text, and the fingerprint that is taken from that text."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from abreast.ir.kernel.nodes import (
    Apply,
    Assume,
    Atomic,
    Barrier,
    Block,
    Buffer,
    Check,
    Const,
    Fault,
    Fence,
    Function,
    If,
    Kernel,
    Label,
    Load,
    Loop,
    Scope,
    Statement,
    Store,
    Value,
    Var,
    WarpOp,
)


def show(function: Function) -> str:
    """The function as text, for people."""
    return _Printer(function, annotated=True).text()


def fingerprint(kernel: Kernel) -> str:
    """A hash of structure and types alone, the same in every process.

    Names, source places and the wording of faults are left out: none reaches machine code.
    """
    text = _Printer(kernel.function, annotated=False).text()
    heading = (
        f"{kernel.threads} threads {kernel.lanes} lanes {kernel.may_stop} {kernel.is_cooperative}"
    )
    return hashlib.sha256(f"{heading}\n{text}".encode()).hexdigest()


class _Printer:
    def __init__(self, function: Function, annotated: bool) -> None:
        self.function = function
        self.annotated = annotated
        self.lines: list[str] = []
        self.names: dict[Var | Buffer, str] = {}
        self.labels: dict[Label, str] = {}
        self.faults: dict[Fault, int] = {}

    def text(self) -> str:
        function = self.function
        params, done = self.declare(function.params), self.label(function.done)
        types = ", ".join(param.type.name for param in function.done.params)
        self.lines.append(f"function({params}) -> {done}({types}):")
        self.block(function.body, "  ")
        return "\n".join(self.lines)

    def name(self, value: Value | Buffer) -> str:
        if isinstance(value, Const):
            exact = value.value == value.value
            return f"{value.value if exact else hex(value.bits)}:{value.type}"
        if value not in self.names:
            hint = f"{value.name}." if self.annotated and value.name else ""
            self.names[value] = f"%{hint}{len(self.names)}"
            if isinstance(value, Buffer) and value.space != "global":
                self.names[value] += f"<{value.space} {value.length} {value.element}>"
        return self.names[value]

    def list(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.name, values))

    def declare(self, params: Iterable[Var | Buffer]) -> str:
        return ", ".join(
            f"{self.name(p)}: {p.type if isinstance(p, Var) else f'{p.element}[]'}" for p in params
        )

    def label(self, label: Label) -> str:
        return self.labels.setdefault(label, f"L{len(self.labels)}")

    def fault(self, fault: Fault) -> str:
        number = self.faults.setdefault(fault, len(self.faults))
        return fault.exception.__name__ if self.annotated else f"fault {number}"

    def block(self, block: Block, indent: str) -> None:
        for statement in block.statements:
            self.statement(statement, indent)
        if exit := block.exit:
            self.lines.append(f"{indent}jump {self.label(exit.target)}({self.list(exit.values)})")

    def statement(self, statement: Statement, indent: str) -> None:
        def line(text: str) -> None:
            self.lines.append(indent + text)

        match statement:
            case Apply(result, op, args):
                line(f"{self.declare([result])} = {op}({self.list(args)})")
            case Load(results, buffer, index):
                line(f"{self.declare(results)} = {self.name(buffer)}[{self.name(index)}]")
            case Store(buffer, index, values):
                line(f"{self.name(buffer)}[{self.name(index)}] = {self.list(values)}")
            case Atomic(result, update, buffer, index, values):
                element = f"{self.name(buffer)}[{self.name(index)}]"
                line(f"{self.declare([result])} = atomic {update}({element}, {self.list(values)})")
            case Check(condition, fault, details):
                line(f"check {self.name(condition)} else {self.fault(fault)}({self.list(details)})")
            case Assume(condition):
                line(f"assume {self.name(condition)}")
            case Barrier():
                line("barrier")
            case Fence():
                line("fence")
            case WarpOp(results, operation, args):
                given = f"{self.declare(results)} = " if results else ""
                line(f"{given}warp {operation}({self.list(args)})")
            case If(condition, then, otherwise):
                line(f"if {self.name(condition)}:")
                self.block(then, indent + "  ")
                line("else:")
                self.block(otherwise, indent + "  ")
            case Scope(body):
                line("scope:")
                self.block(body, indent + "  ")
            case Loop(initial, head, body):
                kind, params = "open " * statement.is_open + "loop", self.declare(head.params)
                line(f"{kind} {self.label(head)}({params}) = ({self.list(initial)}):")
                self.block(body, indent + "  ")
        if isinstance(statement, If | Scope | Loop):
            line(f"{self.label(statement.done)}({self.declare(statement.done.params)}):")
