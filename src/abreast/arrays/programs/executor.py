"""Interpreting a NumPy function's program, with its array statements recorded in the lazy graph."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.array import Array as LazyArray
from abreast.arrays.array import adopting
from abreast.arrays.graph import (
    Call,
    Elementwise,
    IndexCheck,
    Output,
    Scalar,
    holding,
    on_host,
)
from abreast.arrays.memory.layouts import Layout, contiguous
from abreast.arrays.programs.formulas import Step, View
from abreast.arrays.programs.nests import Recorder, function_of, lazy_counterpart, recorder_of
from abreast.arrays.recording import checked_size
from abreast.arrays.running import backlog, execution
from abreast.arrays.sites import Site, calling_site
from abreast.arrays.views import reading, strided_access, writing
from abreast.backends.device import HostArray
from abreast.backends.reference import control, formulas
from abreast.backends.reference.formulas import CheckFailed
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import FunctionTracer, NumberSpec
from abreast.frontend.tracing.tracing import trace_call
from abreast.frontend.tracing.values import INT64, DType
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import Apply
from abreast.ir.program import boundary
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import parts_of_complex
from abreast.ir.program.boundary import (
    Array,
    Box,
    BoxedArray,
    Exit,
    IsArray,
)
from abreast.ir.program.lifetimes import Lifetimes
from abreast.ir.program.words import boxes_in
from abreast.mathlib.expansion import expand_library_ops
from abreast.numpy.indexing import in_range
from abreast.runtime import registry
from abreast.runtime.launching import Faulted, Launcher
from abreast.runtime.memory.buffers import Buffer

_FEW = 2**10
"""A new array of so many elements begins on the host, where they can be written one by one."""
_NEEDS_THE_HOST = ir.Read | ir.Write | ir.Assign | ir.Scatter | ir.Fold | ir.Nonzero | ir.Call


class Placed(NamedTuple):
    """An array that a program returns, as a view of one of a run's slots."""

    slot: int
    layout: Layout
    read_only: bool


class Executor:
    """A program, with each of its array statements compiled."""

    def __init__(self, program: ir.Program) -> None:
        self.program, self.lifetimes = program, Lifetimes(program)
        statements, parts = [*ir.walk(program.body.statements)], parts_of_complex(program)
        self.written = {array for each in statements for array in ir.written(each)}
        counts = _counts_of_nonzero(program)
        self.recorders: dict[ir.Statement, Recorder] = {
            x: recorder_of(x, parts)
            for x in statements
            if isinstance(x, ir.Nest) and x not in counts
        }


class Run(control.Interpreter[View]):
    """One run of a program. It keeps its steps, and finds out whether they are all that it did."""

    def __init__(self, executor: Executor, objects: Sequence[Any], site: Site) -> None:
        super().__init__(executor.program, objects, executor.lifetimes, expand_library_ops)
        self._recorders, self._written = executor.recorders, executor.written
        self.site, self.is_repeatable = site, True
        self.slots: list[LazyArray] = []
        """The owners of its arrays. An argument that is given twice has two."""
        self.steps: list[tuple[Step, list[int]]] = []

    def _viewing(self, owner: LazyArray, layout: Layout, dtype: DType) -> View:
        self.slots.append(owner)
        return View(owner, len(self.slots) - 1, layout, dtype)

    def array_of(self, guard: IsArray, found: Any) -> View:
        lazy = adopting(found.copy("K")) if isinstance(found, np.ndarray) else found
        self.bind((*guard.array.shape, *guard.array.strides), (*lazy.shape, *lazy._extent.strides))
        return self._viewing(lazy._owner, lazy._extent, lazy.dtype)

    def perform(self, step: Step, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        self.steps.append((step, [self.values[array].slot for array in inputs]))
        outputs = step([self.values[array].owner._output for array in inputs], self.site)
        for array, output in zip(results, outputs, strict=True):
            self.values[array] = self._viewing(
                LazyArray(output), self._layout(array, 0), array.dtype
            )

    def define(self, array: Array, output: Output) -> None:
        self.values[array] = self._viewing(LazyArray(output), self._layout(array, 0), array.dtype)
        self.is_repeatable = False

    def _layout(self, array: Array, offset: int) -> Layout:
        return Layout(offset, tuple(self.each(array.shape)), tuple(self.each(array.strides)))

    def statement(self, statement: ir.Statement) -> ir.Label | None:
        if isinstance(statement, ir.Call) and function_of(statement) is in_range:
            self._check(*statement.call.args, *statement.results)
            return None
        if isinstance(statement, _NEEDS_THE_HOST):
            self.is_repeatable = False
        return super().statement(statement)

    def _check(self, indices: Any, length: Box, guard: Any) -> None:
        """Record a call of `in_range`."""
        view, result = self.values[indices.array], guard.array
        _, shape, strides = contiguous(view.layout.shape)
        self.bind((*result.shape, *result.strides), (*shape, *strides))
        step = checking(view.dtype, view.layout, self.box(length, {}))
        self.perform(step, [indices.array], [result])

    def array_statement(self, statement: ir.Statement) -> None:
        if recorder := self._recorders.get(statement):
            return recorder.record(self)
        match statement:
            case ir.Alias(result, source, None):
                self.values[result] = self.values[source]
            case ir.Alias(result, source, offset):
                view = self.values[source]
                start = view.layout.offset * source.dtype.itemsize + self.value(offset)
                layout = self._layout(result, start // result.dtype.itemsize)
                self.values[result] = view._replace(layout=layout, dtype=result.dtype)
            case ir.Allocate(result):
                self._allocate(result)
            case ir.Read(results, array, indices):
                self.bind(results, self._read(self.values[array], self.each(indices)))
            case ir.Write(array, indices, parts):
                number = complex(*self.each(parts)) if parts[1:] else self.value(parts[0])
                self._write(self.values[array], self.each(indices), np.array(number, array.dtype))

    def _allocate(self, array: Array) -> None:
        shape = tuple(self.each(array.shape[axis] for axis in array.order))
        if math.prod(checked_size(shape)) <= _FEW and array in self._written:
            return self.define(array, holding(np.zeros(shape, array.dtype)))
        zero = Scalar.of(array.dtype.type(0), array.dtype)

        def step(_: object, site: Site) -> list[Output]:
            return [strided_access.copied(zero, shape, site)]

        self.perform(step, (), [array])

    def _read(self, view: View, indices: Sequence[int]) -> list[Any]:
        parts = view.owner.itemsize // view.dtype.itemsize
        position, part = divmod(_position(view, indices), parts)
        element = reading.elements(view.part(Layout(position, (), ())))
        return [each.item() for each in formulas.parts_of(element)][part : part + 3 - parts]

    def _write(self, view: View, indices: Sequence[int], element: HostArray) -> None:
        with writing.begin(target := view.part(Layout(_position(view, indices), (), ()))):
            with registry.on("cpu"):
                if writing.write_few(target, element):
                    return
            number, site = Scalar.of(element[()], view.dtype), self.site
            writing.write(target, strided_access.copied(number, (), site), site)

    def evaluate(self, function: kernel.Function, args: Sequence[Any]) -> list[Any]:
        """Evaluate a function of scalars: on the CPU, if it would take too long to interpret."""
        if not (launcher := _compiled_if_long(function)):
            return super().evaluate(function, args)
        results = [np.empty(1, param.type.dtype) for param in function.done.params]
        memory = [*control.as_arrays(function.params, args), *results]
        try:
            launcher.launch(1, [*map(Buffer.holding, memory)])
        except Faulted:
            raise formulas.CheckFailed from None
        return [result.item() for result in results]

    def box_array(self, array: View, writable: bool) -> Any:
        owner = array.owner
        return (
            owner
            if writable and owner.shape and array.layout == contiguous(owner.shape)
            else array.part(array.layout, writable)
        )

    def results_of(self, call: ir.Call) -> Sequence[Any]:
        if function := lazy_counterpart(call):
            prepared = self.prepared(call.call, {call.call.function: function})
            return [*map(_unshared, control.results_of(call, prepared))]
        arrays = (x for x in boxes_in(call.call.args) if isinstance(x, BoxedArray))
        made: dict[Box, Any] = {box: reading.elements(self.box(box, {})) for box in arrays}
        return control.results_of(call, self.prepared(call.call, made))

    def leave(self, exit: Exit) -> Any:
        boxes = exit.result.items if isinstance(exit.result, boundary.Items) else None
        return boxes and [*map(self._returned, boxes)]

    def _returned(self, box: Box) -> Any:
        if not isinstance(box, boundary.BoxedArray):
            return self.box(box, {})
        view = self.values[box.array]
        return Placed(view.slot, view.layout, not box.writable)


def checking(dtype: DType, layout: Layout, length: int) -> Step:
    """The step for a call of `in_range`, on the elements of its input that a layout picks."""

    def step(inputs: Sequence[Output], site: Site) -> Sequence[Output]:
        if (memory := on_host(inputs[0])) is not None:
            try:
                in_range(layout.of(memory), length)
            except IndexError:
                raise CheckFailed from None
            if not execution.read(inputs[0]).volatile:  # Or they may yet be changed.
                return [strided_access.strided_read(inputs[0], layout, site)]
        execution.raise_dropped_errors()  # Or a loop could heap them up.
        given = strided_access.strided_read(inputs[0], layout, site), Scalar(INT64, (length,))
        node = backlog.record(layout.shape, (dtype,), Elementwise(_check_of(dtype), given), site)
        return [Output(IndexCheck.adopt(node))]

    return step


@functools.cache
def _check_of(dtype: DType) -> Call:
    operands = NumberSpec(dtype), NumberSpec(INT64, weak=True)
    return Call(trace_call(Reflector().spec(_checked), operands, (), FunctionTracer))


def _checked(index: Any, length: int) -> Any:
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for an axis with size {length}")
    return index


def _counts_of_nonzero(program: ir.Program) -> set[ir.Statement]:
    """The folds that only count for a `Nonzero` straight after them. A filter needs no count."""
    inner = (block for each in ir.walk(program.body.statements) for block in ir.blocks(each))
    return {
        first
        for block in (program.body, *inner)
        for first, second in itertools.pairwise(block.statements)
        if isinstance(second, ir.Nonzero) and ir.defined(first) == second.result.shape[:1]
    }


def _position(view: View, indices: Sequence[int]) -> int:
    return sum(map(int.__mul__, indices, view.layout.strides), view.layout.offset)


def _unshared(result: Any) -> Any:
    """A result with elements of its own, since a function may return those that it was given."""
    if not (isinstance(result, LazyArray) and result._owner._output.node.shared):
        return result
    site = calling_site(1)
    return LazyArray(
        strided_access.copied(strided_access.value_of(result, site), result.shape, site)
    )


@functools.lru_cache(maxsize=1024)
def _compiled_if_long(function: kernel.Function) -> Launcher | None:
    if all(each.op.meaning for each in kernel.walk(function.body) if isinstance(each, Apply)):
        return None
    return Launcher(formulas.mapping(function), registry.find("cpu"))
