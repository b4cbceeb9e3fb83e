"""The filter pattern, which stores in order the elements whose last part is true.

The driver counts each block's elements, and `ends` is the scan of those counts. A block stays
within its own part of the outputs even if the elements have changed since.
"""

from __future__ import annotations

import numpy as np

from abreast.backends.device import Device
from abreast.frontend.tracing.intrinsics import (
    Generic,
    barrier,
    block_index,
    compress,
    primitive,
    shared_array,
    thread_index,
)
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, Spec
from abreast.frontend.tracing.values import BOOL_, INT64, DType, words_of
from abreast.ir import ops
from abreast.ir.kernel.analyses.work import Work
from abreast.patterns import jobs, shares
from abreast.patterns.blocks import get, produce_padded, put, stage, sum_threads
from abreast.patterns.compiling import Column, Elements, columns, compile_pattern
from abreast.patterns.elements import Source, produce
from abreast.patterns.plans import Plan, work_of
from abreast.patterns.scan.driver import addition, grand_total, scan_job
from abreast.patterns.tiling import Tiling
from abreast.runtime.compiler import compiled_once
from abreast.runtime.memory.buffers import Buffer

_COUNT = np.dtype(np.int32)
_STAGED = 1024
"""How many elements a CPU compacts before it stores any."""
_COMPRESSING_BYTES, _LIGHT = 64, 64


def compact_in_lockstep(
    append: Generic, tiling: Tiling, steps: int, source: Source, ends: Generic, outputs: Generic
) -> None:
    """Compact a block's share on a CPU: in a buffer, so that the outputs get aligned vectors."""
    lane, lanes = thread_index(), tiling.threads
    start = block_index() * steps * lanes
    stop = min(start + steps * lanes, source.size)
    staged = [shared_array(_STAGED + 2 * lanes, output.dtype) for output in outputs]
    last = [*[shared_array(lanes, x.dtype) for x in outputs], shared_array(lanes, np.bool_)]
    cursor, end = _bounds(ends)
    origin, held = cursor - cursor % lanes, cursor % lanes
    for first in range(start, stop, _STAGED):
        if origin + held >= end:
            break
        for base in range(first, min(first + _STAGED, stop), lanes):
            if stop - base >= lanes:
                element = produce(source, base + lane, 1)[0]
            else:
                last[-1][lane] = False
                stage(source, base, stop, last)
                element = get(last, lane)
            held = append(lanes, staged, held, element)
        whole = held - held % lanes
        for k in range(0, whole, lanes):
            if (origin + k + lane >= cursor) & (origin + k + lane < end):
                put(outputs, origin + k + lane, get(staged, k + lane))
        put(staged, lane, get(staged, whole + lane))
        origin, held = origin + whole, held - whole
    if (origin + lane >= cursor) & (origin + lane < min(origin + held, end)):
        put(outputs, origin + lane, get(staged, lane))


def _append_compressed(lanes: int, staged: Generic, held: int, element: Generic) -> Generic:
    put(staged, held + thread_index(), compress(element[:-1], element[-1]))
    return held + int(primitive(ops.COUNT_LANES, element[-1]))


def _append_one_by_one(lanes: int, staged: Generic, held: int, element: Generic) -> int:
    """Append a vector's kept elements without a branch: the next overwrites one that is not."""
    row = [*[shared_array(lanes, x.dtype) for x in staged], shared_array(lanes, np.bool_)]
    put(row, thread_index(), element)
    for k in tuple(range(lanes)):
        put(staged, held, get(row[:-1], k))
        held += int(row[-1][k])
    return held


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
        wide = shares.tiling_for(job.plan, job.dtypes, kernel.work, job.device)
        counts = shares.totals(flags, addition(_COUNT), wide, shares.fixed_steps(wide, kernel.work))
        (ends,) = scan_job(addition(INT64), job.reading(counts))
        outputs = job.empty(count := grand_total(job.queue, ends), job.dtypes)
        if not job.device.memory or count:
            args = [steps, job.size, *job.arguments, ends, *outputs]
            job.launch(kernel.launcher, ends.size, args)
        return outputs

    def assembly(self, job: jobs.Job) -> jobs.Assembly:
        return jobs.Gathering(self)


COMPACTION = _Compaction()


@compiled_once
def _compacting(plan: Plan, dtypes: tuple[DType, ...], device: Device) -> jobs.Tiled:
    work = work_of(plan)
    tiling = shares.tiling_for(plan, dtypes, work, device)
    args: list[Spec] = []
    if lanes := _lanes_to_compress(dtypes, work, device):
        tiling, args = tiling._replace(threads=lanes), [KnownSpec(_append_compressed)]
    elif tiling.lockstep:
        args = [KnownSpec(_append_one_by_one)]
    source = Elements(plan, (*dtypes, BOOL_), tiling.lockstep)
    args += [KnownSpec(tiling), IndexSpec(), source, Column(INT64), columns(dtypes)]
    pattern = compact_in_lockstep if tiling.lockstep else compact_in_runs
    launcher = compile_pattern(pattern, args, tiling.threads, device, may_stop=False)
    return jobs.Tiled(launcher, tiling, work)


def _lanes_to_compress(dtypes: tuple[DType, ...], work: Work, device: Device) -> int:
    """The lanes of one register if `compress` can serve, or 0. Heavy work needs wider vectors."""
    sizes = {word.size for dtype in dtypes for word in words_of(dtype)}
    is_light = not work.loops and work.cost <= _LIGHT
    can = device.vector_bytes == _COMPRESSING_BYTES and sizes and sizes <= {4, 8}
    return device.vector_bytes // max(sizes) if can and is_light else 0
