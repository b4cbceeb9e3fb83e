"""The filter pattern: store, in order, the elements whose last part is true.

Each block's elements have been counted already, and `ends` is the scan of those counts. A block
stays within its own part of the outputs even if the elements have changed since.
"""

import numpy as np

from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import barrier, block_index, shared_array, thread_index
from abreast.patterns.blocks import get, produce_padded, put, stage, sum_threads
from abreast.patterns.elements import Source
from abreast.patterns.tiling import Tiling


def compact_in_lockstep(
    tiling: Tiling, steps: int, source: Source, ends: Generic, outputs: Generic
) -> None:
    """Compact a block's share on a CPU.

    Every element is stored, and the next overwrites it unless it is kept.
    """
    start = block_index() * steps * tiling.step
    stop = min(start + steps * tiling.step, source.size)
    staged = [shared_array(tiling.threads, output.dtype) for output in outputs]
    kept = shared_array(tiling.threads, np.bool_)
    cursor, end = _bounds(ends)
    for base in range(start, stop, tiling.threads):
        if cursor == end:
            return
        stage(source, base, stop, [*staged, kept])
        if min(stop - base, end - cursor) >= tiling.threads:
            for k in tuple(range(tiling.threads)):
                put(outputs, cursor, get(staged, k))
                cursor += int(kept[k])
        else:
            for k in range(min(tiling.threads, stop - base)):
                if kept[k] & (cursor < end):
                    put(outputs, cursor, get(staged, k))
                    cursor += 1


def compact_in_runs(
    tiling: Tiling, steps: int, source: Source, ends: Generic, outputs: Generic
) -> None:
    """Compact a block's share on a GPU, in one step.

    Elements close ranks in shared memory, so that stores coalesce.
    """
    thread, threads = thread_index(), tiling.threads
    first = block_index() * tiling.step + thread * tiling.run
    cursor, end = _bounds(ends)
    elements = produce_padded(source, first, tiling.run)
    kept = [element[-1] & (first + k < source.size) for k, element in enumerate(elements)]
    rank, _ = sum_threads(threads, sum([np.int32(flag) for flag in kept]))

    staged = [shared_array(tiling.step, output.dtype) for output in outputs]
    for element, flag in zip(elements, kept, strict=True):
        if flag:
            put(staged, rank, element[:-1])
        rank += flag
    barrier()
    for k in tuple(range(tiling.run)):
        if k * threads + thread < end - cursor:
            put(outputs, cursor + k * threads + thread, get(staged, k * threads + thread))


def _bounds(ends: Generic) -> tuple[int, int]:
    block = block_index()
    return int(ends[block - 1]) if block > 0 else 0, int(ends[block])
