"""A watched kernel's report, in a CUDA device's memory."""

from __future__ import annotations

import contextlib

from abreast.backends import faults
from abreast.backends.cuda.driver import Context
from abreast.backends.cuda.memory import CudaMemory
from abreast.errors import DeviceError, OutOfMemoryError


class CudaReport(faults.Report):
    def __init__(self, context: Context, memory: CudaMemory, may_stop: bool) -> None:
        if (address := memory.allocate(faults.REPORT_BYTES)) is None:
            raise OutOfMemoryError("the GPU has no memory left", remedy="Drop some arrays.")
        super().__init__(memory, address)
        context.write_at_once(address, faults.CLEAR)
        self._context, self._may_stop = context, may_stop

    def _clear(self) -> None:
        self._context.wait()
        self._context.write_at_once(self.buffer, faults.CLEAR)

    def _stop(self) -> None:
        if self._may_stop:
            with contextlib.suppress(DeviceError):
                self._context.write_at_once(self.buffer, faults.STOP)
