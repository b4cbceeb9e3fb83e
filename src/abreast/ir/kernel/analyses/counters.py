"""A loop's counters, which start somewhere and go up by a little in each iteration.

No loop is taken to run 2 ** 60 times, which would take decades. So a counter has a range.
"""

from __future__ import annotations

from collections.abc import Sequence

from abreast.ir import ops
from abreast.ir.kernel.analyses.intervals import Interval
from abreast.ir.kernel.nodes import Apply, Const, Jump, Loop, Value, Var, walk
from abreast.ir.types import I64

_MAX_STEP, _MAX_TRIPS = 4, 2**60


def counters_of(loop: Loop, repeats: Sequence[Jump]) -> set[Var]:
    """`repeats` are the jumps to its head."""
    stepped: dict[Value, Value] = {}
    for part in walk(loop.body):
        match part:
            case Apply(result, ops.ADD, (before, Const(int(step)))) if 0 <= step <= _MAX_STEP:
                stepped[result] = before
    return {
        param
        for i, param in enumerate(loop.head.params)
        if param.type is I64
        and all(param in (jump.values[i], stepped.get(jump.values[i])) for jump in repeats)
    }


def counted(initial: Interval) -> Interval:
    reached = Interval(initial.low, initial.high + _MAX_STEP * _MAX_TRIPS)
    return reached if reached.fits(I64) else Interval.whole(I64)
