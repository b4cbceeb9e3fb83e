"""The statements by which a lowered region asks where to run, and meets a device or lazy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, cast

from abreast.ir.kernel.nodes import FALSE, TRUE, Const, Value, Var
from abreast.ir.program import boundary
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import (
    DECLINED,
    ELSEWHERE,
    Array,
    Box,
    BoxedArray,
    BoxedNumber,
    Called,
    Exit,
    Given,
    IsArray,
    Literal,
    Object,
    Recipient,
)
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import rewrite_blocks
from abreast.ir.types import BOOL, F64, I64
from abreast.numpy import accelerated
from abreast.regions.devices import opening
from abreast.regions.tracing.printing import print_at_once
from abreast.runtime.placement import regions
from abreast.runtime.placement.regions import Costs, Placer
from abreast.transforms.devices.costs import costs_of
from abreast.transforms.devices.sides import Sides
from abreast.transforms.devices.typical import Typical


def _lazily() -> Any:
    """The lazy graph is imported only by those who use it."""
    from abreast.regions.devices import lazy  # noqa: PLC0415

    return lazy


def _number(value: Value) -> BoxedNumber:
    return BoxedNumber((value,), value.type.dtype, weak=True)


def _integer(value: Var) -> boundary.IsNumber:
    return boundary.IsNumber(value.type.dtype, weak=True, small=False, parts=(value,))


class Entering:
    """The pass that gives a lowered program its way in, and changes its ways out to suit."""

    def __init__(
        self, sides: Sides, lazy: Collection[int], is_on_a_device: bool, asks: bool
    ) -> None:
        """The inputs that are `lazy` have guards that only define names.

        A version for the CPU that `asks` leaves at once if a device would be quicker.
        """
        self._sides, self._lazy = (
            sides,
            {x: i for x, i in sides.aliasing.inputs.items() if i in lazy},
        )
        self._is_on_a_device, self._asks = is_on_a_device, asks
        self._arrays = {index: array for array, index in sides.aliasing.inputs.items()}
        self._written = sides.aliasing.written_inputs()
        self._session = Object()
        self._launches: list[ir.Enqueue] = []
        self._calls_libraries = False
        self.remarks: set[str] = set()
        """What its runs will have to tell `explain`."""

    def __call__(self, program: ir.Program) -> ir.Program:
        out = Builder()
        out.emit(ir.Checkpoint(DECLINED))
        if self._asks:
            self._ask(out)
        if self._is_on_a_device or self._lazy:
            program = rewrite_blocks(program, lambda block: map(self._statement, block.statements))
            self._open(out, program)
        if self._lazy and not self._is_on_a_device:
            out.statements += (
                ir.Transfer(x, ir.Claim(i in self._written)) for x, i in self._lazy.items()
            )
        inputs = (
            replace(each, guards=tuple(x for x in each.guards if not isinstance(x, IsArray)))
            if index in self._lazy.values()
            else each
            for index, each in enumerate(program.inputs)
        )
        body = ir.Block((*out.statements, *program.body.statements), program.body.exit)
        return replace(program, inputs=tuple(inputs), body=body)

    def _ask(self, out: Builder) -> None:
        typical, lazy = (
            Typical(out, self._sides.program.body.statements),
            tuple(map(Given, self._lazy.values())),
        )
        if shapes := [n for array in self._lazy for n in array.shape]:
            lengths = [Var(I64) for _ in shapes]
            out.emit(
                ir.Call(
                    Called(Literal(_lazily().lengths_of), lazy),
                    tuple(map(_integer, lengths)),
                    is_tuple=True,
                )
            )
            typical.known |= {
                old: new for old, new in zip(shapes, lengths, strict=True) if isinstance(old, Var)
            }
        typical.known |= {
            n: None for array in self._lazy for n in array.strides if isinstance(n, Var)
        }
        costs = Costs(*cast(Any, values := costs_of(out, self._sides, typical)))
        kernels = sum(
            isinstance(x, ir.Nest | ir.For) for x in ir.walk(self._sides.program.body.statements)
        )
        args: list[Box] = [Literal(Placer(kernels)), *[boundary.Items(tuple, lazy)] * bool(lazy)]
        function = _lazily().is_elsewhere if self._lazy else opening.is_elsewhere

        def ask() -> Sequence[Value]:
            called = Called(Literal(function), (*args, *map(_number, values)))
            out.emit(ir.Call(called, (_integer(answer := Var(BOOL)),)))
            return [answer]

        least = Const(float(regions.LEAST_ON_A_CORE), F64)
        is_long = out.any(
            out.less(least, cast(Value, x))
            for x in (costs.on_a_core, costs.products, costs.traffic)
        )
        (is_elsewhere,) = out.choose(TRUE if self._lazy else is_long, ask, lambda: [FALSE])
        leaves = ir.Block((ir.Return(Exit((), Literal(ELSEWHERE))),), None)
        out.emit(ir.If(is_elsewhere, leaves, ir.Block((), ir.Jump(stays := ir.Label())), stays))

    def _open(self, out: Builder, program: ir.Program) -> None:
        most = len({x for x in ir.names_in((program.inputs, program.body)) if isinstance(x, Array)})
        kind = (
            _lazily().LazySession if self._lazy or self._calls_libraries else opening.TimedSession
        )
        opener = opening.Opener(kind, self._launches if self._is_on_a_device else None, most)
        written = (Given(index) for index in self._written if index not in self._lazy.values())
        results = (
            boundary.IsHeld(self._session),
            boundary.IsHeld(handlers := Object()),
            _integer(address := Var(I64)),
        )
        out.emit(ir.Call(Called(Literal(opener), tuple(written)), results, is_tuple=True))
        out.emit(ir.Attach(address, handlers))
        if self._lazy:
            flags = Literal(tuple(index in self._written for index in self._lazy.values()))
            called = Called(
                Literal(_lazily().LazySession.stand_ins),
                (self._session, flags, *map(Given, self._lazy.values())),
            )
            out.emit(ir.Call(called, tuple(map(boundary.IsMemory, self._lazy)), is_tuple=True))

    def _statement(self, statement: ir.Statement) -> ir.Statement:
        match statement:
            case ir.Enqueue():
                self._launches.append(statement := replace(statement, number=len(self._launches)))
            case ir.Checkpoint(exit) | ir.Return(exit) if self._lazy:
                box = _boxing(self._as_lazy)
                stores = tuple((place, box(each)) for place, each in exit.stores)
                statement = type(statement)(Exit(stores, box(exit.result), exit.resumes))
            case ir.Call():
                statement = replace(statement, call=self._call(statement))
        return statement

    def _call(self, call: ir.Call) -> Called:
        function, args = call.call.function, call.call.args
        if self._is_on_a_device and accelerated.kind_of(call):
            self._calls_libraries = True
            layouts = Literal(
                tuple(x.layout if isinstance(x, IsArray) else None for x in call.results)
            )
            lent = map(_boxing(functools.partial(self._for, Recipient.LIBRARY)), args)
            return Called(
                Literal(_lazily().LazySession.call),
                (self._session, Literal(self.remarks), function, layouts, *lent),
                call.call.keywords,
            )
        if accelerated.function_of(call) in (list, len, list.append, print_at_once):
            return (
                replace(call.call, args=tuple(map(_boxing(self._as_lazy), args)))
                if self._lazy
                else call.call
            )
        args = tuple(map(_boxing(functools.partial(self._for, Recipient.CALL)), args))
        if any(isinstance(x, IsArray) for x in call.results) and not call.has_effects:
            function, args = Literal(opening.on_the_host), (function, *args)
        return Called(function, args, call.call.keywords)

    def _for(self, recipient: Recipient, box: Box) -> Box:
        """An argument of a call, by way of its mirror if it is an array."""
        if isinstance(box, Given) and (array := self._arrays.get(box.input)):
            return BoxedArray(array, writable=box.input in self._written, recipient=recipient)
        return replace(box, recipient=recipient) if isinstance(box, BoxedArray) else box

    @staticmethod
    def _as_lazy(box: Box) -> Box:
        if isinstance(box, BoxedNumber) and not box.weak:
            return Called(Literal(_lazily().as_scalar), (box,))
        return replace(box, recipient=Recipient.LAZY) if isinstance(box, BoxedArray) else box


def _boxing(change: Callable[[Box], Box]) -> Callable[[Box], Box]:
    """What changes the leaves of boxes. One that occurs twice stays one."""

    @functools.cache
    def changed(box: Box) -> Box:
        match box:
            case boundary.Items(kind, items):
                return boundary.Items(kind, tuple(map(changed, items)))
            case Called(function, args, keywords):
                return Called(changed(function), tuple(map(changed, args)), keywords)
            case boundary.OneOf(tag, options):
                return boundary.OneOf(tag, tuple((key, changed(x)) for key, x in options))
        return change(box)

    return changed
