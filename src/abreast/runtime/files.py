"""Writing files that other processes may be reading."""

from __future__ import annotations

import os
from pathlib import Path


def write_atomically(path: Path, contents: bytes) -> None:
    """A reader sees the old contents or the new. A killed writer leaves `<name>.<hex digits>`."""
    unfinished = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        unfinished.write_bytes(contents)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
