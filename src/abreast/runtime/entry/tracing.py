"""Tracing a driver to the program IR, while it runs.

A driver is plain Python on lengths. Here it is given `Symbol`s, which have a length's present value
and also write down what is done with it. Each comparison becomes a check that it comes out the same
way again, so one program serves all the sizes for which the driver would launch the same kernels.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from abreast.backends.cpu.device import CpuProgram, least_streamed
from abreast.backends.cpu.regions import LEAST_SHARED
from abreast.backends.device import Device, HostArray
from abreast.ir import ops
from abreast.ir.kernel.nodes import Apply, Const, Value, Var
from abreast.ir.program import boundary
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import (
    Access,
    Array,
    Box,
    Called,
    DType,
    Exit,
    Input,
    Literal,
    Place,
)
from abreast.ir.program.builder import integer
from abreast.ir.types import BOOL, BY_DTYPE, F64, I64, Type
from abreast.runtime import timeline
from abreast.runtime.launching import Argument, Faulted, Launcher, Queue
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer

_ONE = integer(1)


def _arithmetic(op: ops.Op, python: Callable[[Any, Any], int]) -> tuple[Any, Any]:
    def method(self: Symbol, other: Any) -> Symbol:
        return self.trace.apply(op, python, self, other)

    return method, lambda self, other: self.trace.apply(op, python, other, self)


class Symbol:
    """A number that may be another at the next call. Only an integer's operators are traced."""

    def __init__(self, trace: LaunchTrace, value: Value, now: Any) -> None:
        self.trace, self.value, self.now = trace, value, now

    __add__, __radd__ = _arithmetic(ops.ADD, operator.add)
    __sub__, __rsub__ = _arithmetic(ops.SUBTRACT, operator.sub)
    __mul__, __rmul__ = _arithmetic(ops.MULTIPLY, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(ops.FLOOR_DIVIDE, operator.floordiv)
    __and__, __rand__ = _arithmetic(ops.AND, operator.and_)

    def __neg__(self) -> Any:
        return 0 - self

    def __lt__(self, other: Any) -> bool:
        return self.trace.holds(ops.LESS, operator.lt, self, other)

    def __gt__(self, other: Any) -> bool:
        return self.trace.holds(ops.LESS, operator.lt, other, self)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __eq__(self, other: object) -> bool:
        is_integer = isinstance(other, int | Symbol)
        return is_integer and self.trace.holds(ops.EQUAL, operator.eq, self, other)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """Its value, which the program then holds only for."""
        self.trace.pin(self)
        return int(self.now)

    def __hash__(self) -> int:
        return hash(self.__index__())

    def bit_length(self) -> int:
        length: int = self.now.bit_length()
        return (
            length if 1 << length >> 1 <= self < 1 << length else operator.index(self).bit_length()
        )


class _TracedBuffer(Buffer):
    """A buffer that a program is given, or makes."""

    __slots__ = ("array", "real", "trace")

    def __init__(self, trace: LaunchTrace, array: Array, size: Any, real: Buffer) -> None:
        super().__init__(size, real.dtype)
        self.trace, self.array, self.real, self._host = trace, array, real, real.host()

    def host(self) -> HostArray:
        self.trace.is_whole = False
        return self.real.host()


def _now(given: Any) -> Any:
    if isinstance(given, _TracedBuffer):
        return given.real
    return given.now if isinstance(given, Symbol) else given


class LaunchTrace(Queue):
    """A queue that does what it is asked, and writes the program that would do the same."""

    def __init__(self) -> None:
        self.inputs: list[Input] = []
        self.objects: list[Any] = []
        self.is_whole = True
        """Whether the driver has done nothing behind its back, such as look at a whole array."""
        self._is_brief = False
        self.on_fault: Callable[[Faulted], None] = _reraise
        """What becomes of a fault. If it returns, so does the entry, with False."""
        self._tests: list[ir.Statement] = []
        self._steps: list[ir.Statement] = []
        self._late: set[Value] = set()
        """The values that are known only once some step has been taken."""
        self.require_call(0, len, timeline.profiles)

    # Inputs

    def find(self, place: Place, found: Any, *guards: boundary.Guard) -> int:
        """Add an input, and return its position."""
        self.inputs.append(Input(place, guards))
        self.objects.append(found)
        return len(self.inputs) - 1

    def packed(self, position: int, types: Sequence[Type], numbers: Sequence[Any]) -> list[Any]:
        """The numbers in an argument that has a word for each."""
        parts = tuple(map(Var, types))
        self.find(Place(Access.ARGUMENT, None, position), None, boundary.IsPacked(parts))
        return [Symbol(self, *pair) for pair in zip(parts, numbers, strict=True)]

    def memory(self, position: int, buffer: Buffer) -> Buffer:
        """The buffer whose memory is an argument."""
        guard = boundary.IsMemory(_flat(buffer.dtype))
        self.find(Place(Access.ARGUMENT, None, position), None, guard)
        return self.buffer(guard.array, Symbol(self, guard.array.shape[0], buffer.size), buffer)

    def buffer(self, array: Array, size: Any, real: Buffer) -> Buffer:
        """The buffer of an array that some input's guard has defined."""
        return _TracedBuffer(self, array, size, real)

    def guard(self, input: int, guard: boundary.Guard) -> None:
        """Add a test to those of an input."""
        self.inputs[input] = replace(self.inputs[input], guards=(*self.inputs[input].guards, guard))

    def pin(self, number: Symbol) -> None:
        """Make the program hold only for the bits that a number has now."""
        now = Const(number.now, number.value.type)
        self._emit(Apply(same := Var(BOOL), ops.EQUAL, (number.value, now)))
        self._emit(ir.Check(same))

    def require_call(self, answer: object, function: Callable[..., object], *args: object) -> None:
        """Make the program hold only while a function gives the same answer."""
        self._tests.append(ir.Call(self.call(function, *args), (boundary.IsEqual(answer),)))

    def expect(self, work: Any, has_loops: bool) -> None:
        """Note about how many additions the launches are worth in all, but for any loops."""
        self._is_brief = not has_loops and work < LEAST_SHARED

    # Arithmetic

    def _emit(self, statement: ir.Statement) -> None:
        if self._late.isdisjoint(ir.used(statement)):
            self._tests.append(statement)
        else:
            self._steps.append(statement)
            self._late.update(x for x in ir.defined(statement) if isinstance(x, Var))

    def apply(self, op: ops.Op, python: Callable[[Any, Any], Any], a: Any, b: Any) -> Symbol:
        args = tuple(x.value if isinstance(x, Symbol) else integer(int(x)) for x in (a, b))
        self.is_whole &= args[0].type is args[1].type and (op is not ops.FLOOR_DIVIDE or b > 0)
        result = Var(BOOL if op in (ops.LESS, ops.EQUAL) else I64)
        self._emit(Apply(result, op, args))
        return Symbol(self, result, python(_now(a), _now(b)))

    def holds(self, op: ops.Op, python: Callable[[Any, Any], Any], a: Any, b: Any) -> bool:
        """The answer to a comparison, which the program then checks."""
        answer = self.apply(op, python, a, b)
        condition = answer.value
        if not answer.now:
            self._emit(Apply(condition := Var(BOOL), ops.EQUAL, (answer.value, Const(False, BOOL))))
        self._emit(ir.Check(condition))
        return bool(answer.now)

    # What a driver does

    def empty(self, size: int, dtype: DType, device: Device) -> Buffer:
        guard = boundary.IsMemory(_flat(dtype))
        is_small = size * dtype.itemsize < pools.UNPOOLED_BELOW
        called = self.call(np.empty if is_small else pools.host_array, size, dtype)
        self._steps.append(ir.Call(called, (guard,)))
        return self.buffer(guard.array, size, Buffer.empty(_now(size), dtype, device))

    def launch(self, launcher: Launcher, blocks: int, args: Sequence[Argument]) -> None:
        self.dispatch(launcher, blocks, args)
        launcher.launch(_now(blocks), [*map(_now, args)])

    def dispatch(self, launcher: Launcher, blocks: int, args: Sequence[Argument]) -> None:
        """Write a launch down, and do not make it."""
        program, on_fault = launcher.program, self.on_fault
        assert isinstance(program, CpuProgram)
        values = [self._value(*pair) for pair in zip(args, launcher.params, strict=True)]
        streams = sum(cast(Buffer, args[i]).nbytes for i in program.written) >= least_streamed()

        def report(fault: int, *details: int) -> None:
            on_fault(Faulted(launcher.faults[fault], details))

        given = (*values, Const(streams, BOOL))
        count = self._value(blocks, Var(I64))
        assert not isinstance(count, Array)
        self._steps.append(ir.Dispatch(launcher, count, given, self._is_brief, report))

    def _value(self, given: Any, param: Any) -> Value | Array:
        if isinstance(given, Symbol):
            return given.value
        if isinstance(given, _TracedBuffer):
            return given.array
        if isinstance(given, Buffer):
            self.is_whole = False
            return _ONE
        return Const(given, param.type)

    def read(self, buffer: Buffer, position: int, size: int = 8) -> int:
        if not isinstance(buffer, _TracedBuffer):
            return super().read(buffer, position, size)
        words = replace(buffer.array, dtype=np.dtype(f"i{size}"))
        result, index = Var(BY_DTYPE[words.dtype]), self._value(position, Var(I64))
        assert not isinstance(index, Array)
        self._steps += ir.Alias(words, buffer.array, None), ir.Read((result,), words, (index,))
        self._late.add(result)
        self._emit(Apply(wide := Var(I64), ops.CAST, (result,)))
        return cast(int, Symbol(self, wide, super().read(buffer.real, _now(position), size)))

    # Results

    def box(self, given: Any) -> Box:
        """The recipe for a number of Python's, a buffer's memory, an input, or a tuple of those."""
        if isinstance(given, Symbol):
            type = given.value.type
            number = boundary.BoxedNumber((given.value,), type.dtype, weak=type in (BOOL, I64, F64))
            return number if number.weak else Called(Literal(np.generic.item), (number,))
        if isinstance(given, boundary.Given):
            return given
        if isinstance(given, tuple):
            return boundary.Items(tuple, tuple(map(self.box, given)))
        if isinstance(given, _TracedBuffer) and given.array not in ir.names_in((*self.inputs,)):
            return boundary.BoxedArray(given.array, writable=True)
        self.is_whole &= not isinstance(given, Buffer)
        return Literal(given)

    def call(self, function: Callable[..., object], *args: object) -> Called:
        """The recipe for what a function returns."""
        return Called(Literal(function), tuple(map(self.box, args)))

    def real(self, buffers: Iterable[Buffer]) -> tuple[Buffer, ...]:
        """What a driver's results stand for."""
        return tuple(map(_now, buffers))

    def program(self, result: Box) -> ir.Program:
        checkpoint, exit = ir.Checkpoint(Exit((), Literal(False))), Exit((), result)
        first = ir.Checkpoint(Exit((), Literal(None)))
        statements = first, *self._tests, checkpoint, *self._steps, ir.Return(exit)
        return ir.Program((*self.inputs,), ir.Block(statements, None))


def _flat(dtype: DType) -> Array:
    return Array(dtype, (Var(I64),), (Var(I64),), (0,), contiguous=True)


def _reraise(faulted: Faulted) -> None:
    raise faulted
