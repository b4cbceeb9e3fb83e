"""A kernel as one LLVM function, which runs one block with a lane for each thread.

Where all active lanes go the same way, a jump is a branch. In a region where they can part, a jump
only adds its lanes to those waiting at the label, and control moves on to whichever lanes are still
owed a turn. No code runs with an empty mask, so scalar loads, stores and checks need no guard.

After its own arguments it takes a flag: whether what it writes is too large to be worth caching.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from abreast.backends.cpu import pool
from abreast.backends.cpu.accesses import Accesses, stored_as
from abreast.backends.cpu.atomics import update_atomically
from abreast.backends.cpu.lanes import Lanes
from abreast.backends.cpu.toolchain import Processor
from abreast.backends.cpu.writer import I64, POINTER, LlvmType, Operand, Writer
from abreast.ir import ops
from abreast.ir.kernel.nodes import (
    Apply,
    Atomic,
    Block,
    Buffer,
    Check,
    Fence,
    If,
    Jump,
    Kernel,
    Label,
    Load,
    Loop,
    Scope,
    Store,
    Value,
    Var,
    read_buffers,
    touched_buffers,
)
from abreast.ir.program.affine import AffineForms
from abreast.ir.types import BOOL

_ARGS, _WORKER = Operand(POINTER, "%args"), Operand(POINTER, "%worker")
_ONE_STREAM = 64
"""How near, in bytes, two loads must be to count as one stream."""
_FEW_STREAMS, _FAR_AHEAD = 3, 4096
"""A kernel that reads so few arrays prefetches a page ahead, and so reads an eighth faster."""
_INDICES = {ops.THREAD_INDEX: I64.constant(0), ops.BLOCK_INDEX: Operand(I64, "%block")}


def generate(kernel: Kernel, processor: Processor) -> str:
    generator = _Generator(kernel, processor, polls=True)
    if sum(buffer.space == "global" for buffer in read_buffers(kernel.function)) <= _FEW_STREAMS:
        generator.accesses.prefetch_distance = _FAR_AHEAD
    return "\n".join([generator.function("kernel", streams=True), *generator.out.declarations])


def generate_part(
    kernel: Kernel, processor: Processor, name: str, streams: bool, polls: bool
) -> tuple[str, Iterable[str]]:
    """A function and its declarations, for a region, which may look after signals by itself."""
    generator = _Generator(kernel, processor, polls)
    generator.accesses.prefers_masks = processor.has("avx512f")
    return generator.function(name, streams), generator.out.declarations


def _is_empty(arm: Block, branch: If) -> bool:
    return not arm.statements and arm.targets == {branch.done}


class _Generator:
    def __init__(self, kernel: Kernel, processor: Processor, polls: bool) -> None:
        self.kernel, self.polls = kernel, polls
        self.out = Writer()
        self.lanes = Lanes(self.out, kernel, processor)
        self.accesses = Accesses(self.lanes)
        self.slots: dict[Var, Operand] = {}
        """Where the parameters of labels are kept."""
        self.places: dict[Label, str] = {}
        """The labels that are reached by a branch."""
        self.waiting: dict[Label, Operand] = {}
        """For the other labels, where the mask of the lanes that have arrived is kept."""
        self.untouched: set[Label] = set()
        """Labels at which no lane can be waiting yet, so that a jump need not blend."""
        self.fuel = self.out.slot(I64)
        self.loop_depth = 0
        self.forms = AffineForms()
        self.streams: set[Hashable] = set()

    def function(self, name: str, streams: bool) -> str:
        out, function, finished = self.out, self.kernel.function, self.out.label()
        for position, param in enumerate(function.params):
            self.parameter(param, out.offset(_ARGS, "i64", position))
        if streams:
            last = out.load(LlvmType("i8"), out.offset(_ARGS, "i64", len(function.params)))
            outputs = {*touched_buffers(function, "global")} - read_buffers(function)
            self.accesses.streaming = dict.fromkeys(outputs, out.binary("icmp ne", last, 0))
        for buffer in touched_buffers(function, "shared"):
            self.accesses.pointers[buffer] = out.slot(f"[{buffer.length} x {stored_as(buffer)}]")
        if self.polls:
            out.store(out.load(I64, self.field(pool.FUEL)), self.fuel)
        self.block(function.body, self.lanes.full, finished)
        out.start(finished)
        if self.polls:
            out.store(out.load(I64, self.fuel), self.field(pool.FUEL))
        out.leave(I64.constant(0))
        heading = f"define i64 @{name}({_ARGS}, i64 %block, {_WORKER}) nounwind {{\nstart:"
        return "\n".join([heading, *out.prologue, *out.lines, "}"])

    def parameter(self, param: Var | Buffer, slot: Operand) -> None:
        if isinstance(param, Buffer):
            self.accesses.pointers[param] = self.out.load(POINTER, slot)
        elif param.type is BOOL:
            self.lanes.registers[param] = self.out.binary(
                "icmp ne", self.out.load(LlvmType("i8"), slot), 0
            )
        else:
            self.lanes.registers[param] = self.out.load(self.lanes.type_of(param), slot)

    def field(self, position: int) -> Operand:
        return self.out.offset(_WORKER, "i64", position)

    def block(self, block: Block, mask: Operand, after: str) -> None:
        """Run a block for the lanes of `mask`. Once none is left, go to `after`."""
        for statement in block.statements:
            match statement:
                case Apply(result, op) if op in _INDICES:
                    self.lanes.registers[result] = _INDICES[op]
                case Apply():
                    self.forms.learn((statement,))
                    self.lanes.apply(statement)
                case Load():
                    if self.loop_depth and self.begins_a_stream(statement):
                        self.accesses.prefetch(statement)
                    self.accesses.load(statement, mask)
                case Store():
                    self.accesses.store(statement, mask)
                case Atomic():
                    update_atomically(self.accesses, statement, mask)
                case Fence():
                    self.out.lines.append("  fence seq_cst")
                case Check():
                    self.check(statement, mask)
                case If() | Scope() | Loop():
                    mask = self.region(statement, mask, after)
                # Lanes run in lockstep, so a barrier has nothing to do.
        self.out.goto(self.jump(block.exit, mask) or after if block.exit else after)

    def begins_a_stream(self, load: Load) -> bool:
        """Whether a load needs its own prefetch: a stencil's neighbours in a row share one."""
        terms, offset = self.forms(load.index).key
        stream = load.buffer, terms, round(offset * load.buffer.element.size / _ONE_STREAM)
        is_new = stream not in self.streams
        self.streams.add(stream)
        return is_new

    def jump(self, jump: Jump, mask: Operand) -> str | None:
        """Deliver a jump's values, and return the place to branch to if there is one."""
        out, label = self.out, jump.target
        blends = self.lanes.uniformity.is_staggered(label) and label not in self.untouched
        self.untouched.discard(label)
        self.deliver(label, jump.values, mask if blends else None)
        if waiting := self.waiting.get(label):
            out.store(out.binary("or", out.load(mask.type, waiting), mask), waiting)
        return self.places.get(label)

    def deliver(self, label: Label, values: Sequence[Value], only: Operand | None = None) -> None:
        out = self.out
        for param, value in zip(label.params, values, strict=True):
            given, slot = self.lanes.like(param, value), self.slots[param]
            if only:
                given = out.select(self.lanes.flags(only), given, out.load(given.type, slot))
            out.store(given, slot)

    def receive(self, label: Label) -> None:
        for param in label.params:
            self.lanes.registers[param] = self.out.load(
                self.lanes.type_of(param), self.slots[param]
            )

    def open(self, label: Label, place: str, diverges: bool) -> None:
        for param in label.params:
            self.slots[param] = self.out.slot(llvm_type := self.lanes.type_of(param))
            self.out.store(llvm_type.zero(), self.slots[param])
        self.untouched.add(label)
        if diverges:
            self.waiting[label] = self.out.slot(self.lanes.full.type)
            self.out.store(self.lanes.full.type.zero(), self.waiting[label])
        else:
            self.places[label] = place

    def only_if_any(self, mask: Operand, otherwise: str) -> None:
        self.out.branch(self.out.binary("icmp ne", mask, 0), some := self.out.label(), otherwise)
        self.out.start(some)

    def region(self, region: If | Scope | Loop, mask: Operand, after: str) -> Operand:
        """Emit a region, and return the mask of the lanes that go on."""
        out, join, diverges = self.out, self.out.label(), self.lanes.uniformity.diverges(region)
        self.open(region.done, join, diverges)
        inner_after = join if diverges else after
        match region:
            case If():
                self.branch(region, mask, inner_after)
            case Scope(body):
                self.block(body, mask, inner_after)
            case Loop():
                self.loop(region, mask, inner_after, diverges)
        out.start(join)
        if diverges and region.escapes():
            mask = out.load(mask.type, self.waiting[region.done])
            self.only_if_any(mask, after)
        self.receive(region.done)
        return mask

    def branch(self, branch: If, mask: Operand, after: str) -> None:
        out, lanes, second = self.out, self.lanes, self.out.label()
        if lanes.stride(branch.condition) == 0:
            out.branch(lanes.held(branch.condition), first := out.label(), second)
            for label, arm in ((first, branch.then), (second, branch.otherwise)):
                out.start(label)
                self.block(arm, mask, after)
            return
        taken = out.binary("and", lanes.mask(branch.condition), mask)
        arms = [(branch.then, taken), (branch.otherwise, out.binary("xor", taken, mask))]
        # An arm that only hands on values goes first and untested, so that only the other blends.
        (early, some), (late, others) = arms[::-1] if _is_empty(branch.otherwise, branch) else arms
        if not _is_empty(early, branch):
            self.only_if_any(some, second)
        self.block(early, some, second)
        out.start(second)
        self.only_if_any(others, after)
        self.block(late, others, after)

    def loop(self, loop: Loop, mask: Operand, after: str, diverges: bool) -> None:
        out, head, latch = self.out, self.out.label(), self.out.label()
        self.untouched.clear()
        self.open(loop.head, latch, diverges)
        self.deliver(loop.head, loop.initial)
        waiting = self.waiting.get(loop.head)
        if waiting:
            out.store(mask, waiting)
        out.goto(head)
        out.start(head)
        self.receive(loop.head)
        if waiting:
            mask = out.load(mask.type, waiting)
            out.store(mask.type.zero(), waiting)
        self.loop_depth += 1
        self.block(loop.body, mask, latch if waiting else after)
        self.loop_depth -= 1
        out.start(latch)
        if waiting:
            self.only_if_any(out.load(mask.type, waiting), after)
        if self.polls:
            self.burn_fuel(head)
        else:
            out.goto(head)

    def burn_fuel(self, then: str) -> None:
        """Every so many iterations, ask the pool whether to stop. That is how Ctrl-C gets in."""
        out, ask, stop = self.out, self.out.label(), self.out.label()
        out.store(left := out.binary("sub", out.load(I64, self.fuel), 1), self.fuel)
        out.branch(out.binary("icmp ne", left, 0), then, ask, likely=True)
        out.start(ask)
        refuel = out.load(POINTER, self.field(pool.REFUEL))
        out.store(fuel := out.emit(I64, f"call i64 {refuel.name}({_WORKER})"), self.fuel)
        out.branch(out.binary("icmp ne", fuel, 0), then, stop, likely=True)
        out.start(stop)
        out.leave(I64.constant(0))

    def check(self, check: Check, mask: Operand) -> None:
        out, passed, failed = self.out, self.out.label(), self.out.label()
        failing = out.binary("and", out.binary("xor", self.lanes.mask(check.condition), -1), mask)
        out.branch(out.binary("icmp eq", failing, 0), passed, failed, likely=True)
        out.start(failed)
        for position, detail in enumerate(check.details, pool.DETAILS):
            out.store(self.lanes.first_active(detail, failing), self.field(position))
        out.leave(I64.constant(1 + self.kernel.faults.index(check.fault)))
        out.start(passed)
