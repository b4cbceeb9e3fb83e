"""Launching one pass of the radix sort, with the tilings that suit a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from abreast import config
from abreast.backends.device import Device
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, Spec, TupleSpec
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import INT64
from abreast.patterns import jobs
from abreast.patterns.compiling import Column, Function, columns, compile_pattern
from abreast.patterns.sort import radix_sort
from abreast.patterns.sort.ordering import Order
from abreast.patterns.sort.radix_sort import WIDEST_STAGED, Pass
from abreast.patterns.tiling import Tiling
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Argument, Launcher
from abreast.runtime.memory.buffers import Buffer

Items = tuple[Buffer, ...]

LANES = Tiling(16, 32, 0, lockstep=True)
_GPU_BLOCKS = 4096
_BLOCKS_PER_CORE = 4
_SHARE_PER_DIGIT = 32
"""The fewest items for a block, for each entry that it has in the table."""
_LARGEST_SHARE = 2**31
"""The most items in a share, since a block counts in 32 bits."""
_LONGEST_RUN = 11
_BESIDE_THE_TILE = 17 * 1024
"""The shared memory that a block's counters and scans take."""
_TAG_BYTES = 4
_MAX_UNROLLED_SIZE = 1024


class Sorting(NamedTuple):
    """What all the kernels of a sort are compiled for."""

    order: Order
    key: Traced
    dtypes: jobs.DTypes
    """The dtypes of an item's numbers."""
    device: Device


class Digits(NamedTuple):
    """What a pass sorts by, as `Pass` describes it."""

    bits: int
    digit: object
    row: object
    place: Spec


class _Kernels(NamedTuple):
    counting: Tiling
    tally: Launcher
    total: Launcher
    move: Launcher


def one_pass(
    job: jobs.Job, sorting: Sorting, digits: Digits, given: Sequence[Argument], items: Items
) -> tuple[Items, Buffer]:
    """Return the items in the order of one digit, and the pass's table.

    `given` is what the key has captured, and then the digit's place.
    """
    counting, tally, total, move = _compiled(sorting, digits)
    size, rows = items[0].size, 1 << digits.bits
    share = _share(counting, rows, size)
    blocks = -(-size // share)
    (table,) = job.empty(rows * (blocks + 1), [INT64])
    moved = job.empty(size, sorting.dtypes)
    work = [*given, share, blocks, size, *items, table]
    job.launch(tally, blocks, work)
    job.launch(total, rows, [blocks, table])
    job.launch(move, blocks, [*work, *moved])
    return moved, table


def _share(counting: Tiling, rows: int, size: int) -> int:
    blocks = _BLOCKS_PER_CORE * config.THREADS.get() if counting.lockstep else _GPU_BLOCKS
    share = min(max(-(-size // blocks), _SHARE_PER_DIGIT * rows), _LARGEST_SHARE)
    return -(-share // counting.step) * counting.step


def _tilings(sorting: Sorting, threads: int) -> tuple[Tiling, Tiling]:
    """The tilings of a GPU's blocks, when they count and when they move."""
    width = sum(dtype.itemsize for dtype in sorting.dtypes)
    copies = max(_MAX_UNROLLED_SIZE // (sorting.key.work.size + 16), 1)
    room = min(sorting.device.max_shared_bytes, Device.max_shared_bytes) - _BESIDE_THE_TILE
    fitting = room // (threads * (_TAG_BYTES + min(width, WIDEST_STAGED)))
    longest = min(fitting, _LONGEST_RUN, copies)
    counting = Tiling(threads, 8 if width <= WIDEST_STAGED and copies >= 8 else 1, 0, False)
    # With an odd run, the threads' runs start in different banks of shared memory.
    return counting, Tiling(threads, longest - 1 | 1, 0, False)


@compiled_once
def _compiled(sorting: Sorting, digits: Digits) -> _Kernels:
    (order, key, dtypes, device), index = sorting, IndexSpec()
    work: list[Spec] = [*map(KnownSpec, (order, digits.bits, digits.digit, digits.row))]
    work += [Function(key), digits.place, index, index, index, columns(dtypes), Column(INT64)]

    def compiled(pattern: Callable[..., None], tiling: Tiling, *rest: Spec) -> Launcher:
        args: list[Spec] = [KnownSpec(tiling), TupleSpec(tuple(work), Pass), *rest]
        may_stop = pattern is not radix_sort.move_by_tiles
        return compile_pattern(pattern, args, tiling.threads, device, may_stop)

    if device.vector_bytes:
        counting, total = LANES, _totalling(1, device)
        move = compiled(radix_sort.move_in_turn, LANES, columns(dtypes))
    else:
        counting, moving = _tilings(sorting, 1 << digits.bits)
        total = _totalling(moving.threads, device)
        move = compiled(radix_sort.move_by_tiles, moving, columns(dtypes))
    return _Kernels(counting, compiled(radix_sort.count_digits, counting), total, move)


@compiled_once
def _totalling(threads: int, device: Device) -> Launcher:
    args = KnownSpec(threads), IndexSpec(), Column(INT64)
    return compile_pattern(radix_sort.total_rows, args, threads, device)
