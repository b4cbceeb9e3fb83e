"""Go through a mask's own positions, so that the list of those it selects need not be made.

`x[m].sum()` and `x[m] = f(x[m])` are traced as gathers and scatters at the rows of a `Nonzero`.
Where a row's number is used for nothing but to read that row, the statement can instead visit every
position of the mask, and do nothing where it is false.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from abreast.ir.kernel.nodes import Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier, rewrite_blocks
from abreast.transforms.dead_code import pruned
from abreast.transforms.formulas import split_values, writes_each_once
from abreast.transforms.fusion import overwrites

_Masked = ir.Fold | ir.Reduce | ir.Scatter


def fuse_masks(program: ir.Program) -> ir.Program:
    aliasing, forms = Aliasing(program), AffineForms(program.body.statements)

    def fuse(block: ir.Block) -> Iterable[ir.Statement]:
        out, selections = Builder(forms), dict[Array, tuple[int, ir.Nonzero]]()
        for position, statement in enumerate(block.statements):
            if isinstance(statement, ir.Nonzero):
                selections[statement.result] = position, statement
            elif isinstance(nest := statement, _Masked):
                read = [x.array for x in ir.reads(nest.formula) if x.array in selections]
                for since, selection in map(selections.__getitem__, read[:1]):
                    between = block.statements[since:position]
                    if not overwrites(aliasing, between, selection.formula):
                        statement = _through_mask(out, nest, selection) or nest
            out.statements.append(statement)
        return out.statements

    return rewrite_blocks(program, fuse)


def _axis_of_rows(formula: ir.Formula, rows: Array) -> int | None:
    """The axis that counts the selected positions, if its index is only used to look them up."""
    lookups = [read for read in ir.reads(formula) if read.array is rows]
    index = lookups[0].indices[0]
    if index not in formula.indices or index in formula.values:
        return None
    assert isinstance(index, Var)
    is_plain = all(x.indices[0] is index and isinstance(x.indices[1], Const) for x in lookups)
    others = (each for each in ir.walk(formula.statements) if each not in lookups)
    arms = (arm for each in ir.walk(formula.statements) for arm in ir.blocks(each))
    passed = [x for arm in arms for x in ir.names_in(arm.exit)]
    axis = formula.indices.index(index)
    is_only_use = index not in passed and not any(index in ir.used(each) for each in others)
    return axis if is_plain and is_only_use and formula.shape[axis] is rows.shape[0] else None


def _through_mask(out: Builder, nest: _Masked, selection: ir.Nonzero) -> ir.Nest | None:
    formula, mask, rows = nest.formula, selection.formula, selection.result
    if (axis := _axis_of_rows(formula, rows)) is None:
        return None
    if (isinstance(nest, ir.Reduce) and axis not in nest.axes) or getattr(nest, "combine", None):
        return None
    monoids = nest.monoids if isinstance(nest, ir.Fold) else []
    monoids = [nest.monoid] if isinstance(nest, ir.Reduce) else monoids
    if any(monoid.in_order for monoid in monoids):
        return None  # To multiply by a complex 1 changes an infinity.
    last = axis + len(mask.shape)

    def element(at: Sequence[Value]) -> Sequence[Value]:
        def position(array: Array, indices: Sequence[Value]) -> Sequence[Value] | None:
            if array is rows and isinstance(column := indices[1], Const):
                return [at[axis + column.value]]
            return None

        def selected(part: ir.Formula) -> Sequence[Value]:
            return Copier(out, position).values(pruned(part), [*at[: axis + 1], *at[last:]])

        (holds,) = Copier(out).values(mask, at[axis:last])
        if not isinstance(nest, ir.Scatter):
            neutral = [value for monoid in monoids for value in monoid.neutral]
            return out.choose(holds, lambda: selected(formula), lambda: neutral)
        places, parts = (replace(formula, values=values) for values in split_values(nest))
        place = selected(places)
        return *place, *out.choose(
            holds, lambda: selected(parts), lambda: out.read(nest.array, place)
        )

    def widened(axes: Sequence[int]) -> tuple[int, ...]:
        groups = (
            range(axis, last) if k == axis else [k + (k > axis) * (last - axis - 1)] for k in axes
        )
        return tuple(k for group in groups for k in group)

    mark, shape = out.mark(), (*formula.shape[:axis], *mask.shape, *formula.shape[axis + 1 :])
    made = out.formula(shape, element, formula.lines | mask.lines)
    if isinstance(nest, ir.Fold):
        return replace(nest, formula=made, order=widened(nest.order))
    if isinstance(nest, ir.Reduce):
        return replace(nest, formula=made, order=widened(nest.order), axes=widened(nest.axes))
    assign = ir.Assign(nest.array, made)
    if writes_each_once(assign, out.forms):
        return assign
    out.take(mark)
    return None
