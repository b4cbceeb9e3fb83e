"""Collectives: what the threads of one block, or the lanes of one vector, do together.

The functions on lanes work in registers, and all the lanes of a vector must take part.
"""

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, barrier, rotate, shared_array, thread_index
from abreast.patterns.elements import Source, produce

_GROUP = 16


def get(columns: Generic, index: Generic) -> Generic:
    return [column[index] for column in columns]


def put(columns: Generic, index: Generic, element: Generic) -> None:
    for column, part in zip(columns, element, strict=True):
        column[index] = part


def clear(threads: int, counters: Generic, length: int) -> None:
    for i in range(thread_index(), length, threads):
        counters[i] = 0


def produce_padded(source: Source, first: int, run: int) -> Generic:
    """A run of elements. The last element of all stands in for those past the end."""
    if first + run <= source.size:
        return produce(source, first, run)
    # With clamped positions, NVRTC would merge these loads with those above, and widen none.
    last = produce(source, source.size - 1, 1)[0]
    return [
        produce(source, first + k, 1)[0] if first + k < source.size else last for k in range(run)
    ]


def stage(source: Source, base: int, stop: int, columns: Generic) -> None:
    """Have each lane of a vector produce one element, for scalar code to take from `columns`."""
    lane = thread_index()
    if base + lane < stop:
        put(columns, lane, produce(source, base + lane, 1)[0])


def scan_threads(
    threads: int, active: int, value: Generic, combine: Generic, dtypes: Generic
) -> Generic:
    """Scan the values of the first `active` threads. Return a way to get the total up to any one.

    One thread scans each group of neighbours, and then one scans the groups' totals. The caller
    must pass a barrier between its last use of the result and coming back here.
    """
    thread, groups = thread_index(), (threads - 1) // _GROUP + 1
    # The spare column makes the rows start in different banks of shared memory.
    table = [shared_array((groups, _GROUP + 1), dtype) for dtype in dtypes]
    ends = [shared_array(groups, dtype) for dtype in dtypes]

    def scan(row: Generic, length: int) -> Generic:
        total = get(row, 0)
        for k in range(1, length):
            total = combine(total, get(row, k))
            put(row, k, total)
        return total

    def total_up_to(other: int) -> Generic:
        within = get(table, (other // _GROUP, other % _GROUP))
        return combine(get(ends, other // _GROUP - 1), within) if other >= _GROUP else within

    put(table, (thread // _GROUP, thread % _GROUP), value)
    barrier()
    if thread * _GROUP < active:
        put(ends, thread, scan(get(table, thread), min(active - thread * _GROUP, _GROUP)))
    barrier()
    if thread == 0:
        scan(ends, (active - 1) // _GROUP)
    barrier()
    return total_up_to


def sum_threads(threads: int, value: Generic) -> Generic:
    """The sum of the integers of the threads before this one, and the sum of all."""
    if threads == 1:
        return type(value)(0), value
    up_to = scan_threads(threads, threads, [value], lambda a, b: [a[0] + b[0]], [value.dtype])
    return up_to(thread_index())[0] - value, up_to(threads - 1)[0]


def scan_lanes(lanes: int, active: int, value: Generic, combine: Generic) -> Generic:
    """The total of the lanes up to each of the first `active`, in the order of `scan`."""
    lane = np.int32(thread_index())
    for level in tuple(range(lanes.bit_length() - 1)):
        branch = _spread(rotate(value, -1), level)
        if (lane & 1 << level != 0) & (lane < np.int32(active)):
            value = combine(branch, value)
    return value


def last_lane(lanes: int, value: Generic) -> Generic:
    """The last lane's value, in all of them."""
    return _spread(rotate(value, -1), lanes.bit_length() - 1)


def _spread(value: Generic, bits: int) -> Generic:
    """The first lane's value in each group of 2 ** bits. LLVM makes this one shuffle."""
    for bit in tuple(range(bits)):
        earlier = rotate(value, -(1 << bit))
        value = earlier if np.int32(thread_index()) & 1 << bit else value
    return value


def reduce_lanes(lanes: int, value: Generic, combine: Generic) -> Generic:
    """The total of all the lanes, for a function that is commutative."""
    for level in tuple(range(1, lanes.bit_length())):
        value = combine(value, rotate(value, lanes >> level))
    return value
