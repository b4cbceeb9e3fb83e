"""Warp operations by way of shared memory and barriers, for a device that has no warps.

A barrier is for a whole block, so the whole block is first brought to each operation.
"""

from __future__ import annotations

import functools

from abreast.ir import ops
from abreast.ir.kernel.analyses.uniformity import Uniformity
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.nodes import (
    WARP,
    ZERO,
    Barrier,
    Block,
    Buffer,
    Const,
    Function,
    If,
    Jump,
    Label,
    Statement,
    Value,
    WarpOp,
    has_warp_ops,
    walk,
)
from abreast.ir.kernel.passes.predicate import predicate
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.types import BOOL, I64, U32, U64, UNSIGNED

_NO, _YES = Const(0, U32), Const(1, U32)


def emulate_warps(function: Function, threads: int) -> Function:
    if not has_warp_ops(*function.body.statements):
        return function
    votes = Buffer(U32, "votes", "shared", -(-threads // WARP))
    function = predicate(function, threads, Uniformity, functools.partial(_in_any, votes))
    return _Emulator(function, votes).function(function)


def scratch_bytes(function: Function, threads: int) -> int:
    """The most shared memory that `emulate_warps` adds."""
    warps = -(-threads // WARP) if has_warp_ops(*function.body.statements) else 0
    return warps * (WARP * U64.size + U32.size)


def _combined(out: Builder, words: Buffer, index: Value, condition: Value, bits: Value) -> Value:
    """The `or` of the bits of the threads that have the same index, and whose condition holds."""
    done = Label()

    def contribute() -> Jump:
        if isinstance(bits, Const):
            out.store(words, index, [bits])
        else:
            out.atomic("or", words, index, [bits])
        return Jump(done)

    out.store(words, index, [_NO])
    out.statements.append(Barrier(out.span))
    out.region(If(condition, out.block(contribute), Block((), Jump(done)), done, out.span))
    return _read_once_written(out, words, index)


def _read_once_written(out: Builder, buffer: Buffer, index: Value) -> Value:
    out.statements.append(Barrier(out.span))
    (value,) = out.load(buffer, index)
    out.statements.append(Barrier(out.span))
    return value


def _in_any(votes: Buffer, out: Builder, condition: Value) -> Value:
    return out.apply(ops.NOT_EQUAL, _combined(out, votes, ZERO, condition, _YES), _NO)


class _Emulator(Rewriter):
    def __init__(self, function: Function, votes: Buffer) -> None:
        super().__init__()
        sent = (v for x in walk(function.body) if isinstance(x, WarpOp) for v in x.results)
        word = U64 if any(v.type.bits == 64 for v in sent) else U32
        self.votes, self.slots = votes, Buffer(word, "slots", "shared", votes.length * WARP)

    def statement(self, statement: Statement) -> None:
        match statement:
            case WarpOp([result], "ballot", [condition]):
                self.values[result] = self.ballot(self.value(condition))
            case WarpOp([result], "shuffle", args):
                self.values[result] = self.shuffle(*self.each(args))
            case WarpOp():
                self.out.statements.append(Barrier(statement.span))
            case _:
                super().statement(statement)

    def ballot(self, condition: Value) -> Value:
        apply = self.out.apply
        thread = apply(ops.THREAD_INDEX)
        lane = apply(ops.CAST, apply(ops.AND, thread, Const(WARP - 1, I64)), type=U32)
        warp, bit = (
            apply(ops.FLOOR_DIVIDE, thread, Const(WARP, I64)),
            apply(ops.SHIFT_LEFT, _YES, lane),
        )
        return _combined(self.out, self.votes, warp, condition, bit)

    def shuffle(self, value: Value, lane: Value) -> Value:
        apply, type, word = self.out.apply, value.type, self.slots.element
        thread, bits = apply(ops.THREAD_INDEX), UNSIGNED[type.bits] if type.is_float else type
        sent = apply(ops.BITCAST, value, type=bits) if type.is_float else value
        self.out.store(self.slots, thread, [apply(ops.CAST, sent, type=word)])
        first = apply(ops.AND, thread, Const(-WARP, I64))
        lane = apply(ops.AND, apply(ops.CAST, lane, type=I64), Const(WARP - 1, I64))
        received = _read_once_written(self.out, self.slots, apply(ops.ADD, first, lane))
        if type is BOOL:
            return apply(ops.NOT_EQUAL, received, Const(0, word))
        received = apply(ops.CAST, received, type=bits)
        return apply(ops.BITCAST, received, type=type) if type.is_float else received
