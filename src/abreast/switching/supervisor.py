"""Running a native program as a child, and standing in for it until it ends."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import time
from collections.abc import Collection, Sequence
from typing import NoReturn

from abreast.errors import ConfigError
from abreast.switching.relink import preloading
from abreast.switching.relink.memory import MemoryMap
from abreast.switching.relink.processes import Child
from abreast.switching.relink.relinker import Relinker
from abreast.switching.remote.commands import Commands
from abreast.switching.remote.server import Server

_WATCHED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_JOB_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_FROM_THE_KERNEL = 0x80
_SET_PARENT_DEATH_SIGNAL = 1
_LOADING_SECONDS = 1.0


def supervise(command: Sequence[str], libraries: Sequence[str]) -> NoReturn:
    """Run a program, and end this process as that ends."""
    preload = preloading.prepare(command[0], libraries)
    with contextlib.closing(Server()) as server:
        child = _start(command, preload.environment)
        _catch_strays(child.pid)
        server.answer_for(child.pid)
        _await_loading(child.pid, preload.libraries.values())
        server.start(Commands(Relinker(Child(child.pid, preload.libraries)), command))
        _let_go_of_streams()
        ending = _relay(child.pid)
    child.wait()  # Only now, so that no request can find its number passed to a stranger.
    _end_as(ending)


def _start(command: Sequence[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _WATCHED)

    def in_the_child() -> None:
        prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))  # It cannot be relayed.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        return subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=in_the_child)
    except OSError as error:
        raise ConfigError(f"{command[0]} cannot be started: {error.strerror}") from None


def _catch_strays(pid: int) -> None:
    """Forward the signals that go to threads which a library started before they were blocked."""
    for number in _WATCHED - _FAULTS - {signal.SIGCHLD, signal.SIGPIPE}:
        signal.signal(number, lambda number, _: os.kill(pid, number))


def _await_loading(pid: int, paths: Collection[str]) -> None:
    """Wait until the libraries are there and the loader has gone quiet. Requests wait meanwhile."""
    deadline, before = time.monotonic() + _LOADING_SECONDS, None
    with contextlib.suppress(OSError):
        while time.monotonic() < deadline and (mappings := MemoryMap(pid).mappings):
            files = [mapping for mapping in mappings if mapping.inode]
            if files == before and {*paths} <= {mapping.path for mapping in files}:
                return
            before = files
            time.sleep(0.01)


def _let_go_of_streams() -> None:
    """Close our copies of the standard streams, so the other end sees the program close one."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        if descriptor != nothing and _is_inherited(descriptor):
            os.dup2(nothing, descriptor)


def _is_inherited(descriptor: int) -> bool:
    """Whether a descriptor is inherited.

    That of a stream closed from the start may be our socket.
    """
    try:
        return os.get_inheritable(descriptor)
    except OSError:
        return False


def _relay(pid: int) -> os.waitid_result:
    """Pass signals on, and stop when job control stops the program, until that ends."""
    while not (ending := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        with contextlib.suppress(ChildProcessError):  # It has ended this very moment.
            stop = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG)
            if stop and stop.si_status in _JOB_STOPS:
                os.kill(os.getpid(), signal.SIGSTOP)
        received = signal.sigtimedwait(_WATCHED, 0.25)
        if received and _is_news_to(pid, received):
            os.kill(pid, received.si_signo)
    return ending


def _is_news_to(pid: int, received: signal.struct_siginfo) -> bool:
    """Whether the program has missed a signal that we got.

    A terminal signals the whole group, but for its hang-up, which only the leader gets.
    """
    if received.si_code == _FROM_THE_KERNEL:
        return received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
    return received.si_signo != signal.SIGCHLD and received.si_pid not in (pid, os.getpid())


def _end_as(ending: os.waitid_result) -> NoReturn:
    if ending.si_code == os.CLD_EXITED:
        os._exit(ending.si_status)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The program's core is the one to keep.
    if (number := ending.si_status) in _WATCHED:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    os._exit(128 + number)
