"""The algorithms of a write. Each takes the buffer that is written to as its job's last capture."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from abreast.arrays.memory.layouts import Layout, as_box
from abreast.arrays.memory.lenses import Lens
from abreast.arrays.views.strided_access import compiled_in, spec_of_steps
from abreast.backends.device import Device
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, Spec, TupleSpec
from abreast.frontend.tracing.values import INT64, DType
from abreast.patterns import jobs, strided_access
from abreast.patterns.compiling import Column, Elements, compile_pattern
from abreast.patterns.jobs import Shape
from abreast.patterns.plans import Plan, work_of
from abreast.patterns.scatter import combine_at
from abreast.patterns.tiling import tile
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Argument
from abreast.runtime.memory import residency
from abreast.runtime.memory.buffers import Buffer

_INT32 = np.dtype(np.int32)


def store_at_strides(layout: Layout, lens: Lens | None, job: jobs.Job) -> tuple[Buffer, ...]:
    steps, given = compiled_in(layout.strides or (0,))
    dtypes = (lens.dtype,) if lens else job.dtypes
    with _in_place(job, dtypes) as (job, target):
        specs = IndexSpec(), spec_of_steps(steps), lens or Column(target.dtype)
        kernel = _compiled(strided_access.store_at_strides, job.plan, dtypes, specs, job.device)
        _launch(kernel, job, job.size, [layout.offset, *given, target])
    return (target,)


def update(layout: Layout, job: jobs.Job) -> tuple[Buffer, ...]:
    """Write to a copy of an array, which can be done at any time, and again."""
    old = _target(job)
    if box := as_box(layout, operator.index(old.size)):
        return replace_box(*box, job)
    return store_at_strides(layout, None, job._replace(captured=[*jobs.store(job.reading([old]))]))


def replace_box(shape: Shape, starts: Shape, job: jobs.Job) -> tuple[Buffer, ...]:
    old = _target(job)
    (new,), indices = job.empty(old.size, job.dtypes), TupleSpec((IndexSpec(),) * len(shape))
    specs = IndexSpec(), indices, indices, Column(old.dtype), Column(old.dtype)
    kernel = _compiled(strided_access.replace_box, job.plan, job.dtypes, specs, job.device)
    _launch(kernel, job, old.size, [old.size, *shape, *starts, old, new])
    return (new,)


def scatter(may_conflict: bool, lens: Lens | None, job: jobs.Job) -> tuple[Buffer, ...]:
    """Store elements at their places. Of several for one place the last wins, as in NumPy."""
    dtypes = (INT64, lens.dtype if lens else job.dtypes[0])
    with _in_place(job, dtypes) as (job, target):
        plan, device, column = job.plan, job.device, lens or Column(target.dtype)
        if may_conflict and not device.vector_bytes:
            length = lens.length(target.nbytes) if lens else target.size
            (claims,) = job.empty(length, [_INT32 if job.size < 2**31 else INT64])
            specs = IndexSpec(), Column(claims.dtype), column
            kernel = _compiled(strided_access.scatter_in_stages, plan, dtypes, specs, device)
            for stage in range(3):
                _launch(kernel, job, job.size, [stage, claims, target])
        else:
            kernel = _compiled(strided_access.scatter, plan, dtypes, (column,), device)
            _launch(kernel, job, job.size, [target], in_order=may_conflict)
    return (target,)


def combine(ufunc: np.ufunc, dtype: DType, job: jobs.Job) -> tuple[Buffer, ...]:
    """Combine elements of a dtype with those at their places, in order, as `ufunc.at` does."""
    with residency.writing([target := _target(job)], job.device):
        combine_at(ufunc, job._replace(dtypes=(INT64, dtype)), target)
    return (target,)


def _target(job: jobs.Job) -> Buffer:
    target = job.captured[-1]
    assert isinstance(target, Buffer)
    return target


@contextlib.contextmanager
def _in_place(job: jobs.Job, dtypes: jobs.DTypes) -> Iterator[tuple[jobs.Job, Buffer]]:
    """Open a write. Elements that can fail are computed first, so a failure changes nothing."""
    if job.plan.can_fail:
        space, stored = job.arguments[: job.plan.rank], jobs.store(job._replace(dtypes=dtypes))
        job = job.reading(stored)
        job = job._replace(plan=job.plan._replace(rank=len(space)), arguments=[*space, *stored])
    target = _target(job)
    with residency.writing([target], job.device):
        yield job, target


def _launch(
    kernel: jobs.Tiled, job: jobs.Job, count: int, args: Sequence[Argument], in_order: bool = False
) -> None:
    steps = -(-count // kernel.tiling.step) if in_order else kernel.steps(count)
    kernel.launcher.launch(kernel.blocks(count, steps), [steps, job.size, *job.arguments, *args])


@compiled_once
def _compiled(
    pattern: Callable[..., None],
    plan: Plan,
    dtypes: jobs.DTypes,
    specs: tuple[Spec, ...],
    device: Device,
) -> jobs.Tiled:
    work = work_of(plan)
    tiling = tile(device.vector_bytes, work, jobs.itemsizes(plan, dtypes), reducing=False)
    tiling = tiling._replace(run=1)
    args: list[Spec] = [KnownSpec(tiling), IndexSpec(), Elements(plan, dtypes, tiling.lockstep)]
    return jobs.Tiled(
        compile_pattern(pattern, [*args, *specs], tiling.threads, device), tiling, work
    )
