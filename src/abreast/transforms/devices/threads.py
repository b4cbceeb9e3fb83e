"""One iteration of a parallel loop as a thread runs it: with no array statements and no pointers.

A small array that passes through a label, as the state of an ODE does, is passed by value.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, cast

from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.analyses.trips import bounds_of
from abreast.ir.kernel.nodes import ZERO, Apply, Buffer, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing, jumps_in
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer, part_types
from abreast.transforms.dead_code import pruned
from abreast.transforms.devices import serial
from abreast.transforms.devices.grids import GridWriter
from abreast.transforms.formulas import own_position, split_values, writes_each_once
from abreast.transforms.parallel.bounds import Bounds
from abreast.transforms.parallel.distribution import Unsaved

_MOST_LOCAL_BYTES = 256
"""The size of a private array that is a thread's own memory, which may be its registers."""


def carried_by_value(body: ir.Block, aliasing: Aliasing) -> list[Array] | None:
    """The arrays that pass through a body's labels, or None unless copies would do for them all.

    They would if each is small, and is never written once it has been passed.
    """
    params = [*dict.fromkeys(x for label, _ in jumps_in(body) for x in label.params)]
    arrays = [x for x in params if not isinstance(x, Var)]
    if not all(isinstance(x, Array) and is_local(x) and _is_dense(x) for x in arrays):
        return None
    carried = cast(list[Array], arrays)
    passed = set[Array]().union(*map(aliasing.origins, carried))

    def is_safe(block: ir.Block, outer: Collection[Array] = ()) -> bool:
        fresh = {*outer}
        for each in block.statements:
            if any(x not in fresh and passed & aliasing.origins(x) for x in ir.written(each)):
                return False
            if any({*label.params} & {*carried} for label, _ in jumps_in(ir.Block((each,), None))):
                fresh.clear()
            if not all(is_safe(inner, fresh) for inner in ir.blocks(each)):
                return False
            fresh.update(
                x
                for x in ir.defined(each)
                if isinstance(x, Array) and not isinstance(each, ir.Control | ir.Alias)
            )
        return True

    return carried if is_safe(body) else None


def overlaps_itself(out: Builder, nest: ir.Assign | ir.Scatter, aliasing: Aliasing) -> bool:
    """Whether a nest may read an element after it has written it."""
    place = nest.array, [*map(out.forms, split_values(nest)[0])]
    is_once = isinstance(nest, ir.Assign) or writes_each_once(nest, out.forms)
    return any(
        not (is_once and (read.array, [*map(out.forms, read.indices)]) == place)
        for read in ir.reads(nest.formula)
        if aliasing.may_alias(read.array, nest.array)
    )


def is_local(array: Array) -> bool:
    lengths = [n.value for n in array.shape if isinstance(n, Const)]
    return (
        all(isinstance(n, Const) for n in (*array.shape, *array.strides))
        and 0 < math.prod(lengths) * array.dtype.itemsize <= _MOST_LOCAL_BYTES
    )


def _is_dense(array: Array) -> bool:
    return array.strides == Builder().array(array.dtype, array.shape, array.order).strides


def local_buffer(array: Array) -> Buffer:
    parts = part_types(array.dtype)
    return Buffer(
        parts[0],
        space="local",
        length=math.prod(cast(Any, n).value for n in array.shape) * len(parts),
    )


class OneThread(Unsaved):
    """Copies an iteration for one thread: nests become loops, and some loops a single iteration."""

    def __init__(
        self, out: Builder, bounds: Bounds, aliasing: Aliasing, counters: dict[ir.For, Var]
    ) -> None:
        super().__init__(out)
        self._bounds, self._aliasing, self._counters = bounds, aliasing, counters

    def statement(self, statement: ir.Statement) -> None:
        out = self.out
        if isinstance(statement, ir.For) and (counter := self._counters.get(statement)):
            self.bind([statement.counter], [counter])
            is_due = out.less(counter, self.renamed(statement.count))
            out.when(is_due, lambda: self.statements(statement.body.statements))
        elif isinstance(statement, ir.Loop | ir.For):
            initial = self._passed(statement.head, statement.initial)
            super().statement(replace(statement, initial=initial))
        elif isinstance(statement, serial.Serial):
            self._nest(statement)
        elif isinstance(statement, ir.Allocate) and statement.zeroed:
            zeros = [Const.of(0, part) for part in part_types(statement.result.dtype)]
            self._nest(
                ir.Map(
                    (statement.result,), Builder().formula(statement.result.shape, lambda _: zeros)
                )
            )
        elif not isinstance(statement, ir.Poll):
            super().statement(statement)
        if isinstance(statement, Apply | ir.Index):  # The host must know a private array's shape.
            known = self._bounds.before(statement.result)
            self.names |= {statement.result: known} if known not in (None, statement.result) else {}

    def label(self, label: ir.Label) -> ir.Label:
        scalars = ir.Label(tuple(x for x in label.params if isinstance(x, Var)))
        self.names[label] = copy = super().label(scalars)
        return copy

    def block(self, block: ir.Block) -> ir.Block:
        def write() -> ir.Jump | None:
            self.statements(block.statements)
            if not (exit := block.exit):
                return None
            return self.renamed(ir.Jump(exit.target, self._passed(exit.target, exit.values)))

        return self.out.block(write)

    def _passed(self, label: ir.Label, values: Sequence[Any]) -> tuple[Any, ...]:
        """Copy arrays to those that a label's parameters are bound to, and return the scalars."""
        pairs, writes = [*zip(label.params, values, strict=True)], []
        for param, source in pairs:
            if isinstance(param, Array) and source is not None:
                ranges = (map(integer, range(cast(Const, n).value)) for n in param.shape)
                writes += [
                    ir.Write(
                        self.renamed(param), at, tuple(self.out.read(self.renamed(source), at))
                    )
                    for at in itertools.product(*ranges)
                ]
        self.out.statements += writes
        return tuple(value for param, value in pairs if isinstance(param, Var))

    def _nest(self, nest: serial.Serial) -> None:
        out = self.out
        overlaps = isinstance(nest, ir.Assign) and overlaps_itself(out, nest, self._aliasing)
        super().statement(nest)
        copy = cast(serial.Serial, out.statements.pop())
        if overlaps and isinstance(copy, ir.Assign):
            formula, (place, parts) = copy.formula, split_values(copy)
            spare = out.array(copy.array.dtype, formula.shape, range(len(formula.shape)))
            serial.as_loops(out, ir.Map((spare,), replace(formula, values=parts)))
            read = ir.Read(tuple(Var(x.type) for x in parts), spare, own_position(formula))
            where = pruned(replace(formula, values=place))
            copy = replace(
                copy,
                formula=replace(
                    where, statements=(*where.statements, read), values=(*place, *read.results)
                ),
            )
        if totals := serial.as_loops(out, copy):
            self.bind(ir.defined(nest), totals)


class ThreadWriter(GridWriter):
    def __init__(self, is_checked: bool) -> None:
        super().__init__()
        self._is_checked = is_checked

    def check(self, condition: Value, fault: kernel.Fault, details: Sequence[Value] = ()) -> None:
        if self._is_checked:
            super().check(condition, fault, details)

    def region(self, region: kernel.If | kernel.Scope | kernel.Loop) -> tuple[Value, ...]:
        if isinstance(region, kernel.Loop) and self._is_checked and not any(bounds_of(region)):
            region = replace(region, is_open=True)
        return super().region(region)

    def statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Alias):
            buffer, first = self.place(statement.source)
            (offset,) = self._renamed([statement.offset or ZERO])
            shift = integer(buffer.element.size.bit_length() - 1)
            self.places[statement.result] = (
                buffer,
                self.add(first, self.apply(ops.SHIFT_RIGHT, offset, shift)),
            )
        elif not isinstance(statement, ir.Allocate):
            super().statement(statement)
