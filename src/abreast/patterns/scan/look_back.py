"""The scan of one line in a single pass, for a GPU whose blocks may wait for those before them.

A block keeps a few tiles in shared memory, and *publishes* their totals. It then *looks back* at
those of the earlier tiles of its group, and at those of the earlier groups, and combines each in
order. So it has the bits of the two passes in `tiles`, whichever block comes first.

A group's total is published in the place of its last tile's. For the last group of a *window* it
is the total of all so far, so no block looks further back than that.
"""

from typing import NamedTuple

import numpy as np

from abreast.frontend.tracing.intrinsics import (
    Generic,
    atomic,
    barrier,
    block_index,
    shared_array,
    thread_index,
    unchecked_cast,
)
from abreast.patterns.blocks import get, put
from abreast.patterns.elements import Source, produce
from abreast.patterns.reduce.overflow import ExtremeFlag
from abreast.patterns.scan.tiles import GROUP, LEAF, TILE, scan_run, store_run

RUN = TILE // GROUP
"""The neighbouring elements that a thread stores at once."""
WINDOW = 32
"""The groups in a window."""
_LEAVES, _BATCH = TILE // LEAF, 32
_PUBLISHED = 1 << 32
"""The bit that marks a word as written. The rest are half of a number, so no fence is needed."""


class Block(NamedTuple):
    """How a block takes its elements. It has a thread for each tile of a group."""

    tiles: int
    run: int
    """How many neighbouring elements a thread loads at once."""
    runs: int
    """How many such loads it has in flight."""


def scan_in_one_pass(
    block: Block,
    source: Source,
    combine: Generic,
    words: Generic,
    flag: ExtremeFlag,
    outputs: Generic,
) -> None:
    """Scan a block's tiles. `words` starts as zeros, and has room for the total of every tile."""
    thread, tiles, start = thread_index(), block.tiles, block_index() * block.tiles * TILE
    dtypes = [output.dtype for output in outputs]
    # The spare column makes the rows start in different banks of shared memory.
    rows = [shared_array((tiles * _LEAVES, LEAF + 1), dtype) for dtype in dtypes]
    leaves, ends = [[shared_array((tiles, _LEAVES), dtype) for dtype in dtypes] for _ in range(2)]
    _load(block, source, start, rows)
    barrier()
    tile, leaf = thread // _LEAVES, thread % _LEAVES
    if tile < tiles:
        totals = scan_run([get(rows, (thread, k)) for k in range(LEAF)], LEAF, combine)
        for k, total in enumerate(totals):
            put(rows, (thread, k), total)
        put(leaves, (tile, leaf), totals[-1])
    barrier()
    if tile < tiles:
        put(ends, (tile, leaf), _batch_in_order(get(leaves, tile), 0, leaf + 1, None, combine))
    barrier()
    before = _look_back(tiles, lambda own: get(ends, (own, _LEAVES - 1)), combine, words, dtypes)
    count, row = np.int32(min(source.size - start, tiles * TILE)), thread * RUN // LEAF
    for tile in range(tiles):
        slot = tile * TILE + thread * RUN
        totals = [get(rows, (tile * _LEAVES + row, thread * RUN % LEAF + k)) for k in range(RUN)]
        for has, offset in [(row > 0, get(ends, (tile, max(row - 1, 0)))), *before(tile)]:
            if has:
                totals = [combine(offset, total) for total in totals]
        store_run(start + slot, min(count - np.int32(slot), RUN), totals, flag, outputs)


def _load(block: Block, source: Source, start: int, rows: Generic) -> None:
    """Put a block's elements in a row for each leaf. The last stands in for those past the end."""
    thread, size, step = thread_index(), block.tiles * TILE, GROUP * block.run
    if start + size > source.size:
        for slot in range(thread, size, GROUP):
            (element,) = produce(source, min(start + slot, source.size - 1), 1)
            put(rows, (slot // LEAF, slot % LEAF), element)
        return
    own = thread * block.run
    for first in range(0, size, step * block.runs):
        starts = [first + k * step for k in range(block.runs)]
        runs = [produce(source, start + each + own, block.run) for each in starts]
        for each, elements in zip(starts, runs, strict=True):
            for k, element in enumerate(elements):
                put(rows, (each // LEAF + own // LEAF, own % LEAF + k), element)


def _look_back(
    tiles: int, total_of: Generic, combine: Generic, words: Generic, dtypes: Generic
) -> Generic:
    """Return a function that gives a tile's offsets: whether each is there, and its value."""
    thread, first = thread_index(), block_index() * tiles
    group, place = first // GROUP, first % GROUP
    ends_group, ends_window = place + tiles == GROUP, group % WINDOW == WINDOW - 1
    of_tiles = [shared_array(GROUP, dtype) for dtype in dtypes]
    of_groups = [shared_array(WINDOW + _BATCH, dtype) for dtype in dtypes]
    offsets = [shared_array(tiles + 1, dtype) for dtype in dtypes]
    if thread < tiles:
        put(of_tiles, place + thread, total_of(thread))
        if not ends_group:
            _publish(words, first + thread, total_of(thread))
    if thread < place:
        put(of_tiles, thread, _awaited(words, first - place + thread, dtypes))
    barrier()

    oldest = max(group - group % WINDOW - 1, 0)
    groups, last = group - oldest, first + tiles - 1
    if thread <= tiles:
        total = _in_order(of_tiles, place + thread, combine)
        put(offsets, thread, total)
        if thread == tiles:
            put(of_groups, groups, total)
            if ends_group & (not ends_window):
                _publish(words, last, total)
    earlier = GROUP - 1 - thread  # So that an idle warp waits meanwhile.
    if earlier < groups:
        put(of_groups, earlier, _awaited(words, (oldest + earlier + 1) * GROUP - 1, dtypes))
    barrier()

    if thread <= 1:
        total = _in_order(of_groups, groups + thread, combine)
        if thread == 0:
            put(offsets, tiles, total)
        elif ends_group & ends_window:
            _publish(words, last, total)
    barrier()
    return lambda own: [(place + own > 0, get(offsets, own)), (group > 0, get(offsets, tiles))]


def _in_order(columns: Generic, count: int, combine: Generic) -> Generic:
    """The total of the first `count` values, or any value if there are none."""
    total = _batch_in_order(columns, 0, count, None, combine)
    for first in range(_BATCH, count, _BATCH):
        total = _batch_in_order(columns, first, count, total, combine)
    return total


def _batch_in_order(
    columns: Generic, first: int, count: int, total: Generic, combine: Generic
) -> Generic:
    """A total, taken on through a batch of values. All are loaded before any is combined."""
    values, left = [get(columns, first + k) for k in range(_BATCH)], np.int32(count - first)
    total = values[0] if total is None else combine(total, values[0])
    for k, value in enumerate(values[1:], 1):
        if k < left:
            total = combine(total, value)
    return total


def words_in(dtypes: Generic) -> int:
    """How many words a total is published in."""
    return sum([1 + dtype.itemsize // 8 for dtype in dtypes])


def _publish(words: Generic, tile: int, total: Generic) -> None:
    dtypes = [x.dtype for x in total]
    for part, x in enumerate(total):
        bits = unchecked_cast(x.view(_unsigned(x.dtype)), np.int64)
        first = tile * words_in(dtypes) + words_in(dtypes[:part])
        for half in tuple(range(words_in([x.dtype]))):
            atomic("or", words, first + half, bits >> 32 * half & _PUBLISHED - 1 | _PUBLISHED)


def _awaited(words: Generic, tile: int, dtypes: Generic) -> Generic:
    count = words_in(dtypes)
    while True:
        found = [atomic("or", words, tile * count + k, 0) for k in range(count)]
        if sum([word >> 32 for word in found]) == count:
            break

    def number(first: int, dtype: Generic) -> Generic:
        bits = found[first] - _PUBLISHED
        if dtype.itemsize == 8:
            bits |= found[first + 1] << 32
        return unchecked_cast(bits, _unsigned(dtype)).view(dtype)

    return [number(words_in(dtypes[:part]), dtype) for part, dtype in enumerate(dtypes)]


def _unsigned(dtype: Generic) -> Generic:
    return (np.uint8, np.uint16, np.uint32, np.uint64)[dtype.itemsize.bit_length() - 1]
