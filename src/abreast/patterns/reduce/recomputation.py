"""Computing a total again, in NumPy's order, where abreast's has overflowed or underflowed.

That takes one thread a whole line, so it must not happen to data that merely has NaNs, infinities
or zeros. First many threads *inspect* a piece each, for an element that explains the extreme total,
and leave their `findings`. Then one thread for each line *redoes* it, if there is none. A line of
one piece needs only the second launch. The elements have the shape (outer, length, inner), and
here the tasks and steps of a `Cut` are those of threads.
"""

from abreast.frontend.tracing.intrinsics import (
    Generic,
    assume,
    block_index,
    local_array,
    thread_index,
)
from abreast.patterns.blocks import get, put
from abreast.patterns.elements import Source, produce
from abreast.patterns.reduce.axis import Cut
from abreast.patterns.reduce.overflow import (
    ORDINARY,
    ExtremeFlag,
    Hazard,
    classify,
    differing,
    end_alike,
    is_extreme,
)
from abreast.patterns.reduce.whole import whole_branch

_PAIRWISE_LEAF, PAIRWISE_LANES = 128, 8
"""The leaf size and the lanes of NumPy's pairwise sums, in real numbers."""


def recompute_totals(
    threads: int,
    cut: Cut,
    source: Source,
    combine: Generic,
    initial: Generic,
    flag: ExtremeFlag,
    findings: Generic,
    outputs: Generic,
) -> None:
    """Redo a reduction's extreme totals, unless elements of the same classes explain them."""
    hazard = flag.hazard

    def visit(line: int, piece: int, is_last: bool) -> None:
        found = get(outputs, line)
        if not is_extreme(hazard, found):
            return
        kind, first = classify(hazard, found), _first(cut, line)

        def element(k: int) -> Generic:
            return produce(source, first + k * cut.inner, 1)[0]

        doubtful = differing(kind, ORDINARY) & differing(kind, classify(hazard, initial))
        if is_last and cut.pieces > 1:
            for each in range(cut.pieces):
                doubtful &= int(findings[line * cut.pieces + each])
        else:
            for k in _places(cut, piece):
                if not doubtful:
                    break
                doubtful &= differing(kind, classify(hazard, element(k)))
        if not is_last:
            findings[line * cut.pieces + piece] = doubtful
        elif doubtful:
            put(outputs, line, _redone(cut, element, combine, hazard, initial, found))

    if flag.word is None or flag.word[0] == flag.ticket:
        _for_each_task(threads, cut, source, visit)


def recompute_running_totals(
    threads: int,
    cut: Cut,
    source: Source,
    combine: Generic,
    flag: ExtremeFlag,
    findings: Generic,
    outputs: Generic,
) -> None:
    """Redo a scan's lines, unless the element at each change of class has the new class.

    A finding is twice the place of a piece's last change, plus one if any is unexplained.
    """
    hazard = flag.hazard

    def visit(line: int, piece: int, is_last: bool) -> None:
        first = _first(cut, line)

        def element(k: int) -> Generic:
            return produce(source, first + k * cut.inner, 1)[0]

        def stored(k: int) -> Generic:
            return get(outputs, first + k * cut.inner)

        last_change, unexplained = 0, 0
        if is_last and cut.pieces > 1:
            for each in range(cut.pieces):
                finding = int(findings[line * cut.pieces + each])
                last_change, unexplained = max(last_change, finding >> 1), unexplained | finding & 1
        else:
            kind = classify(hazard, stored(max(piece * cut.piece - 1, 0)))
            for k in _places(cut, piece):
                new = classify(hazard, stored(k))
                if new != kind:
                    odd = differing(new, classify(hazard, element(k))) | ~differing(new, ORDINARY)
                    unexplained |= differing(new, kind) & odd != 0
                    kind, last_change = new, k
        if not is_last:
            findings[line * cut.pieces + piece] = 2 * last_change + unexplained
        elif unexplained:
            total = stored(0)
            for k in range(1, cut.length):
                total = combine(total, element(k))
                if k >= last_change and end_alike(hazard, total, stored(k)):
                    break
                put(outputs, first + k * cut.inner, total)

    if flag.word[0] == flag.ticket:
        _for_each_task(threads, cut, source, visit)


def _for_each_task(threads: int, cut: Cut, source: Source, visit: Generic) -> None:
    assume(cut.length > 0)
    lines, start = source.size // cut.length, block_index() * cut.steps
    assume(lines > 0)
    is_last = cut.tasks == lines
    for step in range(start, start + cut.steps):
        task = step * threads + thread_index()
        if task < cut.tasks:
            piece = 0 if is_last else task // lines
            visit(task - piece * lines, piece, is_last)


def _first(cut: Cut, line: int) -> int:
    assume(cut.inner > 0)
    return line // cut.inner * cut.length * cut.inner + line % cut.inner


def _places(cut: Cut, piece: int) -> range:
    return range(piece * cut.piece, min((piece + 1) * cut.piece, cut.length))


def _redone(
    cut: Cut,
    element: Generic,
    combine: Generic,
    hazard: Hazard,
    initial: Generic,
    found: Generic,
) -> Generic:
    """A line's total in order, or pairwise if a sum along the last axis overflows so too."""
    total = initial
    for k in range(cut.length):
        total = combine(total, element(k))
        if end_alike(hazard, total, found):
            total = found
            break
    if hazard.is_sum and cut.inner == 1 and is_extreme(hazard, total):
        return combine(initial, _pairwise(cut.length, element, combine, initial))
    return total


def _pairwise(length: int, element: Generic, combine: Generic, like: Generic) -> Generic:
    """NumPy's sum: by halves, down to leaves. Each leaf is found from the root."""
    reals = 2 if like[0].dtype.kind == "c" else 1
    leaf, lanes = _PAIRWISE_LEAF // reals, PAIRWISE_LANES // reals
    halves, depth, done = [local_array(64, part.dtype) for part in like], 0, 0
    while done < length:
        start, size, completed = 0, length, 0
        while size > leaf:
            half = size // (2 * lanes) * lanes
            if done < start + half:
                size, completed = half, 0
            else:
                start, size, completed = start + half, size - half, completed + 1
        total = _leaf_sum(lanes, start, size, element, combine, like)
        for _ in range(completed):
            depth -= 1
            total = combine(get(halves, depth), total)
        put(halves, depth, total)
        depth, done = depth + 1, done + size
    return get(halves, 0)


def _leaf_sum(
    lanes: int, start: int, size: int, element: Generic, combine: Generic, like: Generic
) -> Generic:
    """The sum of a leaf: a total for each lane, those as a tree, then the elements left over."""
    totals, total = [local_array(lanes, part.dtype) for part in like], like
    in_lanes = size // lanes * lanes
    for k in range(size):
        term = element(start + k)
        if k >= in_lanes:
            total = combine(total, term) if k else term
            continue
        put(totals, k % lanes, combine(get(totals, k % lanes), term) if k >= lanes else term)
        if k == in_lanes - 1:
            total = whole_branch([get(totals, lane) for lane in range(lanes)], combine)
    return total
