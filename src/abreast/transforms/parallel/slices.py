"""Program slices of scalar statements: what some values come from, and what comes from them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from abreast.ir.kernel.nodes import Apply
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import jumps_in

SCALAR = Apply | ir.Evaluate | ir.Check | ir.Index | ir.Read | ir.Write | ir.Checkpoint | ir.Poll
"""The statements that neither branch, nor make arrays, nor call Python."""

Statements = tuple[ir.Statement, ...]


def backward_slice(
    statements: Sequence[ir.Statement], wanted: Iterable[object]
) -> list[ir.Statement]:
    """Those of some statements that compute the wanted values, in their order."""
    needed, found = {*wanted}, []
    for each in reversed(statements):
        if not needed.isdisjoint(ir.defined(each)):
            found.append(each)
            needed |= ir.used(each)
    return found[::-1]


def varying_with(sources: Iterable[object], statements: Statements) -> set[object]:
    """The values that are computed from some others. Those that only a branch picks are missed."""
    varying, inside = {*sources}, ir.walk(statements)
    steps = [(ir.used(x), ir.defined(x)) for x in inside if not isinstance(x, ir.Control | ir.Nest)]
    for label, values in jumps_in(ir.Block(statements, None)):
        steps += [({*ir.names_in(x)}, (y,)) for x, y in zip(values, label.params, strict=True)]
    while more := {x for used, made in steps if used & varying for x in made} - varying:
        varying |= more
    return varying
