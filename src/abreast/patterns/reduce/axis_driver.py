"""Axes, and going along one with the pattern that suits the shape at each stage.

The order of combination is chosen from the shape alone. A device only chooses how to follow it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from abreast.backends.device import Device
from abreast.frontend.tracing.specs import KnownSpec, NumberSpec, Spec, TupleSpec
from abreast.frontend.tracing.tracing import Traced
from abreast.patterns import jobs, shares
from abreast.patterns.compiling import Elements, Function, columns, compile_pattern, indices_in
from abreast.patterns.jobs import Driver, Real, Shape
from abreast.patterns.plans import SHORTEST_ROW, Plan, work_of
from abreast.patterns.reduce import recomputation_driver
from abreast.patterns.reduce.axis import (
    SHORT_ROW,
    Cut,
    by_columns,
    by_short_rows,
    reduce_branches,
    reduce_column,
    reduce_rows,
    reduce_rows_by_lanes,
    reduce_rows_by_teams,
    reduce_short_rows,
    scattered,
)
from abreast.patterns.reduce.whole_driver import whole_reduction
from abreast.patterns.tiling import Tiling, unrolled
from abreast.runtime import registry
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Argument, Launcher
from abreast.runtime.memory.buffers import Buffer

Pattern = Callable[..., None]

_PIECE = 16
"""How many elements a thread combines alone: few enough for a cache to follow all their lines."""
_LONGEST_PIECE, _NARROW_ELEMENTS = 128, 4096
"""The longest piece, for inner axes so narrow that memory is read in order."""
_FEWEST_LANES = 4
_GPU_THREADS_FOR_A_ROW = 64
_ALIGNED = 4
"""Rows whose length is a multiple of this are loaded by a GPU so many elements at a time."""
_LANES_FOR_A_ROW = 32
_MOST_FOR_A_LANE = 128
"""How many elements of a row a lane may combine one after another, for the sake of accuracy."""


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
        return whole_reduction(combine, (*initial,))
    driver = Driver(_reduce_axis, (combine, (*initial,), axis, commutes))
    if math.prod(axis.kept) == axis.inner and axis.length > column_piece(axis.inner):
        return _FirstAxis(driver, combine, (*initial,), axis, column_piece(axis.inner) * axis.inner)
    return jobs.BySlabs(driver, axis.length * axis.inner, axis.length)


@dataclass(frozen=True)
class _FirstAxis(jobs.Divisible):
    """A reduction along the first axis. In pieces, devices take its first stage only."""

    driver: Driver
    combine: Traced
    initial: Sequence[Real]
    axis: Around
    grain: int

    def __call__(self, job: jobs.Job) -> jobs.Results:
        return self.driver(job)

    def assembly(self, job: jobs.Job) -> jobs.Assembly:
        return _LaterStages(self, job)

    def result_bytes(self, job: jobs.Job) -> int:
        return super().result_bytes(job) // column_piece(self.axis.inner)

    def stage(self, job: jobs.Job) -> Stage:
        inner = self.axis.inner
        length, piece = job.size // inner, column_piece(inner)
        return in_columns(job, self.combine, length, inner, piece, reduce_column)


class _LaterStages(jobs.Gathering):
    def __init__(self, reduction: _FirstAxis, job: jobs.Job) -> None:
        super().__init__(lambda piece: reduction.stage(piece).reduce(()))
        self._reduction, self._job = reduction, job._replace(device=registry.find("cpu"))

    def result(self) -> jobs.Results:
        job, reduction, totals = self._job, self._reduction, super().result()
        combine, initial, (_, length, inner) = reduction.combine, reduction.initial, reduction.axis
        flag = recomputation_driver.new_flag(job, combine)
        while totals[0].size > inner:
            totals = reduction.stage(job.reading(totals)).reduce(initial, flag)
        recomputation_driver.mend_lines(job, combine, length, inner, initial, flag, totals)
        return totals


def _reduce_axis(
    combine: Traced, initial: Sequence[Real], axis: Around, commutes: bool, job: jobs.Job
) -> tuple[Buffer, ...]:
    """Reduce elements of the shape (outer, length, inner), none of which is zero."""
    job, (_, length, inner) = shares.with_resident_inputs(job), axis
    if inner > 1:
        stage = in_columns(job, combine, length, inner, column_piece(inner), reduce_column)
    elif commutes and SHORTEST_ROW <= length <= _MOST_FOR_A_LANE * _LANES_FOR_A_ROW:
        stage = _by_lanes(job, combine, length)
    else:
        stage = (_short_rows if length < SHORT_ROW else _in_a_tree)(job, combine, length)
    is_in_order = stage.cut.pieces == 1 and bool(stage.visit or stage.pattern is reduce_short_rows)
    if is_in_order and (
        inner > 1 or not recomputation_driver.is_pairwise_in_numpy(combine, length)
    ):
        return stage.reduce(initial)
    flag = recomputation_driver.new_flag(job, combine)
    totals = stage.reduce(initial, flag)
    while (length := stage.cut.pieces) > 1:
        if inner == 1:
            stage = _in_a_tree(job.reading(totals), combine, length)
        else:
            piece = stage.cut.piece
            stage = in_columns(job.reading(totals), combine, length, inner, piece, reduce_column)
        totals = stage.reduce(initial, flag)
    recomputation_driver.mend_lines(job, combine, axis.length, inner, initial, flag, totals)
    return totals


class Stage(NamedTuple):
    """A launch on a job whose middle axis has been cut into pieces."""

    job: jobs.Job
    combine: Traced
    pattern: Pattern
    tiling: Tiling
    cut: Cut
    visit: Pattern | None = None
    """What a thread does with a column, if the pattern only deals columns out."""
    constant: object = None
    """The pattern's first argument, if it has one before the tiling."""

    def reduce(
        self, initial: Sequence[Real], flag: recomputation_driver.FlagArguments = ()
    ) -> tuple[Buffer, ...]:
        """The total of each piece."""
        job, cut, dtypes = self.job, self.cut, self.combine.dtypes
        outputs = job.empty(job.size // cut.length * cut.pieces, dtypes)
        specs = (
            TupleSpec(tuple(map(NumberSpec, dtypes if initial else ()))),
            recomputation_driver.flag_spec(self.combine, bool(flag)),
        )
        self.launch(specs, [*initial, *flag, *outputs])
        return outputs

    def launch(self, specs: tuple[Spec, ...], rest: Sequence[Argument]) -> None:
        """Launch the stage. `specs` are those of the pattern's arguments before the outputs."""
        job, combine, pattern, tiling, cut, visit, constant = self
        launcher = _compiled(pattern, visit, constant, tiling, job.plan, combine, specs, job.device)
        args = [*cut, job.size, *job.arguments, *job.captured, *rest]
        job.launch(launcher, -(-cut.tasks // cut.steps), args)


def column_piece(inner: int) -> int:
    """How many elements along an axis other than the last are combined in order."""
    return max(min(_NARROW_ELEMENTS >> (inner - 1).bit_length(), _LONGEST_PIECE), _PIECE)


def in_columns(
    job: jobs.Job, combine: Traced, length: int, inner: int, piece: int, visit: Pattern
) -> Stage:
    """A stage whose threads each take a piece in order: with `inner` 1, a whole short row."""
    tiling, share = tiling_and_share(job, combine)
    pieces = -(-length // piece)
    lines = job.size // (length * inner) * pieces
    walk: Pattern
    if tiling.lockstep and inner > 1:
        walk, tiling = by_columns, _no_wider(tiling, inner)
        tasks = lines * -(-inner // tiling.threads)
    else:
        walk, tiling = by_short_rows if tiling.lockstep else scattered, tiling._replace(run=1)
        tasks = -(-lines * inner // tiling.threads)
    cut = Cut(length, inner, piece, pieces, tasks, _steps(job, share, tasks))
    return Stage(_with_rows(job, inner) if inner > 1 else job, combine, walk, tiling, cut, visit)


def _in_rows(
    job: jobs.Job, combine: Traced, length: int, piece: int, tiling: Tiling, pattern: Pattern
) -> Stage:
    """A stage whose blocks take pieces of rows, which are branches of their trees."""
    pieces = -(-length // piece)
    lines = job.size // length * pieces
    steps = _steps(job, piece if tiling.lockstep else 0, lines)
    return Stage(job, combine, pattern, tiling, Cut(length, 1, piece, pieces, lines, steps))


def tiling_and_share(job: jobs.Job, combine: Traced) -> tuple[Tiling, int]:
    """A job's tiling, and the elements of a CPU's block. A GPU's takes one step, and has 0."""
    return _tiling_and_share(job.plan, combine, job.device)


@functools.lru_cache(maxsize=512)
def _tiling_and_share(plan: Plan, combine: Traced, device: Device) -> tuple[Tiling, int]:
    work = work_of(plan).then(combine.work)
    tiling = shares.tiling_for(plan, combine.dtypes, work, device)
    return tiling, tiling.step * shares.fixed_steps(tiling, work) if tiling.lockstep else 0


def _steps(job: jobs.Job, share: int, tasks: int) -> int:
    return max(share * tasks // job.size, 1)


def _in_a_tree(job: jobs.Job, combine: Traced, length: int) -> Stage:
    tiling, share = tiling_and_share(job, combine)
    if tiling.lockstep:
        return _in_rows(job, combine, length, share, tiling, reduce_rows)._replace(constant=1)
    narrow = tiling._replace(threads=min(tiling.threads, _GPU_THREADS_FOR_A_ROW))
    if length >= narrow.step // 2:
        stage = _in_rows(job, combine, length, narrow.step << narrow.levels, narrow, reduce_rows)
        return stage._replace(constant=1 if length % _ALIGNED else _ALIGNED)
    run = unrolled(work_of(job.plan).then(combine.work), _PIECE, least=2)
    stage = _in_rows(job, combine, length, run, tiling._replace(run=run), reduce_branches)
    return stage._replace(cut=stage.cut._replace(tasks=-(-stage.cut.tasks // tiling.threads)))


def _by_lanes(job: jobs.Job, combine: Traced, length: int) -> Stage:
    job, (tiling, share) = _with_rows(job, length), tiling_and_share(job, combine)
    lines, lanes = job.size // length, min(1 << length.bit_length() - 1, _LANES_FOR_A_ROW)
    if tiling.lockstep:
        cut = Cut(length, 1, length, 1, lines, _steps(job, share, lines))
        return Stage(job, combine, reduce_rows_by_lanes, tiling._replace(threads=lanes), cut)
    # Short rows go many to a block. Longer ones have more threads, whose loads fill a sector.
    run = unrolled(work_of(job.plan).then(combine.work), 8 if length < 4 * lanes else 4)
    tiling = tiling._replace(run=run, threads=max(tiling.threads, lanes // run))
    cut = Cut(length, 1, length, 1, -(-lines * lanes // tiling.step), 1)
    return Stage(job, combine, reduce_rows_by_teams, tiling, cut, constant=lanes)


def _short_rows(job: jobs.Job, combine: Traced, length: int) -> Stage:
    with_rows = _with_rows(job, length)
    plan = with_rows.plan
    if length > _PIECE or plan.partial or (plan.rank and not plan.has_rows):
        return in_columns(job, combine, length, 1, SHORT_ROW, reduce_column)
    tiling, share = tiling_and_share(job, combine)
    narrow = plan.rank > 2 and _length_of(job, -2) < SHORTEST_ROW
    job = with_rows._replace(plan=plan._replace(narrow=narrow))
    tasks = -(-job.size // length // tiling.threads)
    cut = Cut(length, 1, length, 1, tasks, _steps(job, share, tasks))
    return Stage(job, combine, reduce_short_rows, tiling, cut)


def _with_rows(job: jobs.Job, width: int) -> jobs.Job:
    if job.plan.rank and not job.plan.partial and _length_of(job, -1) == width:
        return job._replace(plan=job.plan._replace(has_rows=True))
    return job


def _length_of(job: jobs.Job, axis: int) -> int:
    length = job.arguments[: job.plan.rank][axis]
    return cast(int, length)


def _no_wider(tiling: Tiling, length: int) -> Tiling:
    fitting = max(1 << length.bit_length() - 1, _FEWEST_LANES)
    return tiling._replace(threads=min(fitting, tiling.threads))


@compiled_once
def _compiled(
    pattern: Pattern,
    visit: Pattern | None,
    constant: object,
    tiling: Tiling,
    plan: Plan,
    combine: Traced,
    specs: tuple[Spec, ...],
    device: Device,
) -> Launcher:
    dtypes = combine.dtypes
    args: list[Spec] = [] if constant is None else [KnownSpec(constant)]
    args += [KnownSpec(tiling), indices_in(Cut)]
    args += [Elements(plan, dtypes, tiling.lockstep), *([KnownSpec(visit)] if visit else [])]
    args += [Function(combine), *specs, columns(dtypes)]
    return compile_pattern(pattern, args, tiling.threads, device)
