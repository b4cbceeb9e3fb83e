"""The scan pattern: each block scans its share, starting from the total of all before it.

Those `carries` come from a reduction of each share, and a scan of the results. Looking back at
other blocks would spare reading the elements twice, but only some devices let blocks wait.
"""

from abreast.capture.intrinsics import block_index, shared_array, thread_index
from abreast.capture.prelude.generic import Generic
from abreast.library.blocks import get, produce_padded, put, scan_threads, stage
from abreast.library.elements import Source
from abreast.library.tiling import Tiling


def scan_in_lockstep(
    tiling: Tiling, steps: int, source: Source, combine: Generic, carries: Generic, outputs: Generic
) -> None:
    """For a CPU: elements are produced a vector at a time, and combined one by one."""
    start = block_index() * steps * tiling.step
    stop = min(start + steps * tiling.step, source.size)
    staged = [shared_array(tiling.threads, output.dtype) for output in outputs]
    total = get(carries, max(block_index() - 1, 0))
    for base in range(start, stop, tiling.threads):
        stage(source, base, stop, staged)
        if base == 0:
            total = get(staged, 0)
            put(outputs, 0, total)
        for k in range(int(base == 0), min(tiling.threads, stop - base)):
            total = combine(total, get(staged, k))
            put(outputs, base + k, total)


def scan_in_runs(
    tiling: Tiling, steps: int, source: Source, combine: Generic, carries: Generic, outputs: Generic
) -> None:
    """For a GPU, in one step: each thread scans a run, and the block scans the runs' totals."""
    thread, run, start = thread_index(), tiling.run, block_index() * tiling.step
    first = start + thread * run
    left = source.size - first
    total, *others = produce_padded(source, first, run)
    if (thread == 0) & (start > 0):
        total = combine(get(carries, block_index() - 1), total)
    totals = [total]
    for k, element in enumerate(others, 1):
        if k < left:
            total = combine(total, element)
        totals = [*totals, total]

    active = min((source.size - start - 1) // run + 1, tiling.threads)
    dtypes = [output.dtype for output in outputs]
    total_up_to = scan_threads(tiling.threads, active, total, combine, dtypes)
    before = total_up_to(max(min(thread, active) - 1, 0))

    def finished(k: int) -> Generic:
        return combine(before, totals[k]) if thread > 0 else totals[k]

    if left >= run:
        results = [finished(k) for k in range(run)]
        for part, output in enumerate(outputs):
            for k, result in enumerate(results):
                output[first + k] = result[part]
    else:
        for k in tuple(range(run - 1)):
            if k < left:
                put(outputs, first + k, finished(k))


def copy_element(column: Generic, position: int, output: Generic) -> None:
    """So that the host can read a scan's last total without fetching the others."""
    output[0] = column[position]
