"""Calls into the CUDA driver, each with its context current and its status checked."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from time import perf_counter, sleep
from typing import Any

from cuda.bindings import driver as cu

from abreast.backends.cuda import LIBRARY
from abreast.backends.device import NativeDriver
from abreast.errors import DeviceError

SUCCESS, NOT_READY = cu.CUresult.CUDA_SUCCESS, cu.CUresult.CUDA_ERROR_NOT_READY
_LEGACY_STREAM = cu.CUstream(0)

_SPIN_SECONDS = 0.05
_CRASHES = {700, 702, 710, *range(714, 720)}
"""The statuses after which a context is of no more use."""


def checked(status: Any, *results: Any) -> Any:
    if status in _CRASHES:
        raise DeviceError(
            f"a kernel has crashed with {status.name}, and this process cannot use the GPU again",
            remedy="Look for an index out of range in a kernel that is external or has no checks.",
        )
    if status != SUCCESS:
        raise DeviceError(
            f"the CUDA driver reports {status.name}",
            remedy="Check the GPU with nvidia-smi, and that CUDA_VISIBLE_DEVICES does not hide it.",
        )
    return results[0] if results else None


class _PerThread(threading.local):
    has_it = False


class Context:
    """A device's primary context, which torch and CuPy share. It is created on first use."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._process, self._thread = os.getpid(), _PerThread()
        self._streams: list[Any] = []

    @functools.cached_property
    def _handle(self) -> Any:
        return checked(*cu.cuDevicePrimaryCtxRetain(self._device))

    @property
    def stream(self) -> Any:
        """The stream for all launches, so memory can be reused once its last one is queued.

        It is a blocking one, and so is ordered with the legacy stream, which torch and CuPy use.
        """
        if not self._streams:
            self._streams.append(self.call(cu.cuStreamCreate, 0))
        return self._streams[0]

    @functools.cached_property
    def _mark(self) -> Any:
        return self.new_event()

    @functools.cached_property
    def _bypass(self) -> Any:
        return self.call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value)

    @functools.cached_property
    def native_driver(self) -> NativeDriver:
        library = ctypes.CDLL(LIBRARY)
        names = (
            "cuCtxPushCurrent_v2",
            "cuCtxPopCurrent_v2",
            "cuLaunchKernel",
            "cuLaunchCooperativeKernel",
            "cuMemcpyDtoH_v2",
        )
        functions = (ctypes.cast(library[name], ctypes.c_void_p).value for name in names)
        return NativeDriver._make([*functions, int(self._handle), int(self.stream)])

    @property
    def inherited(self) -> bool:
        return os.getpid() != self._process

    def attempt(self, function: Any, *args: object) -> tuple[Any, ...]:
        """Call the driver, and return its status unchecked.

        Any thread may get here, so the context is pushed; and popped, for other libraries.
        """
        if self.inherited:
            raise DeviceError(
                "CUDA cannot be used in a process that was forked after it started",
                remedy='Start workers with multiprocessing\'s "spawn" method.',
            )
        if self._thread.has_it:
            return tuple(function(*args))
        checked(*cu.cuCtxPushCurrent(self._handle))
        try:
            return tuple(function(*args))
        finally:
            cu.cuCtxPopCurrent()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Keep the context current for many calls, since each push and pop waits for the GIL."""
        checked(*cu.cuCtxPushCurrent(self._handle))
        had_it, self._thread.has_it = self._thread.has_it, True
        try:
            yield
        finally:
            self._thread.has_it = had_it
            cu.cuCtxPopCurrent()

    def call(self, function: Any, *args: object) -> Any:
        return checked(*self.attempt(function, *args))

    def write_at_once(self, address: int, data: bytes) -> None:
        """Write to the device ahead of all that is queued, and even while a kernel runs."""
        self.call(cu.cuMemcpyHtoDAsync, address, data, len(data), self._bypass)
        self.call(cu.cuStreamSynchronize, self._bypass)

    def unload(self, module: Any, report: int = 0) -> None:
        """Free a module and its report, ignoring errors: a finaliser has nobody to raise to."""
        if not self.inherited:
            self.attempt(cu.cuStreamSynchronize, self.stream)
            self.attempt(cu.cuModuleUnload, module)
            self.attempt(cu.cuMemFree, report)

    def new_event(self) -> Any:
        return self.call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)

    def wait(self) -> None:
        """Wait for the stream."""
        if threading.current_thread() is not threading.main_thread():
            for stream in (_LEGACY_STREAM, self.stream):
                self.call(cu.cuStreamSynchronize, stream)
            return
        self.call(cu.cuEventRecord, self._mark, self.stream)  # Others may keep the stream busy.
        self.wait_for(self._mark)

    def wait_for(self, event: Any) -> None:
        """Wait for an event. The main thread polls, since the driver's wait is deaf to Ctrl-C."""
        if threading.current_thread() is not threading.main_thread():
            self.call(cu.cuEventSynchronize, event)
            return
        started = perf_counter()
        while (status := self.attempt(cu.cuEventQuery, event)[0]) == NOT_READY:
            if perf_counter() - started > _SPIN_SECONDS:
                sleep(0.001)
        checked(status)
