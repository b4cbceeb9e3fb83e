"""Launching the reduction of all of an array's elements, or several such in one pass."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Self

from abreast.backends.device import Device, HostArray
from abreast.frontend.tracing.specs import KnownSpec, NumberSpec, TupleSpec
from abreast.frontend.tracing.tracing import Traced
from abreast.patterns import jobs, shares
from abreast.patterns.compiling import Function, trace_own
from abreast.patterns.jobs import Joinable, Real
from abreast.patterns.plans import Plan, work_of
from abreast.patterns.reduce import recomputation_driver
from abreast.patterns.reduce.whole import side_by_side
from abreast.runtime import registry
from abreast.runtime.launching import Argument
from abreast.runtime.memory.buffers import Buffer


class WholeReduction(Joinable, jobs.Divisible):
    """The reduction of all the elements. Neither sharing a pass nor pieces change a bit of it."""

    needs_branches, stores = True, False

    def __init__(self, combine: Traced, initial: Sequence[Real]) -> None:
        self._combine, self._initial = combine, initial
        self._members = [(combine, initial)]

    @classmethod
    @functools.lru_cache(maxsize=256)
    def joined(cls, *algorithms: Self) -> Self:
        combine = _side_by_side(*[each._combine for each in algorithms])
        joint = cls(combine, [part for each in algorithms for part in each._initial])
        joint._members = [member for each in algorithms for member in each._members]
        return joint

    def assembly(self, job: jobs.Job) -> jobs.Assembly:
        return _Branches(self, job)

    def __call__(self, job: jobs.Job) -> tuple[Buffer, ...]:
        job = shares.with_resident_inputs(job)
        return self.mended(job, self.in_a_tree(job))

    def in_a_tree(self, job: jobs.Job, is_whole: bool = True) -> tuple[Buffer, ...]:
        kernel = _reducing(job.plan, self._combine, job.device)
        given = [*job.arguments, *job.captured, *self._initial, is_whole]
        count, steps = job.size, kernel.steps(job.size)
        partials: tuple[Buffer, ...] = ()
        while True:
            outputs = job.empty(blocks := kernel.blocks(count, steps), job.dtypes)
            resumed: list[Argument] = [bool(partials), *(partials or outputs)]
            job.launch(kernel.launcher, blocks, [steps, count, *given, *resumed, *outputs])
            if blocks == 1:
                return outputs
            count, steps, partials = blocks, 1 << kernel.tiling.levels, outputs
            if kernel.blocks(count, steps) > 1:  # Another launch is due anyway, so spread this one.
                steps = kernel.steps(count)

    def mended(self, job: jobs.Job, totals: tuple[Buffer, ...]) -> tuple[Buffer, ...]:
        """Recompute the totals that need it, each alone, so that none changes another's bits."""
        if len(self._members) == 1:
            recomputation_driver.mend_total(job, self._combine, self._initial, totals)
            return totals
        output = captured = 0
        for combine, initial in self._members:
            own = slice(output, output := output + len(combine.dtypes))
            values = job.captured[captured : (captured := captured + len(combine.captured))]
            plan = job.plan._replace(outputs=job.plan.outputs[own])
            member = job._replace(plan=plan, captured=values)
            recomputation_driver.mend_total(member, combine, initial, totals[own])
        return totals


whole_reduction = functools.lru_cache(maxsize=1024)(WholeReduction)
"""The one object for each reduction, so that its calls share a program."""


class _Branches(jobs.Gathering):
    """The assembly of a whole reduction, from the totals of its tree's branches."""

    def __init__(self, reduction: WholeReduction, job: jobs.Job) -> None:
        super().__init__(lambda x: reduction.in_a_tree(shares.with_resident_inputs(x), False))
        self._reduction, self._job = reduction, job

    def result(self) -> jobs.Results:
        """The total, mended on the host, which alone has all the elements."""
        totals = self._total(sorted(self.parts), self._job.size, is_whole=True)
        on_cpu = self._job._replace(device=registry.find("cpu"))
        return self._reduction.mended(on_cpu, tuple(map(Buffer.holding, totals)))

    def _total(self, starts: list[int], stop: int, is_whole: bool = False) -> list[HostArray]:
        """The total of the branches that start at some positions, and together make one."""
        *lengths, last = [b - a for a, b in itertools.pairwise([*starts, stop])]
        branches = [self.parts[start] for start in starts]
        if not (lengths or is_whole):
            return branches[0]
        if lengths and {*lengths} != {max(*lengths, last)}:
            middle = starts[0] + (1 << (stop - starts[0] - 1).bit_length() - 1)
            half = starts.index(middle)
            branches = [self._total(starts[:half], middle), self._total(starts[half:], stop)]
        job = self._job.reading(jobs.joined(branches))
        return [total.copy() for total in self._reduction.in_a_tree(job, is_whole)]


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
