"""The filter pattern, which stores in order the elements whose last part is true.

The driver counts each block's elements, and `ends` is the scan of those counts. A block stays
within its own part of the outputs even if the elements have changed since.
"""

from __future__ import annotations

import numpy as np

from abreast.backends.device import Device, HostArray
from abreast.frontend.tracing.intrinsics import (
    Generic,
    barrier,
    block_index,
    shared_array,
    thread_index,
)
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, Spec
from abreast.frontend.tracing.values import BOOL_, INT64, DType
from abreast.patterns import jobs, shares
from abreast.patterns.blocks import get, produce_padded, put, stage, sum_threads
from abreast.patterns.compiling import Column, Elements, columns, compile_pattern
from abreast.patterns.elements import Source
from abreast.patterns.plans import Plan, work_of
from abreast.patterns.scan.driver import addition, grand_total, scan_job
from abreast.patterns.tiling import Tiling
from abreast.runtime.compiler import compiled_once
from abreast.runtime.memory.buffers import Buffer


def compact_in_lockstep(
    tiling: Tiling, steps: int, source: Source, ends: Generic, outputs: Generic
) -> None:
    """Compact a block's share on a CPU. The next element overwrites one that is not kept."""
    start = block_index() * steps * tiling.step
    stop = min(start + steps * tiling.step, source.size)
    staged = [shared_array(tiling.threads, output.dtype) for output in outputs]
    kept = shared_array(tiling.threads, np.bool_)
    cursor, end = _bounds(ends)
    for base in range(start, stop, tiling.threads):
        if cursor == end:
            return
        stage(source, base, stop, [*staged, kept])
        if min(stop - base, end - cursor) >= tiling.threads:
            for k in tuple(range(tiling.threads)):
                put(outputs, cursor, get(staged, k))
                cursor += int(kept[k])
        else:
            for k in range(min(tiling.threads, stop - base)):
                if kept[k] & (cursor < end):
                    put(outputs, cursor, get(staged, k))
                    cursor += 1


def compact_in_runs(
    tiling: Tiling, steps: int, source: Source, ends: Generic, outputs: Generic
) -> None:
    """Compact a block's share on a GPU, in one step: in shared memory, so that stores coalesce."""
    thread, threads = thread_index(), tiling.threads
    first = block_index() * tiling.step + thread * tiling.run
    cursor, end = _bounds(ends)
    elements = produce_padded(source, first, tiling.run)
    kept = [element[-1] & (first + k < source.size) for k, element in enumerate(elements)]
    rank, _ = sum_threads(threads, sum([np.int32(flag) for flag in kept]))

    staged = [shared_array(tiling.step, output.dtype) for output in outputs]
    for element, flag in zip(elements, kept, strict=True):
        if flag:
            put(staged, rank, element[:-1])
        rank += flag
    barrier()
    for k in tuple(range(tiling.run)):
        if k * threads + thread < end - cursor:
            put(outputs, cursor + k * threads + thread, get(staged, k * threads + thread))


def _bounds(ends: Generic) -> tuple[int, int]:
    block = block_index()
    return int(ends[block - 1]) if block > 0 else 0, int(ends[block])


class _Compaction(jobs.Divisible):
    def __call__(self, job: jobs.Job) -> tuple[Buffer, ...]:
        if not job.size:
            return job.empty(0, job.dtypes)
        job = shares.with_resident_inputs(job)
        kernel = _compacting(job.plan, job.dtypes, job.device)
        steps = shares.fixed_steps(kernel.tiling, kernel.work)
        flags = job._replace(plan=job.plan._replace(outputs=job.plan.outputs[-1:]))
        counts = shares.totals(flags, addition(np.dtype(np.int32)), kernel.tiling, steps)
        (ends,) = scan_job(addition(INT64), job.reading(counts))
        outputs = job.empty(count := grand_total(job.queue, ends), job.dtypes)
        if not job.device.memory or count:
            args = [steps, job.size, *job.arguments, ends, *outputs]
            job.launch(kernel.launcher, ends.size, args)
        return outputs

    def assembly(self, job: jobs.Job) -> jobs.Assembly:
        return _Kept()


COMPACTION = _Compaction()


class _Kept(jobs.Assembly):
    def __init__(self) -> None:
        self._parts: dict[int, list[HostArray]] = {}

    def add(self, start: int, piece: jobs.Job) -> None:
        self._parts[start] = [kept.host() for kept in COMPACTION(piece)]

    def result(self) -> tuple[Buffer, ...]:
        return jobs.in_order(self._parts)


@compiled_once
def _compacting(plan: Plan, dtypes: tuple[DType, ...], device: Device) -> jobs.Tiled:
    work = work_of(plan)
    tiling = shares.tiling_for(plan, dtypes, work, device)
    source = Elements(plan, (*dtypes, BOOL_), tiling.lockstep)
    args: list[Spec] = [KnownSpec(tiling), IndexSpec(), source, Column(INT64), columns(dtypes)]
    pattern = compact_in_lockstep if tiling.lockstep else compact_in_runs
    launcher = compile_pattern(pattern, args, tiling.threads, device, may_stop=False)
    return jobs.Tiled(launcher, tiling, work)
