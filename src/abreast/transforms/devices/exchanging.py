"""A stencil that updates a large array in place, in one pass over it.

It cannot write where its neighbours are still being read. So it fills a spare with the whole new
array, and the two then exchange their blocks on the device, where a copy would be a second pass.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from abreast.ir.kernel.nodes import Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier, with_blocks
from abreast.ir.types import I64
from abreast.transforms.devices import nests
from abreast.transforms.formulas import Accesses, mask_of, split_values

LEAST_ELEMENTS = 2**17


def is_a_stencil(out: Builder, assign: ir.Assign, aliasing: Aliasing) -> bool:
    """Whether it writes a box of a whole array, and reads that array a few elements away."""
    formula, array, (place, _) = assign.formula, assign.array, split_values(assign)
    forms = [*map(Accesses(formula, out.forms).affine, place)]
    steps = [[form.factor(index) for index in formula.indices] for form in forms if form]
    is_a_box = steps == [[int(j == k) for j in range(len(place))] for k in range(len(place))]
    reads = [x for x in ir.reads(formula) if aliasing.may_alias(x.array, array)]
    if not (is_a_box and array.contiguous and all(x.array is array for x in reads)) or mask_of(
        assign
    ):
        return False
    gaps = [
        out.forms(a).minus(out.forms(b))
        for x in reads
        for a, b in zip(place, x.indices, strict=True)
    ]
    return any(gap.constant for gap in gaps) and not any(gap.terms for gap in gaps)


def by_exchange(out: Builder, assign: ir.Assign, otherwise: Callable[[], None]) -> None:
    """Emit a stencil: by exchange if its box is most of a large array, and else the other way."""
    formula, array, (place, _) = assign.formula, assign.array, split_values(assign)
    starts = [out.sum_of(out.forms(index).without(*formula.indices)) for index in place]
    size, box = out.multiply(*array.shape), out.multiply(*formula.shape)

    def element(at: Sequence[Value]) -> Sequence[Value]:
        within = [*map(out.subtract, at, starts)]
        tests = (
            x
            for i, n in zip(within, formula.shape, strict=True)
            for x in (out.at_most(0, i), out.less(i, n))
        )
        return out.choose(
            out.all(tests),
            lambda: Copier(out).values(formula, within)[len(at) :],
            lambda: out.read(array, at),
        )

    def exchange() -> Sequence[Value]:
        spare = out.array(array.dtype, array.shape, array.order)
        nests.lower_map(out, ir.Map((spare,), out.formula(array.shape, element, formula.lines)))
        out.emit(ir.Exchange(has_worked := Var(I64), array, spare))
        back = out.formula(array.shape, lambda at: (*at, *out.read(spare, at)))
        out.when(out.equal(has_worked, 0), lambda: nests.lower_assign(out, ir.Assign(array, back)))
        return ()

    def copy() -> Sequence[Value]:
        otherwise()
        return ()

    out.choose(
        out.all([out.at_most(LEAST_ELEMENTS, size), out.less(size, out.add(box, box))]),
        exchange,
        copy,
    )


def without_exchanges(statement: ir.Statement) -> ir.Statement:
    """The same statement, in which each stencil always goes the other way."""
    if isinstance(statement, ir.If) and any(
        isinstance(x, ir.Exchange) for x in statement.then.statements
    ):
        return ir.Scope(statement.otherwise, statement.done)
    return with_blocks(
        statement,
        lambda block: replace(block, statements=tuple(map(without_exchanges, block.statements))),
    )
