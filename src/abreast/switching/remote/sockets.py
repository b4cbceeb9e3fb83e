"""Where the sockets are, and who may use them."""

from __future__ import annotations

import contextlib
import os
import socket
import stat
import struct
import sys
import tempfile
from pathlib import Path

from abreast import config
from abreast.errors import ConfigError

MOVE_THEM = "Set ABREAST_CONTROL_DIR to a short path in a folder of your own."

_CREDENTIALS = struct.Struct("iII")


def folder() -> Path:
    """The sockets' folder, which is made if it is missing.

    One that another user could have made or can enter is refused.
    """
    if sys.platform != "linux":
        raise ConfigError("the control interface needs Linux", remedy="Switch from Python instead.")
    path = config.CONTROL_DIR.get() or _usual_folder()
    try:
        with contextlib.suppress(FileExistsError):
            path.mkdir(mode=0o700, parents=True)
        status = path.lstat()
    except OSError as error:
        raise ConfigError(f"{path} cannot be made: {error.strerror}", remedy=MOVE_THEM) from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o77:
        remedy = "It must be yours, have mode 700 and be no link. ABREAST_CONTROL_DIR moves it."
        raise ConfigError(f"{path} is not a private folder", remedy=remedy)
    return path


def _usual_folder() -> Path:
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    if not (os.path.isabs(base) and os.access(base, os.W_OK)):
        base = tempfile.gettempdir()
    return Path(base, f"abreast-{os.geteuid()}")


def path_of(pid: int) -> Path:
    return folder() / f"{pid}.sock"


def peer_user(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, user, _ = _CREDENTIALS.unpack(credentials)
    return int(user)


def sweep() -> list[int]:
    """Remove the sockets that nothing listens on, and return the processes of the others."""
    paths = [path for path in folder().glob("*.sock") if path.stem.isdecimal() and path.is_socket()]
    return sorted(int(path.stem) for path in paths if not remove_if_stale(path))


def remove_if_stale(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except (ConnectionRefusedError, FileNotFoundError):
            path.unlink(missing_ok=True)
            return True
        except OSError:
            pass  # It is alive, and its queue is full.
    return False
