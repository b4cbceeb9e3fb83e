"""A compiler for the runtime's own native routines, which are written in a very plain Python.

Every value is a signed machine word: a number, a truth or an address. A module's functions become
LLVM's, its integers are constants, a `Field` reads or writes memory, and an `External` calls C.
"""

from __future__ import annotations

import ast
import pkgutil
import types
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from abreast.backends.cpu.writer import I64, POINTER, LlvmType, Operand, Writer
from abreast.errors import InternalError

PREFIX = "abreast_"
"""The prefix of every routine's symbol."""
STATE = f"{PREFIX}state"
STATE_WORDS = 256

_TYPES = {"w": "i64", "i": "i32", "d": "double", "v": "void"}
_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "sdiv",
    ast.Mod: "srem",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
_COMPARISONS = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "slt",
    ast.LtE: "sle",
    ast.Gt: "sgt",
    ast.GtE: "sge",
}


def _natively() -> NoReturn:
    raise InternalError("a native routine was called in Python")


class Field:
    """A signed integer in a structure: `field[address]` is it, and `field[address, i]` the i-th."""

    def __init__(self, offset: int, size: int = 8) -> None:
        self.offset, self.size = offset, size

    def __getitem__(self, place: int | tuple[int, int]) -> int:
        _natively()

    def __setitem__(self, place: int | tuple[int, int], value: int) -> None:
        _natively()


class Structure:
    """Lays out fields of words, one after another."""

    def __init__(self) -> None:
        self.size = 0

    def field(self, count: int = 1) -> Field:
        self.size += 8 * count
        return Field(self.size - 8 * count)

    def fields(self, count: int) -> list[Field]:
        return [self.field() for _ in range(count)]


class External(NamedTuple):
    """A C function. Its signature has a letter for the result, and then one for each parameter.

    `w` is a word or a pointer, `i` an `int`, `d` a `double` held as its bits, and `v` nothing.
    """

    name: str
    signature: str

    def __call__(self, *args: int) -> int:
        _natively()


WORD, BYTE = Field(0), Field(0, 1)


def state() -> int:
    """The address of `STATE_WORDS` words that all routines share. They start as zeros."""
    _natively()


def scratch(words: int) -> int:
    """The address of so many words on the stack. The number must be a literal."""
    _natively()


def address_of(field: Field, structure: int) -> int:
    _natively()


def exchange(address: int, value: int) -> int:
    """Store a word and return the old one, atomically."""
    _natively()


def indirect(function: int, *args: int) -> int:
    """Call the function at an address, which takes and returns words."""
    _natively()


def bit_length(value: int) -> int:
    _natively()


def compile_routines(modules: Sequence[types.ModuleType]) -> str:
    """One LLVM module, with every function of some Python modules."""
    texts = [f"@{STATE} = global [{STATE_WORDS} x i64] zeroinitializer, align 64"]
    declarations: dict[str, None] = {}
    for module in modules:
        package, _, name = module.__name__.rpartition(".")
        for node in ast.parse(pkgutil.get_data(package, f"{name}.py") or b"").body:
            if isinstance(node, ast.FunctionDef):
                routine = _Routine(vars(module))
                texts.append(routine.text(node))
                declarations |= routine.out.declarations
    return "\n".join([*texts, *declarations])


class _Routine:
    def __init__(self, names: dict[str, Any]) -> None:
        self.out, self._globals = Writer(), names
        self._variables: dict[str, Operand] = {}
        self._loops: list[tuple[str, str]] = []

    def text(self, function: ast.FunctionDef) -> str:
        out, params = self.out, [Operand(I64, f"%arg.{arg.arg}") for arg in function.args.args]
        for arg, param in zip(function.args.args, params, strict=True):
            out.store(param, self._variable(arg.arg))
        self._block(function.body)
        out.leave(I64.constant(0))
        linkage = "internal " * function.name.startswith("_")
        heading = f"define {linkage}i64 @{PREFIX}{function.name}({', '.join(map(str, params))})"
        return "\n".join([f"{heading} nounwind {{\nstart:", *out.prologue, *out.lines, "}"])

    def _variable(self, name: str) -> Operand:
        if name not in self._variables:
            self._variables[name] = self.out.slot(I64, align=8)
        return self._variables[name]

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        out = self.out
        match statement:
            case ast.Expr(ast.Call() as call):
                self._value(call)
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, word in zip(targets, [*map(self._value, values)], strict=True):
                    self._store(target, word)
            case ast.Assign([target], value):
                self._store(target, self._value(value))
            case ast.AugAssign(target, op, value):
                self._store(target, self._value(ast.BinOp(target, op, value)))
            case ast.If(test, body, orelse):
                then, otherwise, done = out.label(), out.label(), out.label()
                out.branch(self._truth(test), then, otherwise)
                for label, block in ((then, body), (otherwise, orelse)):
                    out.start(label)
                    self._block(block)
                    out.goto(done)
                out.start(done)
            case ast.While(test, body, []):
                self._loop(test, body, [])
            case ast.For(
                ast.Name() as counter, ast.Call(ast.Name("range"), [*first, stop]), body, []
            ):
                self._store(counter, self._value(first[0]) if first else I64.constant(0))
                step = ast.AugAssign(counter, ast.Add(), ast.Constant(1))
                self._loop(ast.Compare(counter, [ast.Lt()], [stop]), body, [step])
            case ast.Break() | ast.Continue():
                out.goto(self._loops[-1][isinstance(statement, ast.Break)])
                out.start(out.label())
            case ast.Return(value):
                out.leave(self._value(value) if value else I64.constant(0))
                out.start(out.label())
            case _:
                raise InternalError(f"a routine cannot have `{ast.unparse(statement)}`")

    def _loop(self, test: ast.expr, body: list[ast.stmt], step: list[ast.stmt]) -> None:
        out = self.out
        head, iteration, latch, done = (out.label() for _ in range(4))
        out.goto(head)
        out.start(head)
        out.branch(self._truth(test), iteration, done)
        out.start(iteration)
        self._loops.append((latch, done))
        self._block(body)
        self._loops.pop()
        out.goto(latch)
        out.start(latch)
        self._block(step)
        out.goto(head)
        out.start(done)

    def _store(self, target: ast.expr, word: Operand) -> None:
        if isinstance(target, ast.Name):
            self.out.store(word, self._variable(target.id))
        else:
            llvm_type, pointer = self._place(target)
            self.out.store(self.out.cast("trunc", word, llvm_type), pointer)

    def _place(self, node: ast.expr) -> tuple[LlvmType, Operand]:
        assert isinstance(node, ast.Subscript)
        out, field = self.out, self._known(node.value)
        address, *index = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        llvm_type = LlvmType(f"i{8 * field.size}")
        pointer = out.offset(
            out.cast("inttoptr", self._value(address), POINTER), "i8", field.offset
        )
        return llvm_type, out.offset(
            pointer, llvm_type.element, self._value(*index)
        ) if index else pointer

    def _known(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(self._known(node.value), node.attr)
        assert isinstance(node, ast.Name)
        return self._globals.get(node.id, node.id)

    def _truth(self, node: ast.expr) -> Operand:
        return self.out.binary("icmp ne", self._value(node), 0)

    def _value(self, node: ast.expr) -> Operand:
        out = self.out
        match node:
            case ast.Constant(int(number)):
                return I64.constant(int(number))
            case ast.Name(name) if name in self._variables:
                return out.load(I64, self._variables[name])
            case ast.Name() | ast.Attribute():
                return I64.constant(int(self._known(node)))
            case ast.Subscript():
                return out.cast("sext", out.load(*self._place(node)), I64)
            case ast.BinOp(left, op, right):
                return out.binary(_ARITHMETIC[type(op)], self._value(left), self._value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return out.cast("zext", out.binary("icmp eq", self._value(operand), 0), I64)
            case ast.UnaryOp(ast.USub(), operand):
                return out.binary("sub", I64.constant(0), self._value(operand))
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                test = f"icmp {_COMPARISONS[type(op)]}"
                return out.cast(
                    "zext", out.binary(test, self._value(left), self._value(right)), I64
                )
            case ast.BoolOp(op, [first, *rest]):
                later = ast.BoolOp(op, rest) if len(rest) > 1 else rest[0]
                word = self._value(first)
                goes_on = out.binary("icmp ne" if isinstance(op, ast.And) else "icmp eq", word, 0)
                return out.either(goes_on, lambda: self._value(later), lambda: word)
            case ast.Compare(left, [ast.In()], [ast.Tuple(options)]):
                tests = [ast.Compare(left, [ast.Eq()], [option]) for option in options]
                return self._value(ast.BoolOp(ast.Or(), [*tests]))
            case ast.IfExp(test, body, orelse):
                return out.either(
                    self._truth(test), lambda: self._value(body), lambda: self._value(orelse)
                )
            case ast.Call(ast.Name("address_of"), [field, structure]):
                return out.binary("add", self._value(structure), self._known(field).offset)
            case ast.Call(function, args, []):
                return self._call(self._known(function), [*map(self._value, args)])
        raise InternalError(f"a routine cannot have `{ast.unparse(node)}`")

    def _call(self, function: Any, args: list[Operand]) -> Operand:
        out = self.out
        if isinstance(function, External):
            return self._external(function, args)
        match function if isinstance(function, str) else function.__name__, args:
            case "state", []:
                return out.cast("ptrtoint", Operand(POINTER, f"@{STATE}"), I64)
            case "scratch", [count]:
                return out.cast("ptrtoint", out.slot(f"[{count.name} x i64]", align=8), I64)
            case "exchange", [address, word]:
                pointer = out.cast("inttoptr", address, POINTER)
                return out.emit(I64, f"atomicrmw xchg {pointer}, {word} seq_cst")
            case "indirect", [address, *rest]:
                callee = out.cast("inttoptr", address, POINTER).name
                return out.emit(I64, f"call i64 {callee}({', '.join(map(str, rest))})")
            case "bit_length", [word]:
                zeros = out.intrinsic(I64, "ctlz.i64", word, LlvmType("i1").constant(0))
                return out.binary("sub", I64.constant(64), zeros)
            case "min" | "max" as name, [a, b]:
                return out.intrinsic(I64, f"s{name}.i64", a, b)
            case "abs", [word]:
                return out.intrinsic(I64, "abs.i64", word, LlvmType("i1").constant(0))
        return out.emit(I64, f"call i64 @{PREFIX}{function.__name__}({', '.join(map(str, args))})")

    def _external(self, function: External, args: list[Operand]) -> Operand:
        out = self.out
        result, *params = (LlvmType(_TYPES[letter]) for letter in function.signature)
        given = [
            out.cast("bitcast" if llvm_type.element == "double" else "trunc", arg, llvm_type)
            for arg, llvm_type in zip(args, params, strict=True)
        ]
        returned = out.call(result, PREFIX + function.name, *given)
        if result.element == "void":
            return I64.constant(0)
        return out.cast("bitcast" if result.element == "double" else "sext", returned, I64)
