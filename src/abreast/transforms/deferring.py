"""Keep totals and single elements in arrays, so that the host need not wait for a device.

    total = fold(x)                     t = reduce(x)
    y = map(x[i] - total / n)           y = map(x[i] - t[()] / n)

A fold becomes a reduction to arrays with no axes. Then each formula gets its own copy of the reads
and the arithmetic that lead to it. The originals are left for whatever else needs them, such as a
check or a length, and are dead code if nothing does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.builder import Builder as KernelBuilder
from abreast.ir.kernel.nodes import Apply, Value, Var
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array, DType
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier, rewrite_blocks
from abreast.transforms.dead_code import pruned
from abreast.transforms.formulas import uses_host_math


def defer_scalars(program: ir.Program) -> ir.Program:
    return rewrite_blocks(
        program, deferral(program, Aliasing(program), AffineForms(program.body.statements))
    )


def deferral(
    program: ir.Program, aliasing: Aliasing, forms: AffineForms
) -> Callable[[ir.Block], Sequence[ir.Statement]]:
    """What gives new statements to one of a program's blocks, leaving aside those inside it."""
    lengths = {x for y in ir.names_in(program.body) if isinstance(y, Array) for x in y.shape}

    def defer(block: ir.Block) -> Sequence[ir.Statement]:
        out, deferred = Builder(forms), dict[object, ir.Statement]()
        totals = set[object]()  # The arrays that this pass makes, which nothing writes to.
        for statement in block.statements:
            if isinstance(statement, ir.Nest) and not ir.used(statement).isdisjoint(deferred):
                statement = replace(statement, formula=_with_copies(out, statement, deferred))
            is_total = isinstance(statement, ir.Fold) and lengths.isdisjoint(statement.results)
            steps = as_arrays(out, statement) if is_total else [statement]
            totals.update(ir.defined(steps[0]) if is_total else ())
            for each in steps:
                is_arithmetic = isinstance(each, Apply | ir.Evaluate) and not (
                    ir.can_fail(each) or uses_host_math([each])
                )
                if lengths.isdisjoint(ir.defined(each)) and (
                    isinstance(each, ir.Read)
                    or (is_arithmetic and not ir.used(each).isdisjoint(deferred))
                ):
                    deferred |= dict.fromkeys(ir.defined(each), each)
            written = [x for each in ir.walk((statement,)) for x in ir.written(each)]
            reads = [x.array for x in deferred.values() if isinstance(x, ir.Read)]
            if any(aliasing.may_alias(a, b) for a in written for b in {*reads} - totals):
                deferred.clear()
            out.statements += steps
        return out.statements

    return defer


def _with_copies(out: Builder, nest: ir.Nest, deferred: dict[object, ir.Statement]) -> ir.Formula:
    formula = nest.formula
    statements = (*dict.fromkeys(deferred.values()), *formula.statements)
    return Copier(out).formula(pruned(replace(formula, statements=statements)))


def as_arrays(out: Builder, fold: Any) -> list[ir.Statement]:
    """A reduction in a fold's place, and the reads that give the fold's results."""
    monoid, axes = side_by_side(fold.monoids), tuple(range(len(fold.order)))
    arrays = tuple(out.array(dtype, (), ()) for dtype in monoid.dtypes)
    parts = ir.grouped(arrays, fold.results)
    reads = (ir.Read(own, array, ()) for array, own in zip(arrays, parts, strict=True))
    return [ir.Reduce(arrays, fold.formula, monoid, fold.order, axes, is_a_fold=True), *reads]


def side_by_side(monoids: Sequence[ir.Monoid]) -> ir.Monoid:
    """One monoid that gives each of several its own values."""
    out, first, second, results = KernelBuilder(), list[Var](), list[Var](), list[Value]()
    dtypes: list[DType] = []
    for monoid in monoids:
        left, right = ([Var(x.type) for x in monoid.neutral] for _ in range(2))
        results += inline(out, monoid.combine, [*left, *right])
        first, second = first + left, second + right
        dtypes += monoid.dtypes or [x.type.dtype for x in monoid.neutral]
    done = kernel.fresh(results)
    body = kernel.Block(tuple(out.statements), kernel.Jump(done, tuple(results)))
    neutral = tuple(value for monoid in monoids for value in monoid.neutral)
    in_order = any(monoid.in_order for monoid in monoids)
    return ir.Monoid(kernel.Function((*first, *second), body, done), neutral, in_order, (*dtypes,))
