"""A lowered program as LLVM: a function for its scalars and loops, and one for each kernel.

The body of a parallel loop is one more function of scalars.

The first takes a context of the runtime's, and returns the number of the exit that it leaves by.
Its inputs, and what an exit or a call is to make objects of, are in the context's words.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from abreast.backends.cpu.scalars import BORROWED, Modules, Runtime, ScalarGenerator
from abreast.backends.cpu.toolchain import Processor
from abreast.backends.cpu.writer import (
    I64,
    POINTER,
    Operand,
)
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import FALSE, Const, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array, Exit, Handle
from abreast.ir.program.builder import integer
from abreast.ir.program.words import Address, Word, Words, boxes_in

LEAST_SHARED = 2**16
"""The work, in additions, that repays waking a second core."""
WORK_PER_FUEL = 4
"""About how many additions an iteration of a scalar loop is worth."""

ENTRY = "region"

_CONTEXT, _ARGUMENTS = Operand(POINTER, "%context"), Operand(POINTER, "%arguments")
_UNDIVIDED = integer(-1), integer(0)
"""The first arguments of a kernel that runs as one block: which axis is split, and how finely."""
_FUEL_PER_CALL, _LOG_OF_DEVICES_WORK_PER_FUEL = 256, 17


class Generated(NamedTuple):
    main: str
    kernels: str
    exits: list[Exit]
    calls: list[ir.Call]
    symbols: set[tuple[str, str]]
    """The C functions that it needs, each with the module that has it."""


def generate(
    program: ir.Program, processor: Processor, runtime: Runtime, fastmath: bool
) -> Generated:
    region = _Generator(modules := Modules(program, processor, runtime), fastmath)
    region.begin(_CONTEXT)
    region.receive_words(guard for each in program.inputs for guard in each.guards)
    region.block(program.body)
    region.finish(f"i64 @{ENTRY}({_CONTEXT})")
    return Generated(*modules.texts(), [*region.exits], region.calls, region.symbols)


class _Generator(ScalarGenerator):
    """Writes what takes time as well: launches, calls of Python, and the polls between them."""

    def __init__(self, modules: Modules, fastmath: bool) -> None:
        super().__init__(modules, fastmath)
        self.calls: list[ir.Call] = []
        self.fuel = self.out.slot(I64, align=8)
        self.arguments = 0

    def begin(self, context: Operand) -> None:
        super().begin(context)
        self.out.store(self.out.load(I64, context), self.fuel)

    def finish(self, signature: str) -> None:
        self.out.prologue.append(f"  %arguments = alloca [{self.arguments} x i64], align 8")
        super().finish(signature)

    def statement(self, statement: ir.Statement | kernel.Statement) -> None:
        match statement:
            case ir.Poll(work):
                self.poll(self.burn(self.value(work)))
            case ir.Launch():
                self.launch(statement)
            case ir.Call(called, results):
                self.put(Words(boxes_in([called])).words, self.words)
                self.calls.append(statement)
                self.require(self.routine("call", self.context, len(self.calls) - 1))
                self.burn(I64.constant(_FUEL_PER_CALL))
                self.receive_words(results)
            case ir.Parallel():
                self.parallel(statement)
            case ir.Attach() | ir.Transfer() | ir.Exchange() | ir.Enqueue():
                self.on_device(statement)
            case _:
                super().statement(statement)

    def burn(self, work: Operand) -> Operand:
        self.out.store(
            left := self.out.binary("sub", self.out.load(I64, self.fuel), work), self.fuel
        )
        return left

    def poll(self, fuel: Operand) -> None:
        def ask() -> None:
            self.require(out.binary("icmp eq", self.routine("poll", self.context), 0))
            out.store(out.load(I64, self.context), self.fuel)

        out = self.out
        out.usually(out.binary("icmp sgt", fuel, 0), lambda: None, ask)

    def pass_on(self, args: Sequence[Word], first: int = 0) -> None:
        """Store the arguments of a kernel. An array stands for its address."""
        words = [Address(arg) if isinstance(arg, Array) else arg for arg in args]
        self.put(words, self.out.offset(_ARGUMENTS, "i64", first))
        self.arguments = max(self.arguments, first + len(words))

    def launch(self, launch: ir.Launch) -> None:
        """Emit a launch. Little work is done at once, in one block."""
        out, value, memory = self.out, self.value, _ARGUMENTS
        name = self.modules.kernel(launch.kernel, streams=launch.streams != FALSE)
        self.pass_on([*_UNDIVIDED, *launch.extents, *launch.args, launch.streams])

        def at_once() -> Operand:
            out.emit(I64, f"call i64 @{name}({memory}, i64 0, ptr null)")
            return I64.constant(1)

        def shared() -> Operand:
            counts = len(launch.extents), value(launch.work), value(launch.blocks), launch.may_stop
            return self.routine(
                "launch", self.context, Operand(POINTER, f"@{name}"), memory, *counts
            )

        is_small = out.binary("icmp slt", value(launch.work), LEAST_SHARED)
        if not isinstance(launch.blocks, Const) or launch.blocks.value > 1:
            is_small = out.binary("and", is_small, out.binary("icmp eq", value(launch.blocks), 1))
        self.registers[launch.result] = blocks = out.either(is_small, at_once, shared)
        if launch.may_stop:
            self.require(blocks)
        self.burn(out.binary("sdiv", value(launch.work), WORK_PER_FUEL))

    def on_device(self, statement: ir.OnDevice) -> None:
        value, context = self.value, self.context
        match statement:
            case ir.Attach(session):
                self.routine("attach", context, value(session))
            case ir.Exchange(result, array, spare):
                self.registers[result] = self.routine(
                    "exchange_blocks", context, value(array), value(spare)
                )
            case ir.Transfer(array, claim, None):
                self.require(self.routine("transfer", context, value(array), claim, 0, 0))
            case ir.Transfer(array, claim, indices) if indices is not None:
                element = self.pointers(array, indices)[0], array.dtype.itemsize
                self.require(self.routine("transfer", context, value(array), claim, *element))
            case ir.Enqueue(results, _, blocks, arrays, scalars, _, replaced, work, _, number):
                words = [*(part for array in arrays for part in self.parts(array)), *scalars]
                self.put(words, _ARGUMENTS)
                self.arguments = max(self.arguments, len(words))
                counts = map(value, (blocks, replaced, work))
                outcome = self.routine("enqueue", context, number, _ARGUMENTS, *counts)
                self.registers.update(dict.fromkeys(results, outcome))
                if not results:
                    self.require(outcome)
                queued = self.out.binary("ashr", value(work), _LOG_OF_DEVICES_WORK_PER_FUEL)
                self.burn(self.out.binary("add", queued, ir.Enqueue.FUEL))

    def parallel(self, loop: ir.Parallel) -> None:
        """Emit a parallel loop as a function of its own, and a call that has the pool run it."""
        worker = _WorkerGenerator(self.modules, self.fastmath)
        function = worker.function(loop)
        self.out.store(self.context, _ARGUMENTS)
        self.pass_on(worker.captured, first=1)
        counts = map(self.value, (loop.blocks, loop.allowance))
        burnt = self.routine("parallel", self.context, function, _ARGUMENTS, *counts)
        self.registers[loop.result] = burnt
        self.burn(burnt)


class _WorkerGenerator(_Generator):
    """Writes a parallel loop's body as a kernel of the pool's, which returns 1 if it fails.

    Its arguments are the region's context, and then what it has captured. Its own context is a
    member of the region's. It borrows the region's arrays, whose counts are not atomic.
    """

    _GIVEN, _BLOCK, _WORKER = (
        Operand(POINTER, "%given"),
        Operand(I64, "%block"),
        Operand(POINTER, "%worker"),
    )

    def __init__(self, modules: Modules, fastmath: bool) -> None:
        super().__init__(modules, fastmath)
        self.captured: list[Word] = []

    def function(self, loop: ir.Parallel) -> Operand:
        out, name = self.out, f"@blocks{len(self.modules.functions)}"
        member = self.routine("member_for", region := out.load(I64, self._GIVEN), self._WORKER)
        self.begin(out.cast("inttoptr", member, POINTER))
        self.registers[loop.block] = self.routine("block_for", region, member, self._BLOCK)
        self.way_out = out.label()
        self.control(ir.Scope(loop.body, loop.done))
        out.store(out.load(I64, self.fuel), self.context)
        out.leave(I64.constant(0))
        out.start(self.way_out)
        out.leave(I64.constant(1))
        self.finish(f"internal i64 {name}({self._GIVEN}, {self._BLOCK}, {self._WORKER})")
        return Operand(POINTER, name)

    def value(self, word: Word | None) -> Operand:
        if isinstance(word, Var | Address) and word not in self.registers:
            out = self.out
            self.captured.append(word)
            lines, out.lines = out.lines, out.prologue
            self.registers[word] = self.load(
                word, out.offset(self._GIVEN, "i64", len(self.captured))
            )
            out.lines = lines
        is_captured = isinstance(word, Handle) and word not in self.registers
        return I64.constant(BORROWED) if is_captured else super().value(word)

    def statement(self, statement: ir.Statement | kernel.Statement) -> None:
        if not isinstance(statement, ir.Lanes):
            return super().statement(statement)
        out, name = self.out, self.modules.kernel(statement.kernel, in_lanes=True)
        self.poll(self.burn(I64.constant(1)))
        self.pass_on([*_UNDIVIDED, *statement.args])
        out.store(out.load(I64, self.fuel), self.context)
        fault = out.emit(I64, f"call i64 @{name}({_ARGUMENTS}, i64 0, {self.context})")
        self.require(out.binary("icmp eq", fault, 0))
        self.require(fuel := out.load(I64, self.context))
        out.store(fuel, self.fuel)

    def poll(self, fuel: Operand) -> None:
        def ask() -> None:
            out.store(fuel, self.context)
            self.require(self.routine("refuel", self.context))
            out.store(out.load(I64, self.context), self.fuel)

        out = self.out
        out.usually(out.binary("icmp sgt", fuel, 0), lambda: None, ask)
