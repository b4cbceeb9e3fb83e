"""Calls into the C library that Python's `math` module uses, one lane after another."""

from __future__ import annotations

import ctypes
import functools
import math
import os
from collections.abc import Sequence

from abreast.backends.cpu import toolchain
from abreast.backends.cpu.writer import I64, LlvmType, Operand, Writer
from abreast.ir import ops

_DOUBLE = LlvmType("double")


@functools.cache
def exported() -> frozenset[ops.Op]:
    """The ops whose functions were found. A module's handle leads to the libraries that it uses."""
    try:
        library = ctypes.CDLL("ucrtbase" if os.name == "nt" else getattr(math, "__file__", None))
    except OSError:
        return frozenset()
    found = {
        op: getattr(library, op.name.removeprefix("host_"), None) for op in ops.HOST_MATH.values()
    }
    for op, function in found.items():
        if function:
            toolchain.export(f"abreast_{op.name}", function)
    return frozenset(op for op, function in found.items() if function)


def call(out: Writer, op: ops.Op, args: Sequence[Operand]) -> Operand:
    """Call a C function, under a name of ours so that LLVM neither folds nor rewrites it."""
    callee = f"double @abreast_{op.name}"
    declared = f"declare {callee}({', '.join(['double'] * len(args))})"
    out.declarations[f"{declared} nounwind willreturn memory(none)"] = None

    def scalar(operands: Sequence[Operand]) -> Operand:
        return out.emit(_DOUBLE, f"call {callee}({', '.join(map(str, operands))})")

    llvm_type = args[0].type
    if not llvm_type.lanes:
        return scalar(args)
    slots, counter = [out.slot(llvm_type) for _ in args], out.slot(I64)
    for value, slot in zip([*args, I64.constant(0)], [*slots, counter], strict=True):
        out.store(value, slot)
    out.goto(iteration := out.label())
    out.start(iteration)
    lane = out.load(I64, counter)
    places = [out.offset(slot, "double", lane) for slot in slots]
    out.store(scalar([out.load(_DOUBLE, place) for place in places]), places[0])
    out.store(lane := out.binary("add", lane, 1), counter)
    out.branch(out.binary("icmp ne", lane, llvm_type.lanes), iteration, finished := out.label())
    out.start(finished)
    return out.load(llvm_type, slots[0])
