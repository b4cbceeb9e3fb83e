"""The program IR as text, for people."""

from __future__ import annotations

from collections.abc import Iterable

from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import Apply, Const, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array, Called, Exit, Object


def show(program: ir.Program) -> str:
    printer = _Printer()
    printer.lines.append(f"region({printer.declare(dict.fromkeys(ir.names_in(program.inputs)))}):")
    printer.block(program.body, "  ")
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[object, str] = {}

    def name(self, part: object) -> str:
        match part:
            case Const(value):
                return str(value)
            case Var() | Array() | Object() | ir.Label() | kernel.Function() | kernel.Kernel():
                sigil = {Var: "%", Array: "@", Object: "@", ir.Label: "L"}.get(type(part), "f")
                return self._names.setdefault(part, f"{sigil}{len(self._names)}")
            case ir.Monoid(combine, neutral):
                return f"{self.name(combine)} from {self.name(neutral)}"
            case tuple():
                return f"({self.list(part)})"
            case Exit() | Called():
                return f"<{self.list(dict.fromkeys(ir.names_in(part)))}>"
        return str(part)

    def list(self, parts: Iterable[object]) -> str:
        return ", ".join(map(self.name, parts))

    def declare(self, names: Iterable[ir.Name]) -> str:
        def kind(name: ir.Name) -> str:
            if isinstance(name, Array):
                return f"{name.dtype}[{self.list(name.shape)}]"
            return name.type.name if isinstance(name, Var) else "object"

        return ", ".join(f"{self.name(name)}: {kind(name)}" for name in names)

    def block(self, block: ir.Block, indent: str) -> None:
        for statement in block.statements:
            self.statement(statement, indent)
        if block.exit:
            self.lines.append(
                f"{indent}jump {self.name(block.exit.target)}{self.name(block.exit.values)}"
            )

    def statement(self, statement: ir.Statement, indent: str) -> None:
        def line(text: str) -> None:
            self.lines.append(indent + text)

        defined, inner = ir.defined(statement), indent + "  "
        results = (
            f"{self.declare(defined)} = "
            if defined and not isinstance(statement, ir.Control)
            else ""
        )
        match statement:
            case Apply(_, op, args):
                line(f"{results}{op}{self.name(args)}")
            case ir.Read(_, array, indices):
                line(f"{results}{self.name(array)}[{self.list(indices)}]")
            case ir.Write(array, indices, values):
                line(f"{self.name(array)}[{self.list(indices)}] = {self.list(values)}")
            case ir.If(condition, then, otherwise):
                line(f"if {self.name(condition)}:")
                self.block(then, inner)
                line("else:")
                self.block(otherwise, inner)
            case ir.Scope(body):
                line("scope:")
                self.block(body, inner)
            case ir.Parallel(result, blocks, block, body):
                line(
                    f"{self.name(result)} = parallel for {self.name(block)} < {self.name(blocks)}:"
                )
                self.block(body, inner)
            case ir.Loop(initial, head, body) | ir.For(_, _, initial, head, body):
                line(f"loop {self.name(head)}({self.declare(head.params)}) = {self.name(initial)}")
                if isinstance(statement, ir.For):
                    self.lines[-1] += (
                        f" for {self.name(statement.counter)} < {self.name(statement.count)}"
                    )
                self.lines[-1] += ":"
                self.block(body, inner)
            case _:
                fields = [
                    x for x in ir.fields_of(statement) if x not in ("result", "results", "formula")
                ]
                operands = self.list(getattr(statement, field) for field in fields)
                line(f"{results}{type(statement).__name__.lower()}({operands})")
        if isinstance(statement, ir.Nest):
            formula = statement.formula
            self.lines[-1] += f" for {self.name(formula.indices)} < {self.name(formula.shape)}:"
            self.block(ir.Block(formula.statements, None), inner)
            line(f"  give {self.list(formula.values)}")
        elif isinstance(statement, ir.If | ir.Scope):
            line(f"{self.name(statement.done)}({self.declare(defined)}):")
