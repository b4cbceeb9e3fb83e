"""A stable sort, one digit at a time from the least significant, in three launches a digit.

Each block counts the digits of its share. Running totals of those counts say where a block's first
item with each digit goes. Then the blocks move their items. None ever waits for another.
"""

from typing import NamedTuple

import numpy as np

from abreast.capture.intrinsics import atomic, barrier, block_index, shared_array, thread_index
from abreast.capture.prelude.generic import Generic
from abreast.library.binning import count_share
from abreast.library.elements import Source
from abreast.library.ordering import Order, Place, digit
from abreast.library.tiling import Tiling

WIDEST_STAGED = 20
"""Items of up to so many bytes wait in shared memory while their tile is sorted."""

_GROUP = 16
_BANKS = 32
_ROWS = 8
"""Of counters, two to a word, for the 16 values of half a digit."""
_LOW_HALF = 0xFFFF


class Pass(NamedTuple):
    """What the launches for one digit are given."""

    key: Generic
    place: Place
    share: int
    """How many items a block has. That is a whole number of the steps in which it counts them."""
    blocks: int
    size: int
    items: Generic
    table: Generic
    """A row for each digit, which has a number for each block and then one for them all."""


def count_digits(tiling: Tiling, bits: int, order: Order, work: Pass) -> None:
    def element(position: int, item: Generic) -> Generic:
        return (digit(order, work.key, item, work.place, bits),)

    digits, source = 1 << bits, Source(work.size, work.items, element)
    counts = count_share(tiling, digits, work.share // tiling.step, source, digits)
    for d in range(thread_index(), digits, tiling.threads):
        work.table[d * (work.blocks + 1) + block_index()] = counts[d]


def total_rows(threads: int, blocks: int, table: Generic) -> None:
    """Replace each count in a row of the table by the sum of those before it. A block has a row."""
    row, length = block_index() * (blocks + 1), (blocks + threads - 1) // threads
    own = range(row + thread_index() * length, row + min((thread_index() + 1) * length, blocks))
    subtotal = np.int64(0)
    for i in own:
        subtotal += table[i]
    before, total = _sums(threads, subtotal)
    for i in own:
        table[i], before = before, before + table[i]
    if thread_index() == 0:
        table[row + blocks] = total


def move_in_turn(tiling: Tiling, bits: int, order: Order, work: Pass, outputs: Generic) -> None:
    """For a block of one thread, whose caches gather the writes to each digit's run."""
    cursors, before = shared_array(1 << bits, np.int64), np.int64(0)
    for d in range(1 << bits):
        row = d * (work.blocks + 1)
        cursors[d] = before + work.table[row + block_index()]
        before += work.table[row + work.blocks]

    def move(position: int) -> None:
        item = [column[position] for column in work.items]
        target = atomic("add", cursors, digit(order, work.key, item, work.place, bits), 1)
        for output, number in zip(outputs, item, strict=True):
            output[target] = number

    start, stop = _share(work)
    whole = stop - (stop - start) % tiling.run
    for first in range(start, whole, tiling.run):
        for k in tuple(range(tiling.run)):
            move(first + k)
    for position in range(whole, stop):
        move(position)


def move_by_tiles(tiling: Tiling, bits: int, order: Order, work: Pass, outputs: Generic) -> None:
    """For a block with a thread for each digit. It sorts a tile, so that neighbours write together.

    What it sorts are tags, which have an item's digit above its position in the tile.
    """
    thread, staged = thread_index(), sum([x.dtype.itemsize for x in work.items]) <= WIDEST_STAGED
    own = [k * tiling.threads + thread for k in range(tiling.run)]
    tags = shared_array(tiling.step, np.uint32)
    counts, shifts = shared_array(tiling.threads, np.uint32), shared_array(tiling.threads, np.int64)
    stage = [shared_array(tiling.step, x.dtype) for x in work.items] if staged else ()

    def read(base: int, length: int) -> None:
        """Past the end, the last item is read again and tagged so that it stays behind the rest."""
        items = [[column[base + min(i, length - 1)] for column in work.items] for i in own]
        for i, item in zip(own, items, strict=True):
            d = np.uint32(tiling.threads - 1)
            if i < length:
                d = digit(order, work.key, item, work.place, bits)
                atomic("add", counts, d, 1)
            tags[i] = d << 16 | np.uint32(i)
            for column, number in zip(stage, item, strict=False):
                column[i] = number

    def write(base: int, i: int) -> None:
        origin, target = tags[i] & _LOW_HALF, shifts[tags[i] >> 16] + i
        for n, output in enumerate(outputs):
            output[target] = stage[n][origin] if staged else work.items[n][base + int(origin)]

    row = thread * (work.blocks + 1)
    cursor = _sums(tiling.threads, work.table[row + work.blocks])[0]
    cursor += work.table[row + block_index()]
    start, stop = _share(work)
    for base in range(start, stop, tiling.step):
        length = min(stop - base, tiling.step)
        counts[thread] = 0
        barrier()
        read(base, length)
        barrier()
        shifts[thread] = cursor - _sums(tiling.threads, counts[thread])[0]
        cursor += counts[thread]
        for shift in range(16, 16 + bits, 4):
            _sort_tags(tiling, tags, np.uint32(shift) & 31)
        for i in own:
            if i < length:
                write(base, i)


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
    before, total = _sums(tiling.threads, sum(words))
    before += total << 16
    for k, word in enumerate(words):
        counters[first + k], before = before, before + word
    barrier()
    for tag in own:
        tags[take_turn(tag)] = tag
    barrier()


def _sums(threads: int, value: Generic) -> Generic:
    """The sum of the values of the threads before this one, and the sum of all.

    The caller must pass a barrier before it comes back here.
    """
    if threads == 1:
        return type(value)(0), value
    group, member = thread_index() // _GROUP, thread_index() % _GROUP
    rows = shared_array((threads // _GROUP, _GROUP + 1), value.dtype)
    rows[group, member] = value
    barrier()
    if thread_index() < len(rows):
        row, total = rows[thread_index()], type(value)(0)
        for k, number in enumerate([row[k] for k in range(_GROUP)]):
            row[k], total = total, total + number
        row[_GROUP] = total
    barrier()
    before, total = rows[group, member], type(value)(0)
    for other in tuple(range(len(rows))):
        before += rows[other, _GROUP] if other < group else 0
        total += rows[other, _GROUP]
    return before, total
