"""Outer-loop vectorisation: a lane to each iteration of a loop whose inner loops are recurrences.

A recurrence waits on its own last result, so LLVM cannot put it in vectors. Many of them side by
side fill the lanes, and each keeps its own order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import ONE, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.builder import Builder
from abreast.ir.types import I64
from abreast.transforms.formulas import cost_of
from abreast.transforms.kernels import State
from abreast.transforms.parallel.dependences import accesses
from abreast.transforms.parallel.refilling import can_refill, write_refilled
from abreast.transforms.parallel.slices import SCALAR, Statements, varying_with
from abreast.transforms.statements import StatementWriter

_REGISTERS = 2
"""The vectors in flight. More would hide more latency, and waste more unless they are refilled."""
_GATHER_COST = 4
"""The additions that an element of a gather is worth."""
BYTES_FOR_INTEGERS = 64
"""Narrower vectors have no product of 64-bit integers, and gain too little on scalar code."""

_Looping = ir.Loop | ir.For | ir.Map


class Vectors(NamedTuple):
    gathers: int
    """In the innermost loops."""
    is_sure: bool
    """Whether even a few lanes gain, since each would wait on its own floats."""
    refills: bool

    def lanes(self, vector_bytes: int) -> int:
        return _REGISTERS * (1 + self.refills) * vector_bytes // I64.size


def vectors_for(
    counter: Var, statements: Statements, forms: AffineForms, vector_bytes: int
) -> Vectors | None:
    """How an independent loop would run in lanes, if that would gain."""
    kinds = SCALAR | ir.Control | ir.Allocate | ir.Map
    depths = dict(_loops_in(statements))
    if not (depths and all(isinstance(x, kinds) for x in ir.walk(statements))):
        return None
    deepest = [loop for loop, depth in depths.items() if depth == max(depths.values())]
    loops = [x for x in deepest if not isinstance(x, ir.Map)]
    hot = statements if len(depths) == len(deepest) else tuple(deepest)
    if not {*_ops_in(hot)}.isdisjoint(ops.HOST_MATH.values()):
        return None
    varying = varying_with([counter], statements)
    bodies = [x.formula.statements if isinstance(x, ir.Map) else x.body.statements for x in deepest]
    gathers, costs = [_gathers(x, counter, varying, forms) for x in bodies], map(cost_of, bodies)
    if any(count * _GATHER_COST > cost for count, cost in zip(gathers, costs, strict=True)):
        return None
    if any(isinstance(x, Var) and x.type.is_float for loop in loops for x in loop.head.params):
        return Vectors(sum(gathers), is_sure=True, refills=False)
    is_recurrence = any(loop.head.params or _rereads(loop, forms) for loop in loops)
    if any(gathers) or not is_recurrence or vector_bytes < BYTES_FOR_INTEGERS:
        return None
    return Vectors(0, is_sure=False, refills=can_refill(statements))


def _loops_in(statements: Statements, depth: int = 0) -> Iterator[tuple[_Looping, int]]:
    for each in statements:
        if isinstance(each, ir.Map):
            yield each, depth + len(each.formula.shape) - 1
        if isinstance(each, ir.Loop | ir.For):
            yield each, depth
        for block in ir.blocks(each):
            yield from _loops_in(block.statements, depth + isinstance(each, ir.Loop | ir.For))


def _gathers(body: Statements, counter: Var, varying: set[object], forms: AffineForms) -> int:
    gathers = 0
    for array, indices, _, _ in accesses(body):
        moves = {k: forms(x) for k, x in enumerate(indices) if x in varying}
        is_even = all(varying.intersection(x.terms) == {counter} for x in moves.values())
        steps = [(array.strides[k], x.factor(counter)) for k, x in moves.items()]
        gathers += not (is_even and steps in ([], [(ONE, 1)]))
    return gathers


def _rereads(loop: ir.Loop | ir.For, forms: AffineForms) -> bool:
    """Whether a loop reads an array that it writes, and at another place."""
    touched = [
        (x.array, x.is_write, [*map(forms, x.indices)]) for x in accesses(loop.body.statements)
    ]
    return any(a[0] is b[0] and a[1] and a[2] != b[2] for a in touched for b in touched)


def _ops_in(statements: Sequence[ir.Statement]) -> Iterator[ops.Op]:
    for each in ir.walk(tuple(statements)):
        steps = kernel.walk(each.function.body) if isinstance(each, ir.Evaluate) else [each]
        yield from (step.op for step in steps if isinstance(step, Apply))


def emit_in_lanes(out: Builder, loop: ir.For, lanes: int, refills: bool) -> None:
    """Emit a loop that carries nothing and makes no arrays, as a kernel."""
    writer = StatementWriter([loop.count], (), lanes, has_tail=False)

    def iteration(at: dict[int, Value], state: State) -> State:
        writer.names[loop.counter] = at[0]
        writer.statement(ir.Scope(loop.body, loop.head))
        return state

    if refills:
        write_refilled(writer, loop)
    else:
        writer.vectors([0], {}, (), iteration)
    function, args = writer.finished()
    out.emit(ir.Lanes(kernel.Kernel.of(function, lanes), args))
