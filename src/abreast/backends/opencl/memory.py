"""An OpenCL device's memory, and a watched kernel's report in it.

Even on a CPU the memory is treated as separate from the host's.
"""

from __future__ import annotations

import contextlib
import functools
import mmap
import weakref
from typing import Any

import numpy as np
import pyopencl as cl

from abreast.backends import faults, staging
from abreast.backends.device import HostArray, Memory
from abreast.backends.opencl.driver import Context
from abreast.errors import AbreastError, DeviceError, OutOfMemoryError


class _Slot(staging.Slot):
    """A buffer that stays mapped, which is how OpenCL gives pinned memory."""

    def __init__(self, context: Context) -> None:
        self._context, self._copy = context, None
        flags, size = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, staging.SLOT_BYTES
        with context.queue() as queue:
            buffer = cl.Buffer(queue.context, flags, size)
            both = cl.map_flags.READ | cl.map_flags.WRITE
            self._bytes, _ = cl.enqueue_map_buffer(queue, buffer, both, 0, (size,), "B")
        self.address = self._bytes.ctypes.data
        context.hold(self)

    def send(self, allocation: Any, offset: int, size: int) -> None:
        self._start(allocation, self._bytes[:size], dst_offset=offset)

    def fetch(self, allocation: Any, offset: int, size: int) -> None:
        self._start(self._bytes[:size], allocation, src_offset=offset)

    def follow_launches(self) -> None:
        """Its copies do anyway, since they share the launches' queue."""

    def wait(self) -> None:
        if copy := self._copy:
            self._copy = None
            with self._context.queue():
                copy.wait()

    def _start(self, destination: Any, source: Any, **offset: int) -> None:
        with self._context.queue() as queue:
            self._copy = cl.enqueue_copy(queue, destination, source, is_blocking=False, **offset)
            queue.flush()


class OpenCLMemory(Memory):
    def __init__(self, context: Context) -> None:
        self._context = context
        self.capacity = context.device.global_mem_size
        self.max_allocation = context.device.max_mem_alloc_size
        self.is_staged = not context.device.type & cl.device_type.CPU
        self.staging = staging.Staging(functools.partial(_Slot, context))

    def allocate(self, size: int) -> Any | None:
        if size > self.max_allocation:
            raise OutOfMemoryError(
                f"{self._context.name} has no room for {size:,} bytes in one array: "
                f"its driver allows {self.max_allocation:,}",
                remedy="Work in pieces, or use another device.",
            )
        with self._context.queue() as queue:
            try:
                buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)
                # A driver finds out only at the first use that there is no room. Migrating is the
                # call meant for this, but it crashes NVIDIA's driver when threads share the queue.
                cl.enqueue_fill_buffer(queue, buffer, np.uint8(0), 0, 1)
            except cl.Error as error:
                if error.what.is_out_of_memory():
                    return None
                raise
        return self._context.hold(buffer)

    def release(self, allocation: Any) -> None:
        """Free a buffer now: a driver would wait for queued work, and the pool needs the room."""
        if not self._context.inherited:
            with contextlib.suppress(DeviceError), self._context.queue() as queue:
                queue.finish()
        self._context.drop(allocation)

    def upload(self, source: HostArray, allocation: Any, cores: int = 1) -> None:
        if self.is_staged and source.nbytes >= staging.LEAST_BYTES:
            self._context.wait()
            self.staging.upload(source, allocation, cores)
        else:
            self._copy(allocation, source.view("B"))

    def download(self, allocation: Any, destination: HostArray, cores: int = 1) -> None:
        if self.is_staged and destination.nbytes >= staging.LEAST_BYTES:
            self._context.wait()
            self.staging.download(allocation, destination, cores)
        else:
            self._copy(destination.view("B"), allocation)

    def copy(self, source: Any, start: int, destination: Any, position: int, size: int) -> None:
        with self._context.queue() as queue:
            cl.enqueue_copy(
                queue, destination, source, byte_count=size, src_offset=start, dst_offset=position
            )

    def peek(self, allocation: Any, offset: int, destination: HostArray) -> None:
        self._copy(destination.view("B"), allocation, src_offset=offset)

    def _copy(self, destination: Any, source: Any, **offset: int) -> None:
        self._context.wait()
        with self._context.queue() as queue:
            cl.enqueue_copy(queue, destination, source, is_blocking=True, **offset)


class OpenCLReport(faults.Report):
    """A watched kernel's report, in an OpenCL buffer.

    On a CPU it is in the host's memory, since a busy driver has no thread left for a copy.
    """

    def __init__(self, context: Context, memory: Memory) -> None:
        self._context = context
        self._stopping: Any = None
        is_cpu = context.device.type & cl.device_type.CPU
        self._page = mmap.mmap(-1, faults.REPORT_BYTES) if is_cpu else None
        flags = cl.mem_flags.USE_HOST_PTR if is_cpu else cl.mem_flags.COPY_HOST_PTR
        with context.queue() as queue:
            buffer = context.hold(cl.Buffer(queue.context, flags, 0, self._page or faults.CLEAR))
        super().__init__(memory, buffer)
        weakref.finalize(self, context.drop, self.buffer).atexit = False

    def _clear(self) -> None:
        self._context.wait()
        with self._context.queue() as queue:
            cl.enqueue_copy(
                queue, self.buffer, faults.CLEAR, wait_for=self._stopping and [self._stopping]
            )
            self._context.drop(self._stopping)
            self._stopping = None

    def _stop(self) -> None:
        with contextlib.suppress(AbreastError), self._context.queue() as queue:
            if self._page:
                self._context.hold(self._page)  # For good, since the kernel may outlive us.
                self._page[: len(faults.STOP)] = faults.STOP
            elif not self._stopping:
                beside = cl.CommandQueue(queue.context)
                written = cl.enqueue_copy(beside, self.buffer, faults.STOP, is_blocking=False)
                self._stopping = self._context.hold(written)
                beside.flush()
