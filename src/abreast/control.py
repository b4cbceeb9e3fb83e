"""Letting `abreast ctl PID ...` steer this process. Whoever can use the socket can run code."""

from __future__ import annotations

import atexit
from pathlib import Path

from abreast.errors import public
from abreast.locks import fork_safe_lock
from abreast.switching.remote.python_commands import PythonCommands
from abreast.switching.remote.server import Server

__all__ = ["serve", "stop"]

_lock = fork_safe_lock()
_commands = PythonCommands()
_server: Server | None = None


@public
def serve() -> Path:
    """Answer on a socket of this user's, from a background thread, and return the socket's path.

    Calling it again changes nothing. A forked child is not served until it calls this itself.
    """
    global _server
    with _lock:
        if _server is None or not _server.is_open:
            _server = Server()
            _server.start(_commands)
        return _server.path


@atexit.register
def stop() -> None:
    """Close the socket, if it is open. Selections, redirects and relinks stay as they are."""
    with _lock:
        if _server:
            _server.close()
