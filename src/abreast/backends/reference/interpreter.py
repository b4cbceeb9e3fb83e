"""What the IR means.

Many threads are run together: a value is an array with an element for each, and a block is run for
the array of threads that have reached it. Ops mean what the op table says, and a barrier has
nothing to wait for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.backends.cancelling import current_cancellation
from abreast.backends.device import Failure, HostArray
from abreast.errors import InternalError
from abreast.ir import ops
from abreast.ir.kernel.nodes import (
    WARP,
    Apply,
    Assume,
    Atomic,
    Block,
    Buffer,
    Check,
    Const,
    If,
    Kernel,
    Label,
    Load,
    Loop,
    MemoryAccess,
    Scope,
    Statement,
    Store,
    Value,
    Var,
    WarpOp,
    touched_buffers,
)

Threads = HostArray

UNWRITTEN = 0xA5
"""The byte that fills new memory, so that reading what nothing wrote shows up."""


def _compare_exchange(old: HostArray, expected: HostArray, new: HostArray) -> HostArray:
    words = f"u{old.itemsize}"
    return np.where(old.view(words) == expected.view(words), new, old)


_UPDATES: dict[str, Callable[..., HostArray]] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exchange": lambda old, new: new,
    "compare_exchange": _compare_exchange,
}


class _Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def run(kernel: Kernel, blocks: range, args: Sequence[Any]) -> Failure | None:
    interpreter = _Interpreter(kernel, blocks, args)
    try:
        interpreter.block(kernel.function.body, np.arange(interpreter.count))
    except _Failed as failed:
        return failed.failure
    return None


class _Interpreter:
    def __init__(self, kernel: Kernel, blocks: range, args: Sequence[Any]) -> None:
        self.kernel, self.first_block = kernel, blocks.start
        self.count = len(blocks) * kernel.threads
        self.values: dict[Var, HostArray] = {}
        self.memory: dict[Buffer, HostArray] = {}
        self.waiting: dict[Label, list[Threads]] = defaultdict(list)
        for param, arg in zip(kernel.function.params, args, strict=True):
            if isinstance(param, Buffer):
                self.memory[param] = arg.view(param.element.dtype)
            else:
                self.values[param] = np.broadcast_to(param.type.dtype.type(arg), self.count)
        self.owners = {"global": self.count, "shared": kernel.threads, "local": 1}
        """How many threads have one copy of a buffer between them."""
        for space in ("shared", "local"):
            for buffer in touched_buffers(kernel.function, space):
                size = self.count // self.owners[space] * buffer.length * buffer.element.size
                self.memory[buffer] = np.full(size, UNWRITTEN, np.uint8).view(buffer.element.dtype)

    def read(self, value: Value, threads: Threads) -> HostArray:
        if isinstance(value, Const):
            return np.full(len(threads), value.value, value.type.dtype)
        return self.values[value][threads]

    def write(self, variable: Var, threads: Threads, values: HostArray) -> None:
        if variable not in self.values:
            self.values[variable] = np.empty(self.count, variable.type.dtype)
        self.values[variable][threads] = values

    def block(self, block: Block, threads: Threads) -> None:
        for statement in block.statements:
            if not len(threads):
                return
            threads = self.statement(statement, threads)
        if block.exit and len(threads):
            self.jump(block.exit.target, block.exit.values, threads)

    def jump(self, label: Label, values: Sequence[Value], threads: Threads) -> None:
        for param, given in zip(label.params, [self.read(v, threads) for v in values], strict=True):
            self.write(param, threads, given)
        self.waiting[label].append(threads)

    def arrived(self, label: Label) -> Threads:
        return np.sort(np.concatenate(self.waiting.pop(label, [np.arange(0)])))

    def statement(self, statement: Statement, threads: Threads) -> Threads:
        """Run a statement, and return the threads that go on to the next."""
        match statement:
            case Apply(result):
                self.write(result, threads, self.apply(statement, threads))
            case Load(results):
                memory, at = self.address(statement, threads, len(results))
                for offset, result in enumerate(results):
                    self.write(result, threads, memory[at + offset])
            case Store(values=values):
                memory, at = self.address(statement, threads, len(values))
                for offset, value in enumerate(values):
                    memory[at + offset] = self.read(value, threads)
            case Atomic(result):
                self.write(result, threads, self.atomic(statement, threads))
            case WarpOp([result]):
                self.write(result, threads, self.exchange(statement, threads))
            case Check(condition):
                self.fail(statement, threads[~self.read(condition, threads)])
            case Assume(condition):
                self.require(bool(self.read(condition, threads).all()), "an assumption is false")
            case If(condition, then, otherwise, done):
                holds = self.read(condition, threads)
                self.block(then, threads[holds])
                self.block(otherwise, threads[~holds])
                return self.arrived(done)
            case Scope(body, done):
                self.block(body, threads)
                return self.arrived(done)
            case Loop(initial, head, body, done):
                self.jump(head, initial, threads)
                while len(threads := self.arrived(head)):
                    if cancellation := current_cancellation.get():
                        cancellation.check()
                    self.block(body, threads)
                return self.arrived(done)
        return threads

    def apply(self, apply: Apply, threads: Threads) -> HostArray:
        if apply.op is ops.THREAD_INDEX:
            return threads % self.kernel.threads
        if apply.op is ops.BLOCK_INDEX:
            return np.asarray(threads // self.kernel.threads + self.first_block)
        return apply.op.evaluate([self.read(arg, threads) for arg in apply.args], apply.result.type)

    def exchange(self, statement: WarpOp, threads: Threads) -> HostArray:
        """Run a ballot or a shuffle. A lane that is not here gives rubbish, as on a GPU."""
        lanes = threads % self.kernel.threads % WARP
        firsts, (own, *source) = threads - lanes, (self.read(x, threads) for x in statement.args)
        if statement.operation == "ballot":
            masks = np.zeros(self.count, np.uint32)
            np.bitwise_or.at(masks, firsts, (own << lanes).astype(np.uint32))
            return np.asarray(masks[firsts])
        held = np.full((self.count + WARP) * own.itemsize, UNWRITTEN, np.uint8).view(own.dtype)
        held[threads] = own
        return np.asarray(held[firsts + source[0] % WARP])

    def fail(self, failure: Check, threads: Threads) -> None:
        if len(threads):
            details = [int(self.read(detail, threads)[0]) for detail in failure.details]
            raise _Failed(Failure(self.kernel.faults.index(failure.fault), details))

    def atomic(self, atomic: Atomic, threads: Threads) -> HostArray:
        """Run an atomic in the threads' order, each round serving the next at each address."""
        memory, at = self.address(atomic, threads, 1)
        values = [self.read(value, threads) for value in atomic.values]
        before, left = np.empty(len(at), memory.dtype), np.arange(len(at))
        while len(left):
            _, firsts = np.unique(at[left], return_index=True)
            now, left = left[firsts], np.delete(left, firsts)
            before[now] = memory[at[now]]
            with np.errstate(all="ignore"):
                memory[at[now]] = _UPDATES[atomic.update](before[now], *(v[now] for v in values))
        return before

    def address(
        self, access: MemoryAccess, threads: Threads, count: int
    ) -> tuple[HostArray, HostArray]:
        buffer, index = access.buffer, self.read(access.index, threads)
        memory = self.memory[buffer]
        inside = index.min() >= 0 and index.max() + count <= (buffer.length or len(memory))
        self.require(bool(inside), "an unchecked access is out of bounds")
        return memory, index + threads // self.owners[buffer.space] * buffer.length

    def require(self, holds: bool, fault: str) -> None:
        if not holds:
            raise InternalError(fault)
