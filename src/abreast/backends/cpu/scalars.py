"""The LLVM for a program's scalars, accesses and control flow, and the modules that hold it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from abreast.backends.cpu.accesses import prefetch
from abreast.backends.cpu.codegen import generate_part
from abreast.backends.cpu.instructions import Instructions
from abreast.backends.cpu.toolchain import Processor
from abreast.backends.cpu.words import PREFIX
from abreast.backends.cpu.writer import (
    I64,
    POINTER,
    VOID,
    LlvmType,
    Operand,
    Writer,
    element_name,
    literal,
)
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import Apply, Const, Value, Var
from abreast.ir.kernel.printer import fingerprint
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array, Exit, Guard
from abreast.ir.program.builder import part_types
from abreast.ir.program.words import Address, Word, Words, boxes_of
from abreast.ir.types import BOOL

BORROWED, VIEW = 1, 2
_RELAXED = {ops.ADD: "fadd", ops.SUBTRACT: "fsub", ops.MULTIPLY: "fmul"}


class Runtime(NamedTuple):
    """What the code must know of the runtime."""

    words: int
    """The offset of the words in a context, which begins with its fuel."""
    data: int
    """The offset of the address in a storage, which begins with its count of references."""
    lower: Callable[[kernel.Kernel, bool], kernel.Kernel]
    """The function that leaves a kernel with only primitive ops. The flag forbids fastmath."""


def _bit_tests(program: ir.Program) -> set[Value]:
    """The conditions on single bits, as in a checksum, which a processor seldom predicts."""
    steps = [each for each in ir.walk(program.body.statements) if isinstance(each, Apply)]
    bits = {x.result for x in steps if x.op in (ops.AND, ops.XOR) and x.result.type is not BOOL}
    return {x.result for x in steps if x.op in (ops.EQUAL, ops.NOT_EQUAL) and x.args[0] in bits}


class Modules:
    """What the functions of one program share."""

    def __init__(self, program: ir.Program, processor: Processor, runtime: Runtime) -> None:
        self.processor, self.runtime = processor, runtime
        self.functions: list[str] = []
        self.declarations: dict[str, None] = {}
        self.lowered: dict[kernel.Function, kernel.Function] = {}
        self.kernels: dict[object, tuple[str, str]] = {}
        self.for_kernels: dict[str, None] = {}
        self.bit_tests = _bit_tests(program)
        inside = ir.walk(program.body.statements)
        self.classes = Aliasing(program).classes(
            x.array for x in inside if isinstance(x, ir.Read | ir.Write)
        )

    def kernel(self, launched: kernel.Kernel, streams: bool = False, in_lanes: bool = False) -> str:
        """A kernel's name. One that has a loop `in_lanes` polls, and is as exact as that loop."""
        if (key := (fingerprint(launched), streams, in_lanes)) not in self.kernels:
            lowered, name = self.runtime.lower(launched, in_lanes), f"kernel{len(self.kernels)}"
            text, declarations = generate_part(lowered, self.processor, name, streams, in_lanes)
            self.kernels[key] = name, text
            self.for_kernels.update(dict.fromkeys(declarations))
        return self.kernels[key][0]

    def texts(self) -> tuple[str, str]:
        """The module of scalar code, and that of the kernels."""
        names = [f"declare i64 @{name}(ptr, i64, ptr)" for name, _ in self.kernels.values()]
        classes = ['!0 = !{!"arrays"}']
        for n in {*self.classes.values()}:
            classes += [
                f'!{2 * n + 2} = !{{!"{n}", !0}}',
                f"!{2 * n + 3} = !{{!{2 * n + 2}, !{2 * n + 2}, i64 0}}",
            ]
        main = [*self.functions, *self.declarations, *names, *classes]
        kernels = [*(text for _, text in self.kernels.values()), *self.for_kernels]
        return "\n".join(main), "\n".join(kernels)


class ScalarGenerator:
    """Writes one function of scalar code."""

    def __init__(self, modules: Modules, fastmath: bool) -> None:
        self.modules, self.runtime, self.fastmath = modules, modules.runtime, fastmath
        self.out = out = Writer()
        self.instructions = Instructions(out, modules.processor)
        self.registers: dict[Any, Operand] = {}
        self.slots: dict[Any, Operand] = {}
        self.places: dict[Any, str] = {}
        self.exits: dict[Exit, int] = {}
        self.symbols: set[tuple[str, str]] = set()
        self.way_out = ""
        """Where a statement goes if it fails."""

    def begin(self, context: Operand) -> None:
        self.context = context
        self.words = self.out.offset(context, "i8", self.runtime.words)

    def finish(self, signature: str) -> None:
        out = self.out
        heading = f"define {signature} nounwind {{\nstart:"
        self.modules.functions += heading, *out.prologue, *out.lines, "}"
        self.modules.declarations |= out.declarations

    # Values

    def value(self, word: Word | None) -> Operand:
        if isinstance(word, Const):
            return LlvmType(element_name(word.type)).constant(literal(word))
        return self.registers[word]

    @staticmethod
    def type_of(word: Word) -> LlvmType:
        if isinstance(word, Address):
            return POINTER
        return LlvmType(element_name(word.type)) if isinstance(word, Value) else I64

    def put(self, words: Iterable[Word], memory: Operand) -> None:
        out = self.out
        for position, word in enumerate(words):
            value = self.value(word)
            out.store(
                out.cast("zext", value, I64) if value.type.element == "i1" else value,
                out.offset(memory, "i64", position),
            )

    def receive_words(self, guards: Iterable[Guard]) -> None:
        out = self.out
        for position, word in enumerate(Words(guards).words):
            if not isinstance(word, Const):
                self.registers[word] = self.load(word, out.offset(self.words, "i64", position))

    def load(self, word: Word, pointer: Operand, facts: str = "align 1") -> Operand:
        if isinstance(word, Var) and word.type is BOOL:
            return self.out.binary("icmp ne", self.out.load(LlvmType("i8"), pointer, facts), 0)
        return self.out.load(self.type_of(word), pointer, facts)

    def routine(self, name: str, *args: Operand | int) -> Operand:
        out = self.out
        words = [
            I64.constant(int(x)) if isinstance(x, int) else out.cast("ptrtoint", x, I64)
            for x in args
        ]
        return out.call(I64, PREFIX + name, *words)

    # Control

    def block(self, block: ir.Block | kernel.Block) -> None:
        way_out = self.way_out
        for statement in block.statements:
            self.statement(statement)
        if block.exit:
            self.deliver(block.exit.target, block.exit.values)
            self.out.goto(self.places[block.exit.target])
        else:
            self.out.lines.append("  unreachable")
        self.way_out = way_out

    @staticmethod
    def parts(name: Any) -> list[Any]:
        return [name, Address(name)] if isinstance(name, Array) else [name]

    def open(self, label: ir.Label | kernel.Label) -> str:
        for word in (part for param in label.params for part in self.parts(param)):
            self.slots[word] = self.out.slot(self.type_of(word), align=8)
        self.places[label] = self.out.label()
        return self.places[label]

    def deliver(self, label: ir.Label | kernel.Label, values: Sequence[ir.Operand]) -> None:
        for param, value in zip(label.params, values, strict=True):
            given = (
                map(self.value, self.parts(value))
                if value
                else (I64.constant(BORROWED), POINTER.zero())
            )
            for word, operand in zip(self.parts(param), given, strict=False):
                self.out.store(operand, self.slots[word])

    def receive(self, label: ir.Label | kernel.Label) -> None:
        for word in (part for param in label.params for part in self.parts(param)):
            self.registers[word] = self.out.load(self.type_of(word), self.slots[word])

    def arrive(self, label: ir.Label | kernel.Label) -> None:
        self.out.start(self.places[label])
        self.receive(label)

    def control(self, statement: ir.Control | kernel.Region) -> None:
        out, done = self.out, getattr(statement, "done", None)
        if done:
            self.open(done)
        match statement:
            case ir.If(condition, then, otherwise) | kernel.If(condition, then, otherwise):
                out.branch(self.value(condition), *(labels := (out.label(), out.label())))
                if condition in self.modules.bit_tests:
                    out.mark_unpredictable()
                for label, arm in zip(labels, (then, otherwise), strict=True):
                    out.start(label)
                    self.block(arm)
            case ir.Scope(body, _, True):
                fastmath, self.fastmath = self.fastmath, False
                self.block(body)
                self.fastmath = fastmath
            case ir.Scope(body) | kernel.Scope(body):
                self.block(body)
            case ir.Loop(initial, head, body) | kernel.Loop(initial, head, body):
                self.open(head)
                self.deliver(head, initial)
                out.goto(self.places[head])
                self.arrive(head)
                self.block(body)
            case ir.For():
                return self.counted(statement)
        if done:
            self.arrive(done)
        else:
            out.start(out.label())

    def counted(self, loop: ir.For) -> None:
        out, counter, latch = self.out, self.out.slot(I64, align=8), self.open(loop.head)
        test, iteration, done = out.label(), out.label(), out.label()
        self.deliver(loop.head, loop.initial)
        out.store(I64.constant(0), counter)
        out.goto(test)
        out.start(test)
        self.receive(loop.head)
        self.registers[loop.counter] = current = out.load(I64, counter)
        out.branch(out.binary("icmp slt", current, self.value(loop.count)), iteration, done)
        out.start(iteration)
        self.block(loop.body)
        out.start(latch)
        out.store(out.binary("add nuw nsw", current, 1), counter)
        out.goto(test)
        out.start(done)

    def leave(self, exit: Exit) -> None:
        self.put(Words(boxes_of(exit)).words, self.words)
        self.out.leave(I64.constant(self.exits.setdefault(exit, len(self.exits))))

    def save(self, exit: Exit) -> None:
        """Emit a checkpoint's exit here, where all that it needs is sure to be visible."""
        out, way_out, onwards = self.out, self.out.label(), self.out.label()
        out.goto(onwards)
        out.start(way_out)
        self.leave(exit)
        self.way_out = way_out
        out.start(onwards)

    def require(self, condition: Operand) -> None:
        assert self.way_out
        if condition.type == I64:
            condition = self.out.binary("icmp ne", condition, 0)
        self.out.branch(condition, passed := self.out.label(), self.way_out, likely=True)
        self.out.start(passed)

    # Statements

    def statement(self, statement: ir.Statement | kernel.Statement) -> None:
        out, value = self.out, self.value
        match statement:
            case Apply(result, op, args) if not op.primitive:
                self.evaluate([result], kernel.function_of(op, result.type), args)
            case Apply(result, op, args) if (
                self.fastmath and result.type.is_float and op in _RELAXED
            ):
                self.registers[result] = out.binary(
                    f"{_RELAXED[op]} reassoc contract", *map(value, args)
                )
            case Apply(result, _, args):
                self.registers[result] = self.instructions.compute(statement, [*map(value, args)])
            case ir.Evaluate(results, function, args):
                self.evaluate(results, function, args)
            case ir.Check(condition) | kernel.Check(condition):
                self.require(value(condition))
            case ir.Index(result, index, extent):
                wrapped = out.binary("add", value(index), value(extent))
                is_negative = out.binary("icmp slt", value(index), 0)
                self.registers[result] = position = out.select(is_negative, wrapped, value(index))
                self.require(out.binary("icmp ult", position, value(extent)))
            case ir.Read(results, array, indices):
                for result, pointer in zip(results, self.pointers(array, indices), strict=True):
                    self.registers[result] = self.load(result, pointer, self.facts(array))
            case ir.Write(array, indices, values):
                for part, pointer in zip(
                    map(value, values), self.pointers(array, indices), strict=True
                ):
                    stored = (
                        out.cast("zext", part, LlvmType("i8"))
                        if part.type.element == "i1"
                        else part
                    )
                    out.store(stored, pointer, self.facts(array))
            case ir.Checkpoint(exit):
                self.save(exit)
            case ir.Return(exit):
                self.leave(exit)
                out.start(out.label())
            case ir.Foreign(results, module, symbol, args):
                self.symbols.add((module, symbol))
                made = out.call(
                    self.type_of(results[0]) if results else VOID,
                    PREFIX + symbol,
                    *map(self.argument, args),
                )
                self.registers.update(dict.fromkeys(results, made))
            case ir.Support(routine, args, results, has_context):
                made = self.routine(
                    routine, *[self.context] * has_context, *map(self.argument, args)
                )
                self.registers.update(dict.fromkeys(results, made))
            case (
                ir.If()
                | ir.Scope()
                | ir.Loop()
                | ir.For()
                | kernel.If()
                | kernel.Scope()
                | kernel.Loop()
            ):
                self.control(statement)
            case _:
                self.memory(statement)

    def argument(self, given: Value | Array) -> Operand:
        return self.value(Address(given) if isinstance(given, Array) else given)

    def evaluate(
        self, results: Sequence[Var], function: kernel.Function, args: Sequence[Value]
    ) -> None:
        """Inline a kernel function, never relaxed: the math library counts on each rounding."""
        if function not in (lowered := self.modules.lowered):
            lowered[function] = self.runtime.lower(kernel.Kernel.of(function, 1), True).function
        function = lowered[function]
        self.registers.update(zip(function.params, [*map(self.value, args)], strict=True))
        fastmath, self.fastmath = self.fastmath, False
        self.control(kernel.Scope(function.body, function.done))
        self.fastmath = fastmath
        self.registers.update(zip(results, [*map(self.value, function.done.params)], strict=True))

    def pointers(self, array: Array, indices: Sequence[Value]) -> list[Operand]:
        out, pointer, parts = self.out, self.value(Address(array)), part_types(array.dtype)
        for axis in array.order:
            offset = out.binary(
                "mul nsw", self.value(indices[axis]), self.value(array.strides[axis])
            )
            pointer = out.offset(pointer, f"[{array.dtype.itemsize} x i8]", offset)
        return [out.offset(pointer, "i8", i * part.size) for i, part in enumerate(parts)]

    def facts(self, array: Array) -> str:
        return (
            f"align {part_types(array.dtype)[0].size}, !tbaa !{2 * self.modules.classes[array] + 3}"
        )

    def memory(self, statement: object) -> None:
        out, value = self.out, self.value
        match statement:
            case ir.Allocate(array, zeroed):
                self.put(array.shape + array.strides, self.words)
                facts = array.dtype.num, array.dtype.itemsize, len(array.shape), zeroed
                self.require(handle := self.routine("allocate", self.context, *facts))
                storage = out.cast("inttoptr", handle, POINTER)
                self.define(
                    array, handle, out.load(POINTER, out.offset(storage, "i8", self.runtime.data))
                )
            case ir.Alias(array, source, None):
                self.define(array, value(source), value(Address(source)))
            case ir.Alias(array, source, offset):
                address = out.offset(value(Address(source)), "i8", value(offset))
                self.define(array, out.binary("or", value(source), VIEW), address)
            case ir.Scratch(array, offset):
                self.define(array, I64.constant(BORROWED), out.offset(self.words, "i64", offset))
            case ir.Locate(result, array):
                self.registers[result] = out.cast("ptrtoint", value(Address(array)), I64)
            case ir.Prefetch(array, indices):
                prefetch(out, self.pointers(array, indices)[0])
            case ir.Release(handle):
                self.routine("release", self.context, value(handle))
            case ir.Retain(handle):
                count = out.cast("inttoptr", out.binary("and", value(handle), -4), POINTER)
                is_counted = out.binary("icmp eq", out.binary("and", value(handle), BORROWED), 0)
                out.either(
                    is_counted,
                    lambda: out.store(out.binary("add", out.load(I64, count), 1), count),
                    lambda: None,
                )
            case _:
                assert isinstance(statement, kernel.Assume), f"{statement} has not been lowered"

    def define(self, array: Array, handle: Operand, address: Operand) -> None:
        self.registers[array], self.registers[Address(array)] = handle, address
