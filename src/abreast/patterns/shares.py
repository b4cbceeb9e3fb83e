"""Cutting a job into shares of neighbouring elements, one to a block, and reducing each."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.backends.device import Device
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, NumberSpec, Spec, TupleSpec
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import BOOL_, DType, words_of
from abreast.ir.kernel.analyses.work import Work
from abreast.patterns import jobs
from abreast.patterns.compiling import Elements, Function, columns, compile_pattern
from abreast.patterns.jobs import Real
from abreast.patterns.plans import Plan
from abreast.patterns.reduce.whole import reduce_elements
from abreast.patterns.tiling import Tiling, tile
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Argument, Launcher
from abreast.runtime.memory.buffers import Buffer

LONGEST_STORED_RUN = 8
"""The longest run that a GPU's threads write at full speed. They can read longer ones."""
_SHARED_BYTES = 30 * 1024
"""The shared memory to count on: OpenCL's 32 KB, less a little for its compiler."""
_SHARE, _SHARE_WITH_LOOPS = 2**15, 2**9
"""The elements that a CPU's block takes."""


def tiling_for(plan: Plan, dtypes: tuple[DType, ...], work: Work, device: Device) -> Tiling:
    """A tiling whose shared memory holds a block's reduction, or a step's elements and counts."""
    tiling = tile(device.vector_bytes, work, jobs.itemsizes(plan, dtypes), reducing=True)
    element = sum(dtype.itemsize for dtype in dtypes)
    each = max(2 * (tiling.levels + 1) * element, tiling.run * element + 8)
    while not tiling.lockstep and tiling.threads > 2 and tiling.threads * each > _SHARED_BYTES:
        tiling = tiling._replace(threads=tiling.threads // 2)
    return tiling


def for_storing(tiling: Tiling) -> Tiling:
    return tiling._replace(run=min(tiling.run, LONGEST_STORED_RUN))


def fixed_steps(tiling: Tiling, work: Work) -> int:
    """The steps of a block in a scan or a filter."""
    if not tiling.lockstep:
        return 1
    return (_SHARE_WITH_LOOPS if work.loops else _SHARE) // tiling.step


def zeros(dtypes: Sequence[DType]) -> list[Real]:
    """The words of an initial value that is never used."""
    return [False for dtype in dtypes for _ in words_of(dtype)]


def resident(arguments: Sequence[Argument]) -> list[Argument]:
    """Arguments with stand-ins for the user's memory, which travel once for all launches."""
    borrowed = _borrowed(arguments)
    stand_ins: dict[Argument, Buffer] = {x: Buffer.holding(x.host()) for x in borrowed}
    return [stand_ins.get(x, x) if type(x) is Buffer else x for x in arguments]


def _borrowed(arguments: Sequence[Argument]) -> list[Buffer]:
    return [x for x in arguments if type(x) is Buffer and x.volatile and not x.anchor]


def with_resident_inputs(job: jobs.Job) -> jobs.Job:
    if not (job.device.memory and _borrowed([*job.arguments, *job.captured])):
        return job
    return job._replace(arguments=resident(job.arguments), captured=resident(job.captured))


def totals(job: jobs.Job, combine: Traced, tiling: Tiling, steps: int) -> tuple[Buffer, ...]:
    """The reduction of each block's share. That of a lone block starts from zero."""
    blocks = -(-job.size // (steps * tiling.step))
    outputs = job.empty(blocks, combine.dtypes)
    start = zeros(combine.dtypes)
    args: list[Argument] = [steps, job.size, *job.arguments, *job.captured, *start, True, False]
    job.launch(reducer(job.plan, combine, tiling, job.device), blocks, [*args, *outputs, *outputs])
    return outputs


@compiled_once
def reducer(plan: Plan, combine: Traced, tiling: Tiling, device: Device) -> Launcher:
    dtypes = combine.dtypes
    args: list[Spec] = [KnownSpec(tiling), IndexSpec(), Elements(plan, dtypes, tiling.lockstep)]
    args += [Function(combine), TupleSpec(tuple(map(NumberSpec, dtypes))), *[NumberSpec(BOOL_)] * 2]
    args += [columns(dtypes), columns(dtypes)]
    return compile_pattern(reduce_elements, args, tiling.threads, device)
