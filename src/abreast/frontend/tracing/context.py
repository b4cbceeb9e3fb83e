"""What every part of the tracer shares: the IR being written, and ways to report errors."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, NoReturn, Protocol

from abreast.errors import TypingError, UnsupportedError
from abreast.frontend.tracing import limits
from abreast.frontend.tracing.specialising import Retrace, Specialisation
from abreast.frontend.tracing.values import Computed, Known, Refused, Value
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
    """An array or a list that is computed on demand. See `deferring`."""

    mark: ir.Assume
    """The statement that stands where Python would compute it."""
    array: Computed | None
    late: set[ir.MemoryAccess]
    """The accesses that are made while it is used."""
    timely: set[ir.MemoryAccess]
    """The late accesses that belong to whatever uses it."""


class Handover(NamedTuple):
    """The copying of arrays to the homes of a loop's variables. See `carrying`."""

    sources: Mapping[ir.Buffer, Sequence[ir.Buffer]]
    """For each home, the buffers that its array may come from."""
    stores: frozenset[ir.Store]
    dead: frozenset[ir.Buffer]
    """The buffers whose former contents nothing can read afterwards."""


class ArrayLibrary(Protocol):
    """NumPy's functions of arrays. They are written in a higher layer, for regions too."""

    def has(self, function: object) -> bool: ...

    def call(
        self, ctx: Context, function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]
    ) -> Value:
        """Trace one of NumPy's functions or of `operator`'s, those in place among them."""

    def attribute(self, ctx: Context, owner: Value, name: str) -> Value | None:
        """An attribute or a bound method of an array, if there is one of that name."""


class Context(Builder, ABC):
    load_array_library: ClassVar[Callable[[], ArrayLibrary]]
    """Gives the library. The package sets this, since it alone may know every layer."""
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
        self.specialisation = Specialisation()
        self.definitions: dict[ir.Value, ir.Apply | ir.If | ir.Scope | ir.Loop | ir.Value] = {}
        self.deferrals: list[Deferral] = []
        self.local_arrays: list[ir.Buffer] = []
        self.homes: set[ir.Buffer] = set()
        self.handovers: dict[ir.Assume, Handover] = {}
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
        if isinstance(result := super().apply(op, *args, type=type), ir.Var):
            self.definitions[result] = self.statements[-1]  # type: ignore[assignment]
        return result

    def region(self, region: ir.If | ir.Scope | ir.Loop) -> tuple[ir.Value, ...]:
        self.definitions.update(dict.fromkeys(region.done.params, region))
        return super().region(region)

    @property
    def numpy(self) -> ArrayLibrary:
        return Context.load_array_library()

    def passed(self, code: ast.AST) -> None:
        """Note that the user's function or expression has been traced, as far as it will be."""

    def visit(self, node: ast.AST) -> None:
        """Note that a statement or expression of the user's is about to be traced."""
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
        """Refuse the function now if so many more steps would be too many."""
        if self._steps + steps > limits.MAX_STEPS:
            self.unsupported(*limits.TOO_LONG)

    def limit_items(self, count: int) -> None:
        if count > limits.MAX_ITEMS:
            self.unsupported(*limits.TOO_MANY_ITEMS)

    def run(self, function: Callable[..., Any], *args: Value) -> Value:
        """Inline a function of abreast's own."""
        return self.call(Known(function), args)

    def need_constant(self, *values: ir.Value) -> None:
        """Start again with what some values are computed from as constants, if this tracer can."""

    def need_stored(self, array: Computed) -> None:
        """Start again, so that an array has memory. That is refused if it cannot."""
        self.need_constant(*array.whole)
        if array.place not in self.specialisation.stored:
            raise Retrace(stored=[array.place])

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
