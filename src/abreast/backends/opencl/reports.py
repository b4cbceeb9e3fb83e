"""A watched kernel's report, in an OpenCL buffer."""

from __future__ import annotations

import contextlib
import mmap
import weakref
from typing import Any

import pyopencl as cl

from abreast.backends import faults
from abreast.backends.device import Memory
from abreast.backends.opencl.driver import Context
from abreast.errors import AbreastError


class OpenCLReport(faults.Report):
    """On a CPU it is in the host's memory, since a busy driver has no thread left for a copy."""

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
