"""The server of the control socket.

Each connection has a thread, so a slow client or command holds up no other.
"""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator

from abreast.errors import ConfigError
from abreast.switching.remote import protocol, sockets

THREAD_NAME = "abreast-control"
STALL_SECONDS = 5.0
_MAX_CONNECTIONS = 32


class Server:
    """This process's socket. Clients can connect at once, and are answered after `start`."""

    def __init__(self) -> None:
        sockets.sweep()
        self.path = sockets.path_of(os.getpid())
        self._names = [self.path]
        self._connections: set[socket.socket] = set()
        self._listener = socket.socket(socket.AF_UNIX)
        # Between bind and listen it would look stale, so it gets its name afterwards.
        unready = self.path.with_suffix(".new")
        try:
            unready.unlink(missing_ok=True)
            self._listener.bind(str(unready))
            unready.chmod(0o600)
            self._listener.listen()
            unready.rename(self.path)
        except OSError as error:
            self._listener.close()
            cause = f"the socket {self.path} cannot be made: {error.strerror or error}"
            raise ConfigError(cause, remedy=sockets.MOVE_THEM) from None
        os.register_at_fork(after_in_child=self._disown)

    @property
    def is_open(self) -> bool:
        return bool(self._names)

    def answer_for(self, pid: int) -> None:
        """Go by another process's number too, unless that serves for itself."""
        with contextlib.suppress(OSError):
            (path := sockets.path_of(pid)).hardlink_to(self.path)
            self._names.append(path)

    def start(self, commands: object) -> None:
        _in_background(self._accept, commands)

    def close(self) -> None:
        for path in self._names:
            with contextlib.suppress(OSError):
                path.unlink()
        self._names = []
        for each in (self._listener, *self._connections):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)  # Its thread wakes, and closes it.

    def _disown(self) -> None:
        """Close the sockets in a forked child. A shutdown would reach the parent's end too."""
        self._names = []
        for each in (self._listener, *self._connections):
            each.close()

    def _accept(self, commands: object) -> None:
        with self._listener:
            while self.is_open:
                try:
                    self._admit(self._listener.accept()[0], commands)
                except (OSError, RuntimeError):  # Closed, or out of descriptors or threads.
                    time.sleep(0.05)

    def _admit(self, connection: socket.socket, commands: object) -> None:
        with contextlib.ExitStack() as unless_admitted:
            unless_admitted.enter_context(connection)
            if sockets.peer_user(connection) != os.geteuid():
                _refuse(connection, "the process belongs to another user", "Ask as that user.")
            elif len(self._connections) >= _MAX_CONNECTIONS:
                _refuse(connection, "there are too many connections", "Close some, and ask again.")
            else:
                self._connections.add(connection)
                unless_admitted.callback(self._connections.discard, connection)
                _in_background(self._converse, connection, commands)
                unless_admitted.pop_all()

    def _converse(self, connection: socket.socket, commands: object) -> None:
        with connection, contextlib.suppress(OSError):
            try:
                for line in _requests(connection):
                    if not self.is_open:  # It was sent, or admitted, just before the close.
                        break
                    connection.settimeout(STALL_SECONDS)
                    connection.sendall(protocol.encode(protocol.answer(commands, line)))
            finally:
                self._connections.discard(connection)


def _in_background(function: Callable[..., None], *args: object) -> None:
    threading.Thread(target=function, args=args, name=THREAD_NAME, daemon=True).start()


def _refuse(connection: socket.socket, cause: str, remedy: str) -> None:
    with contextlib.suppress(OSError):
        connection.sendall(protocol.encode(protocol.refusal(ConfigError(cause, remedy=remedy))))


def _requests(connection: socket.socket) -> Iterator[bytes]:
    """Each line, until the client has no more, or one is too long or too slow."""
    pending, deadline = b"", time.monotonic() + STALL_SECONDS
    while True:
        line, complete, rest = pending.partition(b"\n")
        if len(line) > protocol.MAX_REQUEST_BYTES:
            cause = f"the request is longer than {protocol.MAX_REQUEST_BYTES:,} bytes"
            _refuse(connection, cause, "End each request with a newline.")
            return _discard(connection, deadline)
        if complete:
            yield line
            pending, deadline = rest, time.monotonic() + STALL_SECONDS
            continue
        try:
            received = _receive(connection, deadline)
        except TimeoutError:
            cause = f"no whole request came within {STALL_SECONDS:g} seconds"
            return _refuse(connection, cause, "Connect again, and end the request with a newline.")
        if not (received or pending):
            return
        pending += received or b"\n"


def _receive(connection: socket.socket, deadline: float) -> bytes:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    connection.settimeout(left)
    return connection.recv(protocol.MAX_REQUEST_BYTES)


def _discard(connection: socket.socket, deadline: float) -> None:
    """Let a client finish sending, or it would get a broken pipe and not the refusal."""
    connection.shutdown(socket.SHUT_WR)
    while _receive(connection, deadline):
        pass
