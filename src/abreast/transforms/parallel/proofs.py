"""The indices of a parallel loop that are checked once, before it, by their bounds.

If that test fails the twin runs the whole loop. So it is made only where failing all but means that
the loop has an `IndexError` ahead: of an index that no branch guards, and that is never negative.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from abreast.ir.kernel.nodes import TRUE, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import exits_of
from abreast.transforms.parallel.planning import Plan


def proven_indices(plan: Plan, statements: Sequence[ir.Statement]) -> dict[ir.Index, Value]:
    """Each such index of an iteration, with the condition on which it is in range."""
    bounds, out, loop, found = plan.bounds, plan.bounds.out, plan.bounds.loop, {}
    if exits_of(plan.parts.ordered) != {loop.head}:
        return {}
    for each, loops in unguarded(statements):
        if isinstance(each, ir.Index) and (extent := bounds.before(each.extent)):
            form = out.forms(each.value)
            counters: set[Var] = {x.counter for x in (loop, *loops)}
            is_plain = all(x in counters or bounds.before(x) for x in form.terms)
            is_tight = all(bounds.before(x.count) or form.factor(x.counter) for x in loops)
            span = bounds.span(form) if is_plain and is_tight else None
            if span and out.all([span.holds, out.at_most(0, span.low)]) == TRUE:
                found[each] = out.less(span.high, extent)
    return found


def unguarded(
    statements: Sequence[ir.Statement], loops: tuple[ir.For, ...] = ()
) -> Iterator[tuple[ir.Statement, tuple[ir.For, ...]]]:
    """The statements that run in every iteration of the counted loops around them, with those."""
    for each in statements:
        yield each, loops
        if isinstance(each, ir.Scope):
            yield from unguarded(each.body.statements, loops)
        elif isinstance(each, ir.For) and exits_of(each.body) == {each.head}:
            yield from unguarded(each.body.statements, (*loops, each))
        if exits_of(ir.Block((each,), None)):
            return
