"""What every part of the tracer shares: the IR being written, and ways to report errors."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from abreast.errors import TypingError, UnsupportedError
from abreast.frontend.tracing import limits
from abreast.frontend.tracing.values import Known, Refused, Value
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.builder import Builder, Leave
from abreast.ir.types import Type

Traps = tuple[tuple[str, Any], ...]
"""Kinds of floating-point error, by `np.errstate`'s names, each with what it is to raise."""


class LaunchShape(NamedTuple):
    block: tuple[Value, ...]
    grid: tuple[Value, ...]


class Deferral(NamedTuple):
    """A row or a list of a kernel's that is computed on demand. See `deferring`."""

    mark: ir.Assume
    """Stands where Python would compute it."""
    length: ir.Value | None
    late: set[ir.Access]
    """The accesses that are made while it is used."""
    timely: set[ir.Access]
    """Those of them that belong to whatever uses it."""


class Context(Builder, ABC):
    approximates = True
    """Whether a power or a transcendental function may differ from the host's in its last bits."""

    def __init__(self, checks: bool, own_code: bool = False) -> None:
        super().__init__()
        self.checks = checks
        """Whether indices and Python's integers are checked."""
        self.own_code = own_code
        """Whether all the code is abreast's own, whose indices are negative only as literals."""
        self.promotes = own_code
        """Whether numbers are promoted to one type where paths meet, as abreast's own code has it.
        In Python each keeps its own."""
        self.in_float32: dict[ir.Value, Callable[[], ir.Value]] = {}
        """For `math.f` of a float32, a quicker way to get the result rounded to float32."""
        self.traps: Traps = ()
        self.launch: LaunchShape | None = None
        self.deferrals: list[Deferral] = []
        self.visited: set[ast.AST] = set()
        """The user's syntax that has been traced."""
        self._steps = self._work = 0
        self.inspected: set[ir.Value] = set()
        """Values whose type the function has asked for, which leaves no trace in the IR."""

    @property
    def is_kernel(self) -> bool:
        """Whether the code is a kernel's, and not a function of one element."""
        return self.launch is not None

    @abstractmethod
    def call(
        self, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value] | None = None
    ) -> Value: ...

    @abstractmethod
    def operate(self, op: Any, *args: Value) -> Value:
        """Apply an `operators.Operator`."""

    @abstractmethod
    def by_type(self, function: Callable[..., Value], *args: Value) -> Value:
        """`function(*args)`, traced for each kind of number that the arguments may stand for."""

    @contextmanager
    def promoting(self, promotes: bool = True) -> Iterator[None]:
        outer, self.promotes = self.promotes, promotes
        try:
            yield
        finally:
            self.promotes = outer

    def apply(self, op: ops.Op, *args: ir.Value, type: Type | None = None) -> ir.Value:
        self._work += 1
        return super().apply(op, *args, type=type)

    def passed(self, code: ast.AST) -> None:
        """The user's function or expression has been traced, as far as it will be."""

    def visit(self, node: ast.AST) -> None:
        """A statement or expression of the user's is about to be traced."""
        self.visited.add(node)
        self.spend(1)

    def spend(self, steps: int) -> None:
        self.expect(steps)
        self._steps += steps
        self.work(steps)

    def work(self, steps: int) -> None:
        """Count what takes time to trace, whoever wrote it."""
        self._work += steps
        if self._work > limits.MAX_WORK and not self.own_code:
            self.unsupported(*limits.TOO_MUCH_WORK)

    def expect(self, steps: int) -> None:
        """So many more are sure to be spent."""
        if self._steps + steps > limits.MAX_STEPS:
            self.unsupported(*limits.TOO_LONG)

    def limit_items(self, count: int) -> None:
        if count > limits.MAX_ITEMS:
            self.unsupported(*limits.TOO_MANY_ITEMS)

    def run(self, function: Callable[..., Any], *args: Value) -> Value:
        """Inline a function of abreast's own."""
        return self.call(Known(function), args)

    def need_constant(self, value: ir.Value) -> None:
        """A tracer that can specialise on what `value` is computed from starts again here."""

    def is_parameter(self, value: ir.Value) -> bool:
        """Whether the function that is being written is given it, and does not compute it."""
        return False

    def unsupported(self, cause: str, remedy: str) -> NoReturn:
        raise UnsupportedError(cause, self.span, remedy)

    def mistyped(self, cause: str, remedy: str = "") -> NoReturn:
        raise TypingError(cause, self.span, remedy or "Python would raise an error here too.")

    def usable(self, value: Value) -> Value:
        if isinstance(value, Refused):
            kind, cause, remedy = value.reason
            raise kind(cause, self.span, remedy)
        return value

    def require(
        self, condition: ir.Value, exception: type[Exception], message: str, *details: ir.Value
    ) -> None:
        """Raise `exception` at run time unless `condition` holds. Details fill the `{}`s."""
        if self.checks:
            self.check(condition, self._fault(exception, message), details)

    def forbid(self, condition: ir.Value, exception: type[Exception], message: str) -> None:
        self.require(self.apply(ops.NOT, condition), exception, message)

    def fail(self, exception: type[Exception], message: str) -> NoReturn:
        """Raise `exception` at run time, if control gets here."""
        self.check(ir.FALSE, self._fault(exception, message))
        raise Leave(None)

    def assume(self, condition: ir.Value) -> None:
        if not isinstance(condition, ir.Const):
            self.statements.append(ir.Assume(condition, self.span))

    def _fault(self, exception: type[Exception], message: str) -> ir.Fault:
        place = self.span

        def build(details: Sequence[int]) -> Exception:
            text = message
            for detail in details:
                text = text.replace("{}", str(detail), 1)
            return exception(f"{text}\n{place}" if place else text)

        return ir.Fault(exception, build)
