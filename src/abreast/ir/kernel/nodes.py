"""The IR's nodes.

A value is assigned once and is visible from there to the end of its block. Values leave a block
in one way only: a `Jump` carries them to the parameters of a `Label`. Every `If`, `Scope` and
`Loop` has a label `done` that stands just after it, and a `Loop` has another at its `head`. So
`break`, `continue`, `return` and the end of a branch are all the same node, and a value that
outlives a loop is always named at the loop's exit, which is what masked execution needs to know.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar, dataclass_transform

import numpy as np

from abreast.ir.ops import Op
from abreast.ir.types import BOOL, F32, I64, Type
from abreast.span import Span

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def node(cls: type[T]) -> type[T]:
    """An immutable record that is compared by identity."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would slowly compose one
    return dataclass(frozen=True, slots=True, eq=False, repr=False)(cls)


@node
class Var:
    type: Type
    name: str = ""
    """A hint for readers of the IR, never an identity."""


@dataclass(frozen=True, slots=True)
class Const:
    value: Any = field(compare=False)
    """A Python bool, int or float that `type` holds exactly."""
    type: Type
    bits: int = field(init=False, repr=False)
    """The bit pattern, by which constants are compared, since 0.0 == -0.0 and nan != nan."""

    def __post_init__(self) -> None:
        if self.type.is_float:
            packed = struct.pack("<f" if self.type is F32 else "<d", self.value)
            bits = int.from_bytes(packed, "little")
        else:
            bits = self.value % 2**self.type.bits
        object.__setattr__(self, "bits", bits)

    @staticmethod
    def of(value: float, type: Type) -> Const:
        """`value`, rounded to `type` if that is a float."""
        with np.errstate(over="ignore"):
            return Const(type.dtype.type(value).item(), type)


Value = Var | Const
TRUE, FALSE = Const(True, BOOL), Const(False, BOOL)
ZERO, ONE = Const(0, I64), Const(1, I64)


Space = Literal["global", "shared", "local"]


@node
class Buffer:
    """A flat run of elements: a kernel's argument, a block's shared memory, or a thread's own."""

    element: Type
    name: str = ""
    space: Space = "global"
    length: int = 0
    """The size of a shared or local buffer, which is no parameter and starts with any contents."""
    span: Span | None = None


@node
class Label:
    params: tuple[Var, ...] = ()


class Fault(NamedTuple):
    """What a failed `Check` raises."""

    exception: type[BaseException]
    build: Callable[[Sequence[int]], BaseException]
    """Makes the exception from the details that the failing thread reported."""


@node
class Apply:
    result: Var
    op: Op
    args: tuple[Value, ...]
    span: Span | None = None


@node
class Load:
    """Read neighbouring elements, the first at `index`, one for each result."""

    results: tuple[Var, ...]
    buffer: Buffer
    index: Value
    span: Span | None = None


@node
class Store:
    """Write neighbouring elements, the first at `index`."""

    buffer: Buffer
    index: Value
    values: tuple[Value, ...]
    span: Span | None = None


Update = Literal["add", "min", "max", "and", "or", "xor", "exchange", "compare_exchange"]


@node
class Atomic:
    """Update an element of 32 or 64 bits in one step, and give what it held.

    It orders other accesses only if its buffer is one of the kernel's `signals`.
    """

    result: Var
    update: Update
    buffer: Buffer
    index: Value
    values: tuple[Value, ...]
    """The operand. For "compare_exchange", the bits that are expected come first."""
    span: Span | None = None


@node
class Check:
    """Unless `condition` holds, report `fault` and abandon the launch."""

    condition: Value
    fault: Fault
    details: tuple[Value, ...] = ()
    span: Span | None = None


MAX_DETAILS = 4


@node
class Assume:
    """A promise that `condition` holds, for the analyses. It does nothing when run."""

    condition: Value
    span: Span | None = None


@node
class Barrier:
    """Wait for all the block's threads, and see what they have written to shared memory."""

    span: Span | None = None


@node
class Fence:
    """Let no thread of the device see this one's later accesses before its earlier ones."""

    span: Span | None = None


WARP = 32
"""The threads of a warp. A thread's *lane* is its place in one, and its bit in a mask."""

WarpOperation = Literal["shuffle", "ballot", "absent", "sync"]


@node
class WarpOp:
    """A step that a warp's threads take together, if they have taken the same branches to it.

    "shuffle" takes a value and a lane, a u32 below 32. It gives that lane's value, or the thread's
    own if that lane is not here. "ballot" gives the mask of the lanes here whose operand is true.
    "absent" gives the mask of those that are elsewhere and have not returned. "sync" gives
    nothing, and lets each see what the others have written.
    """

    results: tuple[Var, ...]
    operation: WarpOperation
    args: tuple[Value, ...]
    span: Span | None = None


@node
class Jump:
    target: Label
    values: tuple[Value, ...] = ()


@node
class Block:
    statements: tuple[Statement, ...]
    exit: Jump | None
    """The jump that ends the block, or None if control never gets this far."""
    targets: frozenset[Label] = field(init=False)
    """The labels outside this block to which it can jump."""

    def __post_init__(self) -> None:
        last = {self.exit.target} if self.exit else set()
        object.__setattr__(self, "targets", frozenset(self.early_targets() | last))

    def early_targets(self) -> set[Label]:
        """The outside labels to which this block can jump before its end."""
        return {t for s in self.statements if isinstance(s, Region) for t in s.escapes()}


class Region:
    """A statement that has blocks inside it."""

    __slots__ = ()
    done: Label

    def blocks(self) -> tuple[Block, ...]:
        raise NotImplementedError

    def labels(self) -> tuple[Label, ...]:
        return (self.done,)

    def escapes(self) -> set[Label]:
        """The labels of enclosing regions to which this one can jump."""
        return {t for block in self.blocks() for t in block.targets}.difference(self.labels())

    def completes(self) -> bool:
        """Whether control can go on to the next statement."""
        return any(self.done in block.targets for block in self.blocks())


@node
class If(Region):
    condition: Value
    then: Block
    otherwise: Block
    done: Label
    span: Span | None = None

    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


@node
class Scope(Region):
    """A block that can be left early, such as the body of an inlined function."""

    body: Block
    done: Label
    span: Span | None = None

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@node
class Loop(Region):
    """Run `body` with `initial` for the parameters of `head`, and again at each jump there."""

    initial: tuple[Value, ...]
    head: Label
    body: Block
    done: Label
    span: Span | None = None
    is_open: bool = False
    """Whether it is a `while` of the user's. Every other loop is known to end."""

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def labels(self) -> tuple[Label, ...]:
        return self.head, self.done


MemoryAccess = Load | Store | Atomic
Statement = Apply | MemoryAccess | Check | Assume | Barrier | Fence | WarpOp | If | Scope | Loop


@node
class Function:
    """A function returns by jumping to `done`."""

    params: tuple[Var | Buffer, ...]
    body: Block
    done: Label


@node
class Kernel:
    """A function that is run once by each of `threads` threads in each block of a launch."""

    function: Function
    threads: int
    faults: tuple[Fault, ...]
    """The kernel's faults. A device reports one by its position here, which no pass changes."""
    lanes: int
    """How many threads a vector device runs in lockstep: a power of two, at most 64."""
    may_stop: bool = True
    """Whether some threads may give up at Ctrl-C while the rest of their block goes on.

    They may not if the rest would take an unchecked index from shared memory.
    """
    signals: frozenset[Buffer] = frozenset()
    """The buffers that hold locks and flags. Reading one acquires, and writing one releases."""
    is_cooperative: bool = False
    """Whether it has phases, between which its threads wait for each other and fence memory.

    Its buffers may then overlap, and it may have only a device's `resident_blocks`.
    """

    @staticmethod
    def of(function: Function, threads: int, lanes: int = 0, may_stop: bool = True) -> Kernel:
        return Kernel(function, threads, faults_of(function), lanes or threads, may_stop)


def folded(op: Op, args: Sequence[object], type: Type) -> Const | None:
    """An op's result, if its operands are all constants and it has a meaning on the host."""
    constants = [arg for arg in args if isinstance(arg, Const)]
    if not op.meaning or len(constants) < len(args):
        return None
    arrays = [np.array([x.value], x.type.dtype) for x in constants]
    return Const(op.evaluate(arrays, type).item(), type)


def fresh(like: Iterable[Value]) -> Label:
    """A new label that takes values of the same types."""
    return Label(tuple(Var(v.type, v.name if isinstance(v, Var) else "") for v in like))


@functools.cache
def function_of(op: Op, type: Type) -> Function:
    """The function that only applies an op, whose operands have the type of its result."""
    params, result = tuple(Var(type) for _ in op.operands), Var(type)
    done = fresh([result])
    return Function(params, Block((Apply(result, op, params),), Jump(done, (result,))), done)


def walk(block: Block) -> Iterator[Statement | Jump]:
    """Every statement and jump, in the order in which they are written."""
    for statement in block.statements:
        yield statement
        if isinstance(statement, Region):
            for inner in statement.blocks():
                yield from walk(inner)
    if block.exit:
        yield block.exit


def faults_of(function: Function) -> tuple[Fault, ...]:
    return tuple({s.fault: None for s in walk(function.body) if isinstance(s, Check)})


def operands(statement: Statement | Jump) -> tuple[Value, ...]:
    """The values that a statement reads, leaving aside its inner blocks."""
    match statement:
        case Apply() | WarpOp():
            return statement.args
        case Jump():
            return statement.values
        case Load():
            return (statement.index,)
        case Store() | Atomic():
            return (statement.index, *statement.values)
        case Check():
            return (statement.condition, *statement.details)
        case If() | Assume():
            return (statement.condition,)
        case Loop():
            return statement.initial
    return ()


def results(statement: Statement) -> tuple[Var, ...]:
    """The values that a statement makes visible to those after it."""
    match statement:
        case Apply() | Atomic():
            return (statement.result,)
        case Load() | WarpOp():
            return statement.results
        case Region():
            return statement.done.params
    return ()


def has_warp_ops(*statements: Statement) -> bool:
    return any(isinstance(x, WarpOp) for x in walk(Block(statements, None)))


def synchronises(statement: Statement | Jump) -> bool:
    """Whether other threads' writes may first show after a statement."""
    is_sync = isinstance(statement, WarpOp) and statement.operation == "sync"
    return is_sync or isinstance(statement, Barrier | Fence)


def touched_buffers(function: Function, space: Space) -> list[Buffer]:
    touched = {s.buffer: None for s in walk(function.body) if isinstance(s, MemoryAccess)}
    return [buffer for buffer in touched if buffer.space == space]


def written_buffers(function: Function) -> set[Buffer]:
    return {s.buffer for s in walk(function.body) if isinstance(s, Store | Atomic)}


def read_buffers(function: Function) -> set[Buffer]:
    return {s.buffer for s in walk(function.body) if isinstance(s, Load | Atomic)}


def bytes_in(function: Function, space: Space) -> int:
    return sum(buffer.length * buffer.element.size for buffer in touched_buffers(function, space))
