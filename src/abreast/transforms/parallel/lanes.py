"""Outer-loop vectorisation: a lane to each iteration of a loop whose inner loops are recurrences.

A recurrence waits on its own last result, so LLVM cannot put it in vectors. Many of them side by
side fill the lanes, and each keeps its own order. Lanes that finish early wait for the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from abreast.errors import InternalError
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import ONE, TRUE, ZERO, Apply, Const, Value, Var
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing, exits_of, jumps_in
from abreast.ir.program.builder import Builder
from abreast.ir.types import I64, U64
from abreast.transforms.formulas import cost_of
from abreast.transforms.kernels import KernelWriter, State
from abreast.transforms.parallel.bounds import Bounds
from abreast.transforms.parallel.dependences import Dependences, accesses
from abreast.transforms.parallel.distribution import Unsaved

_SCALAR = Apply | ir.Evaluate | ir.Check | ir.Index | ir.Read | ir.Write | ir.Checkpoint | ir.Poll
_REGISTERS = 2
"""The vectors in flight. More would hide more latency, and waste more where lanes diverge."""
_GATHER_COST = 4
"""The additions that an element of a gather is worth."""
_FEWEST_ITERATIONS = 8
_FAILURE = kernel.Fault(InternalError, lambda _: InternalError("a lane's fault has no message"))
"""Any fault undoes its batch, and the serial twin then finds the error."""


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
    writer = _Writer([loop.count], (), lanes, has_tail=False)

    def iteration(at: dict[int, Value], state: State) -> State:
        writer.names[loop.counter] = at[0]
        writer.statement(ir.Scope(loop.body, loop.head))
        return state

    writer.vectors([0], {}, (), iteration)
    function, args = writer.finished()
    out.emit(ir.Lanes(kernel.Kernel.of(function, lanes), args))


class _Writer(KernelWriter):
    """Writes scalar statements of the program IR as the kernel IR."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.names: dict[Any, Any] = {}
        self._steps: dict[ir.Label, tuple[Value, ...]] = {}
        """The next value of its counter, which a jump to a counted loop's head passes too."""

    def _renamed(self, values: Sequence[Any]) -> tuple[Value, ...]:
        return tuple(self.names.get(value, value) for value in values)

    def _label(self, label: ir.Label, *more: Var) -> kernel.Label:
        self.names[label] = made = kernel.fresh([*self._renamed(label.params), *more])
        self.names.update(zip((*label.params, *more), made.params, strict=True))
        return made

    def _run(self, block: ir.Block) -> kernel.Jump | None:
        for statement in block.statements:
            self.statement(statement)
        if not (exit := block.exit):
            return None
        values = *self._renamed(exit.values), *self._steps.get(exit.target, ())
        return kernel.Jump(self.names[exit.target], values)

    def _block(self, block: ir.Block) -> kernel.Block:
        return self.block(lambda: self._run(block))

    def statement(self, statement: ir.Statement) -> None:
        self.names.update(zip(ir.defined(statement), self._results(statement), strict=True))

    def _results(self, statement: ir.Statement) -> State:
        renamed = self._renamed
        match statement:
            case Apply(result, op, args):
                return [self.apply(op, *renamed(args), type=result.type)]
            case ir.Evaluate(_, function, args):
                return inline(self, function, renamed(args))
            case ir.Read(_, array, indices):
                return self.read(array, renamed(indices))
            case ir.Write(array, indices, values):
                self.write(array, renamed(indices), renamed(values))
            case ir.Check(condition):
                self.check(renamed([condition])[0], _FAILURE)
            case ir.Index(_, value, extent):
                return [self._index(*renamed((value, extent)))]
            case ir.If(condition, then, otherwise, done):
                (holds,), label = renamed([condition]), self._label(done)
                return self.region(
                    kernel.If(holds, self._block(then), self._block(otherwise), label)
                )
            case ir.Scope(body, done):
                label = self._label(done)
                return self.region(kernel.Scope(self._block(body), label))
            case ir.Loop(initial, head, body):
                first, label = renamed(initial), self._label(head)
                return self.region(kernel.Loop(first, label, self._block(body), kernel.Label()))
            case ir.For():
                return self._counted(statement)
        return ()

    def _index(self, value: Value, extent: Value) -> Value:
        position = self.apply(ops.SELECT, self.less(value, ZERO), self.add(value, extent), value)
        unsigned = (self.apply(ops.CAST, x, type=U64) for x in (position, extent))
        self.check(self.apply(ops.LESS, *unsigned), _FAILURE)
        return position

    def _counted(self, loop: ir.For) -> State:
        count, *first = self._renamed([loop.count, *loop.initial])
        head, done = self._label(loop.head, loop.counter), kernel.fresh(first)
        *state, counter = head.params

        def iteration() -> kernel.Jump | None:
            self.jump_unless(self.less(counter, count), kernel.Jump(done, tuple(state)))
            self.statements.append(kernel.Assume(self.apply(ops.LESS_EQUAL, ZERO, counter)))
            self._steps[loop.head] = (self.add(counter, 1),)
            return self._run(loop.body)

        return self.region(kernel.Loop((*first, ZERO), head, self.block(iteration), done))
