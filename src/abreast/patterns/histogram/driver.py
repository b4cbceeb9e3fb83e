"""Counting the numbers of bins: clear the totals, and let each block add its own counts."""

from __future__ import annotations

from abreast import config
from abreast.backends.device import Device
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, NumberSpec, Spec
from abreast.frontend.tracing.values import INT64, DType
from abreast.patterns import jobs
from abreast.patterns.compiling import Elements, compile_pattern
from abreast.patterns.histogram import binning
from abreast.patterns.plans import Given, Plan, work_of
from abreast.patterns.specs import Column
from abreast.patterns.tiling import Tiling
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Launcher
from abreast.runtime.memory.buffers import Buffer

_CPU_ROOM, _GPU_ROOM = 2**15, 2**13
"""How many counters a block may have."""
_BLOCKS_PER_CORE, _GPU_BLOCKS = 16, 4096
_LEAST_SHARE, _LARGEST_SHARE = 2**14, 2**31
_MAX_UNROLLED_SIZE = 2048


def count_in_bins(dtype: DType, bins: int, job: jobs.Job) -> tuple[Buffer, ...]:
    zeros = Plan(0, (Given(NumberSpec(INT64)),), ((0, 0),))
    (totals,) = jobs.store(job._replace(size=bins, plan=zeros, arguments=[0]))
    if job.size:
        on_cpu = job.device.vector_bytes > 0
        room = _CPU_ROOM if on_cpu else _GPU_ROOM
        launcher, tiling = _counting(job.plan, dtype, room if bins < room else 0, job.device)
        blocks = _BLOCKS_PER_CORE * config.THREADS.get() if on_cpu else _GPU_BLOCKS
        steps = min(max(job.size // blocks, _LEAST_SHARE), _LARGEST_SHARE) // tiling.step + 1
        blocks = -(-job.size // (steps * tiling.step))
        job.launch(launcher, blocks, [steps, job.size, *job.arguments, bins, totals])
    return (totals,)


def _tiling(plan: Plan, device: Device) -> Tiling:
    if device.vector_bytes:
        return Tiling(16, 1, 0, lockstep=True)
    return Tiling(256, 8 if 8 * work_of(plan).size <= _MAX_UNROLLED_SIZE else 1, 0, False)


@compiled_once
def _counting(plan: Plan, dtype: DType, room: int, device: Device) -> tuple[Launcher, Tiling]:
    tiling = _tiling(plan, device)
    args: list[Spec] = [KnownSpec(tiling), KnownSpec(room), IndexSpec()]
    args += [Elements(plan, (dtype,), tiling.lockstep), IndexSpec(), Column(INT64)]
    return compile_pattern(binning.count_bins, args, tiling.threads, device), tiling
