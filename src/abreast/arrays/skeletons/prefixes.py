"""Launching a scan: reduce each block's share, scan those totals, and scan each share from them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from abreast.arrays import jobs
from abreast.arrays.kernels import Elements, Function, compile_pattern
from abreast.arrays.planning.plans import Plan, work_of
from abreast.arrays.skeletons import shares
from abreast.arrays.skeletons.axes import Around, stage_for
from abreast.arrays.specs import Column, columns
from abreast.backends.device import Device
from abreast.capture.specs import IndexSpec, KnownSpec, NumberSpec, Spec
from abreast.capture.tracing import Traced, trace_call
from abreast.capture.values import INT64, DType
from abreast.library.scan import copy_element, scan_elements
from abreast.library.tiling import Tiling
from abreast.runtime.buffers import Buffer
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Launcher


def scanning(combine: Traced, axis: Around) -> Callable[[jobs.Job], tuple[Buffer, ...]]:
    if math.prod(axis.kept) * axis.length in (0, axis.length):
        return functools.partial(scan_job, combine)
    return functools.partial(_scan_axis, combine, axis.length, axis.inner)


def _scan_axis(combine: Traced, length: int, inner: int, job: jobs.Job) -> tuple[Buffer, ...]:
    stage = stage_for(shares.with_resident_inputs(job), combine, length, inner, scans=True)
    if stage.cut.pieces == 1:
        return stage.scan(job.empty(1, combine.dtypes))
    totals = stage.job.reading(stage.reduce(shares.zeros(combine.dtypes)))
    return stage.scan(_scan_axis(combine, stage.cut.pieces, inner, totals))


def scan_job(combine: Traced, job: jobs.Job) -> tuple[Buffer, ...]:
    if not job.size:
        return job.empty(0, combine.dtypes)
    job, kernel = shares.with_resident_inputs(job), _scanning(job.plan, combine, job.device)
    steps = shares.fixed_steps(kernel.tiling, kernel.work)
    blocks = kernel.blocks(job.size, steps)
    if blocks > 1:
        totals = shares.totals(job, combine, _in_longer_runs(kernel.tiling), steps)
        carries = scan_job(combine, job.reading(totals))
    else:
        carries = job.empty(1, combine.dtypes)
    outputs = job.empty(job.size, combine.dtypes)
    args = [steps, job.size, *job.arguments, *job.captured, *carries, *outputs]
    kernel.launcher.launch(blocks, args)
    return outputs


def _in_longer_runs(tiling: Tiling) -> Tiling:
    """The same share for half the threads, whose tree then has less to do."""
    if tiling.run < shares.LONGEST_STORED_RUN or tiling.threads < 4:
        return tiling
    return tiling._replace(threads=tiling.threads // 2, run=2 * tiling.run)


@functools.cache
def addition(dtype: DType, checked: bool = False) -> Traced:
    return trace_call(KnownSpec(operator.add), (NumberSpec(dtype, weak=checked),) * 2)


def grand_total(ends: Buffer) -> int:
    """The last of the running totals of some counts."""
    if ends.size > 1 and not ends.on_host and (homes := ends.homes):
        device = homes[0]
        last = Buffer.empty(1, INT64, device)
        _copying(device).launch(1, [ends, ends.size - 1, last])
        ends = last
    return int(ends.host()[-1])


@compiled_once
def _copying(device: Device) -> Launcher:
    return compile_pattern(copy_element, [Column(INT64), IndexSpec(), Column(INT64)], 1, device)


@compiled_once
def _scanning(plan: Plan, combine: Traced, device: Device) -> jobs.Tiled:
    dtypes, work = combine.dtypes, work_of(plan).then(combine.work)
    tiling = shares.for_storing(shares.tiling_for(plan, dtypes, work, device))
    args: list[Spec] = [KnownSpec(tiling), IndexSpec(), Elements(plan, dtypes, tiling.lockstep)]
    args += [Function(combine), columns(dtypes), columns(dtypes)]
    return jobs.Tiled(compile_pattern(scan_elements, args, tiling.threads, device), tiling, work)
