"""Atomic updates, one lane after another.

A block runs on one core, so its shared memory needs no more than that. Only global memory needs the
processor's own atomics, which cost many times as much.
"""

from __future__ import annotations

from collections.abc import Sequence

from abreast.backends.cpu.accesses import Accesses
from abreast.backends.cpu.writer import I1, I64, LlvmType, Operand, Writer, element_name
from abreast.ir.kernel.nodes import Atomic


def update_atomically(accesses: Accesses, atomic: Atomic, mask: Operand) -> None:
    out, lanes = accesses.out, accesses.lanes
    element = LlvmType(element_name(atomic.result.type))
    operands = (atomic.index, *atomic.values)

    def update(index: Operand, *values: Operand) -> Operand:
        at = out.offset(accesses.pointers[atomic.buffer], element.element, index)
        return (_locked if atomic.buffer.space == "global" else _plain)(out, atomic, at, values)

    if lanes.count == 1:
        lanes.registers[atomic.result] = update(*map(lanes.held, operands))
        return
    # Each lane's operands are read back from the stack, which is quicker than from a register.
    vectors = [lanes.vector(operand) for operand in operands]
    slots = [out.slot(vector.type) for vector in vectors]
    results, waiting = out.slot(lanes.type_of(atomic.result)), out.slot(mask.type)
    for value, slot in zip([*vectors, mask], [*slots, waiting], strict=True):
        out.store(value, slot)
    out.store(lanes.type_of(atomic.result).zero(), results)
    out.goto(iteration := out.label())
    out.start(iteration)
    left = out.load(mask.type, waiting)
    zeros = out.intrinsic(mask.type, f"cttz.{mask.type.suffix}", left, I1.constant(1))
    lane = out.cast("zext", zeros, I64)
    llvm_types = [LlvmType(vector.type.element) for vector in vectors]
    own = (
        out.load(s, out.offset(slot, s.element, lane))
        for s, slot in zip(llvm_types, slots, strict=True)
    )
    out.store(update(*own), out.offset(results, element.element, lane))
    out.store(left := out.binary("and", left, out.binary("sub", left, 1)), waiting)
    out.branch(out.binary("icmp ne", left, 0), iteration, finished := out.label())
    out.start(finished)
    lanes.registers[atomic.result] = out.load(lanes.type_of(atomic.result), results)


def _instruction(atomic: Atomic) -> str:
    type = atomic.result.type
    if atomic.update in ("min", "max"):
        return atomic.update if type.is_signed else f"u{atomic.update}"
    return {"add": "fadd" if type.is_float else "add", "exchange": "xchg"}.get(
        atomic.update, atomic.update
    )


def _as_word(out: Writer, atomic: Atomic, value: Operand) -> Operand:
    return out.cast("bitcast", value, LlvmType(f"i{atomic.result.type.bits}"))


def _locked(out: Writer, atomic: Atomic, at: Operand, values: Sequence[Operand]) -> Operand:
    """Emit a hardware atomic. The two that can take and free a lock order other accesses too."""
    if atomic.update != "compare_exchange":
        order = "acq_rel" if atomic.update == "exchange" else "monotonic"
        return out.emit(
            values[0].type, f"atomicrmw {_instruction(atomic)} {at}, {values[0]} {order}"
        )
    expected, new = (_as_word(out, atomic, value) for value in values)
    pair = LlvmType(f"{{{new.type}, i1}}")
    outcome = out.emit(pair, f"cmpxchg {at}, {expected}, {new} acq_rel acquire")
    return out.cast("bitcast", out.emit(new.type, f"extractvalue {outcome}, 0"), values[0].type)


def _plain(out: Writer, atomic: Atomic, at: Operand, values: Sequence[Operand]) -> Operand:
    old, new, instruction = out.load(values[0].type, at), values[-1], _instruction(atomic)
    if atomic.update == "compare_exchange":
        same = out.binary("icmp eq", _as_word(out, atomic, old), _as_word(out, atomic, values[0]))
        new = out.select(same, new, old)
    elif atomic.update in ("min", "max"):
        name = instruction if instruction.startswith("u") else f"s{instruction}"
        new = out.intrinsic(old.type, f"{name}.{old.type.suffix}", old, new)
    elif atomic.update != "exchange":
        new = out.binary(instruction, old, new)
    out.store(new, at)
    return old
