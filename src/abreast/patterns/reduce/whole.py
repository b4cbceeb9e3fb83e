"""The reduce pattern, whose result has the same bits on every device.

The order of combination is a perfect binary tree: neighbours are combined, then neighbouring
results, and an odd one out moves up unchanged. The tree depends on the length alone, keeps the
operands in order, and is as accurate as a sum can cheaply be. Any aligned run of 2 ** k elements
is one of its branches, so it does not matter how a device cuts up the work.
"""

import numpy as np

from abreast.frontend.tracing.intrinsics import (
    Generic,
    assume,
    barrier,
    block_index,
    load_pair,
    shared_array,
    thread_index,
)
from abreast.patterns.blocks import get, put
from abreast.patterns.elements import Source, produce
from abreast.patterns.tiling import Tiling

_FAN_IN = 8
"""How many values a thread combines in a round: as many as a GPU's block can take steps."""


def reduce_elements(
    tiling: Tiling,
    steps: int,
    source: Source,
    combine: Generic,
    initial: Generic,
    is_whole: bool,
    resuming: bool,
    partials: Generic,
    outputs: Generic,
) -> None:
    """Reduce each block's share to one element of `outputs`. A lone block applies `initial` too.

    That is unless the elements are only a piece. Later launches are `resuming`: they reduce the
    `partials` that the one before left.
    """
    count, start = source.size, block_index() * steps * tiling.step
    share = min(count - start, steps * tiling.step)

    def produced(position: int) -> Generic:
        return produce(source, position, 1)[0]

    def resumed(position: int) -> Generic:
        return get(partials, position)

    def branch(offset: int) -> Generic:
        """The total of one thread's run. Past the end there is none, and any value will do."""
        first = start + offset
        if not resuming and first <= count - tiling.run:
            return whole_branch(produce(source, first, tiling.run), combine)
        if first >= count:
            return initial
        if tiling.run == 1 or resuming:
            return partial_branch(resumed, combine, first, count, tiling.run)
        return partial_branch(produced, combine, first, count, tiling.run)

    total = reduce_share(tiling, share, branch, combine, [output.dtype for output in outputs])
    if thread_index() == 0:
        if is_whole and share == count:
            total = combine(initial, total)
        put(outputs, block_index(), total)


def reduce_share(
    tiling: Tiling, share: int, branch: Generic, combine: Generic, dtypes: Generic
) -> Generic:
    """Leave the total of a block's share with its first thread. Each step gives each a value."""
    form = _in_lockstep if tiling.lockstep else _in_shared_memory
    return form(tiling, share, branch, combine, dtypes)


def _in_shared_memory(
    tiling: Tiling, share: int, branch: Generic, combine: Generic, dtypes: Generic
) -> Generic:
    """A GPU's form: no thread waits until all the steps are done, and then few have work."""
    thread, threads = thread_index(), tiling.threads
    values = [shared_array(max(threads << tiling.levels, _FAN_IN), dtype) for dtype in dtypes]
    for step in range(np.int32((share - 1) // tiling.step + 1)):
        put(values, step * threads + thread, branch(step * tiling.step + thread * tiling.run))
    width: Generic = np.int32((share - 1) // tiling.run + 1)
    while True:
        barrier()
        total, left = get(values, 0), width - np.int32(thread * _FAN_IN)
        if left > 0:
            own = [get(values, thread * _FAN_IN + k) for k in range(_FAN_IN)]
            total = partial_branch(lambda k, own=own: own[k], combine, 0, left, _FAN_IN)
        if width <= _FAN_IN:
            return total
        barrier()
        if left > 0:
            put(values, thread, total)
        width = (width + (_FAN_IN - 1)) // _FAN_IN


def _in_lockstep(
    tiling: Tiling, share: int, branch: Generic, combine: Generic, dtypes: Generic
) -> Generic:
    """A CPU's form, in which the values of two steps, side by side, fold into one vector.

    Finished vectors wait for a partner of their own level, as digits do for a carry in a counter.
    """
    thread, threads = thread_index(), tiling.threads
    rows = [shared_array((tiling.levels + 1, 2 * threads), dtype) for dtype in dtypes]

    def post(level: int, step: int, value: Generic) -> None:
        put(rows, (min(level, tiling.levels), (step >> level & 1) * threads + thread), value)

    def neighbours(level: int) -> Generic:
        pairs = [load_pair(row[min(level, tiling.levels)], 2 * thread) for row in rows]
        return [left for left, _ in pairs], [right for _, right in pairs]

    step, last = 0, (share - 1) // tiling.step
    while True:
        value = branch(step * tiling.step + thread * tiling.run)
        if step == last:
            break
        level = 0
        while True:
            assume((level >= 0) & (level < 64))
            post(level, step, value)
            if not step >> level & 1:
                break
            value, level = combine(*neighbours(level)), level + 1
        step += 1

    # The last row may be short, and has no partner to wait for: it climbs all the way.
    level, width = 0, (share - 1) // tiling.run + 1
    while width > 1:
        assume((level >= 0) & (level < 63))
        post(level, last, value)
        value, right = neighbours(level)
        if 2 * thread + 1 < width - (last >> level + 1) * 2 * threads:
            value = combine(value, right)
        level, width = level + 1, (width + 1) // 2
    return value


def side_by_side(combines: Generic, bounds: Generic, left: Generic, right: Generic) -> Generic:
    """Combine tuples of which each function has its own slice."""
    results: Generic = ()
    for combine, (start, stop) in zip(combines, bounds, strict=True):
        results += combine(left[start:stop], right[start:stop])
    return results


def whole_branch(values: Generic, combine: Generic) -> Generic:
    """The total of a power of two of values, in the order of the tree."""
    for _ in tuple(range(len(values).bit_length() - 1)):
        values = [combine(a, b) for a, b in zip(values[::2], values[1::2], strict=True)]
    return values[0]


def partial_branch(read: Generic, combine: Generic, first: int, count: int, run: int) -> Generic:
    """The total of a run in the order of the tree, where the elements may end inside the run."""

    def doubled(half: Generic, length: int) -> Generic:
        def both(i: int) -> Generic:
            left = half(i)
            return combine(left, half(i + length)) if i + length < count else left

        return both

    for level in tuple(range(run.bit_length() - 1)):
        read = doubled(read, 1 << level)
    return read(first)
