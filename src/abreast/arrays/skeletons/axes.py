"""Axes, and reducing along one with the pattern that suits the shape at each stage."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from abreast.arrays import jobs
from abreast.arrays.graph import Real
from abreast.arrays.kernels import Elements, Function, compile_pattern
from abreast.arrays.layouts import Shape
from abreast.arrays.planning.plans import Plan, work_of
from abreast.arrays.skeletons import shares
from abreast.arrays.skeletons.whole_reductions import WholeReduction
from abreast.arrays.specs import columns
from abreast.backends.device import Device
from abreast.capture.specs import IndexSpec, KnownSpec, NumberSpec, Spec, TupleSpec
from abreast.capture.tracing import Traced
from abreast.errors import ShapeError, TypingError
from abreast.library.axis_reduction import Cut, reduce_columns, reduce_rows, reduce_scattered
from abreast.library.tiling import Tiling
from abreast.runtime.buffers import Buffer
from abreast.runtime.launching import Launcher

Pattern = Callable[..., None]

_PIECE = 16
"""How many elements a thread combines alone: few enough for a cache to follow all their lines."""
_GPU_THREADS_FOR_A_ROW = 64


def checked_axis(axis: Any, shape: Shape) -> int:
    """The user's axis, counted from 0."""
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypingError(f"`axis` cannot be {axis!r}", remedy="Give one integer.")
    if not -len(shape) <= (index := operator.index(axis)) < len(shape):
        remedy = "Count axes from 0, or from -1 for the last." if shape else "Give it a dimension."
        raise ShapeError(f"an array of shape {shape} has no axis {index}", remedy=remedy)
    return index % len(shape)


class Around(NamedTuple):
    """A shape as (outer, length, inner), where `length` stands for some neighbouring axes."""

    kept: Shape
    """The other axes."""
    length: int
    inner: int


def around(shape: Shape, start: int, stop: int) -> Around:
    return Around(
        shape[:start] + shape[stop:], math.prod(shape[start:stop]), math.prod(shape[stop:])
    )


def reduction(
    combine: Traced, initial: Sequence[Real], axis: Around
) -> Callable[[jobs.Job], tuple[Buffer, ...]]:
    if math.prod(axis.kept) == 1:
        return WholeReduction(combine, initial)
    return functools.partial(_reduce_axis, combine, initial, axis.length, axis.inner)


def _reduce_axis(
    combine: Traced, initial: Sequence[Real], length: int, inner: int, job: jobs.Job
) -> tuple[Buffer, ...]:
    """Reduce elements of the shape (outer, length, inner), none of which is zero."""
    job, outer = shares.with_resident_inputs(job), job.size // (length * inner)
    while True:
        work = work_of(job.plan).then(combine.work)
        tiling = shares.tiling_for(job.plan, combine.dtypes, work, job.device)
        pattern, tiling = _choose(tiling, length, inner)
        kernel = jobs.Tiled(_compiled(pattern, tiling, job.plan, combine, job.device), tiling, work)
        cut = _cut(pattern, kernel, outer, length, inner)
        outputs = job.empty(outer * cut.pieces * inner, combine.dtypes)
        args = [*cut, job.size, *job.arguments, *job.captured, *initial, *outputs]
        kernel.launcher.launch(-(-cut.tasks // cut.steps), args)
        if cut.pieces == 1:
            return outputs
        job, length = job.reading(outputs), cut.pieces


def _choose(tiling: Tiling, length: int, inner: int) -> tuple[Pattern, Tiling]:
    if inner == 1:
        narrow = tiling._replace(threads=min(tiling.threads, _GPU_THREADS_FOR_A_ROW))
        if length >= (narrow.threads if tiling.lockstep else max(narrow.step // 2, _PIECE)):
            return reduce_rows, narrow
    wide = tiling.lockstep and 2 * inner >= tiling.threads
    return reduce_columns if wide else reduce_scattered, tiling._replace(run=1)


def _cut(pattern: Pattern, kernel: jobs.Tiled, outer: int, length: int, inner: int) -> Cut:
    tiling = kernel.tiling
    share = tiling.step * (shares.fixed_steps(kernel) if tiling.lockstep else 1 << tiling.levels)
    piece = share if pattern is reduce_rows else _PIECE
    pieces = -(-length // piece)
    if pattern is reduce_rows:
        tasks = outer * pieces
    elif pattern is reduce_columns:
        tasks = outer * pieces * -(-inner // tiling.threads)
    else:
        tasks = -(-outer * pieces * inner // tiling.threads)
    steps = max(share * tasks // (outer * length * inner), 1) if tiling.lockstep else 1
    return Cut(length, inner, piece, pieces, tasks, steps)


@functools.lru_cache(maxsize=512)
def _compiled(
    pattern: Pattern, tiling: Tiling, plan: Plan, combine: Traced, device: Device
) -> Launcher:
    dtypes, neighbours = combine.dtypes, tiling.lockstep and pattern is not reduce_scattered
    args: list[Spec] = [KnownSpec(tiling), TupleSpec((IndexSpec(),) * len(Cut._fields), Cut)]
    args += [Elements(plan, dtypes, neighbours), Function(combine)]
    args += [TupleSpec(tuple(map(NumberSpec, dtypes))), columns(dtypes)]
    return compile_pattern(pattern, args, tiling.threads, device)
