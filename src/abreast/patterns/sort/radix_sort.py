"""A stable sort, one digit at a time from the least significant, in three launches a digit.

Each block counts the digits of its share. Running totals of those counts say where a block's first
item with each digit goes. Then the blocks move their items. None ever waits for another.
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
)
from abreast.patterns.blocks import clear, get, sum_threads
from abreast.patterns.elements import Source
from abreast.patterns.histogram import count_share
from abreast.patterns.sort.counting_sort import Segment, scatter, tally
from abreast.patterns.sort.ordering import Order, words_of
from abreast.patterns.tiling import Tiling

WIDEST_STAGED = 20
"""The most bytes in an item that waits in shared memory while its tile is sorted."""

_BANKS = 32
_ROWS = 8
"""The rows of counters, two to a word, for the 16 values of half a digit."""
_LOW_HALF = 0xFFFF


class Pass(NamedTuple):
    """What the launches for one digit are given."""

    order: Order
    bits: int
    digit: Generic
    """The function `digit(words, place, bits)`, which extracts an item's digit."""
    row: Generic
    """The function `row(place, digit)`, for a digit's row of the table: on a GPU, itself."""
    key: Generic
    place: Generic
    share: int
    """How many items a block has. That is a whole number of the steps in which it counts them."""
    blocks: int
    size: int
    items: Generic
    table: Generic
    """A row for each digit, which has a number for each block and then one for them all."""


def count_digits(tiling: Tiling, work: Pass) -> None:
    rows = 1 << work.bits
    if tiling.lockstep:
        counts = shared_array(rows, np.uint32)
        clear(tiling.threads, counts, rows)
        tally(tiling, _segment(work), counts)
    else:
        source = Source(work.size, work.items, lambda position, item: (_digit(work, item),))
        counts = count_share(tiling, rows, work.share // tiling.step, source, rows)
    for d in range(thread_index(), rows, tiling.threads):
        work.table[d * (work.blocks + 1) + block_index()] = counts[d]


def total_rows(threads: int, blocks: int, table: Generic) -> None:
    """Replace each count in a row of the table by the sum of those before it. A block has a row."""
    row, length = block_index() * (blocks + 1), (blocks + threads - 1) // threads
    own = range(row + thread_index() * length, row + min((thread_index() + 1) * length, blocks))
    subtotal = np.int64(0)
    for i in own:
        subtotal += table[i]
    before, total = sum_threads(threads, subtotal)
    for i in own:
        table[i], before = before, before + table[i]
    if thread_index() == 0:
        table[row + blocks] = total


def move_in_turn(tiling: Tiling, work: Pass, outputs: Generic) -> None:
    """Move a block's items one by one, on a CPU, whose caches gather each digit's writes."""
    cursors, before = shared_array(1 << work.bits, np.int64), np.int64(0)
    for d in range(1 << work.bits):
        row = d * (work.blocks + 1)
        cursors[d] = before + work.table[row + block_index()]
        before += work.table[row + work.blocks]
    scatter(tiling, _segment(work), cursors, outputs)


def move_by_tiles(tiling: Tiling, work: Pass, outputs: Generic) -> None:
    """Move a block's items a sorted tile at a time, so that neighbouring threads write together.

    The block has a thread for each digit. What it sorts are tags, which have an item's digit above
    its position in the tile.
    """
    thread, staged = thread_index(), sum([x.dtype.itemsize for x in work.items]) <= WIDEST_STAGED
    own = [k * tiling.threads + thread for k in range(tiling.run)]
    tags = shared_array(tiling.step, np.uint32)
    counts, shifts = shared_array(tiling.threads, np.uint32), shared_array(tiling.threads, np.int64)
    stage = [shared_array(tiling.step, x.dtype) for x in work.items] if staged else ()

    def read(base: int, length: int) -> None:
        """Read and tag a tile. Past its end, the last item is tagged to stay behind the rest."""
        items = [get(work.items, base + min(i, length - 1)) for i in own]
        for i, item in zip(own, items, strict=True):
            d = np.uint32(tiling.threads - 1)
            if i < length:
                d = _digit(work, item)
                atomic("add", counts, d, 1)
            tags[i] = d << 16 | np.uint32(i)
            for column, number in zip(stage, item, strict=False):
                column[i] = number

    def write(base: int, i: int) -> None:
        origin, target = tags[i] & _LOW_HALF, shifts[tags[i] >> 16] + i
        for n, output in enumerate(outputs):
            output[target] = stage[n][origin] if staged else work.items[n][base + int(origin)]

    row = thread * (work.blocks + 1)
    cursor = sum_threads(tiling.threads, work.table[row + work.blocks])[0]
    cursor += work.table[row + block_index()]
    start, stop = _share(work)
    for base in range(start, stop, tiling.step):
        length = min(stop - base, tiling.step)
        counts[thread] = 0
        barrier()
        read(base, length)
        barrier()
        shifts[thread] = cursor - sum_threads(tiling.threads, counts[thread])[0]
        cursor += counts[thread]
        for shift in range(16, 16 + work.bits, 4):
            _sort_tags(tiling, tags, np.uint32(shift) & 31)
        for i in own:
            if i < length:
                write(base, i)


def _digit(work: Pass, item: Generic) -> Generic:
    return work.digit(words_of(work.order, work.key, item), work.place, work.bits)


def _segment(work: Pass) -> Segment:
    start, stop = _share(work)
    digit, row = lambda item: _digit(work, item), lambda d: work.row(work.place, d)
    return Segment(work.items, start, stop, digit, row)


def _share(work: Pass) -> Generic:
    return block_index() * work.share, min((block_index() + 1) * work.share, work.size)


def _sort_tags(tiling: Tiling, tags: Generic, shift: Generic) -> None:
    """Sort by four bits, stably. Each thread counts a run of neighbours in counters of its own.

    Taken by value and then by thread, the counters' running total is where each group goes. The
    upper halves of the words are for the values from 8 on, so they follow all the lower halves.
    """
    thread, pitch = thread_index(), tiling.threads + tiling.threads // _BANKS
    counters = shared_array(_ROWS * pitch, np.uint32)
    column = np.uint32(thread + thread // _BANKS)

    def counter(tag: Generic) -> Generic:
        return (tag >> shift & 7) * pitch + column, (tag >> shift & 8) << 1

    def take_turn(tag: Generic) -> Generic:
        word, half = counter(tag)
        seen = counters[word]
        counters[word] = seen + (np.uint32(1) << half)
        return seen >> half & _LOW_HALF

    for row in tuple(range(_ROWS)):
        counters[row * pitch + column] = 0
    own = [tags[thread * tiling.run + k] for k in range(tiling.run)]
    for tag in own:
        take_turn(tag)
    barrier()
    first = _ROWS * thread + _ROWS * thread // _BANKS
    words = [counters[first + k] for k in range(_ROWS)]
    before, total = sum_threads(tiling.threads, sum(words))
    before += total << 16
    for k, word in enumerate(words):
        counters[first + k], before = before, before + word
    barrier()
    for tag in own:
        tags[take_turn(tag)] = tag
    barrier()
