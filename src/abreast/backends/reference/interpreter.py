"""What the IR means.

Many threads are run together: a value is an array with an element for each, and a block is run for
the array of threads that have reached it. Ops mean what the op table says.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.backends.device import Failure, HostArray
from abreast.errors import InternalError
from abreast.ir import ops
from abreast.ir.analyses.access import shared_buffers
from abreast.ir.nodes import (
    Apply,
    Assume,
    Barrier,
    Block,
    Buffer,
    Check,
    Const,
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
)

Threads = HostArray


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
        self.kernel, self.first_block, self.count = (
            kernel,
            blocks.start,
            len(blocks) * kernel.threads,
        )
        self.values: dict[Var, HostArray] = {}
        self.memory: dict[Buffer, HostArray] = {}
        self.waiting: dict[Label, list[Threads]] = defaultdict(list)
        for param, arg in zip(kernel.function.params, args, strict=True):
            if isinstance(param, Buffer):
                self.memory[param] = arg.view(param.element.dtype)
            else:
                self.values[param] = np.broadcast_to(param.type.dtype.type(arg), self.count)
        for buffer in shared_buffers(kernel.function):
            self.memory[buffer] = np.zeros(
                len(blocks) * (buffer.shared_length or 0), buffer.element.dtype
            )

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
            case Check(condition, fault, details):
                if len(failing := threads[~self.read(condition, threads)]):
                    reported = [int(self.read(detail, failing)[0]) for detail in details]
                    raise _Failed(Failure(self.kernel.faults.index(fault), reported))
            case Assume(condition):
                self.require(bool(self.read(condition, threads).all()), "an assumption is false")
            case Barrier():
                _, present = np.unique(threads // self.kernel.threads, return_counts=True)
                self.require(
                    all(present == self.kernel.threads), "only some threads reach a barrier"
                )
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
                    self.block(body, threads)
                return self.arrived(done)
        return threads

    def apply(self, apply: Apply, threads: Threads) -> HostArray:
        if apply.op is ops.THREAD_INDEX:
            return threads % self.kernel.threads
        if apply.op is ops.BLOCK_INDEX:
            return np.asarray(threads // self.kernel.threads + self.first_block)
        return apply.op.evaluate([self.read(arg, threads) for arg in apply.args], apply.result.type)

    def address(
        self, access: Load | Store, threads: Threads, count: int
    ) -> tuple[HostArray, HostArray]:
        memory, shared = self.memory[access.buffer], access.buffer.shared_length
        index = self.read(access.index, threads)
        inside = index.min() >= 0 and index.max() + count <= (shared or len(memory))
        self.require(bool(inside), "an unchecked access is out of bounds")
        return memory, index + threads // self.kernel.threads * (shared or 0)

    def require(self, holds: bool, fault: str) -> None:
        if not holds:
            raise InternalError(fault)
