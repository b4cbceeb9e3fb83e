"""Calls into an OpenCL driver, with its errors translated and its objects kept from harm."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator, Sequence
from time import monotonic, perf_counter, sleep
from typing import Any

import pyopencl as cl

from abreast.errors import DeviceError, OutOfMemoryError
from abreast.locks import after_fork

_LONGEST_NAP_SECONDS = 0.001

_held: set[Any] = set()
"""The driver's objects that are kept: a forked child or an exiting Python must release none."""
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_held))


class Rejected(Exception):
    """The compiler has refused a program. The message is its log."""


class Context:
    """A device's context, created on first use, and its one queue.

    The queue orders everything, so memory can be reused as soon as its last launch is queued.
    """

    def __init__(self, device: Any, name: str) -> None:
        self.device, self.name = device, name
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._queue: Any = None
        self._last_launch: Any = None
        self._abandoned = False

    @property
    def inherited(self) -> bool:
        return os.getpid() != self._process

    @contextlib.contextmanager
    def queue(self) -> Iterator[Any]:
        """Give the command queue and translate errors, around every call to the driver."""
        if self.inherited:
            raise DeviceError(
                "OpenCL cannot be used in a process that was forked after it started",
                remedy='Start workers with multiprocessing\'s "spawn" method.',
            )
        try:
            with gate:
                yield self._queue or self._start()
        except cl.MemoryError as error:
            raise OutOfMemoryError(
                f"{self.name} has no memory left ({error})", remedy="Drop some arrays."
            ) from None
        except cl.Error as error:
            raise DeviceError(
                f"the OpenCL driver of {self.name} reports: {error}",
                remedy="Check the device with clinfo, or choose another.",
            ) from None

    def _start(self) -> Any:
        with self._lock:
            if self._queue is None:
                self._queue = self.hold(cl.CommandQueue(self.hold(cl.Context([self.device]))))
                atexit.register(self._drain)
                if self.device.type & cl.device_type.CPU and hasattr(os, "register_at_fork"):
                    # PoCL loads each kernel as a library. A child forked meanwhile can load none.
                    os.register_at_fork(before=self._drain)
        return self._queue

    def hold(self, driver_object: Any) -> Any:
        _held.add(driver_object)
        return driver_object

    def drop(self, *driver_objects: Any) -> None:
        """Let go of some held objects. The driver itself keeps what queued work still needs."""
        if not self.inherited:
            _held.difference_update(driver_objects)

    def build(self, code: str | bytes, flags: Sequence[str]) -> Any:
        """A program from source, or from a binary.

        pyopencl's own `Program.build` would add flags from the environment, warn of any log, and
        keep a cache of its own.
        """
        with self.queue() as queue:
            given = (code,) if isinstance(code, str) else ([self.device], [code])
            program = cl._cl._Program(queue.context, *given)
            try:
                program._build(options=os.fsencode(" ".join(flags)), devices=[self.device])
            except cl.Error as error:
                log = program.get_build_info(self.device, cl.program_build_info.LOG)
                raise Rejected(log.strip() or str(error)) from None
            return program

    def binary_of(self, program: Any) -> bytes:
        with self.queue():
            return bytes(program.get_info(cl.program_info.BINARIES)[0])

    def launch(
        self, kernel: Any, blocks: Sequence[int], threads: Sequence[int], args: Sequence[Any]
    ) -> None:
        """Queue a kernel. Its object remembers the arguments, so it serves one thread at a time."""
        grid = tuple(b * t for b, t in zip(blocks, threads, strict=True))
        with self.queue() as queue, self._lock:
            for position, arg in enumerate(args):
                kernel.set_arg(position, arg)
            event = cl.enqueue_nd_range_kernel(queue, kernel, grid, tuple(threads))
            self.drop(self._last_launch)
            self._last_launch = self.hold(event)
            queue.flush()

    def wait(self) -> None:
        """Poll for the last launch's end: a wait inside the driver would be deaf to Ctrl-C."""
        if (event := self._last_launch) is None:
            return
        started, self._abandoned = perf_counter(), True
        while (status := self._status_of(event)) > cl.command_execution_status.COMPLETE:
            sleep(min((perf_counter() - started) / 8, _LONGEST_NAP_SECONDS))
        self._abandoned = False
        if status < 0:
            raise DeviceError(
                f"a kernel has failed on {self.name}, with OpenCL status {status}",
                remedy="Look for an index out of range in a kernel that has no checks.",
            )

    def _status_of(self, event: Any) -> int:
        with self.queue():
            return int(event.command_execution_status)

    def _drain(self) -> None:
        """Finish the queued work, unless Ctrl-C has cut a wait short.

        A driver's threads can crash if it is unloaded under them.
        """
        if not self._abandoned:
            with contextlib.suppress(DeviceError, KeyboardInterrupt):
                self.wait()


_PATIENCE_SECONDS = 10.0
"""How long the exit waits for a thread that is compiling, or waiting for an endless kernel."""


class _Gate:
    """Keeps daemon threads out of pyopencl while Python shuts down.

    Before 3.14, Python ends such a thread wherever it next asks for the GIL. Inside pyopencl's C++,
    that aborts the process. So every call to a driver is made inside this gate, and once it has
    closed, other threads stop at it.
    """

    def __init__(self) -> None:
        self._inside: list[int] = []
        """The threads in the driver, each as often as it has entered."""
        self._stopped: set[int] = set()
        self._closer: int | None = None
        after_fork(self._inside.clear)

    def __enter__(self) -> None:
        self._inside.append(thread := threading.get_ident())
        if self._closer not in (None, thread):
            self._stopped.add(thread)
            threading.Event().wait()

    def __exit__(self, *_: object) -> None:
        self._inside.remove(threading.get_ident())

    def close(self) -> None:
        self._closer, deadline = threading.get_ident(), monotonic() + _PATIENCE_SECONDS
        with contextlib.suppress(KeyboardInterrupt):
            while {*self._inside} - {*self._stopped, self._closer} and monotonic() < deadline:
                sleep(0.001)


class _AfterExitHandlers:
    """Closes the gate when `atexit` drops it, after all the handlers have run.

    They may need a lock that a stopped thread holds.
    """

    is_due = False

    def __call__(self) -> None:
        self.is_due = True

    def __del__(self) -> None:
        if self.is_due:
            gate.close()


gate = _Gate()
atexit.register(_AfterExitHandlers())
