"""The scan pattern: each block scans its share, starting from the total of all before it.

Those `carries` come from a reduction of each share, and a scan of the results. Looking back at
other blocks would spare reading the elements twice, but only some devices let blocks wait.
"""

from abreast.capture.intrinsics import block_index, shared_array, thread_index
from abreast.capture.prelude.generic import Generic
from abreast.library.axis_reduction import Cut, extent, own_tasks
from abreast.library.blocks import get, produce_padded, put, scan_threads, stage
from abreast.library.elements import Source, produce_in_row
from abreast.library.lanes import scan_lanes
from abreast.library.tiling import Tiling


def scan_elements(
    tiling: Tiling, steps: int, source: Source, combine: Generic, carries: Generic, outputs: Generic
) -> None:
    block, share = block_index(), steps * tiling.step if tiling.lockstep else tiling.step
    start = block * share
    stop = min(start + share, source.size) if tiling.lockstep else source.size
    _scan_share(tiling, start, stop, source, combine, carries, block - 1, outputs)


def scan_rows(
    tiling: Tiling, cut: Cut, source: Source, combine: Generic, carries: Generic, outputs: Generic
) -> None:
    """For a long last axis, which is cut as it is for a reduction: a block takes a line."""

    def scan_line(line: int) -> None:
        (start, length), previous = extent(cut, line), _previous(cut, line)
        _scan_share(tiling, start, start + length, source, combine, carries, previous, outputs)

    if tiling.lockstep:
        for line in own_tasks(cut):
            scan_line(line)
    else:  # A GPU's block takes one line. PoCL would miscompile a loop around these barriers.
        scan_line(block_index())


def scan_column(
    cut: Cut,
    line: int,
    column: int,
    source: Source,
    combine: Generic,
    carries: Generic,
    outputs: Generic,
) -> None:
    start, length = extent(cut, line)
    first = start * cut.inner + column
    total = produce_in_row(source, start, cut.inner, column)
    if _previous(cut, line) >= 0:
        total = combine(get(carries, (line - 1) * cut.inner + column), total)
    put(outputs, first, total)
    for k in range(1, min(cut.piece, cut.length)):
        if k < length:
            total = combine(total, produce_in_row(source, start + k, cut.inner, column))
            put(outputs, first + k * cut.inner, total)


def _previous(cut: Cut, line: int) -> int:
    """The line that one continues, or -1."""
    return -1 if cut.pieces == 1 or line % cut.pieces == 0 else line - 1


def _scan_share(tiling: Tiling, *share: Generic) -> None:
    (_scan_in_lockstep if tiling.lockstep else _scan_in_runs)(tiling, *share)


def _scan_in_lockstep(
    tiling: Tiling,
    start: int,
    stop: int,
    source: Source,
    combine: Generic,
    carries: Generic,
    previous: int,
    outputs: Generic,
) -> None:
    """For a CPU. Each vector is scanned on its own, and only then joined to all before it.

    So the processor can work on the next meanwhile, and stores are of whole vectors.
    """
    staged = [shared_array(tiling.threads, output.dtype) for output in outputs]
    total, lane = get(carries, max(previous, 0)), thread_index()
    for base in range(start, stop, tiling.threads):
        stage(source, base, stop, staged)
        length = min(tiling.threads, stop - base)
        if length == tiling.threads:
            put(staged, lane, scan_lanes(tiling.threads, get(staged, lane), combine))
        else:
            for k in range(1, length):
                put(staged, k, combine(get(staged, k - 1), get(staged, k)))
        own = get(staged, length - 1)
        is_first = (base == start) & (previous < 0)
        if lane < length:
            element = get(staged, lane)
            put(outputs, base + lane, element if is_first else combine(total, element))
        total = own if is_first else combine(total, own)


def _scan_in_runs(
    tiling: Tiling,
    start: int,
    stop: int,
    source: Source,
    combine: Generic,
    carries: Generic,
    previous: int,
    outputs: Generic,
) -> None:
    """For a GPU, in one step: each thread scans a run, and the block scans the runs' totals."""
    thread, run = thread_index(), tiling.run
    first = start + thread * run
    left = stop - first
    total, *others = produce_padded(source, first, run)
    if (thread == 0) & (previous >= 0):
        total = combine(get(carries, previous), total)
    totals = [total]
    for k, element in enumerate(others, 1):
        if k < left:
            total = combine(total, element)
        totals = [*totals, total]

    active = min((stop - start - 1) // run + 1, tiling.threads)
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
