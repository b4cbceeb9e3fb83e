"""Running a region's program with its arrays in the lazy graph.

NumPy's arrays are borrowed with no copy, and what was written to them goes back at the exit.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Any

import numpy as np

from abreast.arrays.array import Array as LazyArray
from abreast.arrays.graph import Output, Scalar, holding
from abreast.arrays.memory.layouts import Layout
from abreast.arrays.programs.formulas import Context, Origin, Step
from abreast.arrays.programs.nests import Recorder, lazy_counterpart, reads_nothing, recorder_of
from abreast.arrays.programs.storage import Storage, View
from abreast.arrays.recording import checked_size
from abreast.arrays.running import execution
from abreast.arrays.sites import Site, calling_site
from abreast.arrays.views import reading, strided_access, writing
from abreast.backends.device import HostArray
from abreast.backends.reference import control, formulas
from abreast.errors import public
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import Apply
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import parts_of_complex
from abreast.ir.program.boundary import Array, Box, BoxedArray, BoxedNumber, Exit, Given, IsArray
from abreast.ir.program.lifetimes import Lifetimes
from abreast.ir.program.words import boxes_in, boxes_of
from abreast.mathlib.expansion import expand_library_ops
from abreast.runtime import floating_point, registry
from abreast.runtime.launching import Faulted, Launcher
from abreast.runtime.memory.buffers import Buffer

_FEW = 2**10
"""A new array of so many elements begins on the host, where they can be written one by one."""
_LOOK_PERIOD = 0.02
"""The seconds between a loop's looks at whether its inputs have been replaced."""
_MOST_COPIED = 2**18
"""The most bytes of NumPy's arrays that are copied to keep results lazy."""


class Executor:
    """A region's code for devices. It takes the inputs' objects, and returns the rest to call."""

    def __init__(
        self,
        program: ir.Program,
        is_lazy: bool,
        fastmath: bool = False,
        are_current: Callable[[Sequence[Any]], bool] = lambda _: True,
    ) -> None:
        """Compile a program. If it `is_lazy`, the arrays that it makes leave it as `ab.Array`s.

        A loop leaves once its inputs' objects no longer `are_current`.
        """
        self.program, self.is_lazy, self._fastmath = program, is_lazy, fastmath
        self.are_current, self.lifetimes = are_current, Lifetimes(program)
        statements, parts = [*ir.walk(program.body.statements)], parts_of_complex(program)
        self.written = {array for each in statements for array in ir.written(each)}
        loops = [each for each in statements if isinstance(each, ir.Loop | ir.For)]
        repeated = {each for loop in loops for each in ir.walk(loop.body.statements)}
        counts = _counts_of_nonzero(program)
        self.recorders: dict[ir.Statement, Recorder] = {
            x: recorder_of(x, Context(Origin(x.formula.lines, x in repeated), parts, not is_lazy))
            for x in statements
            if isinstance(x, ir.Nest) and x not in counts
        }

    @public
    def __call__(self, *objects: Any) -> Callable[[], Any]:
        token = floating_point.fastmath.set(self._fastmath)
        try:
            return Run(self, objects).run()
        finally:
            floating_point.fastmath.reset(token)


class Run(control.Interpreter[View]):
    """One run of an executor's program."""

    site: Site | None = None

    def __init__(self, executor: Executor, objects: Sequence[Any]) -> None:
        super().__init__(executor.program, objects, executor.lifetimes, expand_library_ops)
        self._recorders, self._is_lazy = executor.recorders, executor.is_lazy
        self._written = executor.written
        self._are_current, self._next_look = executor.are_current, monotonic() + _LOOK_PERIOD
        self._given: dict[int, View] = {}
        """The inputs that are arrays, by the identities of their objects."""
        self._listed: list[View] = []
        """The arrays that have been put in Python's lists, and so outlast their names."""
        self._stale: weakref.WeakKeyDictionary[Storage, None] = weakref.WeakKeyDictionary()
        """The storages whose memory on the host lacks some writes."""

    def poll(self) -> None:
        """Leave a loop, as on the CPU, once another thread has replaced what it has read."""
        if (now := monotonic()) > self._next_look:
            self._next_look = now + _LOOK_PERIOD
            if not self._are_current(self.objects):
                raise formulas.CheckFailed

    # Arrays

    def array_of(self, guard: IsArray, found: Any) -> View:
        if not (view := self._given.get(id(found))):
            is_numpy = isinstance(found, np.ndarray)
            view = View.of_numpy(found) if is_numpy else View.of_lazy(found)
            if any(found is each for each in self.objects):
                self._given[id(found)], view.object = view, found
        self.bind((*guard.array.shape, *guard.array.strides), (*found.shape, *view.layout.strides))
        return view

    def perform(self, step: Step, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        outputs = step([self.values[array].storage.output for array in inputs], self.site)
        for result, output in zip(results, outputs, strict=True):
            self.values[result] = self._owning(result, output)

    def define(self, array: Array, output: Output) -> None:
        self.values[array] = self._owning(array, output)

    def _owning(self, array: Array, output: Output) -> View:
        return View(Storage(LazyArray(output)), self._layout(array, 0), array.dtype)

    def _layout(self, array: Array, offset: int) -> Layout:
        return Layout(offset, tuple(self.each(array.shape)), tuple(self.each(array.strides)))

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
                self.values[result] = View(view.storage, layout, result.dtype)
            case ir.Allocate(result):
                self._allocate(result)
            case ir.Read(results, array, indices):
                self.bind(results, self._read(self.values[array], self.each(indices)))
            case ir.Write(array, indices, parts):
                number = complex(*self.each(parts)) if parts[1:] else self.value(parts[0])
                self._write(self.values[array], self.each(indices), np.array(number, array.dtype))

    def _allocate(self, array: Array) -> None:
        shape = tuple(self.each(array.shape[axis] for axis in array.order))
        if math.prod(checked_size(shape)) <= _FEW and (not self.site or array in self._written):
            return self.define(array, holding(np.zeros(shape, array.dtype)))
        zero = Scalar.of(array.dtype.type(0), array.dtype)

        def step(_: object, site: Site | None) -> list[Output]:
            return [strided_access.copied(zero, shape, site or calling_site(1))]

        self.perform(step, (), [array])

    def _read(self, view: View, indices: Sequence[int]) -> list[Any]:
        parts = view.storage.owner.itemsize // view.dtype.itemsize
        position, part = divmod(_position(view, indices), parts)
        element = reading.elements(view.part(Layout(position, (), ())))
        return [each.item() for each in formulas.parts_of(element)][part : part + 3 - parts]

    def _write(self, view: View, indices: Sequence[int], element: HostArray) -> None:
        self.note_write(view)
        with writing.begin(target := view.part(Layout(_position(view, indices), (), ()))):
            with registry.on("cpu"):
                if writing.write_few(target, element):
                    return
            number, site = Scalar.of(element[()], view.dtype), calling_site(1)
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

    # The host's memory

    def note_write(self, view: View) -> None:
        view.storage.is_written = True
        if view.storage.memory is not None:
            self._stale[view.storage] = None

    def _write_back(self, storages: Iterable[Storage]) -> None:
        for storage in [each for each in storages if each in self._stale]:
            storage.write_back()
            del self._stale[storage]

    def for_the_host(self, view: View) -> HostArray:
        self._write_back([view.storage])
        view.storage.give_to_host()
        return view.storage.on_host()

    def address_of(self, array: View) -> int:
        return self.for_the_host(array).ctypes.data + array.layout.offset * array.dtype.itemsize

    # Python's objects

    def box_array(self, array: View, writable: bool) -> Any:
        if array.object is None:
            stays = self._is_lazy and array.storage.memory is None
            array.object = array.as_lazy(writable) if stays else array.as_numpy(writable)
        return array.object

    def _views_in(self, boxes: Iterable[Box]) -> dict[Box, View]:
        views = {
            x: self.values[x.array]
            if isinstance(x, BoxedArray)
            else isinstance(x, Given) and self._given.get(id(self.objects[x.input]))
            for x in boxes
        }
        return {box: view for box, view in views.items() if view}

    def results_of(self, call: ir.Call) -> Sequence[Any]:
        views = self._views_in(boxes_in(call.call.args))
        if function := lazy_counterpart(call):
            made: dict[Box, Any] = {box: view.as_lazy() for box, view in views.items()}
            made[call.call.function] = function
            return [*map(_unshared, control.results_of(call, self.prepared(call.call, made)))]
        if reads_nothing(call):
            self._listed += views.values()
        else:
            self._write_back(self._stale)
        results, given = super().results_of(call), [x.storage.memory for x in views.values()]
        arrays = [each for each in results if isinstance(each, np.ndarray)]
        if any(np.may_share_memory(a, b) for a in arrays for b in given if b is not None):
            raise formulas.CheckFailed  # A view, which only Python can tie to its array.
        return results

    def leave(self, exit: Exit) -> Any:
        """Leave the region. All that is due runs before memory changes, in the fewest passes."""
        given = [view.storage for view in self._given.values()]
        made = [self.values[x.array] for x in boxes_of(exit) if isinstance(x, BoxedArray)]
        due = [x.storage for x in (*made, *self._listed) if x] + [x for x in given if x.is_written]
        borrowed = [x for x in given if x.memory is not None] if self._is_lazy else []
        if not self._is_lazy or sum([x.owner.nbytes for x in borrowed]) > _MOST_COPIED:
            execution.run_together([x.output.node for x in due], to_host=not self._is_lazy)
        self._write_back(self._stale)
        for storage in borrowed:
            storage.give_to_host()
        return super().leave(exit)

    def new_object(self, box: Box, made: dict[Box, Any]) -> Any:
        found = super().new_object(box, made)
        if self._is_lazy and isinstance(box, BoxedNumber) and not box.weak:
            return LazyArray(holding(np.array(found)))
        return found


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
