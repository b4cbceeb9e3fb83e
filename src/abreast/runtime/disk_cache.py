"""Compiled kernels on disk: one checksummed file each, written by atomic rename.

Anything that goes wrong here is a miss, never an error. An entry is `FORMAT`, then the SHA-256 of
its key and binary, then the binary. Another format has another `FORMAT`, and is a miss too.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import stat
from pathlib import Path

from abreast import config

FORMAT = b"abreast kernel 1\n"
_MAX_BYTES = 2**28
_SWEEPING = "00"
"""How the one key in 256 begins whose store sweeps the cache, so no count need be shared."""
_SUFFIX = ".kernel"
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.kernel(\.[0-9a-f]+)?")
"""The names of our own files. The user chooses the folder, and may keep other things there."""


def folder() -> Path | None:
    root = config.CACHE_DIR.get()
    return root and root / "kernels"


def entries() -> list[Path]:
    """The cache's files, with any that a killed process left half written."""
    found = folder()
    return sorted(p for p in found.glob("*") if _OWN_NAME.fullmatch(p.name)) if found else []


def key_of(*parts: object) -> str:
    """An entry's key. It covers abreast's source, so no change to that meets a stale entry."""
    return hashlib.sha256(ascii((*parts, _own_source())).encode()).hexdigest()


def load(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        if path := _path(key):
            entry = path.read_bytes()
            binary = entry[len(FORMAT) + hashlib.sha256().digest_size :]
            if entry == _entry(key, binary):
                with contextlib.suppress(OSError):
                    os.utime(path)
                return binary
    return None


def store(key: str, binary: bytes) -> None:
    with contextlib.suppress(OSError):
        if found := folder():
            found.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path := _path(key):
            write_atomically(path, _entry(key, binary))
            if key.startswith(_SWEEPING):
                _sweep()


def _sweep() -> None:
    """Remove the entries that have gone longest unused, down to the limit."""
    found = []
    for path in entries():
        with contextlib.suppress(OSError):
            found.append(((status := path.stat()).st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(found, reverse=True):
        if (total := total + size) > _MAX_BYTES:
            path.unlink(missing_ok=True)


def _entry(key: str, binary: bytes) -> bytes:
    return FORMAT + hashlib.sha256(key.encode() + binary).digest() + binary


def _path(key: str) -> Path | None:
    """An entry's file, or None if another user can write there, since entries are machine code."""
    found = folder()
    if found and hasattr(os, "geteuid"):
        status = found.stat()
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            return None
    return found and found / f"{key}{_SUFFIX}"


@functools.cache
def _own_source() -> str:
    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(os.path.dirname(config.__file__))):
        for name in sorted(name for name in names if name.endswith((".py", ".ll"))):
            with open(os.path.join(folder, name), "rb", buffering=0) as source:
                digest.update(source.read())
    return digest.hexdigest()


def write_atomically(path: Path, contents: bytes) -> None:
    """Write a file whole or not at all. A killed writer leaves `<name>.<hex digits>`."""
    unfinished = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        unfinished.write_bytes(contents)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
