"""Launching a scan: reduce each piece, combine those totals, and scan each piece from them.

One long line takes a single pass, where the device and the function allow it.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from abreast.backends.device import Device
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, NumberSpec, Spec, TupleSpec
from abreast.frontend.tracing.tracing import Traced, trace_call
from abreast.frontend.tracing.values import INT64, DType
from abreast.ir.types import MAX_SIZE
from abreast.patterns import jobs, shares
from abreast.patterns.compiling import Column, Elements, Function, columns, compile_pattern
from abreast.patterns.jobs import Driver
from abreast.patterns.plans import Plan, work_of
from abreast.patterns.reduce import recomputation_driver
from abreast.patterns.reduce.axis import SHORT_ROW, Cut, reduce_column
from abreast.patterns.reduce.axis_driver import (
    Around,
    Stage,
    column_piece,
    in_columns,
    tiling_and_share,
)
from abreast.patterns.scan import look_back
from abreast.patterns.scan.columns import Carries, scan_column
from abreast.patterns.scan.pieces import Carrying, Levels
from abreast.patterns.scan.tiles import (
    GROUP,
    LEAF,
    TILE,
    copy_element,
    run_totals,
    scan_tiles,
    total_tiles,
)
from abreast.patterns.tiling import Tiling, unrolled
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Argument, Launcher, Queue
from abreast.runtime.memory.buffers import Buffer

_GPU_THREADS = 8
_LONGEST_RUN = 32
"""The most carries that a thread loads before it combines any."""
_STAGED_BYTES, _WIDEST_IN_ONE_PASS, _MOST_LOADED = 2**15, 16, 16


def scanning(combine: Traced, axis: Around) -> Callable[[jobs.Job], tuple[Buffer, ...]]:
    size, (_, length, inner) = math.prod(axis.kept) * axis.length, axis
    if size in (0, length):
        return FirstAxis(
            Driver(scan_job, (combine,)), combine, Levels(1, TILE, GROUP, MAX_SIZE // TILE)
        )
    if inner == 1 and length >= SHORT_ROW:
        return jobs.BySlabs(Driver(_scan_rows, (combine, length)), length)
    driver, piece = Driver(_scan_columns, (combine, length, inner)), column_piece(inner)
    if size == length * inner and length > piece:
        return FirstAxis(driver, combine, Levels(inner, piece, piece, piece))
    return jobs.BySlabs(driver, length * inner)


@dataclass(frozen=True)
class FirstAxis(jobs.Divisible):
    """A scan along the first axis. In pieces, devices take its lowest level only."""

    driver: Driver
    combine: Traced
    levels: Levels

    @property
    def grain(self) -> int:  # type: ignore[override]
        return self.levels.rows * self.levels.inner

    def __call__(self, job: jobs.Job) -> jobs.Results:
        return self.driver(job)

    def assembly(self, job: jobs.Job) -> jobs.Assembly:
        return Carrying(job, self._within_members, self.combine, self.levels)

    def _within_members(self, job: jobs.Job) -> jobs.Results:
        inner = self.levels.inner
        rows = min(self.levels.rows, job.size // inner)
        if inner > 1:
            return _scan_columns(self.combine, rows, inner, job)
        return _scan_rows(self.combine, rows, job, mends=False)


def scan_job(combine: Traced, job: jobs.Job) -> tuple[Buffer, ...]:
    """The running totals of all of a job's elements."""
    return _scan_rows(combine, job.size, job) if job.size else job.empty(0, combine.dtypes)


def _scan_rows(
    combine: Traced, length: int, job: jobs.Job, mends: bool = True
) -> tuple[Buffer, ...]:
    job, (tiling, share) = shares.with_resident_inputs(job), tiling_and_share(job, combine)
    if job.size == length > TILE and (block := _block_for_one_pass(job.plan, combine, job.device)):
        return _scan_in_one_pass(block, combine, job)
    lines, is_flat = job.size // length, job.size == length
    if tiling.lockstep:
        tiling, piece = Tiling(LEAF, 1, 0, lockstep=True), max(share, TILE)
    else:
        tiling = shares.for_storing(tiling._replace(threads=max(tiling.threads, LEAF)))
        piece = TILE if is_flat else min(1 << (length - 1).bit_length(), TILE)
    pieces = -(-length // piece)
    if pieces > 1:
        count = (length - 1) // TILE
        cut = Cut(length, 1, TILE, count, lines * count, piece // TILE)
        first = Stage(job, combine, total_tiles, _in_longer_runs(tiling), cut, constant=is_flat)
        first.launch((), carries := job.empty(lines * count, combine.dtypes))
        _run_totals(job, combine, lines, count, carries)
    else:
        carries = job.empty(1, combine.dtypes)
    if tiling.lockstep:
        cut = Cut(length, 1, piece, pieces, lines * pieces, max(share * pieces // length, 1))
    else:
        cut = Cut(length, 1, piece, pieces, -(-lines * pieces * piece // TILE), 1)
    outputs = job.empty(job.size, combine.dtypes)
    flag = recomputation_driver.new_flag(job, combine) if mends else ()
    second = Stage(job, combine, scan_tiles, tiling, cut, constant=is_flat)
    specs = columns(combine.dtypes), recomputation_driver.flag_spec(combine, bool(flag))
    second.launch(specs, [*carries, *flag, *outputs])
    recomputation_driver.mend_lines(job, combine, length, 1, (), flag, outputs)
    return outputs


@functools.lru_cache(maxsize=512)
def _block_for_one_pass(plan: Plan, combine: Traced, device: Device) -> look_back.Block | None:
    """The block of a scan that looks back, if it can: a block that failed would be waited for."""
    work, size = work_of(plan).then(combine.work), sum(dtype.itemsize for dtype in combine.dtypes)
    is_plain = not (work.loops or plan.can_fail or combine.faults)
    are_real = all(dtype.kind in "iuf" for dtype in combine.dtypes)
    is_light = size <= _WIDEST_IN_ONE_PASS and unrolled(combine.work, LEAF) == LEAF
    if not (device.can_look_back and is_plain and are_real and is_light):
        return None
    tiles = _STAGED_BYTES // TILE >> (max(size, 4) - 1).bit_length()
    loaded = unrolled(work_of(plan), min(tiles * TILE // GROUP, _MOST_LOADED))
    return look_back.Block(tiles, run := min(loaded, look_back.RUN), loaded // run)


def _scan_in_one_pass(block: look_back.Block, combine: Traced, job: jobs.Job) -> tuple[Buffer, ...]:
    blocks = -(-job.size // (block.tiles * TILE))
    count = blocks * block.tiles * look_back.words_in(combine.dtypes)
    words = jobs.cleared(job, count) if blocks > 1 else job.empty(count, [INT64])[0]
    outputs, flag = job.empty(job.size, combine.dtypes), recomputation_driver.new_flag(job, combine)
    args = [job.size, *job.arguments, *job.captured, words, *flag, *outputs]
    job.launch(_looking_back(block, job.plan, combine, job.device), blocks, args)
    recomputation_driver.mend_lines(job, combine, job.size, 1, (), flag, outputs)
    return outputs


def _scan_columns(combine: Traced, length: int, inner: int, job: jobs.Job) -> tuple[Buffer, ...]:
    """Scan along an axis that is not the last, or is so short that it is one piece."""
    job, dtypes = shares.with_resident_inputs(job), combine.dtypes
    piece = column_piece(inner) if inner > 1 else SHORT_ROW

    def scan(
        job: jobs.Job,
        length: int,
        levels: Sequence[Sequence[Buffer]],
        flag: recomputation_driver.FlagArguments,
    ) -> tuple[Buffer, ...]:
        carries = TupleSpec((IndexSpec(), TupleSpec((columns(dtypes),) * len(levels))), Carries)
        outputs = job.empty(job.size, dtypes)
        args: list[Argument] = [piece.bit_length() - 1, *itertools.chain(*levels), *flag, *outputs]
        stage = in_columns(job, combine, length, inner, piece, scan_column)
        stage.launch((carries, recomputation_driver.flag_spec(combine, bool(flag))), args)
        return outputs

    members, count, levels = job, length, []
    while count > piece:
        stage = in_columns(members, combine, count, inner, piece, reduce_column)
        members, count = job.reading(stage.reduce(shares.zeros(dtypes))), stage.cut.pieces
        levels.append(scan(members, count, (), ()))
    flag = recomputation_driver.new_flag(job, combine) if levels else ()
    outputs = scan(job, length, levels, flag)
    recomputation_driver.mend_lines(job, combine, length, inner, (), flag, outputs)
    return outputs


def _run_totals(
    job: jobs.Job, combine: Traced, lines: int, count: int, carries: Sequence[Buffer]
) -> None:
    """Turn the totals of each line's `count` tiles into carries: within groups, then across."""
    threads = 1 if job.device.vector_bytes else _GPU_THREADS
    for stride, span in (1, GROUP), (GROUP, count):
        if (members := count // stride) > 1:
            blocks = -(-lines * -(-members // span) // threads)
            args = [lines, count, stride, span, *job.captured, *carries]
            job.launch(_running(threads, combine, job.device), blocks, args)


def _in_longer_runs(tiling: Tiling) -> Tiling:
    """The same share for half the threads, whose tree then has less to do."""
    if tiling.run < shares.LONGEST_STORED_RUN or tiling.threads <= LEAF:
        return tiling
    return tiling._replace(threads=tiling.threads // 2, run=2 * tiling.run)


@functools.cache
def addition(dtype: DType, checked: bool = False) -> Traced:
    return trace_call(KnownSpec(operator.add), (NumberSpec(dtype, weak=checked),) * 2)


def grand_total(queue: Queue, ends: Buffer) -> int:
    """The last of the running totals of some counts."""
    if not ends.on_host and ends.size > 1 and (homes := ends.homes):
        device = homes[0]
        last = Buffer.empty(1, INT64, device)
        _copying(device).launch(1, [ends, ends.size - 1, last])
        ends = last
    return queue.read(ends, ends.size - 1)


@compiled_once
def _looking_back(block: look_back.Block, plan: Plan, combine: Traced, device: Device) -> Launcher:
    flag = recomputation_driver.flag_spec(combine, recomputation_driver.hazard_of(combine).rounds)
    args: list[Spec] = [KnownSpec(block), Elements(plan, combine.dtypes, lockstep=False)]
    args += [Function(combine), Column(INT64), flag, columns(combine.dtypes)]
    return compile_pattern(look_back.scan_in_one_pass, args, GROUP, device)


@compiled_once
def _copying(device: Device) -> Launcher:
    return compile_pattern(copy_element, [Column(INT64), IndexSpec(), Column(INT64)], 1, device)


@compiled_once
def _running(threads: int, combine: Traced, device: Device) -> Launcher:
    run = 1 if device.vector_bytes else unrolled(combine.work, _LONGEST_RUN)
    args: list[Spec] = [KnownSpec(threads), KnownSpec(run), *[IndexSpec()] * 4]
    args += [Function(combine), columns(combine.dtypes)]
    return compile_pattern(run_totals, args, threads, device)
