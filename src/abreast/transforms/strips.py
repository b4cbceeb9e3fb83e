"""Update an array from its own neighbours a strip at a time, so that no copy leaves the cache.

Each strip is computed into a spare, and written back only after the next has read what it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from abreast import config
from abreast.ir import ops
from abreast.ir.kernel.nodes import Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.rewriter import Copier
from abreast.transforms.dead_code import pruned
from abreast.transforms.formulas import Accesses, moving_axes, split_values

BYTES_FOR_A_CORE = 2**20
"""The size of one core's share of a strip. Less would not repay waking the core."""


def _outermost(assign: ir.Assign, forms: AffineForms) -> tuple[list[int], int | None]:
    """The formula's axes in the order of memory, and the first along which it moves."""
    order = Accesses(assign.formula, forms).order(assign.array, split_values(assign)[0])
    return [*order], next((k for k in order if k in moving_axes(assign.formula.shape)), None)


def lag_of(assign: ir.Assign, reads: Sequence[ir.Read], forms: AffineForms) -> int | None:
    """How many rows back some reads go, if all are at fixed distances from what is written."""
    (place, _), (_, axis) = split_values(assign), _outermost(assign, forms)
    if axis is None or any(read.array is not assign.array for read in reads):
        return None
    gaps = [
        [forms(a).minus(forms(b)) for a, b in zip(place, x.indices, strict=True)] for x in reads
    ]
    steps = [forms(index).factor(assign.formula.indices[axis]) for index in place]
    if any(gap.terms for each in gaps for gap in each) or [*filter(None, steps)] != [1]:
        return None
    return max(each[steps.index(1)].constant for each in gaps)


def in_strips(out: Builder, assign: ir.Assign, lag: int) -> None:
    formula, (order, axis) = assign.formula, _outermost(assign, out.forms)
    assert axis is not None
    place, parts = (pruned(replace(formula, values=values)) for values in split_values(assign))

    def along(values: Sequence[Value], value: Value) -> list[Value]:
        return [value if k == axis else each for k, each in enumerate(values)]

    extent, dtype = formula.shape[axis], assign.array.dtype
    row = out.maximum(out.multiply(*along(formula.shape, integer(dtype.itemsize))), 1)
    size = integer(BYTES_FOR_A_CORE * config.THREADS.get())
    height = out.maximum(out.apply(ops.QUOTIENT, size, row), max(lag, 1))
    count = out.divide_up(extent, height)
    shape = [out.minimum(count, 2), *along(formula.shape, out.minimum(height, extent))]
    out.emit(ir.Allocate(spare := out.array(dtype, shape, [0, *(k + 1 for k in order)])))

    def compute(in_spare: list[Value], at: list[Value]) -> Sequence[Value]:
        return *in_spare, *Copier(out).values(parts, at)

    def write_back(in_spare: list[Value], at: list[Value]) -> Sequence[Value]:
        return *Copier(out).values(place, at), *out.read(spare, in_spare)

    def strip(
        number: Value, array: Array, element: Callable[..., Sequence[Value]]
    ) -> Sequence[Value]:
        start, half = out.multiply(number, height), out.apply(ops.AND, number, integer(1))
        rows = out.minimum(out.subtract(extent, start), height)
        made = out.formula(
            along(formula.shape, rows),
            lambda at: element([half, *at], along(at, out.add(at[axis], start))),
        )
        out.emit(ir.Assign(array, replace(made, lines=formula.lines) if array is spare else made))
        return ()

    def iteration(number: Value) -> Sequence[Value]:
        out.choose(out.less(number, count), lambda: strip(number, spare, compute), tuple)
        return out.choose(
            out.less(0, number),
            lambda: strip(out.subtract(number, 1), assign.array, write_back),
            tuple,
        )

    out.repeat(out.add(count, 1), (), iteration)
