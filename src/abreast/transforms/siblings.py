"""Make one pass of neighbouring maps of one shape, and of neighbouring totals.

A map that reads its neighbour at its own position takes the value on the way. So what several
results share, as a call's price and a put's do, is computed once and need not be stored.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from abreast.ir import ops
from abreast.ir.kernel.nodes import TRUE, Apply, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier, rewrite_blocks
from abreast.transforms.deferring import side_by_side
from abreast.transforms.formulas import moving_axes, own_position

_Sibling = ir.Map | ir.Fold | ir.Reduce

_MAX_VALUES = 12
_MAX_SIZE = 2000


def fuse_siblings(program: ir.Program, kinds: Any = ir.Map | ir.Fold) -> ir.Program:
    forms = AffineForms(program.body.statements)
    applied = (x for x in ir.walk(program.body.statements) if isinstance(x, Apply))
    equalities: dict[Value, Sequence[Value]] = {
        x.result: x.args for x in applied if x.op is ops.EQUAL
    }

    def fuse(block: ir.Block) -> Iterable[ir.Statement]:
        out, equal = Builder(forms), dict[Value, Value]()
        waiting: _Sibling | None = None

        def canonical(value: Value) -> Value:
            return canonical(equal[value]) if value in equal else value

        for statement in block.statements:
            checked = statement.condition if isinstance(statement, ir.Check) else TRUE
            sides = equalities.get(checked, ())
            if len(classes := {*map(canonical, sides)}) == 2:
                equal[classes.pop()] = classes.pop()
            if waiting and isinstance(statement, kinds):
                shapes = [[*map(canonical, x.formula.shape)] for x in (waiting, statement)]
                if shapes[0] == shapes[1] and (both := _merged(out, waiting, statement)):
                    waiting = both
                    continue
            is_passed = isinstance(statement, Apply | ir.Check | ir.Evaluate | ir.Index | ir.Read)
            if waiting and not (is_passed and ir.used(statement).isdisjoint(waiting.results)):
                out.statements.append(waiting)
                waiting = None
            if isinstance(statement, kinds):
                waiting = statement
            else:
                out.statements.append(statement)
        return [*out.statements, *filter(None, [waiting])]

    return rewrite_blocks(program, fuse)


def _loop_order(nest: _Sibling) -> list[int]:
    order = nest.results[0].order if isinstance(nest, ir.Map) else nest.order
    return [axis for axis in order if axis in moving_axes(nest.formula.shape)]


def _merged(out: Builder, first: _Sibling, second: _Sibling) -> _Sibling | None:
    one, other = first.formula, second.formula
    fits = (
        len(one.values + other.values) <= _MAX_VALUES
        and len(one.statements + other.statements) <= _MAX_SIZE
    )
    if type(first) is not type(second) or _loop_order(first) != _loop_order(second) or not fits:
        return None
    taken = [read for read in ir.reads(other) if read.array in first.results]
    shared = {x.array for x in ir.reads(one)} & {x.array for x in ir.reads(other)}
    if any(read.indices != own_position(other) for read in taken) or not (taken or shared):
        return None

    def element(at: Sequence[Value]) -> Sequence[Value]:
        values = Copier(out).values(one, at)
        arrays = first.results if isinstance(first, ir.Map) else ()
        made = dict(zip(arrays, ir.grouped(arrays, values), strict=True))
        return *values, *Copier(out, lambda array, _: made.get(array)).values(other, at)

    def formula() -> ir.Formula:
        return out.formula(one.shape, element, one.lines | other.lines)

    match first, second:
        case ir.Map(), ir.Map():
            return ir.Map(first.results + second.results, formula())
        case ir.Fold(), ir.Fold():
            if _can_share_a_pass(first, second, monoids := first.monoids + second.monoids):
                return ir.Fold(first.results + second.results, formula(), monoids, first.order)
        case ir.Reduce(ours, _, a, order, axes), ir.Reduce(theirs, _, b):
            if axes == second.axes and _can_share_a_pass(first, second, (a, b)):
                return ir.Reduce(ours + theirs, formula(), side_by_side((a, b)), order, axes)
    return None


def _can_share_a_pass(first: _Sibling, second: _Sibling, monoids: Sequence[ir.Monoid]) -> bool:
    return ir.used(second).isdisjoint(first.results) and not any(x.in_order for x in monoids)
