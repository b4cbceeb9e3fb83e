"""The kernel IR for scalar statements, as one lane or one thread of a parallel loop runs them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from abreast.errors import InternalError
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import ZERO, Apply, Value, Var
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.ir.types import U64
from abreast.transforms.kernels import KernelWriter, State


def _unexplained(_: Sequence[int]) -> InternalError:
    return InternalError("a lane's fault has no message")


FAILURE = kernel.Fault(InternalError, _unexplained)
"""Any fault undoes its batch, and the serial twin then finds the error."""


class StatementWriter(KernelWriter):
    """Writes scalar statements of the program IR as the kernel IR."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.names: dict[Any, Any] = {}
        self._steps: dict[ir.Label, tuple[Value, ...]] = {}
        """The next value of its counter, which a jump to a counted loop's head passes too."""

    def _renamed(self, values: Sequence[Any]) -> tuple[Value, ...]:
        return tuple(self.names.get(value, value) for value in values)

    def _label(self, label: ir.Label, *more: Var) -> kernel.Label:
        self.names[label] = made = kernel.fresh(self._like((*label.params, *more)))
        self._bind((*label.params, *more), made.params)
        return made

    def _like(self, names: Sequence[Any]) -> Sequence[Value]:
        """Values with the types of those that will stand for some names."""
        return names

    def _bind(self, names: Sequence[Any], values: State) -> None:
        self.names.update(zip(names, values, strict=True))

    def _run(self, block: ir.Block) -> kernel.Jump | None:
        for statement in block.statements:
            self.statement(statement)
        return self._jump(block.exit) if block.exit else None

    def _jump(self, exit: ir.Jump) -> kernel.Jump:
        values = *self._renamed(exit.values), *self._steps.get(exit.target, ())
        return kernel.Jump(self.names[exit.target], values)

    def _block(self, block: ir.Block) -> kernel.Block:
        return self.block(lambda: self._run(block))

    def statement(self, statement: ir.Statement) -> None:
        self._bind(ir.defined(statement), self._results(statement))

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
                self.check(renamed([condition])[0], FAILURE)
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
        self.check(self.apply(ops.LESS, *unsigned), FAILURE)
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
