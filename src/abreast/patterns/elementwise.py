"""The map pattern, which computes and stores every element, and its ways through a share.

Elements that have indices are visited a row at a time on a CPU, and one by one elsewhere. A row's
other indices are worked out once, and no vector straddles two rows.
"""

from abreast.frontend.tracing.intrinsics import Generic, assume, block_index, thread_index
from abreast.patterns.blocks import put
from abreast.patterns.elements import Source, produce, produce_at, unravel, within
from abreast.patterns.tiling import Tiling


def store_elements(tiling: Tiling, steps: int, source: Source, outputs: Generic) -> None:
    count = source.size

    def store(first: int, run: int) -> None:
        results = produce(source, first, run)
        for part, output in enumerate(outputs):
            for k, result in enumerate(results):
                output[first + k] = result[part]

    def take(first: int) -> None:
        if first + tiling.run <= count:
            store(first, tiling.run)
        elif tiling.run > 1:
            for position in range(first, count):
                store(position, 1)

    def store_at(position: int, indices: Generic) -> None:
        put(outputs, position, produce_at(source, position, indices))

    if source.by_rows and len(source.shape) > 1:
        each_element(tiling, steps, source, store_at, again=True)
        return
    if tiling.levels == 0:
        take(block_index() * tiling.step + thread_index() * tiling.run)
        return
    start = block_index() * steps * tiling.step
    for base in range(start, min(start + steps * tiling.step, count), tiling.step):
        take(base + thread_index() * tiling.run)


_VECTORS_WORTH_ALIGNING = 8


def each_position(tiling: Tiling, steps: int, count: int, visit: Generic) -> None:
    start = block_index() * steps * tiling.threads
    for base in range(start, min(start + steps * tiling.threads, count), tiling.threads):
        if base + thread_index() < count:
            visit(base + thread_index())


def each_element(tiling: Tiling, steps: int, source: Source, visit: Generic, again: bool) -> None:
    """Call `visit(position, indices)` for a block's share: with `again`, for some twice."""
    shape = source.shape

    def located(position: int) -> None:
        source.locate(lambda indices: visit(position, indices), position, shape)

    def along(origin: int, row: Generic, first: int, last: int) -> None:
        def at(column: int) -> None:
            visit(origin + column, (*row, within(column, shape[-1])))

        each_vector(tiling.threads, origin, first, last, at, again)

    if source.by_rows:
        each_row(tiling, steps, source.size, shape, along)
    else:
        each_position(tiling, steps, source.size, located)


def each_row(tiling: Tiling, steps: int, count: int, shape: Generic, visit: Generic) -> None:
    """Call `visit(origin, indices, first, last)` for the columns that a block has of each row."""
    start, width = block_index() * steps * tiling.threads, shape[-1]
    stop = min(start + steps * tiling.threads, count)
    assume(width > 0)
    for row in range(start // width, (stop + width - 1) // width):
        assume(row >= 0)
        origin, indices = row * width, unravel(row, shape[:-1]) if len(shape) > 1 else ()
        visit(origin, indices, max(start - origin, 0), min(stop - origin, width))


def each_vector(
    lanes: int, origin: int, first: int, last: int, visit: Generic, again: bool
) -> None:
    """Visit a row's columns a vector at a time.

    With `again`, vectors overlap so as to be whole and aligned, since masked stores are slow.
    """
    column, is_long = first, last - first >= _VECTORS_WORTH_ALIGNING * lanes
    while column < last:
        if again:
            column = max(min(column, last - lanes), first)
        if column + thread_index() < last:
            visit(column + thread_index())
        column += lanes
        if again and is_long & (column < last):
            column -= (origin + column) % lanes
