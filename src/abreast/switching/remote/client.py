"""The client's side of the control socket: sending a request, and listing the processes."""

from __future__ import annotations

import contextlib
import json
import socket

from abreast.errors import AbreastError, ConfigError
from abreast.switching.remote import protocol, sockets
from abreast.switching.remote.protocol import Message

_COMMAND_SECONDS = 120.0
"""How long to wait for a reply: enough to import a large module, or to empty a large GPU."""
_GREETING_SECONDS = 2.0


def ask(pid: int, request: Message, patience: float = _COMMAND_SECONDS) -> Message:
    """The process's reply, which may be a refusal."""
    path = sockets.path_of(pid)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(patience)
            connection.connect(str(path))
            with contextlib.suppress(BrokenPipeError):  # It may have refused already.
                connection.sendall(protocol.encode(request))
            with connection.makefile("rb") as replies:
                reply: Message = json.loads(replies.readline())
        return reply
    except (FileNotFoundError, ConnectionRefusedError):
        sockets.remove_if_stale(path)
        raise ConfigError(
            f"process {pid} has no control socket in {path.parent}",
            remedy="It must call ab.control.serve(), or be started by `abreast run --control` or "
            "`abreast exec`. `abreast ctl` lists the processes that are.",
        ) from None
    except (OSError, ValueError) as error:
        reason = error if isinstance(error, OSError) else "it closed the connection"
        remedy = "It may be stopped, busy or gone. `list` shows whether the request took effect."
        raise ConfigError(f"process {pid} did not answer: {reason}", remedy=remedy) from None


def processes() -> list[Message]:
    """What each process says of itself.

    One that `exec` started has two sockets, and is listed once.
    """
    found = {}
    for pid in sockets.sweep():
        reply: Message = {"pid": pid, "kind": None, "argv": []}
        with contextlib.suppress(AbreastError):
            if (info := ask(pid, {"command": "info"}, _GREETING_SECONDS)).pop("ok"):
                reply = info
        found[reply["pid"]] = reply
    return list(found.values())
