"""What a program's array statements mean, in plain NumPy. Tests hold the passes to this.

Values are combined one by one in the order of the loops, so a sum of floats has other last bits
than a back end's. Everything else is exact.
"""

from __future__ import annotations

import math
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.backends.device import HostArray
from abreast.backends.reference import formulas
from abreast.backends.reference.control import Interpreter
from abreast.backends.reference.formulas import CheckFailed, Expand, from_parts, parts_of
from abreast.backends.reference.interpreter import UNWRITTEN
from abreast.ir.kernel import nodes as kernel
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array, IsArray
from abreast.ir.program.lifetimes import Lifetimes


def run(program: ir.Program, objects: Sequence[Any], expand: Expand) -> Any:
    """Run a program on what its inputs hold. If a check fails, Python does the rest."""
    return NumPyInterpreter(program, objects, Lifetimes(program), expand).run()()


class NumPyInterpreter(Interpreter[HostArray]):
    def array_of(self, guard: IsArray, found: Any) -> HostArray:
        self.bind(guard.array.shape, found.shape)
        self.bind(guard.array.strides, [stride // found.itemsize for stride in found.strides])
        array: HostArray = found
        return array

    def box_array(self, array: HostArray, writable: bool) -> HostArray:
        if array.flags.writeable and not writable:
            (array := array.view()).flags.writeable = False
        return array

    def address_of(self, array: HostArray) -> int:
        return array.ctypes.data

    def array_statement(self, statement: ir.Statement) -> None:
        values = self.values
        match statement:
            case ir.Read(results, array, indices):
                element = np.asarray(values[array][*self.each(indices)])
                self.bind(results, [part.item() for part in parts_of(element)])
            case ir.Write(array, indices, parts):
                element = from_parts([*map(np.array, self.each(parts))], array.dtype)
                values[array][*self.each(indices)] = element
            case ir.Allocate(result, zeroed):
                self._allocate(result, 0 if zeroed else UNWRITTEN)
            case ir.Alias(result, source, None):
                values[result] = values[source]
            case ir.Alias(result, source, offset):
                values[result] = self._view(result, values[source], self.value(offset))
            case _:
                assert isinstance(statement, ir.Nest), f"{statement} has been lowered"
                self._nest(statement)

    def _allocate(self, array: Array, byte: int = UNWRITTEN) -> HostArray:
        shape = self.each(array.shape)
        try:
            memory = np.empty([shape[axis] for axis in array.order], array.dtype)
        except (MemoryError, ValueError):
            raise CheckFailed from None
        memory.reshape(-1).view(np.uint8)[:] = byte
        self.values[array] = made = memory.transpose(np.argsort(array.order))
        return made

    def _view(self, array: Array, source: HostArray, offset: int) -> HostArray:
        interface = {
            "version": 3,
            "typestr": array.dtype.str,
            "data": (source.ctypes.data + offset, not source.flags.writeable),
            "shape": tuple(self.each(array.shape)),
            "strides": tuple(stride * array.dtype.itemsize for stride in self.each(array.strides)),
        }
        return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=source))

    def _define(self, arrays: Sequence[Array], parts: Sequence[HostArray]) -> None:
        for array, own in zip(arrays, ir.grouped(arrays, parts), strict=True):
            self._allocate(array)[...] = from_parts(own, array.dtype)

    def _nest(self, nest: ir.Nest) -> None:
        try:
            parts = formulas.evaluate(nest.formula, self.values, self.expand)
        except MemoryError:
            raise CheckFailed from None
        match nest:
            case ir.Map(results):
                self._define(results, parts)
            case ir.Assign(array):
                self._scatter(self.values[array], parts, None)
            case ir.Scatter(array, _, combine):
                self._scatter(self.values[array], parts, combine)
            case ir.Fold(results, _, monoids, order):
                rest, totals = iter(parts), list[HostArray]()
                for monoid in monoids:
                    own = [next(rest) for _ in monoid.neutral]
                    totals += self._reduced(own, monoid, order, order)
                self.bind(results, [total.item() for total in totals])
            case ir.Reduce(results, _, monoid, order, axes):
                self._define(results, self._reduced(parts, monoid, order, axes))
            case ir.Scan(result, _, combine, axis):
                self._define([result], self._scanned(parts, combine, axis))
            case ir.Nonzero(result):
                self._define([result], [np.argwhere(parts[0])])

    def _combined(
        self, combine: kernel.Function, first: Sequence[HostArray], second: Sequence[HostArray]
    ) -> list[HostArray]:
        args = [part.reshape(-1) for part in (*first, *second)]
        results = formulas.call(combine, args, first[0].size, self.expand)
        return [result.reshape(first[0].shape) for result in results]

    def _scatter(
        self, target: HostArray, values: Sequence[HostArray], combine: kernel.Function | None
    ) -> None:
        indices = [index.reshape(-1) for index in values[: target.ndim]]
        elements = from_parts(values[target.ndim :], target.dtype).reshape(-1)
        for position, element in enumerate(elements):
            at: Any = (*(index[position] for index in indices), ...)
            new = np.asarray(element)
            if combine:
                parts = self._combined(combine, parts_of(target[at]), parts_of(new))
                new = from_parts(parts, target.dtype)
            target[at] = new

    def _reduced(
        self,
        parts: Sequence[HostArray],
        monoid: ir.Monoid,
        order: Sequence[int],
        axes: Sequence[int],
    ) -> list[HostArray]:
        shape, reduced = parts[0].shape, [axis for axis in order if axis in axes]
        kept = [length for axis, length in enumerate(shape) if axis not in axes]
        count = math.prod(shape[axis] for axis in axes)
        terms = [np.moveaxis(x, reduced, range(len(axes))).reshape(count, *kept) for x in parts]
        totals = [np.full(kept, start.value, start.type.dtype) for start in monoid.neutral]
        for position in range(count):
            totals = self._combined(monoid.combine, totals, [x[position, ...] for x in terms])
        return totals

    def _scanned(
        self, parts: Sequence[HostArray], combine: kernel.Function, axis: int
    ) -> list[HostArray]:
        lines = [np.moveaxis(part, axis, 0).copy() for part in parts]
        for position in range(1, len(lines[0])):
            before, own = ([x[at, ...] for x in lines] for at in (position - 1, position))
            for view, total in zip(own, self._combined(combine, before, own), strict=True):
                view[...] = total
        return [np.moveaxis(line, 0, axis) for line in lines]
