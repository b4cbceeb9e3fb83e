"""Native routines that run the blocks of a parallel loop on a team of workers.

Each worker has a context of its own, a *member* of the region's, for its fuel and its temporaries.
Members never touch Python. Only the region's own thread does, when the pool has it `watch`.
"""

from abreast.backends.cpu.pool import DETAILS
from abreast.backends.cpu.words import WORD, address_of, exchange, scratch, state
from abreast.ir.program.nodes import Parallel
from abreast.runtime.entry.abi import C, Context, Global, Job, share
from abreast.runtime.entry.machine import poll
from abreast.runtime.entry.scheduling import MEMBERS_FUEL, SIGNAL_PERIOD, carry_on
from abreast.runtime.entry.storage import release_all


def cores() -> int:
    return Global.HELPERS[state()] + 1


def _gather(context: int, count: int, allowance: int) -> int:
    """Make sure of so many members, with nothing burnt. Return whether there was room for them."""
    place, position = address_of(Context.MEMBER, context), 0
    while position < count or WORD[place]:
        member = WORD[place] or C.calloc(1, Context.SIZE)
        if not member:
            return False
        WORD[place], Context.REFUEL[member] = member, Global.REFUEL[state()]
        Context.IS_BUSY[member], Context.FUEL[member] = False, MEMBERS_FUEL
        Context.BURNT[member], Context.ALLOWANCE[member] = 0, allowance
        Context.POSITION[member], Context.IS_TAKEN[member] = position, False
        place, position = address_of(Context.MEMBER, member), position + 1
    return True


def parallel(context: int, function: int, args: int, blocks: int, allowance: int) -> int:
    """Run a `Parallel` statement, and give its result. The first argument is the context."""
    job, count = scratch(Job.WORDS), min(cores(), blocks)
    if not _gather(context, count, allowance):
        return Parallel.FAILED
    C.memset(job, 0, 8 * Job.WORDS)
    Job.KERNEL[job], Job.ARGS[job], Job.BLOCKS[job], Job.AT_ONCE[job] = function, args, blocks, 1
    Job.WATCH[job] = Global.WATCH[state()] if allowance else 0
    # Blocks that may fail or never end must be begun in order.
    Context.TIED[context] = blocks if blocks == count and not allowance else 0
    carry_on(context, False)
    share(job, Global.WORKERS[state()], count - 1, SIGNAL_PERIOD * count * (allowance != 0), 0)
    member, burnt, why = Context.MEMBER[context], 1, Parallel.FAILED
    while member:
        burnt += Context.BURNT[member] + MEMBERS_FUEL - Context.FUEL[member]
        why = Parallel.EXHAUSTED if Context.BURNT[member] >= allowance else why
        release_all(member)
        member = Context.MEMBER[member]
    if allowance and not Job.WATCH[job]:
        return Parallel.INTERRUPTED
    Global.BATCHES[state()] += not Job.STOP[job]
    return why if Job.STOP[job] else burnt


def watch(job: int) -> None:
    """Poll for the region, on its own thread, and stop the job if the region must leave."""
    if poll(WORD[Job.ARGS[job]]):
        Job.WATCH[job], Job.STOP[job] = 0, True


def member_for(context: int, worker: int) -> int:
    """The member that a worker has taken for this job, which is the one it had before if it can."""
    if not WORD[worker, DETAILS]:
        member = Context.MEMBER[context]
        while Context.MEMBER[member] and Context.WORKER[member] != worker:
            member = Context.MEMBER[member]
        while exchange(address_of(Context.IS_BUSY, member), True):
            member = Context.MEMBER[member] or Context.MEMBER[context]
        WORD[worker, DETAILS], Context.WORKER[member] = member, worker
    return WORD[worker, DETAILS]


def block_for(context: int, member: int, next_in_order: int) -> int:
    """The block to run. With one to a core, a member keeps to its own, which is in its cache."""
    if not Context.TIED[context]:
        return next_in_order
    while Context.POSITION[member] >= Context.TIED[context] or exchange(
        address_of(Context.IS_TAKEN, member), True
    ):
        member = Context.MEMBER[member] or Context.MEMBER[context]
    return Context.POSITION[member]
