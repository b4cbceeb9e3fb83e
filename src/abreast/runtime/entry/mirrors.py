"""Native routines that keep track of where a region's arrays are, and launch a device's kernels.

Every array has memory on the host, which is its identity and may never be touched. A *mirror* ties
that to a block on the device. Memory with no mirror is only on the host. Whatever takes a copy or
a new block is asked of Python, in `sessions`, so a loop that has settled runs no Python at all.
"""

from abreast.backends.cpu.words import WORD, address_of, indirect, scratch
from abreast.ir.program.boundary import Recipient
from abreast.ir.program.nodes import Claim, Enqueue
from abreast.runtime.entry.abi import (
    Context,
    Driver,
    Launch,
    Mirror,
    NumPy,
    Python,
    Session,
    Storage,
)
from abreast.runtime.entry.scheduling import hold_gil

_MOST_BACKLOG = 2**38
"""The additions that may be queued, which bounds how long Ctrl-C takes to be felt."""
_SLACK = 4096
"""The bytes by which a block may be larger than twice the memory that it is reused for."""
_FETCHED_WHOLE = 2**12
"""The bytes of an array that takes no longer to fetch than one of its elements does."""
_STATUS = 0xFFFFFFFF


def _call_handler(context: int, handler: int, first: int, second: int, third: int) -> int:
    """What a handler returns, or 0 if it raises. An earlier exception is kept in either case."""
    handlers, args, error = Session.HANDLERS[Context.SESSION[context]], scratch(4), scratch(3)
    hold_gil(context)
    Python.fetch_error(error, error + 8, error + 16)
    WORD[args], WORD[args, 1] = Python.TUPLE_ITEMS[handlers, 0], Python.new_int(first)
    WORD[args, 2], WORD[args, 3] = Python.new_int(second), Python.new_int(third)
    answer = Python.call(Python.TUPLE_ITEMS[handlers, handler], args, 4, 0)
    for position in range(1, 4):
        Python.decref(WORD[args, position])
    if WORD[error]:
        Python.restore_error(WORD[error], WORD[error, 1], WORD[error, 2])
    return answer


def _has_handled(context: int, handler: int, first: int, second: int, third: int) -> int:
    answer = _call_handler(context, handler, first, second, third)
    Python.decref(answer)
    return answer != 0


def attach(context: int, session: int) -> None:
    Context.SESSION[context] = session
    Python.incref(Session.HANDLERS[session])


def detach(context: int) -> int:
    """End the session, once all that Python can see is up to date. Return whether that worked."""
    handlers = Session.HANDLERS[Context.SESSION[context]]
    has_worked = _has_handled(context, Session.FINISH, 0, 0, 0)
    Context.SESSION[context] = 0
    Python.decref(handlers)
    return has_worked


# Finding mirrors


def _object_of(handle: int) -> int:
    """The NumPy array whose memory a handle stands for, unless the region has allocated that."""
    storage = handle & -4
    if handle & Storage.BORROWED:
        return storage
    return 0 if Storage.DATA[storage] else Storage.OBJECT[storage]


def _find(session: int, handle: int) -> int:
    key = _object_of(handle) or handle & -4
    for position in range(Session.COUNT[session] if key else 0):
        mirror = Session.MIRRORS[session] + 8 * Mirror.WORDS * position
        if Mirror.KEY[mirror] == key:
            return mirror
    return 0


def _vacant(session: int, size: int) -> int:
    """A mirror that is not in use, if possible with a block for so many bytes."""
    count, bare, other = Session.COUNT[session], 0, 0
    for position in range(count):
        mirror = Session.MIRRORS[session] + 8 * Mirror.WORDS * position
        if not Mirror.KEY[mirror]:
            capacity = Mirror.CAPACITY[mirror]
            if capacity and capacity >= size and capacity <= 2 * size + _SLACK:
                return mirror
            bare, other = bare if capacity else mirror, mirror
    if not bare and count < Session.LIMIT[session]:
        Session.COUNT[session] += 1
        return Session.MIRRORS[session] + 8 * Mirror.WORDS * count
    mirror = bare or other
    Mirror.BLOCK[mirror], Mirror.CAPACITY[mirror] = 0, 0
    return mirror


def span_of(array: int, ends: int) -> None:
    """Store the address of a NumPy array's first byte, and that after its last."""
    first = NumPy.DATA[array]
    end, is_empty = first + NumPy.ITEM_SIZE[NumPy.DTYPE[array]], False
    for axis in range(NumPy.RANK[array]):
        extent = WORD[NumPy.SHAPE[array], axis]
        reach = (extent - 1) * WORD[NumPy.STRIDES[array], axis]
        first, end, is_empty = first + min(reach, 0), end + max(reach, 0), is_empty or not extent
    WORD[ends], WORD[ends, 1] = first, first if is_empty else end


def _mirror_of(session: int, handle: int) -> int:
    mirror, owner, ends = _find(session, handle), _object_of(handle), scratch(2)
    if mirror:
        return mirror
    key = owner or handle & -4
    if owner:
        span_of(owner, ends)
    else:
        WORD[ends], WORD[ends, 1] = Storage.DATA[key], Storage.DATA[key] + Storage.BYTES[key]
    mirror = _vacant(session, WORD[ends, 1] - WORD[ends])
    Mirror.KEY[mirror], Mirror.OWNER[mirror] = key, owner
    Mirror.FIRST[mirror], Mirror.SIZE[mirror] = WORD[ends], WORD[ends, 1] - WORD[ends]
    Mirror.FLAGS[mirror] = Mirror.ON_HOST | (Mirror.ESCAPED if handle & Storage.BORROWED else 0)
    return mirror


def forget(context: int, storage: int) -> None:
    """Free the mirror of a storage that is being released. Python may be owed its elements."""
    mirror = _find(Context.SESSION[context], storage)
    if mirror:
        if Mirror.OWNER[mirror]:
            _has_handled(context, Session.RETIRE, mirror, 0, 0)
        Mirror.KEY[mirror] = 0


# The host's side


def transfer(context: int, handle: int, claim: int, address: int, size: int) -> int:
    """Run a `Transfer`, of all the memory if the size is 0. Return whether it has worked."""
    session = Context.SESSION[context]
    if claim == Claim.DISCARD:
        Mirror.FLAGS[_mirror_of(session, handle)] |= Mirror.ON_DEVICE
        return True
    mirror = _find(session, handle)
    if not mirror:
        return True
    if not size or Mirror.SIZE[mirror] <= _FETCHED_WHOLE:
        address, size = Mirror.FIRST[mirror], Mirror.SIZE[mirror]
    is_here = Mirror.FLAGS[mirror] & Mirror.ON_HOST or _fetched(context, mirror, address, size)
    if not (is_here or _has_handled(context, Session.FETCH, mirror, address, size)):
        return False
    if claim == Claim.WRITE:
        Mirror.FLAGS[mirror] &= -1 - Mirror.ON_DEVICE - Mirror.HAS_A_BASELINE
        Mirror.FLAGS[mirror] |= Mirror.WRITTEN
    return True


def _fetched(context: int, mirror: int, address: int, size: int) -> int:
    """Whether the driver has brought a few bytes, as soon as the launches so far had ended."""
    session, flags, popped = Context.SESSION[context], Mirror.FLAGS[mirror], scratch(1)
    driver = Session.DRIVER[session]
    is_plain = flags & (Mirror.ON_DEVICE | Mirror.HAS_A_BASELINE) == Mirror.ON_DEVICE
    if (
        not (driver and is_plain)
        or size > _FETCHED_WHOLE
        or Session.BACKLOG[session] > _MOST_BACKLOG // 8
    ):
        return False
    if indirect(Driver.PUSH[driver], Driver.CONTEXT[driver]) & _STATUS:
        return False
    status = indirect(
        Driver.DOWNLOAD[driver],
        address,
        Mirror.BLOCK[mirror] + address - Mirror.FIRST[mirror],
        size,
    )
    indirect(Driver.POP[driver], popped)
    if status & _STATUS:
        return False
    Session.BACKLOG[session] = 0
    Session.FETCHED[session] += size
    Mirror.FLAGS[mirror] |= Mirror.ON_HOST if size == Mirror.SIZE[mirror] else 0
    return True


def handed_over(context: int, handle: int, owner: int, array: int, recipient: int) -> int:
    """A new reference to what Python gets for an array, in exchange for one to that. Or 0."""
    mirror = _find(Context.SESSION[context], handle)
    if recipient == Recipient.CALL and (not mirror or Mirror.FLAGS[mirror] & Mirror.ON_HOST):
        return array
    mirror = _mirror_of(Context.SESSION[context], handle)
    Mirror.OWNER[mirror] = owner
    made = _call_handler(context, Session.BOX, mirror, array, recipient)
    Python.decref(array)
    return made


# The device's side


def exchange_blocks(context: int, handle: int, spare: int) -> int:
    ours, theirs = (
        _mirror_of(Context.SESSION[context], handle),
        _mirror_of(Context.SESSION[context], spare),
    )
    if Mirror.SIZE[ours] != Mirror.SIZE[theirs] or Mirror.FLAGS[theirs] & Mirror.ON_HOST:
        return False
    Mirror.BLOCK[ours], Mirror.BLOCK[theirs] = Mirror.BLOCK[theirs], Mirror.BLOCK[ours]
    Mirror.CAPACITY[ours], Mirror.CAPACITY[theirs] = Mirror.CAPACITY[theirs], Mirror.CAPACITY[ours]
    _note_write(ours)
    return True


def _note_write(mirror: int) -> None:
    Mirror.FLAGS[mirror] &= -1 - Mirror.ON_HOST
    Mirror.FLAGS[mirror] |= Mirror.ON_DEVICE | Mirror.WRITTEN


def resident_blocks(context: int) -> int:
    return Session.RESIDENT_BLOCKS[Context.SESSION[context]]


def enqueue(context: int, number: int, args: int, blocks: int, replaced: int, work: int) -> int:
    """Run an `Enqueue`. The first arguments are a handle and an address for each array."""
    session = Context.SESSION[context]
    launch = WORD[Session.LAUNCHES[session], number]
    Session.BACKLOG[session] += min(max(work, 0), _MOST_BACKLOG)
    if Session.BACKLOG[session] > _MOST_BACKLOG and not _has_handled(
        context, Session.WAIT, work, 0, 0
    ):
        return Enqueue.INTERRUPTED
    is_ready = Launch.FUNCTION[launch] and Session.DRIVER[session]
    for position in range(Launch.COUNT[launch]):
        mirror, word = (
            _mirror_of(session, WORD[args, 2 * position]),
            Launch.ARRAYS[launch, position],
        )
        offset = WORD[args, 2 * position + 1] - Mirror.FIRST[mirror]
        WORD[args, 2 * position], WORD[args, 2 * position + 1] = mirror, offset >> (word & 7)
        is_replaced = word & Launch.IS_WRITTEN and replaced == Mirror.SIZE[mirror]
        is_there = Mirror.FLAGS[mirror] & Mirror.ON_DEVICE or is_replaced
        is_ready = is_ready and is_there and Mirror.BLOCK[mirror] != 0
    if not blocks or (is_ready and _launched(session, launch, args, blocks)):
        return Enqueue.DONE
    request = scratch(2)
    WORD[request], WORD[request, 1] = blocks, replaced
    answer = _call_handler(context, Session.LAUNCH, number, args, request)
    outcome = Python.as_address(answer) if answer else Enqueue.INTERRUPTED
    Python.decref(answer)
    return outcome


def _launched(session: int, launch: int, args: int, blocks: int) -> int:
    """Whether the driver has taken a launch. If it has not, Python tries again, and tells why."""
    driver, count, pointers = Session.DRIVER[session], Launch.PARAMETERS[launch], scratch(512)
    for position in range(count):
        WORD[pointers, position] = args + 8 * position
    for position in range(Launch.COUNT[launch]):
        WORD[pointers, 2 * position] = address_of(Mirror.BLOCK, WORD[args, 2 * position])
    WORD[pointers, count], WORD[pointers, count + 1] = pointers + 8 * (count + 1), 0  # No report.
    if indirect(Driver.PUSH[driver], Driver.CONTEXT[driver]) & _STATUS:
        return False
    is_together = Launch.IS_COOPERATIVE[launch] and blocks > 1
    start = Driver.LAUNCH_TOGETHER[driver] if is_together else Driver.LAUNCH[driver]
    function, threads, stream = (
        Launch.FUNCTION[launch],
        Launch.THREADS[launch],
        Driver.STREAM[driver],
    )
    status = indirect(start, function, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, 0)
    indirect(Driver.POP[driver], pointers)
    if status & _STATUS:
        return False
    Session.ENQUEUED[session] += 1
    for position in range(Launch.COUNT[launch]):
        if Launch.ARRAYS[launch, position] & Launch.IS_WRITTEN:
            _note_write(WORD[args, 2 * position])
    return True
