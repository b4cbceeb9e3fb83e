"""What a program means, leaving aside its arrays: control flow, scalars, calls and exits.

A scalar is a Python number that its type holds exactly, as a constant's value is. A subclass says
what an array is, and runs the statements that touch one.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from abreast.backends.reference.formulas import CheckFailed, Expand, call
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import Apply, Const
from abreast.ir.program import boundary
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import UNBOUND, Access, Array, Box, Exit, Guard, Place
from abreast.ir.program.lifetimes import Lifetimes
from abreast.ir.types import BOOL, I64

A = TypeVar("A")

_ON_INDICES: dict[ops.Op, Callable[..., Any]] = {
    ops.ADD: operator.add,
    ops.SUBTRACT: operator.sub,
    ops.MULTIPLY: operator.mul,
    ops.AND: operator.and_,
    ops.OR: operator.or_,
    ops.EQUAL: operator.eq,
    ops.NOT_EQUAL: operator.ne,
    ops.LESS: operator.lt,
    ops.LESS_EQUAL: operator.le,
    ops.SELECT: lambda holds, a, b: a if holds else b,
}
"""The ops that Python's own operators compute on `int64` and `bool`, until a result must wrap."""


class _Saved(NamedTuple):
    exit: Exit
    values: dict[Any, Any]
    """The values of the names that the exit uses."""


class _Returned(Exception):
    pass


class Interpreter(ABC, Generic[A]):
    """One run of a program that has not been lowered. `A` is what stands for an array."""

    def __init__(
        self, program: ir.Program, objects: Sequence[Any], lifetimes: Lifetimes, expand: Expand
    ) -> None:
        self.program, self.objects, self.expand = program, objects, expand
        self.values: dict[Any, Any] = {}
        self._lifetimes = lifetimes
        self._saved: _Saved | None = None
        """The checkpoint that is visible, by which a failure leaves."""

    @abstractmethod
    def array_of(self, guard: boundary.IsArray, found: Any) -> A:
        """The array for an input or a call's result. This also binds its lengths and strides."""

    @abstractmethod
    def box_array(self, array: A, writable: bool) -> Any: ...

    def address_of(self, array: A) -> int:
        """The address of an array's first element, for a C function that may write to it."""
        raise NotImplementedError

    @abstractmethod
    def array_statement(self, statement: ir.Statement) -> None: ...

    def run(self) -> Callable[[], Any]:
        """Leave by an exit. Return a function that gives its result, or does the rest in Python."""
        with contextlib.ExitStack() as locks:
            self._receive_inputs(locks)
            exit, self.values = self._run_to_an_exit()
        result = self.leave(exit)
        return result if exit.resumes else lambda: result

    def _receive_inputs(self, locks: contextlib.ExitStack) -> None:
        for each, found in zip(self.program.inputs, self.objects, strict=True):
            for guard in each.guards:
                self.receive(guard, found)
                if isinstance(guard, boundary.IsBitGenerator):
                    locks.enter_context(found.lock)

    def _run_to_an_exit(self) -> _Saved:
        with contextlib.suppress(CheckFailed, _Returned):
            self._block(self.program.body)
        assert self._saved
        return self._saved

    # Values

    def value(self, operand: ir.Operand) -> Any:
        return operand.value if type(operand) is Const else operand and self.values[operand]

    def each(self, operands: Iterable[ir.Operand]) -> list[Any]:
        return [*map(self.value, operands)]

    def bind(self, names: Iterable[object], values: Iterable[Any]) -> None:
        """Give values to names. A constant among them is passed over, since it is known already."""
        for name, value in zip(names, values, strict=True):
            if type(name) is not Const:
                self.values[name] = value

    def _apply(self, apply: Apply) -> Any:
        op, type, args = apply.op, apply.result.type, self.each(apply.args)
        is_index = op in _ON_INDICES and apply.args[-1].type in (I64, BOOL)
        if is_index and I64.min <= (result := _ON_INDICES[op](*args)) <= I64.max:
            return result
        if not op.meaning:
            return self.evaluate(kernel.function_of(op, type), args)[0]
        return op.evaluate(as_arrays(apply.args, args), type).item()

    def evaluate(self, function: kernel.Function, args: Sequence[Any]) -> list[Any]:
        results = call(function, as_arrays(function.params, args), 1, self.expand)
        return [result.item() for result in results]

    # Control

    def _block(self, block: ir.Block) -> ir.Label:
        """Run a block, and return the label that it has jumped to."""
        saved, dying, target = self._saved, self._lifetimes.dying(block), None
        for statement in block.statements:
            if type(statement) is Apply:
                self.values[statement.result] = self._apply(statement)
            elif target := self.statement(statement):
                break
            else:
                self._forget(dying.get(statement, ()))
        if not target:
            assert block.exit, "control has got to where it never does"
            target, passed = block.exit.target, self.each(block.exit.values)
            self._forget(dying.get(block.exit, ()))
            self.bind(target.params, passed)
        self._saved = saved
        return target

    def _forget(self, names: Iterable[Array]) -> None:
        for name in names:
            del self.values[name]

    def statement(self, statement: ir.Statement) -> ir.Label | None:
        """Run a statement, and return the label if it has jumped to one outside itself."""
        match statement:
            case Apply(result):
                self.values[result] = self._apply(statement)
            case ir.Check(condition):
                _require(self.value(condition))
            case ir.Checkpoint(exit) | ir.Return(exit):
                values = {name: self.values[name] for name in self._lifetimes.needed_by(exit)}
                self._saved = _Saved(exit, values)
                if isinstance(statement, ir.Return):
                    raise _Returned
            case ir.Poll():
                pass
            case ir.Evaluate(results, function, args):
                self.bind(results, self.evaluate(function, self.each(args)))
            case ir.Index(result, value, extent):
                index, length = self.each((value, extent))
                _require(-length <= index < length)
                self.values[result] = index % length
            case ir.If() | ir.Scope() | ir.Loop() | ir.For():
                return self._control(statement)
            case ir.Call():
                self._call(statement)
            case ir.Foreign():
                self._call_foreign(statement)
            case _:
                self.array_statement(statement)
        return None

    def _control(self, control: ir.Control) -> ir.Label | None:
        if isinstance(control, ir.Loop | ir.For):
            self.bind(control.head.params, self.each(control.initial))
        match control:
            case ir.If(condition, then, otherwise, done):
                target = self._block(then if self.value(condition) else otherwise)
            case ir.Scope(body, done):
                target = self._block(body)
            case ir.Loop(_, head, body):
                while (target := self._block(body)) is head:
                    pass
                return target
            case ir.For(count, counter, _, head, body):
                for iteration in range(self.value(count)):
                    self.values[counter] = iteration
                    if (target := self._block(body)) is not head:
                        return target
                return None
        return None if target is done else target

    # Python's objects

    def receive(self, guard: Guard, found: Any) -> None:
        """Define the names of a guard that an object has passed."""
        match guard:
            case boundary.IsNumber(dtype, parts=parts):
                number = found.item() if isinstance(found, np.generic) else found
                self.bind(parts, (number.real, number.imag) if dtype.kind == "c" else (number,))
            case boundary.IsArray(array=array):
                self.values[array] = self.array_of(guard, found)
            case boundary.IsHeld(handle):
                self.values[handle] = found
            case boundary.IsBitGenerator(state):
                self.values[state] = found.ctypes.bit_generator.value

    def box(self, box: Box, made: dict[Box, Any]) -> Any:
        if box not in made:
            made[box] = self.new_object(box, made)
        return made[box]

    def new_object(self, box: Box, made: dict[Box, Any]) -> Any:
        match box:
            case boundary.Literal(value):
                return value
            case boundary.Given(index):
                return self.objects[index]
            case boundary.BoxedNumber(parts, dtype, weak):
                number = complex(*self.each(parts)) if dtype.kind == "c" else self.value(parts[0])
                return number if weak else dtype.type(number)
            case boundary.BoxedArray(array, writable):
                return self.box_array(self.values[array], writable)
            case boundary.Items(kind, items):
                return kind([self.box(item, made) for item in items])
            case boundary.Called():
                return self.prepared(box, made)()
            case boundary.OneOf(tag, options):
                chosen = dict(options).get(self.value(tag))
                return UNBOUND if chosen is None else self.box(chosen, made)
        return self.values[box]

    def prepared(self, called: boundary.Called, made: dict[Box, Any]) -> functools.partial[Any]:
        function, *args = (self.box(each, made) for each in (called.function, *called.args))
        count = len(args) - len(called.keywords)
        keywords = dict(zip(called.keywords, args[count:], strict=True))
        return functools.partial(function, *args[:count], **keywords)

    def leave(self, exit: Exit) -> Any:
        """Make an exit's objects, store them, and return its result."""
        made: dict[Box, Any] = {}
        stores = [(place, self.box(box, made)) for place, box in exit.stores]
        result = self.box(exit.result, made)
        for place, value in stores:
            if value is not UNBOUND:
                _store(place, self.objects[place.parent or 0], value)
        return result

    def results_of(self, call: ir.Call) -> Sequence[Any]:
        return results_of(call, self.prepared(call.call, {}))

    def _call(self, call: ir.Call) -> None:
        for guard, found in zip(call.results, self.results_of(call), strict=True):
            self.receive(guard, found)

    def _call_foreign(self, foreign: ir.Foreign) -> None:
        args = [
            self.address_of(self.values[x]) if isinstance(x, Array) else self.value(x)
            for x in foreign.args
        ]
        result = _c_function(foreign)(*args)
        self.values.update(dict.fromkeys(foreign.results, result))


def as_arrays(like: Sequence[Any], numbers: Sequence[Any]) -> list[np.ndarray[Any, Any]]:
    """Each number alone in an array, with the type of a value."""
    return [np.array([x], value.type.dtype) for value, x in zip(like, numbers, strict=True)]


def results_of(call: ir.Call, make: Callable[[], Any]) -> Sequence[Any]:
    """An object for each of a call's guards, which it has passed."""
    try:
        returned = make()
        results = [*returned] if call.is_tuple else [returned] * len(call.results)
    except boundary.REPEATABLE:
        raise CheckFailed from None
    _require(len(results) == len(call.results) and all(map(_passes, call.results, results)))
    return results


def _passes(guard: Guard, found: Any) -> bool:
    match guard:
        case boundary.IsNumber():
            return guard.admits(found)
        case boundary.IsArray(layout, array):
            form = getattr(found, "dtype", None), getattr(found, "ndim", None)
            if form != (array.dtype, len(array.shape)) or found.flags.writeable != layout.writable:
                return False
            if layout.contiguous:
                return bool(found.transpose(layout.order).flags.c_contiguous)
            return not layout.unit or found.shape[-1] == 1 or found.strides[-1] == found.itemsize
    return True


def _require(condition: object) -> None:
    if not condition:
        raise CheckFailed


def _store(place: Place, owner: Any, value: Any) -> None:
    if place.access is Access.CONTENTS:
        owner.cell_contents = value
    elif place.access is Access.ITEM:
        dict.__setitem__(owner, place.key, value)
    else:
        setattr(owner, place.key, value)


@functools.lru_cache(maxsize=256)
def _c_function(foreign: ir.Foreign) -> Callable[..., Any]:
    def c_type(value: Any) -> Any:
        is_array = isinstance(value, Array)
        return ctypes.c_void_p if is_array else np.ctypeslib.as_ctypes_type(value.type.dtype)

    result = c_type(foreign.results[0]) if foreign.results else None
    library = ctypes.CDLL(importlib.import_module(foreign.module).__file__)
    return ctypes.CFUNCTYPE(result, *map(c_type, foreign.args))((foreign.symbol, library))
