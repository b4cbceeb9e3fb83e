"""One run of a region on a device: all that the native routines in `mirrors` ask of Python.

A device that is full gives up the arrays that the next kernel does not need, since each has memory
on the host. A kernel whose own arrays do not fit runs on the CPU.
"""

from __future__ import annotations

import ctypes
import functools
import threading
import types
from collections.abc import Collection, Sequence
from ctypes import c_int64
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from abreast import config
from abreast.backends.cpu.words import Field
from abreast.backends.device import Device, HostArray, Program, slots
from abreast.backends.threads import NAME, in_parallel
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Recipient
from abreast.ir.program.builder import part_types
from abreast.runtime import compiler, counters, launching, registry, timeline
from abreast.runtime.entry import abi
from abreast.runtime.memory import pools, residency
from abreast.runtime.memory.buffers import Buffer, note_copy
from abreast.runtime.placement import machine

ON_HOST, ON_DEVICE = abi.Mirror.ON_HOST, abi.Mirror.ON_DEVICE
ESCAPED, WRITTEN = abi.Mirror.ESCAPED, abi.Mirror.WRITTEN
HAS_A_BASELINE = abi.Mirror.HAS_A_BASELINE

_SPARE_MIRRORS = 8
_MERGED_BY_A_THREAD = 2**20


def _fields_of(structure: type) -> list[tuple[str, Any]]:
    return [(name.lower(), c_int64) for name, x in vars(structure).items() if isinstance(x, Field)]


class Mirror(ctypes.Structure):
    _fields_ = _fields_of(abi.Mirror)


class _Header(ctypes.Structure):
    _fields_ = _fields_of(abi.Session)


def object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


def memory_of(mirror: Mirror) -> HostArray:
    """The bytes on the host. They stay only as long as something else keeps them."""
    data = {"version": 3, "shape": (mirror.size,), "typestr": "|u1", "data": (mirror.first, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=data))


class Launches:
    """A program's kernels on one device. Each is compiled when it is first launched."""

    def __init__(self, statements: Sequence[ir.Enqueue], device: Device) -> None:
        self.statements, self.device = statements, device
        self.slots = [slots(each.kernel.function.params) for each in statements]
        self._programs: dict[tuple[int, Device], Program] = {}
        self._rows = [*map(self._row, statements)]
        self.table = (c_int64 * len(statements))(*map(ctypes.addressof, self._rows))
        self.driver = (c_int64 * len(_fields_of(abi.Driver)))(*device.native_driver() or ())

    @staticmethod
    def _row(statement: ir.Enqueue) -> ctypes.Array[c_int64]:
        """An `abi.Launch`, which has no function yet."""
        kernel, arrays = statement.kernel, statement.arrays
        words = [0, kernel.threads, kernel.is_cooperative, len(kernel.function.params), len(arrays)]
        for array in arrays:
            shift = part_types(array.dtype)[0].size.bit_length() - 1
            words.append(shift | abi.Launch.IS_WRITTEN * (array in statement.written))
        return (c_int64 * len(words))(*words)

    @property
    def compiled(self) -> int:
        return len(self._programs)

    def program(self, number: int, device: Device) -> Program:
        if not (found := self._programs.get((number, device))):
            launching.check_block(kernel := self.statements[number].kernel, device)
            found = self._programs.setdefault(
                (number, device), compiler.program_for(kernel, device)
            )
            if device is self.device:
                self._rows[number][0] = found.native
        return found


@dataclass(slots=True)
class Holdings:
    """What Python keeps for one mirror."""

    baseline: HostArray | None = None
    """The elements as the device was given them, by which its writes are told from others'."""
    buffer: Buffer | None = None
    """A lazy array's buffer, which has the same elements once the mirror is retired."""
    memory: HostArray | None = None
    """The flat array that keeps the host's memory, unless the region does."""
    lazy: Any = None
    """The `ab.Array` that owns the buffer. One buffer may have several, until one is written."""


class Session:
    """The mirrors of one run. With no launches there is no device, and all stay on the host."""

    def __init__(
        self, launches: Launches | None, most_arrays: int, written: Collection[int]
    ) -> None:
        """`written` has the identities of the NumPy arrays that it is given and may write to."""
        self._launches, self._written = launches, written
        self._mirrors = (Mirror * (most_arrays + _SPARE_MIRRORS))()
        self._holdings: dict[int, Holdings] = {}
        self.leases: dict[int, pools.Lease] = {}
        """By the words that stand for their blocks."""
        self._header = _Header(limit=len(self._mirrors), mirrors=ctypes.addressof(self._mirrors))
        if launches:
            self.device, self._header.launches = launches.device, ctypes.addressof(launches.table)
            self._header.resident_blocks = self.device.resident_blocks
            is_native = launches.driver[0] and not timeline.profiles
            self._header.driver = ctypes.addressof(launches.driver) if is_native else 0

    def opened(self) -> tuple[tuple[Any, ...], int]:
        """The handlers, which must be kept until the session is attached, and its address."""
        own = type(self)
        handlers = self, own._launch, own._fetch, own._retire, own._box, own._wait, own._finish
        self._header.handlers = id(handlers)
        return handlers, ctypes.addressof(self._header)

    def holdings(self, mirror: Mirror) -> Holdings:
        address = ctypes.addressof(mirror)
        return self._holdings.get(address) or self._holdings.setdefault(address, Holdings())

    def _in_use(self) -> list[Mirror]:
        return [mirror for mirror in self._mirrors[: self._header.count] if mirror.key]

    def add(self, array: HostArray, buffer: Buffer, memory: HostArray) -> Mirror:
        """Make the mirror for an array that stands for some of a buffer, in some `memory`."""
        vacant = [each for each in self._mirrors[: self._header.count] if not each.key]
        if self._header.count < len(self._mirrors) and all(each.block for each in vacant):
            vacant, self._header.count = [self._mirrors[self._header.count]], self._header.count + 1
        mirror: Mirror = min(vacant, key=lambda each: each.capacity)
        mirror.key = mirror.owner = id(array)
        mirror.first, mirror.size = memory.__array_interface__["data"][0], memory.nbytes
        mirror.flags = ON_HOST * (buffer.on_host or not mirror.size)
        self._holdings[ctypes.addressof(mirror)] = Holdings(buffer=buffer, memory=memory)
        self._give_block(mirror, None)
        if self._launches and buffer.is_on(self.device):
            self._give_block(mirror, buffer.lease(self.device))
            mirror.flags |= ON_DEVICE
        return mirror

    # The device's side

    def _launch(self, number: int, args: int, request: int) -> int:
        assert self._launches
        statement, layout = self._launches.statements[number], self._launches.slots[number]
        blocks, replaced = (c_int64 * 2).from_address(request)
        given = [*layout.unpack(ctypes.string_at(args, layout.size))]
        places = slice(0, 2 * len(statement.arrays), 2)
        mirrors = [Mirror.from_address(address) for address in given[places]]
        written = [
            x for x, y in zip(mirrors, statement.arrays, strict=True) if y in statement.written
        ]
        read = [x for x in mirrors if x.size != replaced or not any(x is y for y in written)]
        if self.bring(mirrors, read):
            device, side = self.device, ON_DEVICE
            given[places] = [self.leases[each.block].block for each in mirrors]
        else:
            device, side = registry.find("cpu"), ON_HOST
            given[places] = [*map(self.fetch, mirrors)]
            blocks = 1 if statement.kernel.is_cooperative else blocks
            given[places.stop] = blocks
        program = self._launches.program(number, device)
        # If the launch raises, it may have written, but a block that has had no upload is void.
        _note_writes([each for each in written if each.flags & side], side)
        started = perf_counter()
        failure = program.launch(blocks, given, machine.cores())
        _note_writes(written, side)
        launching.note_launch(device, started)
        return ir.Enqueue.FAULTED if failure else ir.Enqueue.DONE

    def _wait(self, work: int, *_: int) -> None:
        self._header.backlog = work
        self.device.synchronize()

    def bring(self, mirrors: Sequence[Mirror], read: Sequence[Mirror]) -> bool:
        """Give blocks to some mirrors and elements to those that are read, if they all fit."""
        needed = {ctypes.addressof(mirror): mirror.size for mirror in mirrors}
        if not all(mirror.block for mirror in mirrors):
            if not pools.fit(self.device, [*needed.values()]):
                return False
            self._free_unused_blocks()
            for mirror in mirrors:
                while not (mirror.block or self._allocate(mirror)):
                    if not self._make_room(needed):
                        return False
        for mirror in read:
            if not mirror.flags & ON_DEVICE:
                self._upload(mirror)
        return True

    def _allocate(self, mirror: Mirror) -> bool:
        buffer = self.holdings(mirror).buffer
        try:
            if buffer and not mirror.flags & WRITTEN:  # It stays there for later calls.
                self._give_block(mirror, buffer.lease(self.device))
                mirror.flags |= ON_DEVICE
            else:
                lease = pools.pool_of(self.device).lease(mirror.size, config.MEMORY_LIMIT.get())
                self._give_block(mirror, lease)
        except pools.NoRoom:
            return False
        return True

    def _give_block(self, mirror: Mirror, lease: pools.Lease | None) -> None:
        """Only a native driver needs the address. For others it is enough to tell blocks apart."""
        mirror.block = (lease.block if isinstance(lease.block, int) else id(lease)) if lease else 0
        mirror.capacity = pools.size_class(mirror.size) if lease else 0
        if lease:
            self.leases[mirror.block] = lease

    def _free_unused_blocks(self) -> None:
        for block in self.leases.keys() - {x.block for x in self._mirrors[: self._header.count]}:
            del self.leases[block]

    def _make_room(self, needed: Collection[int]) -> bool:
        """Free a block that no array has, or else the largest that is not needed now."""
        mirrors = self._mirrors[: self._header.count]
        others = [x for x in mirrors if x.block and ctypes.addressof(x) not in needed]
        if not others:
            live = pools.pool_of(self.device).live_bytes
            residency.make_room(self.device, ())
            return pools.pool_of(self.device).live_bytes < live
        mirror = max(others, key=lambda each: (not each.key, each.capacity))
        if mirror.key:
            self.fetch(mirror)
            counters.count("evictions")
        mirror.flags &= ~ON_DEVICE
        self._give_block(mirror, None)
        self._free_unused_blocks()
        return True

    def _upload(self, mirror: Mirror) -> None:
        holdings, memory = self.holdings(mirror), self.fetch(mirror)
        if mirror.owner in self._written and _may_have_other_writers(
            object_at(mirror.owner), mirror.size
        ):
            memory = holdings.baseline = Buffer.copying(memory).host()
            mirror.flags |= HAS_A_BASELINE
        if mirror.size:
            assert self.device.memory
            started = perf_counter()
            self.device.memory.upload(memory, self.leases[mirror.block].block, machine.cores())
            note_copy("upload", self.device, mirror.size, started)
        mirror.flags |= ON_DEVICE

    # The host's side

    def fetch(self, mirror: Mirror) -> HostArray:
        """Bring the host's memory up to date, and return its bytes."""
        holdings, memory = self.holdings(mirror), memory_of(mirror)
        if mirror.size and not mirror.flags & (ON_HOST | ON_DEVICE):  # Another device has it.
            assert holdings.buffer and holdings.memory is not None
            holdings.buffer.write_back(holdings.memory)
        elif mirror.size and not mirror.flags & ON_HOST:
            assert self.device.memory
            baseline = self._baseline(mirror)
            fetched = memory if baseline is None else pools.host_array(mirror.size, memory.dtype)
            if machine.is_timed(mirror.size):
                self.device.synchronize()
            started = perf_counter()
            self.device.memory.download(self.leases[mirror.block].block, fetched, machine.cores())
            note_copy("download", self.device, mirror.size, started)
            if baseline is not None:
                _merge(memory, fetched, baseline, object_at(mirror.owner).itemsize)
                holdings.baseline = fetched
        mirror.flags |= ON_HOST
        return memory

    def _baseline(self, mirror: Mirror) -> HostArray | None:
        return self.holdings(mirror).baseline if mirror.flags & HAS_A_BASELINE else None

    def _fetch(self, address: int, element: int, size: int) -> None:
        baseline = self._baseline(mirror := Mirror.from_address(address))
        self._header.backlog = 0
        if size == mirror.size or not mirror.flags & ON_DEVICE:
            self.fetch(mirror)
            return
        assert self.device.memory
        part, started = slice(element - mirror.first, element - mirror.first + size), perf_counter()
        self.device.memory.peek(
            self.leases[mirror.block].block, part.start, fetched := np.empty(size, np.uint8)
        )
        note_copy("download", self.device, size, started)
        if baseline is None or (baseline[part] != fetched).any():
            memory_of(mirror)[part] = fetched
            if baseline is not None:
                baseline[part] = fetched

    def _box(self, address: int, array: int, recipient: int) -> object:
        return self.hand_over(Mirror.from_address(address), object_at(array), Recipient(recipient))

    def hand_over(self, mirror: Mirror, array: HostArray, recipient: Recipient) -> object:
        """What Python gets for an array that lies in a mirror's memory."""
        self.fetch(mirror)
        mirror.flags |= ESCAPED * (recipient is not Recipient.CALL)
        return array

    def _retire(self, address: int, *_: int) -> None:
        self.retire(Mirror.from_address(address))

    def retire(self, mirror: Mirror) -> None:
        """Leave Python with the elements of memory that the region has done with."""
        holdings = self.holdings(mirror)
        if mirror.flags & ESCAPED:
            self.fetch(mirror)
        if holdings.buffer:
            if mirror.flags & WRITTEN:
                self.settle(mirror)
            self._give_block(mirror, None)
        holdings.baseline = holdings.buffer = holdings.memory = holdings.lazy = None
        mirror.key = 0

    def settle(self, mirror: Mirror) -> None:
        """Give a mirror's buffer the copies that are up to date."""
        holdings = self.holdings(mirror)
        assert holdings.buffer
        lease = self.leases.get(mirror.block) if mirror.flags & ON_DEVICE else None
        holdings.buffer.settle(
            holdings.memory if mirror.flags & ON_HOST else None,
            {self.device: lease} if lease else {},
        )

    def _finish(self, *_: int) -> None:
        """Retire every mirror. Ctrl-C waits for that, or writes would be lost."""
        interrupt = None
        try:
            while mirrors := self._in_use():
                try:
                    for mirror in mirrors:
                        self.retire(mirror)
                except KeyboardInterrupt as error:
                    interrupt = error
        finally:
            self.close()
        if interrupt:
            raise interrupt

    def close(self) -> None:
        self._holdings.clear()
        self.leases.clear()
        if self._header.enqueued:
            counters.count_launch(self.device.name, self._header.enqueued)
        if self._header.fetched:
            counters.count("bytes_to_host", self._header.fetched)


def _note_writes(mirrors: Sequence[Mirror], side: int) -> None:
    outdated = ON_HOST if side == ON_DEVICE else ON_DEVICE | HAS_A_BASELINE
    for mirror in mirrors:
        mirror.flags = mirror.flags & ~outdated | side | WRITTEN


def _may_have_other_writers(array: HostArray, span: int) -> bool:
    """Whether some of the memory that an array spans may change while a device has it."""
    owner = array.base if type(array.base) is np.ndarray else array
    is_shared = not owner.flags.owndata  # It may be a file's, or another process's too.
    has_threads = sum(thread.name != NAME for thread in threading.enumerate()) > 1
    return has_threads or is_shared or array.nbytes < span


def _merge(memory: HostArray, new: HostArray, old: HostArray, itemsize: int) -> None:
    """Write only the elements that a device has changed."""
    target, new, old = (each.view(f"u{min(itemsize, 8)}") for each in (memory, new, old))
    step = max(-(-len(target) // machine.cores()), _MERGED_BY_A_THREAD)

    def merge(part: slice) -> None:
        np.copyto(target[part], new[part], where=new[part] != old[part])

    in_parallel([functools.partial(merge, slice(i, i + step)) for i in range(0, len(target), step)])
