"""One launch for a run of thin ones, such as the writes of a grid's boundary conditions."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from abreast.ir import ops
from abreast.ir.kernel.nodes import ONE, ZERO, Apply, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.builder import Builder
from abreast.transforms.devices.phases import (
    PhaseWriter,
    Unfusible,
)
from abreast.transforms.parallel.bounds import wrapped

ROUNDS = 16
"""The tiles that one block may take in a thin phase before a launch of its own is quicker."""
SCALAR = Apply | ir.Check | ir.Index | ir.Checkpoint
_MOST_LAUNCHES = 12


def leading_run(statements: Sequence[ir.Statement]) -> Sequence[ir.Statement]:
    """The first statements, if they are thin launches with only scalars between them."""
    ends: list[int] = []
    for position, each in enumerate(statements):
        if isinstance(each, ir.Enqueue) and each.is_thin and len(ends) < _MOST_LAUNCHES:
            ends.append(position + 1)
        elif not (ends and isinstance(each, SCALAR)):
            break
    return statements[: ends[-1]] if len(ends) > 1 else ()


def fuse(out: Builder, run: Sequence[ir.Statement], aliasing: Aliasing) -> None:
    """Emit one launch for several, if they are short and the checks between them will pass."""
    steps, tests = list[ir.Statement](), list[Value]()
    for each in run:
        if isinstance(each, ir.Index):
            position = wrapped(out, each.value, each.extent)
            out.emit(Apply(each.result, ops.ADD, (position, ZERO)))
            each = ir.Check(out.all([out.at_most(0, position), out.less(position, each.extent)]))
        if isinstance(each, Apply):
            out.emit(each)
            continue
        steps.append(each)
        tests += [each.condition] if isinstance(each, ir.Check) else []
        tests += [out.at_most(each.blocks, ROUNDS)] if isinstance(each, ir.Enqueue) else []
    launches = ir.Block(
        tuple(x for x in steps if isinstance(x, ir.Enqueue)), ir.Jump(done := ir.Label())
    )
    with contextlib.suppress(Unfusible):
        together = ir.Block((PhaseWriter(aliasing).whole(out, launches, ONE),), ir.Jump(done))
        steps = [ir.If(out.all(tests), together, ir.Block(tuple(steps), ir.Jump(done)), done)]
    out.statements += steps
