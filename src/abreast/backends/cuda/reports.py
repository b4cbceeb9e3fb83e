"""A watched kernel's report: it tells the host of a failed check, or the kernel to stop."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from abreast.backends import faults
from abreast.backends.cancelling import cancellable
from abreast.backends.cuda.driver import Context
from abreast.backends.cuda.memory import CudaMemory
from abreast.backends.device import Failure
from abreast.errors import DeviceError, OutOfMemoryError

_CLEAR, _STOP = bytes(faults.REPORT_BYTES), b"\xff"


class Report:
    def __init__(self, context: Context, memory: CudaMemory, may_stop: bool) -> None:
        if (address := memory.allocate(faults.REPORT_BYTES)) is None:
            raise OutOfMemoryError("the GPU has no memory left", remedy="Drop some arrays.")
        self.address, self._context, self._memory = address, context, memory
        context.write_at_once(address, _CLEAR)
        self._is_clear, self._may_stop = True, may_stop

    def watch(self, launch: Callable[[], None]) -> Failure | None:
        """Launch the kernel and wait for it. If the wait is interrupted, so is the kernel."""
        if not self._is_clear:  # If this were queued, it could wipe out a later request to stop.
            self._context.wait()
            self._context.write_at_once(self.address, _CLEAR)
        self._is_clear = False

        def run() -> Failure | None:
            launch()
            return faults.read_report(self._memory, self.address)

        try:
            failure = cancellable(run, self._stop)
        except BaseException:
            self._stop()
            raise
        self._is_clear = failure is None
        return failure

    def _stop(self) -> None:
        if self._may_stop:
            with contextlib.suppress(DeviceError):
                self._context.write_at_once(self.address, _STOP)
