"""Which regions the executor takes. The others are native code, or for `ab.Array`s plain Python."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.arrays.programs.nests import lazy_counterpart, reads_nothing, ufunc_of
from abreast.arrays.programs.reductions import rounds
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import parts_of_complex
from abreast.ir.program.builder import part_types
from abreast.runtime.placement import payoff


def suits_a_device(program: ir.Program) -> bool:
    """Whether it has parallel work, in each of its loops too, and nothing for the CPU alone."""
    statements, parts = _outside_formulas(program.body), parts_of_complex(program)
    bodies = [_outside_formulas(x.body) for x in statements if isinstance(x, ir.Loop | ir.For)]
    return (
        all(any(map(_is_parallel, each)) for each in (statements, *bodies))
        and all(map(_can_be_recorded, statements))
        and all(parts.isdisjoint(ir.written(each)) for each in statements)
    )


def gains_on_lazy_arrays(traced: ir.Block, program: ir.Program) -> bool:
    """Whether the executor would be quicker than the same statements in Python.

    Those are lazy and fused too, but make their new arrays on the host.
    """
    statements = _outside_formulas(program.body)
    if any(map(_needs_the_host, statements)) or parts_of_complex(program):
        return False
    written = _outside_formulas(traced)
    nests = [each for each in written if isinstance(each, ir.Nest)]
    has_loops = any(isinstance(each, ir.Loop | ir.For) for each in written)
    creates = any(isinstance(each, ir.Allocate) for each in written)
    creates = creates or not all(ir.reads(nest.formula) for nest in nests)
    totals = sum(isinstance(each, ir.Fold | ir.Reduce) for each in statements)
    is_long = payoff.repays_on_lazy_arrays(len(nests), totals)
    return has_loops or creates or is_long


def _outside_formulas(block: ir.Block) -> Sequence[ir.Statement]:
    found: list[ir.Statement] = []
    for statement in block.statements:
        found += [statement, *(x for each in ir.blocks(statement) for x in _outside_formulas(each))]
    return found


def _is_parallel(statement: ir.Statement) -> bool:
    is_call = isinstance(statement, ir.Call) and lazy_counterpart(statement) is not None
    return is_call or isinstance(statement, ir.Nest)


def _can_be_recorded(statement: ir.Statement) -> bool:
    match statement:
        case ir.Alias(result, source):
            return result.dtype in (source.dtype, part_types(source.dtype)[0].dtype)
        case ir.Scatter(combine=combine) if combine:
            return ufunc_of(combine) is not None
        case ir.Scan(combine=combine):
            return not rounds(combine) or ufunc_of(combine) is not None
    return True


def _needs_the_host(statement: ir.Statement) -> bool:
    match statement:
        case ir.Call():
            return not (reads_nothing(statement) or lazy_counterpart(statement))
        case ir.Scatter():
            return not _can_be_recorded(statement)
    return isinstance(statement, ir.Nonzero | ir.Foreign)
