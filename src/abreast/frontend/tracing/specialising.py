"""Tracing a function again, with some of its parameters as constants.

Sizes and numbers are passed at launch, but the shape of an array in a thread's or a block's memory
must be a constant. Whichever parameters it is computed from become part of the key.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from abreast.ir.kernel import nodes as ir
from abreast.span import Span

T = TypeVar("T")

Definitions = Mapping[ir.Value, "ir.Apply | ir.If | ir.Scope | ir.Loop | ir.Value"]
"""What gave each value: an op, a region, or for a loop's parameter its initial value."""


class Specialisation(NamedTuple):
    """What a trace may take as fixed, beyond the types of its parameters."""

    known: int = 0
    """How many of the first parameters have values that can be asked for."""
    constants: tuple[tuple[int, Any], ...] = ()
    """The values that have been asked for, by position."""
    stored: frozenset[Span | None] = frozenset()
    """The expressions whose arrays have memory, however large they are."""


class Retrace(Exception):
    """Abandons a trace, and asks for a further specialisation."""

    def __init__(self, positions: Iterable[int] = (), stored: Iterable[Span | None] = ()) -> None:
        self.positions, self.stored = sorted(positions), frozenset(stored)


def specialised(attempt: Callable[[Specialisation], T | Retrace], values: Sequence[Any]) -> T:
    """The first attempt that asks for nothing more. Each returns its `Retrace`, to be cached."""
    known, constants, stored = given = Specialisation(len(values))
    while isinstance(outcome := attempt(given), Retrace):
        constants += tuple([(i, values[i]) for i in outcome.positions])
        stored |= outcome.stored
        given = Specialisation(known, constants, stored)
    return outcome


def sources_of(
    values: Iterable[ir.Value], definitions: Definitions, with_conditions: bool
) -> set[ir.Value]:
    """All that some values are computed from, with or without what chooses their paths."""
    found, pending = set[ir.Value](), [*values]
    while pending:
        if isinstance(value := pending.pop(), ir.Const) or value in found:
            continue
        found.add(value)
        match definitions.get(value):
            case ir.Apply(args=args):
                pending += args
            case ir.Var() as initial:
                pending.append(initial)
            case ir.If() | ir.Scope() | ir.Loop() as region:
                for part in ir.walk(ir.Block((region,), None)):
                    if isinstance(part, ir.Jump) and part.target is region.done:
                        pending.append(part.values[region.done.params.index(value)])
                    elif isinstance(part, ir.If) and with_conditions:
                        pending.append(part.condition)
    return found
