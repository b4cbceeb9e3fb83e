"""Outer-loop vectorisation: a lane to each iteration of a loop whose inner loops are recurrences.

A recurrence waits on its own last result, so LLVM cannot put it in vectors. Many of them side by
side fill the lanes, and each keeps its own order. Lanes that finish early wait for the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import ONE, TRUE, Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing, exits_of, jumps_in
from abreast.ir.program.builder import Builder
from abreast.ir.types import I64
from abreast.transforms.formulas import cost_of
from abreast.transforms.kernels import State
from abreast.transforms.parallel.bounds import Bounds
from abreast.transforms.parallel.dependences import Dependences, accesses
from abreast.transforms.parallel.distribution import Unsaved
from abreast.transforms.statements import StatementWriter

_SCALAR = Apply | ir.Evaluate | ir.Check | ir.Index | ir.Read | ir.Write | ir.Checkpoint | ir.Poll
_REGISTERS = 2
"""The vectors in flight. More would hide more latency, and waste more where lanes diverge."""
_GATHER_COST = 4
"""The additions that an element of a gather is worth."""
_FEWEST_ITERATIONS = 8


class Choice(NamedTuple):
    """The loop of a parallel nest that goes to the lanes."""

    gathers: int
    inner: ir.For | None = None
    """The loop, unless it is the parallel one itself."""
    test: tuple[ir.Statement, ...] = ()
    """Statements that check that its iterations are independent."""


def lane_count(vector_bytes: int) -> int:
    return _REGISTERS * vector_bytes // I64.size


def choose(
    counter: Var, statements: tuple[ir.Statement, ...], forms: AffineForms, aliasing: Aliasing
) -> Choice | None:
    """The loop with the fewest gathers, and the innermost of those, if lanes would gain at all."""
    choices = []
    for loop in reversed([x for x in ir.walk(statements) if isinstance(x, ir.For)]):
        is_short = isinstance(loop.count, Const) and loop.count.value < _FEWEST_ITERATIONS
        if is_short or loop.head.params or exits_of(loop.body) != {loop.head}:
            continue
        gathers = _gathers(loop.counter, loop.body.statements, forms)
        if gathers is not None and (test := _independence(loop, forms, aliasing)):
            choices.append(Choice(gathers, loop, test))
    if (gathers := _gathers(counter, statements, forms)) is not None:
        choices.append(Choice(gathers))
    return min(choices, key=lambda choice: choice.gathers, default=None)


def _gathers(counter: Var, statements: tuple[ir.Statement, ...], forms: AffineForms) -> int | None:
    """How many gathers the innermost loops would have, or None if lanes would not gain."""
    inside = [*ir.walk(statements)]
    loops = [x for x in inside if isinstance(x, ir.Loop | ir.For)]
    innermost = [x for x in loops if not any(y in loops for y in ir.walk(x.body.statements))]
    if not (loops and all(isinstance(x, _SCALAR | ir.Control) for x in inside)):
        return None
    if not {*_ops_in(inside)}.isdisjoint(ops.HOST_MATH.values()):
        return None
    varying, total = _varying(counter, statements), 0
    for loop in innermost:
        gathers = 0
        for array, indices, _, _ in accesses(loop.body.statements):
            moves = {k: forms(x) for k, x in enumerate(indices) if x in varying}
            is_even = all(varying.intersection(x.terms) == {counter} for x in moves.values())
            steps = [(array.strides[k], x.factor(counter)) for k, x in moves.items()]
            gathers += not (is_even and steps in ([], [(ONE, 1)]))
        is_recurrence = any(isinstance(x, Var) and x.type.is_float for x in loop.head.params)
        cost = cost_of(loop.body.statements)
        if not is_recurrence or gathers * _GATHER_COST > cost:
            return None
        total += gathers
    return total


def _ops_in(statements: Sequence[ir.Statement]) -> Iterator[ops.Op]:
    for each in statements:
        steps = kernel.walk(each.function.body) if isinstance(each, ir.Evaluate) else [each]
        yield from (step.op for step in steps if isinstance(step, Apply))


def _varying(counter: Var, statements: tuple[ir.Statement, ...]) -> set[object]:
    """The values that are computed from a counter. Those that only its branches pick are missed."""
    varying: set[object] = {counter}
    steps = [(ir.used(x), ir.defined(x)) for x in ir.walk(statements) if isinstance(x, _SCALAR)]
    for label, values in jumps_in(ir.Block(statements, None)):
        steps += [({*ir.names_in(x)}, (y,)) for x, y in zip(values, label.params, strict=True)]
    while more := {x for used, made in steps if used & varying for x in made} - varying:
        varying |= more
    return varying


def _independence(
    loop: ir.For, forms: AffineForms, aliasing: Aliasing
) -> tuple[ir.Statement, ...] | None:
    """What is left to check, if a loop is independent for all but absurd bounds."""
    out = Builder(forms)
    dependences = Dependences(bounds := Bounds(out, loop), aliasing)
    touched = dependences.shared(loop.body.statements)
    if dependences.independence([x for x in touched if x.is_write], touched) != TRUE:
        return None
    out.emit(ir.Check(bounds.are_exact()))
    return tuple(out.statements)


class WithLanes(Unsaved):
    """Copies an iteration of a parallel loop, with any inner loop that was chosen in lanes."""

    def __init__(self, out: Builder, choice: Choice | None, lanes: int) -> None:
        super().__init__(out)
        self._choice, self._lanes = choice, lanes

    def statement(self, statement: ir.Statement) -> None:
        if not (self._choice and statement is self._choice.inner):
            return super().statement(statement)
        self.statements(self._choice.test)
        super().statement(statement)
        put_in_lanes(self.out, self._lanes)


def put_in_lanes(out: Builder, lanes: int) -> None:
    """Make a kernel of the loop that has just been emitted, which carries nothing."""
    loop = out.statements.pop()
    assert isinstance(loop, ir.For)
    writer = StatementWriter([loop.count], (), lanes, has_tail=False)

    def iteration(at: dict[int, Value], state: State) -> State:
        writer.names[loop.counter] = at[0]
        writer.statement(ir.Scope(loop.body, loop.head))
        return state

    writer.vectors([0], {}, (), iteration)
    function, args = writer.finished()
    out.emit(ir.Lanes(kernel.Kernel.of(function, lanes), args))
