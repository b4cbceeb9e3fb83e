"""The Python side of the worker pool in `pool.ll`: starting its threads, and handing it jobs."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from ctypes import c_char_p, c_int, c_int64, c_ssize_t, c_void_p
from pathlib import Path

from abreast.backends.cpu import toolchain
from abreast.backends.device import Failure
from abreast.ir.nodes import MAX_DETAILS
from abreast.locks import after_fork

FUEL, REFUEL, DETAILS = 0, 1, 2
"""The fields of a worker that kernels use, in words."""

_MAX_HELPERS = 1024
_TURNS = 128
"""About how often each core comes back for more blocks, when there are many."""
_CLOCKS_PER_SECOND = 1000 if os.name == "nt" else 1_000_000
_SIGNAL_PERIOD = _CLOCKS_PER_SECOND // 25

_RELAX = {
    "x86_64": ("declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"),
    "aarch64": ("declare void @llvm.aarch64.isb(i32)", "call void @llvm.aarch64.isb(i32 15)"),
}


class _Job(ctypes.Structure):
    _fields_ = (
        ("kernel", c_void_p),
        ("args", c_char_p),
        ("blocks", c_int64),
        ("next", c_int64),
        ("stop", c_int64),
        ("fault", c_int64),
        ("details", c_int64 * MAX_DETAILS),
        ("grain", c_int64),
    )


class _Mailbox(ctypes.Structure):
    _fields_ = (
        ("state", c_int64),
        ("job", c_void_p),
        ("alarm", c_void_p),
        ("bell", c_void_p),
        ("padding", c_int64 * 12),  # so that no two share a cache line
    )


def _from_python(name: str, result: type, *args: type) -> ctypes._CFunctionType:
    """With a prototype of our own: those of `ctypes.pythonapi` are shared with other libraries."""
    return ctypes.PYFUNCTYPE(result, *args)((name, ctypes.pythonapi))


_calloc = _from_python("PyMem_RawCalloc", c_void_p, c_ssize_t, c_ssize_t)
_allocate_lock = _from_python("PyThread_allocate_lock", c_void_p)
_acquire_lock = _from_python("PyThread_acquire_lock", c_int, c_void_p, c_int)
_start_thread = _from_python("PyThread_start_new_thread", ctypes.c_ulong, c_void_p, c_void_p)


class _Code:
    def __init__(self) -> None:
        processor = toolchain.host()
        declaration, hint = _RELAX.get(processor.triple.partition("-")[0], ("", ""))
        relax = f"{declaration}\ndefine internal void @relax() {{\n{hint}\nret void\n}}"
        code = toolchain.load_support(Path(__file__).with_suffix(".ll").read_text() + relax)
        self.serve = code.address("serve")
        self.run = ctypes.PYFUNCTYPE(None, c_void_p, c_void_p, c_int64, c_int64)(
            code.address("run")
        )


_code = functools.cache(_Code)


class Pool:
    """Native threads that Python never sees. They and their mailboxes last until the exit."""

    def __init__(self) -> None:
        self._forget_helpers()
        after_fork(self._forget_helpers)

    def run(self, kernel: int, args: bytes, blocks: int, cores: int) -> Failure | None:
        """Run the blocks of a kernel. A caller that finds the helpers busy works alone."""
        job = _Job(kernel, args, blocks, grain=blocks // (_TURNS * cores) + 1)
        native, free, wanted = _code().run, self._free, min(blocks, cores) - 1
        # Only the main thread can handle signals, and `clock` counts the time of every core.
        is_main = threading.current_thread() is threading.main_thread()
        period = _SIGNAL_PERIOD * cores if is_main else 0
        if wanted and free.acquire(blocking=False):
            try:
                native(ctypes.byref(job), self._mailboxes, self._start(wanted), period)
            finally:
                free.release()
        else:
            native(ctypes.byref(job), None, 0, period)
        return Failure(job.fault - 1, job.details[:]) if job.fault else None

    def _forget_helpers(self) -> None:
        self._free, self._started = threading.Lock(), 0
        self._mailboxes = _calloc(_MAX_HELPERS, ctypes.sizeof(_Mailbox))

    def _start(self, wanted: int) -> int:
        """Return how many there are to use. If the system refuses a thread, fewer will do."""
        while self._started < min(wanted, _MAX_HELPERS):
            address = self._mailboxes + self._started * ctypes.sizeof(_Mailbox)
            mailbox = _Mailbox.from_address(address)
            mailbox.alarm, mailbox.bell = _held_lock(), _held_lock()
            self._started += 1
            # An offer that nobody accepts is taken back, so a mailbox with no thread does no harm.
            _start_thread(_code().serve, address)
        return min(wanted, self._started)


def _held_lock() -> int:
    lock: int = _allocate_lock()
    _acquire_lock(lock, 0)
    return lock
