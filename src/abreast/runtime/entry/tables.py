"""A region's guards, exits and calls, as instructions for `machine`."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from abreast.errors import UnsupportedError
from abreast.ir.program import boundary
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Access, Box, Exit, Guard, Input, Place
from abreast.ir.program.words import Words, boxes_in, boxes_of
from abreast.runtime.entry import guards, machine
from abreast.runtime.entry.abi import MAX_REGISTERS, MAX_WORDS, NumPy, Op

_GETTERS = {
    Access.NAMESPACE: "PyModule_GetDict",
    Access.CODE: "PyFunction_GetCode",
    Access.GLOBALS: "PyFunction_GetGlobals",
    Access.CLOSURE: "PyFunction_GetClosure",
    Access.DEFAULTS: "PyFunction_GetDefaults",
    Access.KEYWORD_DEFAULTS: "PyFunction_GetKwDefaults",
    Access.FUNCTION: "PyMethod_Function",
    Access.SELF: "PyMethod_Self",
}
_STORES = {
    Access.CONTENTS: Op.SET_CONTENTS,
    Access.ATTRIBUTE: Op.SET_ATTRIBUTE,
    Access.ITEM: Op.SET_ITEM,
}
_NEW = {"b": Op.NEW_BOOL, "i": Op.NEW_INT, "f": Op.NEW_FLOAT, "c": Op.NEW_COMPLEX}
_CAPSULE_NAME = ctypes.create_string_buffer(b"BitGenerator")


class Table:
    """Its first word is the number of registers that it uses. It keeps its constants alive."""

    def __init__(self, registers: int = 0) -> None:
        self.registers = registers
        self._words, self._kept = [0], list[object]()
        self.boxed: dict[Box, int] = {}

    def finished(self, resumes: bool = False, result: int = 0) -> Table:
        self._words += [Op.END, resumes, result]
        self._words[0] = self.registers
        self._memory = (ctypes.c_int64 * len(self._words))(*self._words)
        self.address = ctypes.addressof(self._memory)
        return self

    def add(self, op: Op, register: int, a: int = 0, b: int = 0, c: int = 0) -> None:
        self._words += [op, register, a, b, c]

    def new(self, op: Op, a: int = 0, b: int = 0, c: int = 0) -> int:
        """Put an object in the next register, and return that."""
        self.add(op, self.registers, a, b, c)
        self.registers += 1
        if self.registers > MAX_REGISTERS:
            raise UnsupportedError("it has too many variables", remedy="Split the function.")
        return self.registers - 1

    def constant(self, kept: object) -> int:
        self._kept.append(kept := sys.intern(kept) if type(kept) is str else kept)
        return id(kept)

    def find(self, place: Place, objects: Sequence[Any]) -> int:
        access, parent, key = place.access, place.parent or 0, place.key
        if access in _GETTERS:
            getter = ctypes.cast(ctypes.pythonapi[_GETTERS[access]], ctypes.c_void_p)
            return self.new(Op.GET, parent, getter.value or 0)
        if access is Access.BUILTINS:
            return self.new(Op.CONSTANT, 0, self.constant(objects[self.registers]))
        if access is Access.INDEX:
            return self.new(Op.INDEX, parent, 2 * key + isinstance(objects[parent], list))
        return self.new(
            Op[access.name], parent, key if access is Access.ARGUMENT else self.constant(key)
        )

    def test(self, guard: Guard, register: int, word: int, found: Any, exactly: bool) -> None:
        def is_instance(kind: type) -> None:
            self.add(Op.IS_INSTANCE, register, 0, self.constant(kind))

        match guard:
            case boundary.IsMissing():
                self.add(Op.IS, register)
            case boundary.IsSame():
                self.add(Op.IS, register, 0, self.constant(found))
            case boundary.IsInstance():
                is_instance(type(found))
            case boundary.IsUnsuitable():
                is_instance(type(found))
                self.add(Op.IS_UNSUITABLE, register)
            case boundary.IsEqual(value):
                self.add(Op.IS_EQUAL, register, 0, self.constant(value))
            case boundary.HasLength(length):
                self.add(Op.HAS_LENGTH, register, 0, length)
            case boundary.IsInput(other, same):
                self.add(Op.IS_REGISTER, register, other, same)
            case boundary.IsMemory():
                is_instance(np.ndarray)
                self.add(Op.AS_ARRAY, register, word)
            case boundary.IsPacked(parts):
                self.add(Op.UNPACK, register, word, len(parts))
            case boundary.IsHeld():
                self.add(Op.ADOPT, register, word)
            case boundary.IsNumber(dtype, weak, small, parts):
                is_instance(guard.kind)
                if weak and dtype.kind in "bi":
                    self.add(Op.AS_INT if dtype.kind == "i" else Op.AS_BOOL, register, word, small)
                elif parts[0].type.size == 8:
                    self.add(Op.AS_WORDS, register, word, len(parts))
                else:
                    self.add(Op.AS_BYTES, register, word, dtype.itemsize, parts[0].type.size)
            case boundary.IsArray(layout, array):
                is_instance(type(found) if exactly else np.ndarray)
                self.add(
                    Op.AS_ARRAY, register, word, *guards.shape_test(array.dtype, layout, exactly)
                )
                if not exactly:
                    self.add(Op.ADOPT, register, word)

    def box(self, box: Box, words: Words) -> int:
        """The register that will have its object."""
        if box not in self.boxed:
            self.boxed[box] = self._box(box, words, words.first[box])
        return self.boxed[box]

    def _box(self, box: Box, words: Words, word: int) -> int:
        match box:
            case boundary.Literal(value):
                return self.new(Op.CONSTANT, 0, self.constant(value))
            case boundary.Given(index):
                return index
            case boundary.BoxedNumber(_, dtype, True):
                return self.new(_NEW[dtype.kind], word)
            case boundary.BoxedNumber(_, dtype):
                return self.new(
                    Op.NEW_SCALAR, word, self.constant(np.dtype(dtype.type)), dtype == np.complex64
                )
            case boundary.BoxedArray(array, writable, recipient):
                return self.new(
                    Op.NEW_ARRAY,
                    word,
                    self.constant(np.dtype(array.dtype.type)),
                    len(array.shape) | NumPy.WRITABLE * writable | recipient << machine.RECIPIENT,
                )
            case boundary.Items(kind, items):
                made = self._tuple([self.box(item, words) for item in items])
                return self.new(Op.NEW_LIST, made) if kind is list else made
            case boundary.Called(function, args, keywords):
                callee, given = self.box(function, words), [self.box(arg, words) for arg in args]
                return self.new(
                    Op.CALL, callee, self._tuple(given), self.constant(keywords) if keywords else 0
                )
            case boundary.OneOf(_, options):
                chosen, self.registers = self.registers, self.registers + 1
                for tag, option in options:
                    self.add(Op.SKIP_UNLESS, 0, word, tag)
                    start, outside = len(self._words), dict(self.boxed)
                    self.add(Op.COPY, chosen, self.box(option, words))
                    self._words[start - 1], self.boxed = (len(self._words) - start) // 5, outside
                return chosen
        return self.new(Op.HELD, word)

    def _tuple(self, registers: Sequence[int]) -> int:
        made = self.new(Op.NEW_TUPLE, 0, len(registers))
        for position, register in enumerate(registers):
            self.add(Op.SET_INDEX, register, made, position)
        return made


def _words(parts: Any) -> Words:
    if len((words := Words(parts)).words) >= MAX_WORDS:
        raise UnsupportedError("it has too many variables", remedy="Split the function.")
    return words


def of_inputs(
    inputs: Sequence[Input], objects: Sequence[Any], written: Collection[int], apart: bool
) -> Table:
    """Input `i` goes to register `i`. Locks are taken last, when all tests have passed."""
    table, words = Table(), _words(guard for each in inputs for guard in each.guards)
    tests = [(i, guard) for i, each in enumerate(inputs) for guard in each.guards]
    for index, each in enumerate(inputs):
        table.find(each.place, objects)
        for guard in each.guards:
            table.test(guard, index, words.first[guard], objects[index], exactly=True)
    arrays = [index for index, guard in tests if isinstance(guard, boundary.IsArray)]
    if written and len(arrays) > 1:
        for index in arrays:
            table.add(Op.NOTE_SPAN, index, 0, index in written)
        table.add(Op.ARE_APART, 0, 0, apart)
    for index, guard in tests:
        if isinstance(guard, boundary.IsBitGenerator):
            capsule = table.new(Op.ATTRIBUTE, index, table.constant("capsule"))
            table.add(Op.AS_POINTER, capsule, words.first[guard], ctypes.addressof(_CAPSULE_NAME))
            table.add(Op.LOCK, table.new(Op.ATTRIBUTE, index, table.constant("lock")))
    return table.finished()


def of_watches(inputs: Sequence[Input], objects: Sequence[Any], registers: int) -> Table:
    """Tests that the inputs are still in their places, and that no list has changed its length."""
    table = Table(registers)
    for index in guards.watched(inputs, objects):
        table.add(Op.IS_REGISTER, table.find(inputs[index].place, objects), index, True)
    for index, length in guards.lengths(inputs):
        table.add(Op.HAS_LENGTH, index, 0, length)
    return table.finished()


def of_exit(exit: Exit, registers: int) -> Table:
    """Every object is made before any is stored, so that running out of memory loses nothing."""
    table, words = Table(registers), _words(boxes_of(exit))
    # What is made only on some paths comes last, so that it can share the others' objects.
    boxes = [*(box for _, box in exit.stores), exit.result]
    for box in sorted(boxes, key=lambda box: isinstance(box, boundary.OneOf)):
        table.box(box, words)
    result = table.box(exit.result, words)
    for place, box in exit.stores:
        value = table.box(box, words)
        table.add(_STORES[place.access], value, place.parent or 0, table.constant(place.key))
    return table.finished(exit.resumes, result)


def of_call(call: ir.Call, registers: int) -> Table:
    table, words = Table(registers), _words(call.results)
    given = _words(boxes_in([call.call]))
    match call.call:
        case boundary.Called(boundary.Literal(list.append), (owner, added)):
            table.add(Op.APPEND, table.box(added, given), table.box(owner, given))
            return table.finished()
    result = table.box(call.call, given)
    if call.is_tuple:
        result = table.new(Op.NEW_LIST, result)
        table.add(Op.HAS_LENGTH, result, 0, len(call.results))
    for position, guard in enumerate(call.results):
        item = table.new(Op.INDEX, result, 2 * position + 1) if call.is_tuple else result
        table.test(guard, item, words.first[guard], None, exactly=False)
    return table.finished()
