"""Launching a radix sort: its tilings for a device, and a pass for each digit."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from abreast import config
from abreast.arrays import jobs
from abreast.arrays.fusion import Read
from abreast.arrays.kernels import Column, Function, columns, compile_pattern
from abreast.backends.device import Device
from abreast.capture.specs import IndexSpec, KnownSpec, Spec, TupleSpec
from abreast.capture.tracing import Traced
from abreast.library import radix_sort
from abreast.library.ordering import Order, Place, places
from abreast.library.radix_sort import WIDEST_STAGED, Pass
from abreast.library.tiling import Tiling
from abreast.runtime.buffers import Buffer
from abreast.runtime.launching import Argument, Launcher

_COUNT = np.dtype(np.int64)
_GPU_BLOCKS = 4096
_BLOCKS_PER_CORE = 4
_SHARE_PER_DIGIT = 32
"""The fewest items for a block, for each entry that it has in the table."""
_LARGEST_SHARE = 2**31
"""A block counts in 32 bits."""
_TILE_BYTES = 30 * 1024
_TAG_BYTES = 4
_MAX_UNROLLED_SIZE = 1024


class _Radix(NamedTuple):
    bits: int
    """Of a digit."""
    counting: Tiling
    moving: Tiling


class _Kernels(NamedTuple):
    radix: _Radix
    tally: Launcher
    total: Launcher
    move: Launcher


def run(
    order: Order, key: Traced, dtypes: jobs.DTypes, lines: int, kept: slice, job: jobs.Job
) -> tuple[Buffer, ...]:
    """Sort the job's items, and return some of their columns. Two copies are alive at a time."""
    if not job.size:
        return job.empty(0, job.dtypes)
    radix, count, total, move = _compiled(order, key, dtypes, job.device)
    share, digits = _share(radix, job.size), 1 << radix.bits
    blocks = -(-job.size // share)
    items, (table,) = (
        _stored(job._replace(dtypes=dtypes)),
        job.empty(digits * (blocks + 1), [_COUNT]),
    )
    for place in places(key.dtypes, lines, radix.bits):
        work: list[Argument] = [*job.captured, *place, share, blocks, job.size, *items, table]
        count.launch(blocks, work)
        total.launch(digits, [blocks, table])
        items = job.empty(job.size, dtypes)
        move.launch(blocks, [*work, *items])
    return items[kept]


def _stored(job: jobs.Job) -> tuple[Buffer, ...]:
    """A pass reads its items twice, so any that must be computed or uploaded are stored first."""
    given = [x for x in job.arguments if isinstance(x, Buffer)]
    travels = job.device.memory and any(buffer.volatile for buffer in given)
    if travels or not all(isinstance(step, Read) for step in job.plan.steps):
        return jobs.store(job)
    return tuple([given[step] for step, _ in job.plan.outputs])


def _share(radix: _Radix, size: int) -> int:
    blocks = _BLOCKS_PER_CORE * config.THREADS.get() if radix.counting.lockstep else _GPU_BLOCKS
    share = min(max(-(-size // blocks), _SHARE_PER_DIGIT << radix.bits), _LARGEST_SHARE)
    return -(-share // radix.counting.step) * radix.counting.step


def _radix(device: Device, key: Traced, width: int) -> _Radix:
    """`width` is an item's, in bytes."""
    copies = max(_MAX_UNROLLED_SIZE // (key.work.size + 16), 1)
    if device.vector_bytes:
        counting, moving = Tiling(16, 1, 0, True), Tiling(1, min(4, copies), 0, True)
        return _Radix(11, counting, moving)
    staged = width <= WIDEST_STAGED
    longest = min(_TILE_BYTES // (256 * (_TAG_BYTES + min(width, WIDEST_STAGED))), 15, copies)
    # With an odd run, the threads' runs start in different banks of shared memory.
    moving = Tiling(256, longest - 1 | 1, 0, False)
    return _Radix(8, Tiling(256, 8 if staged and copies >= 8 else 1, 0, False), moving)


@functools.lru_cache(maxsize=256)
def _compiled(order: Order, key: Traced, dtypes: jobs.DTypes, device: Device) -> _Kernels:
    radix = _radix(device, key, sum(dtype.itemsize for dtype in dtypes))
    index, threads = IndexSpec(), radix.moving.threads
    place = TupleSpec((index, index), Place)
    work = Function(key), place, index, index, index, columns(dtypes), Column(_COUNT)

    def compiled(pattern: Callable[..., None], tiling: Tiling, *rest: Spec) -> Launcher:
        args = KnownSpec(tiling), KnownSpec(radix.bits), KnownSpec(order), TupleSpec(work, Pass)
        return compile_pattern(pattern, [*args, *rest], tiling.threads, device)

    move = radix_sort.move_in_turn if threads == 1 else radix_sort.move_by_tiles
    return _Kernels(
        radix,
        compiled(radix_sort.count_digits, radix.counting),
        _totalling(threads, device),
        compiled(move, radix.moving, columns(dtypes)),
    )


@functools.cache
def _totalling(threads: int, device: Device) -> Launcher:
    args = KnownSpec(threads), IndexSpec(), Column(_COUNT)
    return compile_pattern(radix_sort.total_rows, args, threads, device)
