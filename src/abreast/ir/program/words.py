"""The order in which numbers and arrays pass between a region's code and its tables, as words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from abreast.ir.kernel.nodes import Value
from abreast.ir.program import boundary
from abreast.ir.program.boundary import Array, Box, Exit, Guard, Handle


class Address(NamedTuple):
    """The address of an array's first element."""

    array: Array


Word = Value | Handle | Address


def _of_array(array: Array) -> tuple[Word, ...]:
    return array, Address(array), *array.shape, *array.strides


def words_of(part: Guard | Box) -> tuple[Word, ...]:
    """The words of a guard or a box, without those of the boxes in it."""
    match part:
        case (
            boundary.IsNumber(parts=parts) | boundary.IsPacked(parts) | boundary.BoxedNumber(parts)
        ):
            return parts
        case boundary.IsArray(array=array) | boundary.IsMemory(array) | boundary.BoxedArray(array):
            return _of_array(array)
        case boundary.IsHeld(handle):
            return (handle,)
        case boundary.IsBitGenerator(value) | boundary.OneOf(value):
            return (value,)
    return (part,) if isinstance(part, boundary.Object) else ()


def boxes_in(boxes: Iterable[Box]) -> Iterator[Box]:
    for box in boxes:
        yield box
        match box:
            case boundary.Items(_, items):
                yield from boxes_in(items)
            case boundary.Called(function, args):
                yield from boxes_in((function, *args))
            case boundary.OneOf(_, options):
                yield from boxes_in(option for _, option in options)


def boxes_of(exit: Exit) -> list[Box]:
    return [*boxes_in([*(box for _, box in exit.stores), exit.result])]


class Words:
    """Where the words of some guards or boxes are."""

    def __init__(self, parts: Iterable[Guard | Box]) -> None:
        self.first: dict[Guard | Box, int] = {}
        self.words: list[Word] = []
        for part in parts:
            if part not in self.first:
                self.first[part] = len(self.words)
                self.words += words_of(part)
