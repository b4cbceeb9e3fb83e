"""Code motion for reads that lanes would gather again and again.

An element that a loop never moves from is read before the loop. A row that a nest goes along many
times is *packed*: copied to an array of the iteration's own, which lanes then interleave.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from abreast.ir.kernel.nodes import Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing, exits_of
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier, with_blocks
from abreast.transforms.parallel.bounds import Bounds, wrapped
from abreast.transforms.parallel.slices import Statements, backward_slice, varying_with

Loops = tuple[ir.Loop | ir.For, ...]


def packed(bounds: Bounds, statements: Statements, aliasing: Aliasing) -> Statements:
    """An iteration with its reads moved out of loops. All else in it keeps its names."""
    varying = varying_with([bounds.loop.counter], statements)
    written = {array for each in ir.walk(statements) for array in ir.written(each)}
    moved: dict[ir.Statement, Statements] = {}
    """What takes the place of each read that has been moved."""

    def move(out: Builder, read: ir.Read, loops: Loops) -> None:
        steps = backward_slice([*ir.walk(loops[0].body.statements)], read.indices)
        if not all(isinstance(step, Apply | ir.Index) for step in steps):
            return
        counted = [x for x in loops if isinstance(x, ir.For)]
        counts = {
            x.counter: exits_of(x.body) == {x.head} and bounds.before(x.count) for x in counted
        }
        inside = ir.defined_within(loops[:1]).union(counts).difference(*map(ir.defined, steps))
        moving = inside & set(read.indices).union(*map(ir.used, steps))
        is_gather = any(read.indices[axis] in varying for axis in read.array.order[:-1])
        # A `while` may be waiting for another thread to set a flag.
        is_flag = read.array.dtype.kind not in "fc" or varying.isdisjoint(read.indices)
        if not moving and not (is_flag and any(isinstance(x, ir.Loop) for x in loops)):
            done = ir.Label(read.results)
            out.emit(ir.Scope(out.block(lambda: ir.Jump(done, _guarded(out, read, steps))), done))
            moved[read] = ()
        for counter, count in counts.items():
            if moving == {counter} and count and is_gather and len(loops) > 1:
                moved[read] = (_pack(out, read, steps, counter, count),)

    def visit(block: ir.Block) -> ir.Block:
        out = Builder(bounds.out.forms)
        for each in block.statements:
            for read, loops in _reads_in([each]) if isinstance(each, ir.Loop | ir.For) else ():
                if not (read in moved or any(aliasing.may_alias(read.array, x) for x in written)):
                    move(out, read, loops)
            out.statements += moved.get(each, [with_blocks(each, visit)])
        return ir.Block(tuple(out.statements), block.exit)

    return visit(ir.Block(statements, None)).statements


def _reads_in(
    statements: Sequence[ir.Statement], loops: Loops = ()
) -> Iterator[tuple[ir.Read, Loops]]:
    """Each read, with the loops around it from the outermost inwards."""
    for each in statements:
        if isinstance(each, ir.Read):
            yield each, loops
        around = (*loops, each) if isinstance(each, ir.Loop | ir.For) else loops
        for block in ir.blocks(each):
            yield from _reads_in(block.statements, around)


def _pack(
    out: Builder, read: ir.Read, steps: Sequence[ir.Statement], counter: Var, count: Value
) -> ir.Read:
    """Emit the copy of what a read gives for each value of a counter, and return a read of that."""
    row = out.array(read.array.dtype, [count], [0])
    formula = out.formula([count], lambda at: _guarded(out, read, steps, {counter: at[0]}))
    out.emit(ir.Map((row,), formula))
    return replace(read, array=row, indices=(counter,))


def _guarded(
    out: Builder,
    read: ir.Read,
    steps: Sequence[ir.Statement],
    given: dict[Var, Var] | None = None,
) -> tuple[Value, ...]:
    """Emit a read ahead of its checks. Where they would fail it gives zero, which is never used."""
    (copier := Copier(out)).names.update(given or {})
    for step in steps:
        if isinstance(step, ir.Index):
            copier.bind([step.result], [wrapped(out, *copier.renamed((step.value, step.extent)))])
        else:
            copier.statement(step)
    place = copier.renamed(read.indices)
    pairs = zip(place, read.array.shape, strict=True)
    is_inside = out.all(x for i, n in pairs for x in (out.at_most(0, i), out.less(i, n)))
    zeros = [Const.of(0, result.type) for result in read.results]
    return out.choose(is_inside, lambda: out.read(read.array, place), lambda: zeros)
