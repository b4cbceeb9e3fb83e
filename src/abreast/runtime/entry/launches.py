"""Programs of launches, which the native entry interprets, so that they need no code of their own.

A pattern's driver or a kernel's launch is a straight line: arithmetic on lengths, new arrays, and
kernels that are compiled already. What comes before its second checkpoint joins the guards, and so
picks the version. A later check has seen an element, and if it fails the entry returns False.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast import config
from abreast.backends.device import slots
from abreast.errors import UnsupportedError
from abreast.ir import ops
from abreast.ir.kernel.nodes import MAX_DETAILS, Apply, Const, Value
from abreast.ir.program import boundary
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.verifier import verify
from abreast.ir.program.words import Address, Words, boxes_in, words_of
from abreast.runtime.entry.abi import MAX_WORDS, Op
from abreast.runtime.entry.entry import Tables
from abreast.runtime.entry.guards import shape_test
from abreast.runtime.entry.tables import Table

_OPS = {
    ops.ADD: Op.ADD,
    ops.SUBTRACT: Op.SUBTRACT,
    ops.MULTIPLY: Op.MULTIPLY,
    ops.FLOOR_DIVIDE: Op.FLOOR_DIVIDE,
    ops.AND: Op.AND,
    ops.LESS: Op.LESS,
    ops.EQUAL: Op.EQUAL,
}


Apart = Sequence[tuple[int, bool]]
"""The inputs whose memory must not overlap where one is written, each with whether it is."""


def assemble(program: ir.Program, objects: Sequence[Any], apart: Apart) -> Tables:
    """A program's instructions, for the objects that its inputs hold."""
    if config.VERIFY.get():
        verify(program)
    return _Assembler(program, objects, apart).tables


class _Assembler:
    """Gives each of a program's values a word, and each of its objects a register."""

    def __init__(self, program: ir.Program, objects: Sequence[Any], apart: Apart) -> None:
        self._table = guards = Table()
        self._words: dict[object, int] = {}
        self._registers: dict[Array, int] = {}
        self._free = 0
        for index, each in enumerate(program.inputs):
            guards.find(each.place, objects)
            self._test(each.guards, index, objects[index])
        for index, is_written in apart:
            guards.add(Op.NOTE_SPAN, index, 0, is_written)
        if apart:
            guards.add(Op.ARE_APART, 0, 0, True)
        for statement in program.body.statements[1:]:
            self._statement(statement)
        self.tables = Tables(guards.finished(), Table().finished(), [self._table])

    def _reserve(self, count: int) -> int:
        self._free += count
        if self._free >= MAX_WORDS:
            raise UnsupportedError("it has too many launches")
        return self._free - count

    def _test(self, tests: Sequence[boundary.Guard], register: int, found: Any) -> None:
        for guard in tests:
            first = self._reserve(len(words := words_of(guard)) + 1)
            self._words.update(zip(words, itertools.count(first)))
            for word in range(first, first + len(words) * isinstance(guard, boundary.IsNumber)):
                self._table.add(Op.SET, word)  # A narrow number fills only a part of its word.
            if isinstance(guard, boundary.IsArray):
                self._table.add(Op.IS_INSTANCE, register, 0, self._table.constant(np.ndarray))
                test = shape_test(guard.array.dtype, guard.layout, exactly=False)
                self._table.add(Op.AS_ARRAY, register, first, *test)
            else:
                self._table.test(guard, register, first, found, exactly=True)
            if isinstance(guard, boundary.IsMemory):
                self._registers[guard.array] = register

    def _word(self, value: Value | Array, place: int | None = None) -> int:
        """Where a number or an array's address is, after it is put in a place if one is given."""
        if isinstance(value, Const):
            (bits,) = struct.unpack("q", slots([value]).pack(value.value))  # type: ignore[list-item]
            self._table.add(Op.SET, place := self._reserve(1) if place is None else place, bits)
            return place
        word = self._words[Address(value) if isinstance(value, Array) else value]
        if place is not None:
            self._table.add(Op.MOVE, place, word)
        return word

    def _compute(self, result: Value, op: Op, *args: Value | Array, size: int = 0) -> None:
        a, b = map(self._word, args)
        self._words[result] = self._reserve(1)
        self._table.add(op, self._words[result], a, b, size)

    def _statement(self, statement: ir.Statement) -> None:
        table = self._table
        match statement:
            case Apply(result, ops.CAST, [word]):
                self._words[result] = self._word(word)
            case ir.Alias(result, source):
                self._words[Address(result)] = self._word(source)
            case Apply(result, op, args):
                self._compute(result, _OPS[op], *args)
            case ir.Check(condition):
                table.add(Op.REQUIRE, self._word(condition))
            case ir.Read([result], array, [position]):
                self._compute(result, Op.LOAD, array, position, size=array.dtype.itemsize)
            case ir.Call(called, results):
                self._test(results, self._object(called), None)
            case ir.Dispatch(launcher, blocks, args, is_brief, on_fault):
                first = self._reserve(max(1 + len(args), 1 + MAX_DETAILS))
                for place, value in enumerate((blocks, *args), first):
                    self._word(value, place)
                handler = self._object(boundary.Literal(on_fault))
                table.constant(launcher)
                table.add(Op.DISPATCH, handler, first, launcher.program.entry, is_brief)
            case ir.Checkpoint():
                self._table = Table(table.registers)
            case ir.Return(exit):
                table.finished(result=self._object(exit.result))

    def _object(self, box: boundary.Box) -> int:
        """The register that will have a box's object."""
        words = Words(())
        for each in boxes_in([box]):
            words.first[each] = 0
            if isinstance(each, boundary.BoxedNumber):
                words.first[each] = self._word(each.parts[0])
            elif isinstance(each, boundary.BoxedArray):
                self._table.boxed[each] = self._registers[each.array]
        return self._table.box(box, words)
