"""What the threads of one block do together, in the patterns that keep their elements' order."""

from abreast.capture.intrinsics import barrier, shared_array, thread_index
from abreast.capture.prelude.generic import Generic
from abreast.library.elements import Source, produce


def get(columns: Generic, index: Generic) -> Generic:
    return [column[index] for column in columns]


def put(columns: Generic, index: Generic, element: Generic) -> None:
    for column, part in zip(columns, element, strict=True):
        column[index] = part


def produce_padded(source: Source, first: int, run: int) -> Generic:
    """A run of elements. The last element of all stands in for those past the end."""
    if first + run <= source.size:
        return produce(source, first, run)
    return [produce(source, min(first + k, source.size - 1), 1)[0] for k in range(run)]


def stage(source: Source, base: int, stop: int, columns: Generic) -> None:
    """Have each lane of a vector produce one element, for scalar code to take from `columns`."""
    lane = thread_index()
    if base + lane < stop:
        put(columns, lane, produce(source, base + lane, 1)[0])


def scan_threads(
    threads: int, active: int, value: Generic, combine: Generic, dtypes: Generic
) -> Generic:
    """Return shared columns that hold the inclusive scan of the first `active` threads' values.

    Each round doubles the reach of every total. Rounds write to two halves in turn, so that one
    barrier a round is enough: a half is written again only after the barrier of the next round.
    """
    thread, rounds = thread_index(), threads.bit_length() - 1
    halves = [shared_array((2, threads), dtype) for dtype in dtypes]
    for level in tuple(range(rounds)):
        totals, reach = get(halves, level % 2), 1 << level
        put(totals, thread, value)
        barrier()
        if (thread >= reach) & (thread < active):
            value = combine(get(totals, thread - reach), value)
    totals = get(halves, rounds % 2)
    put(totals, thread, value)
    barrier()
    return totals
