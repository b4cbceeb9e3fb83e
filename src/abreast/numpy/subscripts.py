"""The subscripts of `einsum`, as a label for each axis. What NumPy refuses is unsupported."""

from __future__ import annotations

import operator
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from abreast.numpy.trace import unsupported
from abreast.numpy.values import is_number

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
"""The labels, in the order of their numbers in the form that has lists."""
_BROADCAST = string.digits
"""The labels of the axes that an ellipsis stands for, from the last backwards."""


class Subscripts(NamedTuple):
    """The labels of each operand's axes, and of the result's."""

    operands: list[str]
    result: str


def with_text(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts as text and the operands, from either form of `einsum`'s arguments."""
    if arguments and isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    text = ",".join(map(_text_of, arguments[1::2]))
    if len(arguments) % 2:
        return f"{text}->{_text_of(arguments[-1])}", arguments[:-1:2]
    return text, arguments[::2]


def _text_of(numbers: Any) -> str:
    def letter(number: Any) -> str:
        if number is Ellipsis:
            return "..."
        is_integer = is_number(number) and hasattr(number, "__index__") and type(number) is not bool
        if not (is_integer and 0 <= (index := operator.index(number)) < len(_LETTERS)):
            unsupported("a subscript is not one of NumPy's")
        return _LETTERS[index]

    if not isinstance(numbers, tuple | list):
        unsupported("the subscripts are neither text nor a list")
    return "".join(map(letter, numbers))


def parse(text: str, ranks: Sequence[int]) -> Subscripts:
    """Read the subscripts for operands of some ranks, with the result's if those are implicit."""
    given, arrow, wanted = text.replace(" ", "").partition("->")
    if len(terms := given.split(",")) != len(ranks):
        unsupported("the subscripts are not those of so many operands")
    operands = [*map(_spelled_out, terms, ranks)]
    labels = "".join(operands)
    broadcast = "".join(sorted({*labels} & {*_BROADCAST}, reverse=True))
    if not arrow:
        wanted = "..." + "".join(label for label in _LETTERS if labels.count(label) == 1)
    result = _spelled_out(wanted, len(wanted.replace("...", "")) + len(broadcast))
    if len({*result} & {*labels}) < len(result):
        unsupported("a label of the result is repeated, or is no operand's")
    return Subscripts(operands, result)


def _spelled_out(term: str, rank: int) -> str:
    before, ellipsis, after = term.partition("...")
    spare = rank - len(before + after)
    if not {*before, *after} <= {*_LETTERS} or spare < 0 or (spare and not ellipsis):
        unsupported("the subscripts do not match the axes")
    return before + _BROADCAST[:spare][::-1] + after
