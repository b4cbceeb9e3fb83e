"""Launching the reduction of all of an array's elements, or several such in one pass."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Self

from abreast.arrays import jobs
from abreast.arrays.graph import Joinable, Real
from abreast.arrays.kernels import Function
from abreast.arrays.planning.plans import Plan, work_of
from abreast.arrays.skeletons import shares
from abreast.arrays.specs import trace_own
from abreast.backends.device import Device, HostArray
from abreast.capture.specs import KnownSpec, NumberSpec, TupleSpec
from abreast.capture.tracing import Traced
from abreast.library.reduction import side_by_side
from abreast.runtime.buffers import Buffer
from abreast.runtime.launching import Argument


class WholeReduction(Joinable, jobs.Divisible):
    """The tree depends on the length alone, so neither sharing a pass nor pieces change a bit."""

    needs_equal_pieces, stores = True, False

    def __init__(self, combine: Traced, initial: Sequence[Real]) -> None:
        self._combine, self._initial = combine, initial

    @classmethod
    def joined(cls, algorithms: Sequence[Self]) -> Self:
        combine = _side_by_side(*[each._combine for each in algorithms])
        return cls(combine, [part for each in algorithms for part in each._initial])

    def assembly(self, job: jobs.Job) -> jobs.Assembly:
        return _Branches(self, job)

    def __call__(self, job: jobs.Job, is_whole: bool = True) -> tuple[Buffer, ...]:
        kernel = _reducing(job.plan, self._combine, job.device)
        given = [*shares.resident([*job.arguments, *job.captured]), *self._initial, is_whole]
        count, steps = job.size, kernel.steps(job.size)
        partials: tuple[Buffer, ...] = ()
        while True:
            outputs = job.empty(blocks := kernel.blocks(count, steps), job.dtypes)
            resumed: list[Argument] = [bool(partials), *(partials or outputs)]
            kernel.launcher.launch(blocks, [steps, count, *given, *resumed, *outputs])
            if blocks == 1:
                return outputs
            count, steps, partials = blocks, 1 << kernel.tiling.levels, outputs
            if kernel.blocks(count, steps) > 1:  # Another launch is due anyway, so spread this one.
                steps = kernel.steps(count)


class _Branches(jobs.Assembly):
    def __init__(self, reduction: WholeReduction, job: jobs.Job) -> None:
        self._reduction, self._job = reduction, job
        self._totals: dict[int, list[HostArray]] = {}

    def add(self, start: int, piece: jobs.Job) -> None:
        self._totals[start] = [total.host() for total in self._reduction(piece, is_whole=False)]

    def result(self) -> tuple[Buffer, ...]:
        return self._reduction(self._job.reading(jobs.in_order(self._totals)))


@functools.lru_cache(maxsize=256)
def _side_by_side(*combines: Traced) -> Traced:
    ends = [*itertools.accumulate(len(combine.dtypes) for combine in combines)]
    bounds = [TupleSpec(tuple(map(KnownSpec, pair))) for pair in itertools.pairwise([0, *ends])]
    side = TupleSpec(tuple([NumberSpec(dtype) for each in combines for dtype in each.dtypes]))
    captured = TupleSpec(tuple(map(Function, combines))), TupleSpec(tuple(bounds))
    return trace_own(side_by_side, captured, (side, side))


@functools.lru_cache(maxsize=512)
def _reducing(plan: Plan, combine: Traced, device: Device) -> jobs.Tiled:
    work = work_of(plan).then(combine.work)
    tiling = shares.tiling_for(plan, combine.dtypes, work, device)
    return jobs.Tiled(shares.reducer(plan, combine, tiling, device), tiling, work)
