"""Share a loop's iterations among the cores, where that cannot change what it does.

The loop runs in batches. In each, the cores run the independent parts of the iterations, and then
one thread runs the ordered parts. If anything fails, the batch's writes are undone, and a serial
twin of the loop runs that batch again. So it is the twin that meets the
error, with all before it done and nothing after. The twin also runs a loop that is too small, or
whose arrays turn out to overlap.

`planning` decides whether a loop can run so, and `batches` writes it. The cores share each batch
as `blocks` of iterations, or else as one of the `wavefronts` of a table.
"""

from __future__ import annotations

from dataclasses import replace

from abreast.ir.kernel.analyses.intervals import Interval
from abreast.ir.kernel.nodes import TRUE, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import SMALL, Array
from abreast.ir.program.builder import Builder
from abreast.ir.program.outcomes import LoopSchedule, Note
from abreast.ir.program.rewriter import with_blocks
from abreast.transforms.launching import Target
from abreast.transforms.parallel.batches import Batches
from abreast.transforms.parallel.blocks import Blocks
from abreast.transforms.parallel.planning import Serial, planned
from abreast.transforms.parallel.sharing import Sharing
from abreast.transforms.parallel.wavefronts import wavefront_of
from abreast.transforms.stretches import opening_of

_LONGEST_LOOP = 2**56
"""More iterations than anyone could wait for."""


def parallelise(program: ir.Program, target: Target, notes: list[Note]) -> ir.Program:
    """Share the outermost loops that can be. What becomes of each is added to the notes."""
    aliasing, forms = Aliasing(program), AffineForms(program.body.statements)
    counters = {x.counter for x in ir.walk(program.body.statements) if isinstance(x, ir.For)}

    def visit(block: ir.Block, is_repeated: bool) -> ir.Block:
        out = Builder(forms)
        for statement in block.statements:
            if not (isinstance(statement, ir.For) and shared(out, statement, is_repeated)):
                repeats = is_repeated or isinstance(statement, ir.Loop | ir.For)
                out.emit(with_blocks(statement, lambda x: visit(x, repeats)))  # noqa: B023
        return ir.Block(tuple(out.statements), block.exit)

    def shared(out: Builder, loop: ir.For, is_repeated: bool) -> bool:
        polls = [each for each in opening_of(loop) if isinstance(each, ir.Poll)]
        if not (lines := frozenset(poll.line for poll in polls if poll.line)):
            return False
        mark = out.mark()
        _bound_what_is_known(out, loop, counters)
        try:
            batches = Batches(sharing := _sharing(out, loop, aliasing, target), is_repeated)
        except Serial as serial:
            out.take(mark)
            notes.append(LoopSchedule(lines, str(serial)))
            return False
        is_checked = sharing.plan.is_independent != TRUE
        notes.append(LoopSchedule(lines, "", is_checked, sharing.lanes, sharing.arrangement))
        twin = replace(loop, body=visit(loop.body, is_repeated=True)) if is_checked else loop
        batches.emit(twin)
        return True

    return replace(program, body=visit(program.body, is_repeated=False))


def _sharing(out: Builder, loop: ir.For, aliasing: Aliasing, target: Target) -> Sharing:
    try:
        return Blocks(planned(out, loop, aliasing, may_settle=True), aliasing, target)
    except Serial:
        if wavefront := wavefront_of(out, loop, aliasing):
            return wavefront
        raise


def _bound_what_is_known(out: Builder, loop: ir.For, counters: set[Var]) -> None:
    """Tell a builder the ranges of lengths and counters, so that more tests come out constant."""
    names = set[ir.Name]().union(*map(ir.used, ir.walk((loop,)))) - ir.defined_within((loop,))
    for length in (x for array in names if isinstance(array, Array) for x in array.shape):
        out.facts.narrow(length, Interval(0, SMALL))
    terms = {x for name in names if isinstance(name, Var) for x in out.forms(name).terms}
    for counter in terms & counters:
        out.facts.narrow(counter, Interval(0, _LONGEST_LOOP))
