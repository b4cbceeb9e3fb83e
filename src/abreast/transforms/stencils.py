"""Fuse a stencil into the one that reads it at several shifts, by computing its elements again.

This follows `fuse_maps`, so each map is by now a whole stage, and fusing it saves a pass over
memory. What would be repeated is counted on a trial copy, in which the shifts share what they can.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import rewrite_blocks
from abreast.transforms.formulas import Accesses, cost_of, moving_axes
from abreast.transforms.fusion import count_users, inlined, overwrites

_MOST_REPEATED = 40
"""The additions and loads, in vectors, that take as long as a trip to memory and back."""


def fuse_stencils(program: ir.Program) -> ir.Program:
    aliasing, forms = Aliasing(program), AffineForms(program.body.statements)
    users = count_users(program)

    def fuse(block: ir.Block) -> Iterable[ir.Statement]:
        statements = [*block.statements]
        for position, made in reversed([*enumerate(statements)]):
            if isinstance(made, ir.Map) and len(made.results) == 1:
                is_local = users[made.results[0]] == len(_readers(block.statements, made))
                if is_local and (
                    fused := _fused(made, statements[position + 1 :], aliasing, forms)
                ):
                    statements[position:] = fused
        return statements

    return rewrite_blocks(program, fuse)


def _readers(statements: Sequence[ir.Statement], made: ir.Map) -> list[int]:
    """The positions of the array statements that read a map's result, and do not write to it."""
    nests = ((k, each) for k, each in enumerate(statements) if isinstance(each, ir.Nest))
    return [
        position
        for position, nest in nests
        if made.results[0] in {x.array for x in ir.reads(nest.formula)}.difference(ir.written(nest))
    ]


def _fused(
    made: ir.Map, following: list[ir.Statement], aliasing: Aliasing, forms: AffineForms
) -> list[ir.Statement] | None:
    """The statements that follow a map, if just one reads it and had better compute it."""
    if len(readers := _readers(following, made)) != 1:
        return None
    before, (reader, *after) = following[: readers[0]], following[readers[0] :]
    if not isinstance(reader, ir.Map | ir.Assign) or overwrites(aliasing, before, made.formula):
        return None
    if not _reads_at_shifts(reader.formula, made.results[0], forms):
        return None
    formula = inlined(out := Builder(forms), reader.formula, {made.results[0]: made.formula})
    if _weight(formula) - _weight(reader.formula) - _weight(made.formula) > _MOST_REPEATED:
        return None
    return [*before, *out.statements, replace(reader, formula=formula), *after]


def _reads_at_shifts(formula: ir.Formula, array: Array, forms: AffineForms) -> bool:
    """Whether each of a formula's reads of an array is at its own position, plus an offset."""
    accesses, own = Accesses(formula, forms), moving_axes(formula.shape)

    def steps(read: ir.Read) -> list[list[int] | None]:
        places = (accesses.affine(read.indices[axis]) for axis in moving_axes(array.shape))
        return [x and [x.factor(formula.indices[axis]) for axis in own] for x in places]

    identity = [[int(a == b) for b in own] for a in own]
    reads = (read for read in ir.reads(formula) if read.array is array)
    return all(read in formula.statements and steps(read) == identity for read in reads)


def _weight(formula: ir.Formula) -> int:
    return cost_of(formula.statements) + len(ir.reads(formula))
