"""A kernel's report: it tells the host of a failed check, or the kernel to stop."""

from __future__ import annotations

import contextlib
import mmap
import weakref
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from abreast.backends import faults
from abreast.backends.cancelling import cancellable
from abreast.backends.device import Failure, Memory
from abreast.backends.opencl.driver import Context
from abreast.errors import AbreastError

_CLEAR, _STOP = bytes(faults.REPORT_BYTES), b"\xff"


class Report:
    """On a CPU it is in the host's memory, since a busy driver has no thread left for a copy."""

    def __init__(self, context: Context, memory: Memory) -> None:
        self._context, self._memory = context, memory
        self._is_clear = True
        self._stopping: Any = None
        is_cpu = context.device.type & cl.device_type.CPU
        self._page = mmap.mmap(-1, faults.REPORT_BYTES) if is_cpu else None
        flags = cl.mem_flags.USE_HOST_PTR if is_cpu else cl.mem_flags.COPY_HOST_PTR
        with context.queue() as queue:
            self.buffer = context.hold(cl.Buffer(queue.context, flags, 0, self._page or _CLEAR))
        weakref.finalize(self, context.drop, self.buffer).atexit = False

    def watch(self, launch: Callable[[], None]) -> Failure | None:
        """Launch the kernel and wait for it. If the wait is interrupted, so is the kernel."""
        if not self._is_clear:
            self._clear()
        self._is_clear = False

        def run() -> Failure | None:
            launch()
            return faults.read_report(self._memory, self.buffer)

        try:
            failure = cancellable(run, self._stop)
        except BaseException:
            self._stop()
            raise
        self._is_clear = failure is None
        return failure

    def _clear(self) -> None:
        """At once, since a write that was queued could wipe out a later request to stop."""
        self._context.wait()
        with self._context.queue() as queue:
            cl.enqueue_copy(
                queue, self.buffer, _CLEAR, wait_for=self._stopping and [self._stopping]
            )
            self._context.drop(self._stopping)
            self._stopping = None

    def _stop(self) -> None:
        with contextlib.suppress(AbreastError), self._context.queue() as queue:
            if self._page:
                self._context.hold(self._page)  # For good, since the kernel may outlive us.
                self._page[: len(_STOP)] = _STOP
            elif not self._stopping:
                beside = cl.CommandQueue(queue.context)
                written = cl.enqueue_copy(beside, self.buffer, _STOP, is_blocking=False)
                self._stopping = self._context.hold(written)
                beside.flush()
