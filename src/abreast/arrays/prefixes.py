"""Launching a scan: reduce each block's share, scan those totals, and scan each share from them."""

from __future__ import annotations

import functools

from abreast.arrays import jobs, shares
from abreast.arrays.fusion import Plan
from abreast.arrays.kernels import Elements, Function, columns, compile_pattern
from abreast.backends.device import Device
from abreast.capture.specs import IndexSpec, KnownSpec, Spec
from abreast.capture.tracing import Traced
from abreast.library.scan import scan_in_lockstep, scan_in_runs
from abreast.runtime.buffers import Buffer


def scan_job(combine: Traced, job: jobs.Job) -> tuple[Buffer, ...]:
    if not job.size:
        return job.empty(0, combine.dtypes)
    kernel = _scanning(job.plan, combine, job.device)
    steps = shares.fixed_steps(kernel)
    blocks = kernel.blocks(job.size, steps)
    if blocks > 1:
        totals = shares.totals(job, combine, kernel.tiling, steps)
        carries = scan_job(combine, shares.reading(job, totals))
    else:
        carries = job.empty(1, combine.dtypes)
    outputs = job.empty(job.size, combine.dtypes)
    args = [steps, job.size, *job.arguments, *job.captured, *carries, *outputs]
    kernel.launcher.launch(blocks, args)
    return outputs


@functools.lru_cache(maxsize=512)
def _scanning(plan: Plan, combine: Traced, device: Device) -> jobs.Tiled:
    dtypes, work = combine.dtypes, jobs.work_of(plan).then(combine.work)
    tiling = shares.tiling_for(plan, dtypes, work, device)
    args: list[Spec] = [KnownSpec(tiling), IndexSpec(), Elements(plan, dtypes, tiling.lockstep)]
    args += [Function(combine), columns(dtypes), columns(dtypes)]
    pattern = scan_in_lockstep if tiling.lockstep else scan_in_runs
    return jobs.Tiled(compile_pattern(pattern, args, tiling.threads, device), tiling, work)
