"""Keeping the elements that are flagged: count those of each block, scan the counts, and store."""

from __future__ import annotations

import numpy as np

from abreast.backends.device import Device, HostArray
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, Spec
from abreast.frontend.tracing.values import BOOL_, INT64, DType
from abreast.patterns import jobs, shares
from abreast.patterns.compiling import Elements, compile_pattern
from abreast.patterns.filter.compaction import compact_in_lockstep, compact_in_runs
from abreast.patterns.plans import Plan, work_of
from abreast.patterns.scan.driver import addition, grand_total, scan_job
from abreast.patterns.specs import Column, columns
from abreast.runtime.compiler import compiled_once
from abreast.runtime.memory.buffers import Buffer


class _Compaction(jobs.Divisible):
    def __call__(self, job: jobs.Job) -> tuple[Buffer, ...]:
        return _compact(job)

    def assembly(self, job: jobs.Job) -> jobs.Assembly:
        return _Kept()


COMPACTION = _Compaction()


class _Kept(jobs.Assembly):
    def __init__(self) -> None:
        self._parts: dict[int, list[HostArray]] = {}

    def add(self, start: int, piece: jobs.Job) -> None:
        self._parts[start] = [kept.host() for kept in _compact(piece)]

    def result(self) -> tuple[Buffer, ...]:
        return jobs.in_order(self._parts)


def _compact(job: jobs.Job) -> tuple[Buffer, ...]:
    if not job.size:
        return job.empty(0, job.dtypes)
    job, kernel = shares.with_resident_inputs(job), _compacting(job.plan, job.dtypes, job.device)
    steps = shares.fixed_steps(kernel.tiling, kernel.work)
    flags = job._replace(plan=job.plan._replace(outputs=job.plan.outputs[-1:]))
    counts = shares.totals(flags, addition(np.dtype(np.int32)), kernel.tiling, steps)
    (ends,) = scan_job(addition(INT64), job.reading(counts))
    outputs = job.empty(count := grand_total(job.queue, ends), job.dtypes)
    if not job.device.memory or count:
        job.launch(kernel.launcher, ends.size, [steps, job.size, *job.arguments, ends, *outputs])
    return outputs


@compiled_once
def _compacting(plan: Plan, dtypes: tuple[DType, ...], device: Device) -> jobs.Tiled:
    work = work_of(plan)
    tiling = shares.tiling_for(plan, dtypes, work, device)
    source = Elements(plan, (*dtypes, BOOL_), tiling.lockstep)
    args: list[Spec] = [KnownSpec(tiling), IndexSpec(), source, Column(INT64), columns(dtypes)]
    pattern = compact_in_lockstep if tiling.lockstep else compact_in_runs
    launcher = compile_pattern(pattern, args, tiling.threads, device, may_stop=False)
    return jobs.Tiled(launcher, tiling, work)
