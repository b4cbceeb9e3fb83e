"""Axes, and going along one with the pattern that suits the shape at each stage."""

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
from abreast.arrays.planning.plans import SHORTEST_ROW, Plan, work_of
from abreast.arrays.skeletons import shares
from abreast.arrays.skeletons.whole_reductions import WholeReduction
from abreast.arrays.specs import columns
from abreast.backends.device import Device
from abreast.capture.specs import IndexSpec, KnownSpec, NumberSpec, Spec, TupleSpec
from abreast.capture.tracing import Traced
from abreast.errors import ShapeError, TypingError
from abreast.library.axis_reduction import (
    SHORT_ROW,
    Cut,
    by_columns,
    by_short_rows,
    reduce_column,
    reduce_rows,
    reduce_rows_by_lanes,
    reduce_short_rows,
    scattered,
)
from abreast.library.scan import scan_column, scan_rows
from abreast.library.tiling import Tiling
from abreast.runtime.buffers import Buffer
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Argument, Launcher

Pattern = Callable[..., None]

_PIECE = 16
"""How many elements a thread combines alone: few enough for a cache to follow all their lines."""
_NARROW_PIECE = 128
"""The same, where a vector or two span the inner axes, so that memory is read in order."""
_FEWEST_LANES = 4
_GPU_THREADS_FOR_A_ROW = 64
_MOST_FOR_A_LANE = 64
"""How many elements of a row a lane may combine one after another, for the sake of accuracy."""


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
    combine: Traced, initial: Sequence[Real], axis: Around, commutes: bool
) -> Callable[[jobs.Job], tuple[Buffer, ...]]:
    if math.prod(axis.kept) == 1:
        return WholeReduction(combine, initial)
    return functools.partial(_reduce_axis, combine, initial, axis, commutes)


def _reduce_axis(
    combine: Traced, initial: Sequence[Real], axis: Around, commutes: bool, job: jobs.Job
) -> tuple[Buffer, ...]:
    """Reduce elements of the shape (outer, length, inner), none of which is zero."""
    job, (_, length, inner) = shares.with_resident_inputs(job), axis
    while True:
        stage = _in_one_piece(job, combine, length, commutes) if inner == 1 else None
        stage = stage or stage_for(job, combine, length, inner)
        outputs = stage.reduce(initial)
        if stage.cut.pieces == 1:
            return outputs
        job, length = job.reading(outputs), stage.cut.pieces


class Stage(NamedTuple):
    """A job whose middle axis has been cut into pieces."""

    job: jobs.Job
    combine: Traced
    walk: Pattern | None
    """How columns are dealt out to threads. With none, each block takes rows."""
    tiling: Tiling
    cut: Cut
    row_reducer: Pattern = reduce_rows

    def reduce(self, initial: Sequence[Real]) -> tuple[Buffer, ...]:
        """The total of each piece."""
        job, cut, dtypes = self.job, self.cut, self.combine.dtypes
        outputs = job.empty(job.size // cut.length * cut.pieces, dtypes)
        start = TupleSpec(tuple(map(NumberSpec, dtypes)))
        self._launch(self.row_reducer, reduce_column, start, [*initial, *outputs])
        return outputs

    def scan(self, carries: Sequence[Buffer]) -> tuple[Buffer, ...]:
        """The running totals of each piece, from that of all the pieces before it."""
        dtypes = self.combine.dtypes
        outputs = self.job.empty(self.job.size, dtypes)
        self._launch(scan_rows, scan_column, columns(dtypes), [*carries, *outputs])
        return outputs

    def _launch(self, row: Pattern, column: Pattern, start: Spec, rest: list[Argument]) -> None:
        job, combine, walk, tiling, cut, _ = self
        patterns = (walk, column) if walk else (row,)
        launcher = _compiled(patterns, tiling, job.plan, combine, start, job.device)
        args = [*cut, job.size, *job.arguments, *job.captured, *rest]
        launcher.launch(-(-cut.tasks // cut.steps), args)


def stage_for(
    job: jobs.Job, combine: Traced, length: int, inner: int, scans: bool = False
) -> Stage:
    work = work_of(job.plan).then(combine.work)
    tiling = shares.tiling_for(job.plan, combine.dtypes, work, job.device)
    walk, tiling = _choose(shares.for_storing(tiling) if scans else tiling, length, inner)
    if tiling.lockstep:
        share = tiling.step * shares.fixed_steps(tiling, work)
    else:
        share = tiling.step if scans else tiling.step << tiling.levels
    is_narrow = tiling.lockstep and inner <= 2 * tiling.threads
    piece = share if walk is None else _NARROW_PIECE if is_narrow else _PIECE
    pieces = -(-length // piece)
    tasks = lines = job.size // (length * inner) * pieces
    if walk is by_columns:
        tasks = lines * -(-inner // tiling.threads)
    elif walk:
        tasks = -(-lines * inner // tiling.threads)
    steps = max(share * tasks // job.size, 1) if tiling.lockstep else 1
    job = _with_rows(job, inner) if inner > 1 else job
    return Stage(job, combine, walk, tiling, Cut(length, inner, piece, pieces, tasks, steps))


def _in_one_piece(job: jobs.Job, combine: Traced, length: int, commutes: bool) -> Stage | None:
    """For reducing rows that are too short to repay a tree."""
    job, work = _with_rows(job, length), work_of(job.plan).then(combine.work)
    tiling, plan = shares.tiling_for(job.plan, combine.dtypes, work, job.device), job.plan
    pattern: Pattern = reduce_short_rows
    tasks = job.size // length
    if tiling.lockstep and commutes and SHORTEST_ROW <= length <= _MOST_FOR_A_LANE * tiling.threads:
        pattern, tiling = reduce_rows_by_lanes, _no_wider(tiling, length)
    elif length <= _PIECE and (plan.has_rows or not plan.rank):
        narrow = plan.rank > 2 and _length_of(job, -2) < SHORTEST_ROW
        job, tasks = job._replace(plan=plan._replace(narrow=narrow)), -(-tasks // tiling.threads)
    else:
        return None
    steps = max(tiling.step * shares.fixed_steps(tiling, work) * tasks // job.size, 1)
    cut = Cut(length, 1, length, 1, tasks, steps if tiling.lockstep else 1)
    return Stage(job, combine, None, tiling, cut, pattern)


def _with_rows(job: jobs.Job, width: int) -> jobs.Job:
    if job.plan.rank and _length_of(job, -1) == width:
        return job._replace(plan=job.plan._replace(has_rows=True))
    return job


def _length_of(job: jobs.Job, axis: int) -> int:
    length = job.arguments[: job.plan.rank][axis]
    assert isinstance(length, int)
    return length


def _no_wider(tiling: Tiling, length: int) -> Tiling:
    fitting = max(1 << length.bit_length() - 1, _FEWEST_LANES)
    return tiling._replace(threads=min(fitting, tiling.threads))


def _choose(tiling: Tiling, length: int, inner: int) -> tuple[Pattern | None, Tiling]:
    if not tiling.lockstep:
        narrow = tiling._replace(threads=min(tiling.threads, _GPU_THREADS_FOR_A_ROW))
        by_rows = inner == 1 and length >= max(narrow.step // 2, _PIECE)
        return (None, narrow) if by_rows else (scattered, tiling._replace(run=1))
    if inner > 1:
        return by_columns, _no_wider(tiling, inner)
    return by_short_rows if length < SHORT_ROW else None, tiling


@compiled_once
def _compiled(
    patterns: tuple[Pattern, ...],
    tiling: Tiling,
    plan: Plan,
    combine: Traced,
    start: Spec,
    device: Device,
) -> Launcher:
    (pattern, *visit), dtypes = patterns, combine.dtypes
    args: list[Spec] = [KnownSpec(tiling), TupleSpec((IndexSpec(),) * len(Cut._fields), Cut)]
    args += [Elements(plan, dtypes, tiling.lockstep)]
    args += [*map(KnownSpec, visit), Function(combine), start, columns(dtypes)]
    return compile_pattern(pattern, args, tiling.threads, device)
