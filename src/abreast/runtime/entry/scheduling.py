"""Native routines that share a region's work among cores, and its time with the rest of Python."""

from abreast.backends.cpu.pool import ASLEEP, CLOCKS_PER_SECOND, MAILBOX_WORDS, REFUEL, TURNS
from abreast.backends.cpu.regions import LEAST_SHARED, WORK_PER_FUEL
from abreast.backends.cpu.words import BYTE, WORD, indirect, scratch, state
from abreast.ir.program.nodes import MAX_BLOCKS_AT_ONCE, Sharing
from abreast.runtime.entry.abi import C, Context, Global, Job, Python, run, share

FUEL = 2**18
"""The work between two polls, in turns of a scalar loop."""

MEMBERS_FUEL = 2**15
"""The same for a worker of a parallel loop, which only asks whether to stop."""

_WORK_PER_POLL = 2**26
_WORK_PER_BLOCK = 2**21
"""Less than this fits a core's cache, and is best done in one piece by the same core each time."""
_WORTH_WAKING = 2**19
"""The work that repays waking helpers that sleep, in one launch or in several close together."""
_CLOSE_TOGETHER = CLOCKS_PER_SECOND // 1000
_WIDEST_VECTOR = 64
SIGNAL_PERIOD = CLOCKS_PER_SECOND // 50
_TURN_OF_THE_GIL = CLOCKS_PER_SECOND // 200
_SPLIT, _GRAIN, _EXTENTS = range(3)
"""Those of a kernel's arguments."""


def hold_gil(context: int) -> None:
    if Context.THREAD[context]:
        Python.restore_thread(Context.THREAD[context])
        Context.THREAD[context], Context.CLOCK[context] = 0, C.clock() | 1


def _since(context: int) -> int:
    return (C.clock() - Context.CLOCK[context]) & 0xFFFFFFFF


def _let_go(context: int) -> None:
    """Getting the GIL back may take another thread's whole turn, so then it is kept for as long."""
    if not Context.CLOCK[context]:
        Context.THREAD[context], Context.CLOCK[context] = Python.save_thread(), C.clock() | 1
    elif not Context.THREAD[context] and _since(context) + 1 > _TURN_OF_THE_GIL:
        Context.THREAD[context] = Python.save_thread()


def is_due(context: int) -> int:
    """Whether it is time to look at Python's state, which is always so while the GIL is held."""
    return not Context.THREAD[context] or (_since(context) + 1) & 0xFFFFFFFF > SIGNAL_PERIOD


def carry_on(context: int, was_free: int) -> None:
    if was_free and not Context.THREAD[context]:
        Context.THREAD[context] = Python.save_thread()
    _let_go(context)


def refuel(member: int) -> int:
    """Give a worker of a parallel loop its next fuel, which is 0 if it is to stop."""
    Context.BURNT[member] += MEMBERS_FUEL - min(Context.FUEL[member], 0)
    allowance, worker = Context.ALLOWANCE[member], Context.WORKER[member]
    goes_on = not allowance or (
        Context.BURNT[member] < allowance and indirect(WORD[worker, REFUEL], worker)
    )
    Context.FUEL[member] = MEMBERS_FUEL if goes_on else 0
    return Context.FUEL[member]


def _is_interrupted(context: int) -> int:
    if Context.WORKER[context]:
        return not refuel(context)
    was_free = Context.THREAD[context]
    if is_due(context):
        hold_gil(context)
        if Python.check_signals():
            return True
    carry_on(context, was_free)
    return False


def _divide(args: int, axes: int, wanted: int) -> int:
    """Choose the axis that blocks share out and how much of it each gets. Return their number."""
    split = 0
    for axis in range(1, axes):
        if WORD[args, _EXTENTS + split] < min(WORD[args, _EXTENTS + axis], 4 * wanted):
            split = axis
    extent = WORD[args, _EXTENTS + split]
    grain = max((extent + wanted - 1) // wanted, 1)
    if grain > _WIDEST_VECTOR:
        grain = (grain + _WIDEST_VECTOR - 1) & -_WIDEST_VECTOR if split == axes - 1 else grain
    WORD[args, _SPLIT], WORD[args, _GRAIN] = split, grain
    return max((extent + grain - 1) // grain, 1)


def _lets_helpers_sleep(work: int) -> int:
    """Whether to do some work alone. Woken between two calls of BLAS, helpers crowd its threads."""
    shared = state()
    if work >= _WORTH_WAKING or WORD[Global.WORKERS[shared], MAILBOX_WORDS] != ASLEEP:
        return False
    is_close = (C.clock() - Global.UNSHARED_AT[shared]) & 0xFFFFFFFF <= _CLOSE_TOGETHER
    Global.UNSHARED[shared] = work + (Global.UNSHARED[shared] if is_close else 0)
    return Global.UNSHARED[shared] < _WORTH_WAKING


def launch(
    context: int, kernel: int, args: int, axes: int, work: int, wanted: int, may_stop: int
) -> int:
    """Run a kernel. Return how many blocks it had, or 0 if a signal handler has cut it short."""
    helpers = 0 if Context.WORKER[context] else Global.HELPERS[state()]
    cores = max(min(helpers + 1, work // (LEAST_SHARED // 2)), 1)
    is_alone = cores > 1 and _lets_helpers_sleep(work)
    cores = 1 if is_alone else cores
    if wanted <= Sharing.BY_WORK:
        turns = work // (_WORK_PER_BLOCK * cores) if wanted == Sharing.BY_WORK else 0
        wanted = cores * (turns + 1)
    blocks = _divide(args, axes, wanted) if axes else 1
    cores, job, first = min(cores, blocks), scratch(Job.WORDS), 0
    if work >= FUEL * WORK_PER_FUEL and not Context.WORKER[context]:
        _let_go(context)
    rounds = work // (_WORK_PER_POLL * cores) + 1 if may_stop else 1
    while first < blocks:
        if first and may_stop and _is_interrupted(context):
            return 0
        batch = min(max((blocks + rounds - 1) // rounds, cores), MAX_BLOCKS_AT_ONCE)
        last = min(first + batch, blocks)
        if cores > 1:
            Job.KERNEL[job], Job.ARGS[job], Job.STOP[job] = kernel, args, 0
            Job.NEXT[job], Job.BLOCKS[job], Job.WATCH[job] = first, last, 0
            shares = cores * (work // (_WORK_PER_BLOCK * cores * rounds) + 1)
            Job.AT_ONCE[job] = (last - first + shares - 1) // shares
            share(job, Global.WORKERS[state()], cores - 1, 0, 0)
        else:
            for block in range(first, last):
                indirect(kernel, args, block, 0)
        first = last
    if is_alone:
        Global.UNSHARED_AT[state()] = C.clock()
    return blocks


def run_grid(job: int, kernel: int, args: int, blocks: int, is_brief: int) -> None:
    """Run a kernel that asks the pool whether to stop, and that reports a fault in its job."""
    helpers = 0 if is_brief else max(min(Global.HELPERS[state()], blocks - 1), 0)
    C.memset(job, 0, 8 * Job.WORDS)
    Job.KERNEL[job], Job.ARGS[job], Job.BLOCKS[job] = kernel, args, blocks
    Job.AT_ONCE[job] = blocks // (TURNS * (helpers + 1)) + 1
    if is_brief:
        share(job, Global.WORKERS[state()], 0, 0, 0)
    else:
        run(job, Global.WORKERS[state()], helpers, SIGNAL_PERIOD * (helpers + 1))


def nonzero(rows: int, mask: int, rank: int, shape: int, count: int) -> None:
    """Write the indices of a contiguous mask's true elements, of which there were `count`."""
    outer, last, end = scratch(8), rank - 1, rows + 8 * rank * count
    length, axis = WORD[shape, last], 0
    C.memset(outer, 0, 64)
    while rows < end and axis >= 0:
        following = _positions(rows + 8 * last, end, 8 * rank, mask, length) - 8 * last
        while last and rows < following:
            for each in range(last):
                WORD[rows, each] = WORD[outer, each]
            rows += 8 * rank
        rows, mask, axis = following, mask + length, last - 1
        while axis >= 0 and WORD[outer, axis] + 1 == WORD[shape, axis]:
            WORD[outer, axis] = 0
            axis -= 1
        WORD[outer, max(axis, 0)] += 1
    # Another thread may have changed the mask since it was counted.
    C.memset(rows, 0, max(end - rows, 0))


def _positions(place: int, end: int, step: int, mask: int, length: int) -> int:
    """Each position is written down, and kept only if it is true, so nothing is mispredicted."""
    first = 0
    while first < length and place < end:
        is_whole, found = first + 8 <= length, 0
        if is_whole and not WORD[mask + first]:
            first += 8
        elif is_whole and place + 8 * step < end:
            for position in range(8):
                WORD[place + found * step] = first + position
                found += BYTE[mask + first, position] != 0
            first += 8
        else:
            WORD[place], found, first = first, BYTE[mask, first] != 0, first + 1
        place += found * step
    return place
