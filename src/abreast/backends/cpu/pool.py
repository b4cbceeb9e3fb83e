"""The Python side of the worker pool in `pool.ll`: starting its threads, and handing it jobs."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from ctypes import c_char_p, c_int, c_int64, c_ssize_t, c_void_p
from pathlib import Path

from abreast.backends.cancelling import cancellable
from abreast.backends.cpu import toolchain
from abreast.backends.device import Failure
from abreast.ir.kernel.nodes import MAX_DETAILS
from abreast.locks import after_fork, fork_safe_lock

FUEL, REFUEL, DETAILS = 0, 1, 2
"""The fields of a worker that kernels use, in words."""

_MAX_HELPERS = 1024
_WORKING = 2, 4
"""The states of a mailbox whose helper has a job."""
ASLEEP, MAILBOX_WORDS = 3, 16
TURNS = 128
"""About how often each core comes back for more blocks, when there are many."""
CLOCKS_PER_SECOND = 1000 if os.name == "nt" else 1_000_000
_SIGNAL_PERIOD = CLOCKS_PER_SECOND // 25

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
        ("watch", c_void_p),
    )

    def cancel(self) -> None:
        self.stop = 1


class _Mailbox(ctypes.Structure):
    _fields_ = (
        ("state", c_int64),
        ("job", c_void_p),
        ("alarm", c_void_p),
        ("bell", c_void_p),
        ("core", c_int64),
        ("share", c_int64),
        ("padding", c_int64 * (MAILBOX_WORDS - 6)),  # so that no two share a cache line
    )


def _from_python(name: str, result: type, *args: type) -> ctypes._CFunctionType:
    """A function of the C API, with a prototype of our own: `ctypes.pythonapi`'s are shared."""
    return ctypes.PYFUNCTYPE(result, *args)((name, ctypes.pythonapi))


_calloc = _from_python("PyMem_RawCalloc", c_void_p, c_ssize_t, c_ssize_t)
_allocate_lock = _from_python("PyThread_allocate_lock", c_void_p)
_acquire_lock = _from_python("PyThread_acquire_lock", c_int, c_void_p, c_int)
_release_lock = _from_python("PyThread_release_lock", c_int, c_void_p)
_start_thread = _from_python("PyThread_start_new_thread", ctypes.c_ulong, c_void_p, c_void_p)


def source() -> str:
    declaration, hint = _RELAX.get(toolchain.host().triple.partition("-")[0], ("", ""))
    relax = f"{declaration}\ndefine internal void @relax() {{\n{hint}\nret void\n}}"
    system = "pool_linux.ll" if sys.platform == "linux" else "pool_elsewhere.ll"
    return "\n".join(
        [*(Path(__file__).with_name(x).read_text() for x in ("pool.ll", system)), relax]
    )


class Pool:
    """Native threads that Python never sees. They and their mailboxes last until the exit."""

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._code: toolchain.Loaded | None = None
        self._forget_helpers()
        after_fork(self._stop_waiting)
        after_fork(self._forget_helpers)

    def load(self, binary: bytes | None = None) -> toolchain.Loaded:
        """The code of `source`, which is compiled now unless it has been before."""
        with self._lock:
            if not self._code:
                code = toolchain.load_support(source(), binary=binary)
                prototype = ctypes.PYFUNCTYPE(None, c_void_p, c_void_p, c_int64, c_int64)
                self._run, self._code = prototype(code.address("run")), code
        return self._code

    def run(self, kernel: int, args: bytes, blocks: int, cores: int) -> Failure | None:
        """Run the blocks of a kernel. A caller that finds the helpers busy works alone."""
        job = _Job(kernel, args, blocks, grain=blocks // (TURNS * cores) + 1)
        # Only the main thread can handle signals, and `clock` counts the time of every core.
        is_main = threading.current_thread() is threading.main_thread()
        helpers = self.start(min(blocks, cores) - 1)
        period = _SIGNAL_PERIOD * cores * is_main
        cancellable(lambda: self._run(ctypes.byref(job), self.address, helpers, period), job.cancel)
        return Failure(job.fault - 1, job.details[:]) if job.fault else None

    def _stop_waiting(self) -> None:
        """Stop a parallel loop whose helpers are lost, since a signal handler has forked."""
        for mailbox in (_Mailbox * (1 + self._started)).from_address(self.address)[1:]:
            if mailbox.state in _WORKING and (job := _Job.from_address(mailbox.job)).watch:
                job.stop, mailbox.state = 1, 0
                _release_lock(mailbox.bell)

    def _forget_helpers(self) -> None:
        self._started = 0
        self.address: int = _calloc(1 + _MAX_HELPERS, ctypes.sizeof(_Mailbox))

    def start(self, wanted: int) -> int:
        """Start workers, and return how many there are: fewer, if the system refuses one."""
        code, wanted = self._code or self.load(), min(wanted, _MAX_HELPERS)
        if self._started < wanted:
            with self._lock:
                while self._started < wanted:
                    address = self.address + (1 + self._started) * ctypes.sizeof(_Mailbox)
                    mailbox = _Mailbox.from_address(address)
                    mailbox.alarm, mailbox.bell = _held_lock(), _held_lock()
                    self._started += 1
                    # An offer that nobody accepts is taken back, so a missing thread does no harm.
                    _start_thread(code.address("serve"), address)
        return wanted


workers = Pool()


def _held_lock() -> int:
    lock: int = _allocate_lock()
    _acquire_lock(lock, 0)
    return lock
