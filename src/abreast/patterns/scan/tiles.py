"""The scan pattern for a last axis, whose results have the same bits on every device.

A line is cut into *leaves*, which make *tiles*, which make *groups*. Within a leaf, running totals
are Sklansky's tree. At each level above, the members' totals run in order, and an element's total
is combined with that of the members before its own, from the lowest level up. So a member's total
is also its own last running total, and a sum of floats is flat over zeros, and never falls over
positive terms. Adding the levels' totals to each other first would lose that.

The running totals of tiles and of groups are `carries`, from a first pass. `look_back` spares
that pass, but only some devices let blocks wait.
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
from abreast.patterns.blocks import get, last_lane, produce_padded, put, scan_lanes, stage
from abreast.patterns.elements import Source, produce
from abreast.patterns.reduce.axis import Cut, extent, own_tasks
from abreast.patterns.reduce.overflow import ExtremeFlag, is_extreme, set_flag
from abreast.patterns.tiling import Tiling

LEAF, TILE = 32, 1024
"""The elements in a leaf, which is a CPU's vector, and in a tile, which is a GPU's block."""
GROUP = 256
"""The tiles in a group."""


def total_tiles(
    is_flat: bool, tiling: Tiling, cut: Cut, source: Source, combine: Generic, outputs: Generic
) -> None:
    """The first pass: the total of each of a line's tiles but the last, so all of them are whole.

    If the elements are one line, `is_flat` lets a GPU's compiler see that runs are aligned.
    """
    if tiling.lockstep:
        staged = [shared_array(TILE, output.dtype) for output in outputs]
        for tile in own_tasks(cut):
            start, _ = extent(cut, tile)
            put(outputs, tile, _tile_total_in_lockstep(start, source, combine, staged))
        return
    tile = block_index()
    start = tile * TILE if is_flat else extent(cut, tile)[0]
    leaves = [shared_array(TILE // LEAF, output.dtype) for output in outputs]

    def step(slot: int) -> None:
        elements = produce(source, start + slot, tiling.run)
        _scan_leaves(tiling, slot, slot, TILE - slot, elements, tiling.run, combine, leaves)

    _for_each_step(tiling, step)
    if thread_index() == 0:
        put(outputs, tile, get(leaves, TILE // LEAF - 1))


def run_totals(
    threads: int,
    run: int,
    lines: int,
    count: int,
    stride: int,
    span: int,
    combine: Generic,
    carries: Generic,
) -> None:
    """Scan in place every `stride`th of each line's `count` totals. A thread takes `span` of them.

    So the last tile of a group, whose carry within it nothing needs, holds that of the groups.
    """
    assume((stride > 0) & (span > 0))
    members = count // stride
    spans, task = (members - 1) // span + 1, block_index() * threads + thread_index()
    assume(spans > 0)
    if task < lines * spans:
        skipped = task % spans * span
        first = task // spans * count + (skipped + 1) * stride - 1
        total, length = get(carries, first), min(members - skipped, span)
        for base in range(1, length, run):
            totals = [get(carries, first + min(base + k, length - 1) * stride) for k in range(run)]
            for k, own in enumerate(totals):
                if base + k < length:
                    total = combine(total, own)
                    put(carries, first + (base + k) * stride, total)


def scan_tiles(
    is_flat: bool,
    tiling: Tiling,
    cut: Cut,
    source: Source,
    combine: Generic,
    carries: Generic,
    flag: ExtremeFlag,
    outputs: Generic,
) -> None:
    """The second pass, which scans each piece: a CPU's tiles, or a GPU's tile or short row."""
    assume(cut.pieces > 0)

    def offsets(line: int, filler: Generic) -> Generic:
        """Whether there are tiles before a piece in its group, and their total. Then groups."""
        outer = 0 if is_flat else line if cut.pieces == 1 else line // cut.pieces
        first = outer * ((cut.length - 1) // TILE)
        tile = (line - outer * cut.pieces) * cut.piece // TILE
        ends = (tile % GROUP > 0, tile), (tile >= GROUP, tile // GROUP * GROUP)
        return [(has, get(carries, first + end - 1) if has else filler) for has, end in ends]

    if tiling.lockstep:
        for line in own_tasks(cut):
            start, length = extent(cut, line)
            before = offsets(line, get(carries, 0))
            _scan_in_lockstep(start, start + length, source, combine, before, flag, outputs)
        return
    leaves = [shared_array(TILE // LEAF, output.dtype) for output in outputs]

    def step(slot: int) -> None:
        line, place, start, length = _piece_at(is_flat, cut, slot)
        first, left = start + place, min(length, source.size - start) - place
        active = np.int32(max(min(left, tiling.run), 0))
        elements = produce_padded(source, first, tiling.run)
        before = offsets(line, elements[0])
        totals = _scan_leaves(tiling, slot, place, left, elements, active, combine, leaves)
        if active > 0:
            within = (place >= LEAF, get(leaves, max(slot // LEAF - 1, 0)))
            for has, offset in [within, *before]:
                if has:
                    totals = [combine(offset, total) for total in totals]
            store_run(first, active, totals, flag, outputs)

    _for_each_step(tiling, step)


def _tile_total_in_lockstep(
    start: int, source: Source, combine: Generic, staged: Generic
) -> Generic:
    """A tile's total on a CPU. The leaves' trees are climbed together, so every lane has work."""
    lane = thread_index()
    for first in range(0, TILE, LEAF):
        put(staged, first + lane, produce(source, start + first + lane, 1)[0])
    for level in range(1, LEAF.bit_length()):
        for first in range(0, TILE >> level, LEAF):
            pairs = [load_pair(column, 2 * (first + lane)) for column in staged]
            put(staged, first + lane, combine([a for a, _ in pairs], [b for _, b in pairs]))
    total = get(staged, 0)
    for leaf in range(1, TILE // LEAF):
        total = combine(total, get(staged, leaf))
    return total


def _scan_in_lockstep(
    start: int,
    stop: int,
    source: Source,
    combine: Generic,
    before: Generic,
    flag: ExtremeFlag,
    outputs: Generic,
) -> None:
    """Scan a piece on a CPU: each vector on its own, and only then joined to all before it.

    So the processor can work on the next meanwhile, and stores are of whole vectors.
    """
    lane, staged = thread_index(), [shared_array(LEAF, output.dtype) for output in outputs]
    (has_tiles, tiles), groups = before
    # A flag in memory, behind a branch, costs a vector less than a mask that it must keep up.
    extreme = shared_array(1, np.bool_)
    extreme[0] = False

    def finish(base: int, total: Generic, offsets: Generic) -> None:
        for has, offset in offsets:
            if has:
                total = combine(offset, total)
        put(outputs, base + lane, total)
        if is_extreme(flag.hazard, total):
            extreme[0] = True

    for first in range(start, stop, TILE):
        leaves, whole = tiles, min(stop - first, TILE) // LEAF
        for leaf in range(whole):
            base = first + leaf * LEAF
            own = scan_lanes(LEAF, LEAF, produce(source, base + lane, 1)[0], combine)
            finish(base, own, [(leaf > 0, leaves), (has_tiles, tiles), groups])
            leaves = combine(leaves, last_lane(LEAF, own)) if leaf else last_lane(LEAF, own)
        base = first + whole * LEAF
        if first + TILE < stop:
            put(staged, lane, leaves)
            has_tiles, tiles = True, combine(tiles, get(staged, 0)) if has_tiles else get(staged, 0)
        elif base < stop:
            stage(source, base, stop, staged)
            own = scan_lanes(LEAF, stop - base, get(staged, lane), combine)
            if base + lane < stop:
                finish(base, own, [(whole > 0, leaves), (has_tiles, tiles), groups])
    set_flag(flag, extreme[0])


def _for_each_step(tiling: Tiling, step: Generic) -> None:
    """Give `step` the *slot* of a thread's run: its place among the elements of the GPU's block."""
    slot = thread_index() * tiling.run
    if tiling.step == TILE:
        step(slot)
    else:
        for first in range(0, TILE, tiling.step):
            step(first + slot)


def _piece_at(is_flat: bool, cut: Cut, slot: int) -> tuple[int, int, int, int]:
    """The number of the piece that a slot is in, its place in that, and the piece's extent."""
    if is_flat:
        return block_index(), slot, block_index() * TILE, TILE
    piece = np.int32(cut.piece)
    assume(piece > 0)
    line = block_index() * int(TILE // piece) + int(np.int32(slot) // piece)
    return line, slot & cut.piece - 1, *extent(cut, line)


def _scan_leaves(
    tiling: Tiling,
    slot: int,
    place: int,
    left: int,
    elements: Generic,
    active: Generic,
    combine: Generic,
    leaves: Generic,
) -> Generic:
    """The running totals of a GPU thread's run within its leaf. `leaves` gets those of the leaves.

    The run is at `place` in its piece, which has `left` elements from there on.
    """
    thread, team = thread_index(), LEAF // tiling.run
    totals = scan_run(elements, active, combine)
    ends = [shared_array(tiling.threads, column.dtype) for column in leaves]
    for level in tuple(range(team.bit_length() - 1)):
        if thread & (2 << level) - 1 == (1 << level) - 1:
            put(ends, thread, totals[-1])
        barrier()
        if (thread & 1 << level != 0) & (active > 0):
            branch = get(ends, (thread >> level << level) - 1)
            totals = [combine(branch, total) for total in totals]
    leaf = slot // LEAF
    if thread % team == team - 1:
        put(leaves, leaf, totals[-1])
    barrier()

    def run_on(first: int, stop: int) -> None:
        total = get(leaves, first - 1)
        for k in range(first, stop):
            total = combine(total, get(leaves, k))
            put(leaves, k, total)

    if tiling.step == TILE and (thread == 0) & (left >= TILE):
        run_on(1, TILE // LEAF)  # With fixed bounds, the loads need not wait for the stores.
    elif (thread == 0) | (place == 0):
        run_on(leaf + (place == 0), leaf + min(left, tiling.step) // LEAF)
    barrier()
    return totals


def scan_run(values: Generic, length: Generic, combine: Generic) -> Generic:
    """The running totals of the first `length` values.

    The last total fills the rest, so `combine` never sees padding.
    """
    for level in tuple(range(len(values).bit_length() - 1)):
        values = [
            combine(values[(k >> level << level) - 1], x) if k >> level & 1 and k < length else x
            for k, x in enumerate(values)
        ]
    totals = values[:1]
    for k, value in enumerate(values[1:], 1):
        totals = [*totals, value if k < length else totals[-1]]
    return totals


def store_run(
    first: int, length: Generic, totals: Generic, flag: ExtremeFlag, outputs: Generic
) -> None:
    if length == len(totals):
        for part, output in enumerate(outputs):
            for k, total in enumerate(totals):
                output[first + k] = total[part]
    else:  # Backwards, or NVRTC would share the first store with those above, and not widen them.
        for k in tuple(range(len(totals) - 2, -1, -1)):
            if k < length:
                put(outputs, first + k, totals[k])
    extreme = False
    for total in totals:
        extreme |= is_extreme(flag.hazard, total)
    set_flag(flag, extreme)


def copy_element(column: Generic, position: int, output: Generic) -> None:
    """Copy one element, so that the host can read a scan's last total without the others."""
    output[0] = column[position]
