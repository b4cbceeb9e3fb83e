"""Which regions of `ab.Array`s are compiled, given that those arrays fuse in Python too."""

from __future__ import annotations

from abreast.ir.program import nodes as ir
from abreast.numpy import accelerated
from abreast.runtime.placement import payoff


def gains_on_lazy_arrays(traced: ir.Block, program: ir.Program, is_call: bool) -> bool:
    """Whether a region would be quicker than the same statements in Python.

    Those need not store their arguments, but they make their new arrays on the host.
    """
    views = [each for each in ir.walk(program.body.statements) if isinstance(each, ir.Alias)]
    if any(each.result.dtype != each.source.dtype for each in views):
        return False
    written = [*ir.walk(traced.statements)]
    if any(isinstance(each, ir.Loop | ir.For) for each in written):
        return True
    nests = [each for each in written if isinstance(each, ir.Nest)]
    calls = [each for each in written if isinstance(each, ir.Call | ir.Foreign)]
    if not all(isinstance(each, ir.Call) and accelerated.kind_of(each) for each in calls):
        return False
    creates = any(isinstance(each, ir.Allocate) for each in written)
    creates = creates or not all(ir.reads(nest.formula) for nest in nests)
    return creates or (is_call and payoff.repays_on_lazy_arrays(len(nests)))
