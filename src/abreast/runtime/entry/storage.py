"""Native routines for the memory of arrays: getting it, counting its users, and giving it to NumPy.

Large blocks are pooled, since faulting in fresh pages takes longer than most statements. A result
comes back to the pool when NumPy has done with it.
"""

import sys

from abreast.backends.cpu.words import WORD, address_of, bit_length, exchange, scratch, state
from abreast.ir.program.boundary import SMALL
from abreast.runtime.entry.abi import POOL_SLOTS, C, Context, Global, NumPy, Python, Storage
from abreast.runtime.entry.mirrors import forget
from abreast.runtime.entry.scheduling import hold_gil

POOL_LIMIT = 2**30
"""In bytes, of memory that no array is using."""

_BYTES_PER_FUEL = 16
"""A worker of a parallel loop is refused an array that it has not the fuel to fill."""
_LARGE = 2**16
_HUGE_PAGES = 2**22 if sys.platform == "linux" else 0
"""From which size to ask for them, as NumPy does."""
_MADV_HUGEPAGE = 14
_RAW, _CAPACITY = -1, -2
"""The words before a block: what `malloc` returned, and how many bytes the block has."""


def _fresh(size: int, zeroed: int) -> int:
    """Large blocks begin at different places in a page, so that they use different cache sets."""
    align, skew = 16, 0
    if size >= 256:
        align = 64
    if size >= _LARGE:
        Global.COLOUR[state()] += 5
        skew = Global.COLOUR[state()] % 32 * 64
    whole = size + 16 + align + skew
    raw = C.calloc(whole, 1) if zeroed else C.malloc(whole)
    if not raw:
        return 0
    if _HUGE_PAGES and size >= _HUGE_PAGES:
        C.madvise((raw + 4095) & -4096, size - 4096, _MADV_HUGEPAGE)
    block = (raw + 15 + align + skew) & -align
    WORD[block, _RAW], WORD[block, _CAPACITY] = raw, size
    return block


def _take_from_pool(slot: int) -> int:
    shared = state()
    block = Global.POOL[shared, slot]
    Global.POOL_COUNT[shared] -= 1
    Global.POOL_BYTES[shared] -= WORD[block, _CAPACITY]
    for later in range(slot, Global.POOL_COUNT[shared]):
        Global.POOL[shared, later] = Global.POOL[shared, later + 1]
    return block


def trim_pool(limit: int) -> None:
    """Free the oldest blocks. Nobody waits for the pool's lock: a thread goes without instead."""
    shared = state()
    if not exchange(address_of(Global.POOL_LOCK, shared), 1):
        while Global.POOL_BYTES[shared] > limit or Global.POOL_COUNT[shared] == POOL_SLOTS:
            C.free(WORD[_take_from_pool(0), _RAW])
        exchange(address_of(Global.POOL_LOCK, shared), 0)


def _obtain(size: int, zeroed: int) -> int:
    shared, block = state(), 0
    if size >= _LARGE and not exchange(address_of(Global.POOL_LOCK, shared), 1):
        slot = Global.POOL_COUNT[shared]
        while slot and not block:
            slot -= 1
            capacity = WORD[Global.POOL[shared, slot], _CAPACITY]
            if capacity >= size and capacity <= size + size // 2:
                block = _take_from_pool(slot)
        exchange(address_of(Global.POOL_LOCK, shared), 0)
    if block:
        return C.memset(block, 0, size) if zeroed else block
    block = _fresh(size, zeroed)
    if not block:
        trim_pool(0)
    return block or _fresh(size, zeroed)


def give_back(_: int, block: int) -> None:
    """This and the next three are NumPy's `PyDataMemAllocator`."""
    shared, size = state(), WORD[block, _CAPACITY] if block else 0
    if size >= _LARGE and size <= POOL_LIMIT:
        trim_pool(POOL_LIMIT - size)
        if not exchange(address_of(Global.POOL_LOCK, shared), 1):
            if Global.POOL_COUNT[shared] < POOL_SLOTS:
                Global.POOL[shared, Global.POOL_COUNT[shared]] = block
                Global.POOL_COUNT[shared] += 1
                Global.POOL_BYTES[shared] += size
                block = 0
            exchange(address_of(Global.POOL_LOCK, shared), 0)
    if block:
        C.free(WORD[block, _RAW])


def obtain(_: int, size: int) -> int:
    return _obtain(size, False)


def obtain_zeroed(_: int, count: int, size: int) -> int:
    return _obtain(count * size, True)


def resize(_: int, block: int, size: int) -> int:
    larger = _obtain(size, False)
    if larger and block:
        C.memcpy(larger, block, min(size, WORD[block, _CAPACITY]))
        give_back(0, block)
    return larger


def _storage(context: int, size_class: int) -> int:
    storage = Context.FREE[context, size_class]
    if storage:
        Context.FREE[context, size_class] = Storage.NEXT_FREE[storage]
    else:
        storage = C.calloc(1, Storage.SIZE)
        if not storage:
            return 0
        Storage.CLASS[storage], Storage.NEXT[storage] = size_class, Context.STORAGES[context]
        Context.STORAGES[context] = storage
    Storage.REFERENCES[storage] = 1
    Context.LIVE[context] += 1
    return storage


def allocate(context: int, type_number: int, item_size: int, rank: int, zeroed: int) -> int:
    """A handle, or 0. The shape and then the strides are in the context's words."""
    size = item_size
    for axis in range(rank):
        extent = Context.WORDS[context, axis]
        if bit_length(size) + bit_length(extent) > 62:
            return 0
        size *= extent
    if Context.ALLOWANCE[context] and size > _BYTES_PER_FUEL * Context.ALLOWANCE[context]:
        return 0
    size_class = bit_length(max(size, 16) - 1) if size < _LARGE // 2 else 0
    storage = _storage(context, size_class) if size < 16 * SMALL else 0
    if not storage:
        return 0
    if not Storage.DATA[storage]:
        Storage.DATA[storage] = _obtain(1 << size_class if size_class else size, zeroed)
    elif zeroed:
        C.memset(Storage.DATA[storage], 0, size)
    if not Storage.DATA[storage]:
        release(context, storage)
        return 0
    Storage.TYPE[storage], Storage.RANK[storage], Storage.BYTES[storage] = type_number, rank, size
    for axis in range(rank):
        Storage.SHAPE[storage, axis] = Context.WORDS[context, axis]
        Storage.STRIDES[storage, axis] = Context.WORDS[context, rank + axis] * item_size
    return storage


def adopt(context: int, held: int) -> int:
    """A handle that has a reference of its own to an object, or 0."""
    storage = _storage(context, 0)
    if storage:
        Python.incref(held)
        Storage.OBJECT[storage] = held
    return storage


def release(context: int, handle: int) -> None:
    storage = handle & -4
    if handle & Storage.BORROWED:
        return
    Storage.REFERENCES[storage] -= 1
    if Storage.REFERENCES[storage]:
        return
    if Context.SESSION[context]:
        forget(context, storage)
    held, size_class = Storage.OBJECT[storage], Storage.CLASS[storage]
    if held or not size_class:
        if held:
            hold_gil(context)
            Python.decref(held)
        else:
            give_back(0, Storage.DATA[storage])
        Storage.OBJECT[storage], Storage.DATA[storage] = 0, 0
    Storage.NEXT_FREE[storage] = Context.FREE[context, size_class]
    Context.FREE[context, size_class] = storage
    Context.LIVE[context] -= 1


def release_all(context: int) -> None:
    storage = Context.STORAGES[context]
    while Context.LIVE[context]:
        if Storage.REFERENCES[storage]:
            Storage.REFERENCES[storage] = 1
            release(context, storage)
        storage = Storage.NEXT[storage]


def owner_of(handle: int) -> int:
    """A borrowed reference to the object that has a handle's memory, which is made if need be."""
    storage = handle & -4
    if handle & Storage.BORROWED:
        return storage
    if not Storage.OBJECT[storage]:
        array = NumPy.new_array(
            Global.NDARRAY[state()],
            NumPy.dtype_of(Storage.TYPE[storage]),
            Storage.RANK[storage],
            address_of(Storage.SHAPE, storage),
            address_of(Storage.STRIDES, storage),
            Storage.DATA[storage],
            NumPy.WRITABLE,
            0,
        )
        if array:
            Python.incref(Global.ALLOCATOR[state()])
            NumPy.ALLOCATOR[array] = Global.ALLOCATOR[state()]
            NumPy.FLAGS[array] |= NumPy.OWNS_DATA
        Storage.OBJECT[storage] = array
    return Storage.OBJECT[storage]


def array_from(words: int, dtype: int, rank: int, flags: int) -> int:
    """A new reference, or 0. The words are a handle, an address, the shape and the strides."""
    owner, strides = owner_of(WORD[words]), scratch(8)
    Python.incref(owner)
    if not (owner and WORD[words] & Storage.VIEW):
        return owner
    for axis in range(rank):
        strides_of_elements = WORD[words, 2 + rank + axis]
        WORD[strides, axis] = strides_of_elements * NumPy.ITEM_SIZE[dtype]
    Python.incref(dtype)
    kind = Python.TYPE[owner]
    view = NumPy.new_array(kind, dtype, rank, words + 16, strides, WORD[words, 1], flags, owner)
    if view:
        NumPy.set_base(view, owner)
    else:
        Python.decref(owner)
    return view
