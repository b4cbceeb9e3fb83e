"""An OpenCL device's memory. Even on a CPU it is treated as separate from the host's."""

from __future__ import annotations

from typing import Any

import pyopencl as cl

from abreast.backends.device import HostArray, Memory
from abreast.backends.opencl.driver import Context
from abreast.errors import OutOfMemoryError


class OpenCLMemory(Memory):
    def __init__(self, context: Context) -> None:
        self._context = context
        self.capacity = context.device.global_mem_size
        self.max_allocation = context.device.max_mem_alloc_size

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
                # Or a driver would find out only at the first use that there is no room.
                undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
                cl.enqueue_migrate_mem_objects(queue, [buffer], undefined)
            except cl.Error as error:
                if error.what.is_out_of_memory():
                    return None
                raise
        return self._context.hold(buffer)

    def release(self, allocation: Any) -> None:
        self._context.drop(allocation)

    def upload(self, source: HostArray, allocation: Any) -> None:
        self._copy(allocation, source.view("B"))

    def download(self, allocation: Any, destination: HostArray) -> None:
        self._copy(destination.view("B"), allocation)

    def _copy(self, destination: Any, source: Any) -> None:
        self._context.wait()
        with self._context.queue() as queue:
            cl.enqueue_copy(queue, destination, source, is_blocking=True)
