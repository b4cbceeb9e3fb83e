"""What OpenCL leaves optional, and which kernels cannot do without it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum

from abreast.ir import ops
from abreast.ir.kernel.nodes import Apply, Atomic, Jump, Kernel, Statement, operands, results, walk
from abreast.ir.types import F32, F64
from abreast.span import Span


class Feature(Enum):
    FLOAT64 = "float64"
    WIDE_ATOMICS = "64-bit atomics"
    DENORMALS = "float32 denormals"
    ROUNDING = "correctly rounded float32 division and square roots"


REMEDIES = {
    Feature.FLOAT64: "Use another device, or only float32: a Python float on its own is float64.",
    Feature.WIDE_ATOMICS: "Use another device, or an array with elements of 32 bits.",
    Feature.DENORMALS: "Use another device, or float64. The results here could differ.",
    Feature.ROUNDING: "Use another device, or float64. The results here could differ.",
}

_MOVES_BITS = {ops.SELECT, ops.BITCAST}


def needs(kernel: Kernel) -> dict[Feature, Span | None]:
    """Each feature that a kernel uses, with the first place where it does."""
    found: dict[Feature, Span | None] = {}
    for statement in walk(kernel.function.body):
        for feature in _needed_by(statement):
            span = None if isinstance(statement, Jump) else statement.span
            found[feature] = found.get(feature) or span
    return found


def _needed_by(statement: Statement | Jump) -> Iterator[Feature]:
    made = () if isinstance(statement, Jump) else results(statement)
    types = {value.type for value in (*operands(statement), *made)}
    if F64 in types:
        yield Feature.FLOAT64
    match statement:
        case Atomic(result) if result.type.bits == 64:
            yield Feature.WIDE_ATOMICS
        case Atomic(update="add") if F32 in types:
            yield Feature.DENORMALS
        case Apply(op=op) if F32 in types and op not in _MOVES_BITS:
            yield Feature.DENORMALS
            if op in (ops.DIVIDE, ops.SQRT):
                yield Feature.ROUNDING
