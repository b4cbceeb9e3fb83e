"""A scan along the first axis in pieces, to the same bits as whole.

Both orders begin by scanning within *members*: tiles, or pieces of rows. Any device can do that
alone. The host then has their totals run on, a level at a time, and joins each element to those.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from abreast.backends.device import Device
from abreast.frontend.tracing.intrinsics import Generic, assume, block_index, thread_index
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, Spec
from abreast.frontend.tracing.tracing import Traced
from abreast.patterns import jobs
from abreast.patterns.blocks import get, put
from abreast.patterns.compiling import Function, columns, compile_pattern, indices_in
from abreast.patterns.reduce import recomputation_driver
from abreast.patterns.reduce.overflow import ExtremeFlag, is_extreme, set_flag
from abreast.runtime import registry
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Launcher
from abreast.runtime.memory.buffers import Buffer

_LANES = 16


class Levels(NamedTuple):
    """The groups within which a scan's totals run in order."""

    inner: int
    rows: int
    """The rows of a member, each of `inner` elements."""
    first: int
    """The members of a group."""
    later: int
    """The groups of a group at each level above."""


def run_on(
    inner: int, count: int, stride: int, span: int, combine: Generic, carries: Generic
) -> None:
    """Scan in place each `span` of every `stride`th of the members' `count` totals."""
    assume((inner > 0) & (stride > 0))
    task = block_index() * _LANES + thread_index()
    first = task // inner * span
    for member in range(first + 1, min(first + span, count // stride)):
        at = ((member + 1) * stride - 1) * inner + task % inner
        put(carries, at, combine(get(carries, at - stride * inner), get(carries, at)))


def add_carries(
    is_flat: bool,
    levels: Levels,
    size: int,
    combine: Generic,
    carries: Generic,
    flag: ExtremeFlag,
    outputs: Generic,
) -> None:
    """Join a member's running totals to the totals before it, from the lowest level up."""
    member, inner, stride, span = block_index(), levels.inner, 1, levels.first
    start = member * levels.rows * inner
    own = range(thread_index(), min(levels.rows * inner, size - start), _LANES)
    while stride <= member:
        assume((inner > 0) & (stride > 0) & (span > 0))
        if member // stride % span:
            first = (member // stride * stride - 1) * inner
            for k in own:
                carry = get(carries, first if is_flat else first + k % inner)
                put(outputs, start + k, combine(carry, get(outputs, start + k)))
        stride, span = stride * span, levels.later
    extreme = False
    for k in own:
        extreme |= is_extreme(flag.hazard, get(outputs, start + k))
    set_flag(flag, extreme)


class Carrying(jobs.Filling):
    """The assembly of a scan. `within` scans each member of a piece alone."""

    def __init__(
        self, job: jobs.Job, within: jobs.Algorithm, combine: Traced, levels: Levels
    ) -> None:
        super().__init__(job, within)
        self._job = job._replace(device=registry.find("cpu"))
        self._combine, self._levels = combine, levels

    def result(self) -> jobs.Results:
        job, combine, (inner, rows, span, later) = self._job, self._combine, self._levels
        outputs, length = super().result(), job.size // inner
        lasts = [x.host().reshape(length, inner)[rows - 1 : -1 : rows] for x in outputs]
        count, stride = len(lasts[0]), 1
        carries = [Buffer.holding(np.array(x)) for x in lasts]
        flag = recomputation_driver.new_flag(job, combine)
        running, adding = _compiled(inner == 1, combine, bool(flag), job.device)
        while (members := count // stride) > 1:
            args = [inner, count, stride, span, *job.captured, *carries]
            job.launch(running, -(-(-(-members // span) * inner) // _LANES), args)
            stride, span = stride * span, later
        job.launch(
            adding, count + 1, [*self._levels, job.size, *job.captured, *carries, *flag, *outputs]
        )
        recomputation_driver.mend_lines(job, combine, length, inner, (), flag, outputs)
        return outputs


@compiled_once
def _compiled(
    is_flat: bool, combine: Traced, has_flag: bool, cpu: Device
) -> tuple[Launcher, Launcher]:
    function, totals = Function(combine), columns(combine.dtypes)
    running = compile_pattern(run_on, [*[IndexSpec()] * 4, function, totals], _LANES, cpu)
    args: list[Spec] = [KnownSpec(is_flat), indices_in(Levels), IndexSpec(), function, totals]
    args += [recomputation_driver.flag_spec(combine, has_flag), totals]
    return running, compile_pattern(add_carries, args, _LANES, cpu)
