"""Getting libraries into a program as it starts, without changing what it calls.

LD_PRELOAD puts a library ahead of the program's own, so a name that both export would be replaced
from the start. Then the program's own are listed first, in the order that the loader gives them.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from abreast.errors import ConfigError
from abreast.switching.libraries import anchored, unloadable
from abreast.switching.relink import elf

_LISTED = re.compile(r"^\t(?:(.+) => )?(.*/.*) \(0x[0-9a-f]+\)$", re.MULTILINE)
_TRACING = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}
_LINKERS_OWN = {b"_init", b"_fini", b"_end", b"_edata", b"__bss_start"}


class Preload(NamedTuple):
    environment: dict[str, str]
    libraries: dict[str, str]
    """The real path of each library, by its name as it was given and by the last part of that."""


def prepare(command: str, libraries: Sequence[str]) -> Preload:
    """The environment that preloads libraries into a command.

    This refuses what could never be relinked, before any of it runs.
    """
    program, loader = _program(command)
    wanted = [*map(anchored, libraries)]
    own, _ = _trace(loader, program, [])
    loaded, complaints = _trace(loader, program, wanted)
    paths = {name: _loadable(name, loaded, complaints) for name in wanted}
    others = [path for path in own.values() if os.path.realpath(path) != os.path.realpath(loader)]
    added = [path for path in loaded.values() if path not in own.values()]
    environment = _given_environment() | _preloading([*_ahead(others, added), *wanted])
    return Preload(environment, paths | {os.path.basename(x): path for x, path in paths.items()})


def _given_environment() -> dict[str, str]:
    """The environment before Python started, which changes a locale of "C" for its children."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _program(command: str) -> tuple[str, str]:
    """The executable that a command runs, which for a script is its interpreter, and its loader."""
    if (path := shutil.which(command)) is None:
        remedy = "Give the path of an executable file, or a command on the PATH."
        raise ConfigError(f"there is no program {command!r}", remedy=remedy)
    file = elf.read(path)
    if file is None and (interpreter := _interpreter(path)):
        file = elf.read(path := interpreter)
    if file is None:
        remedy = "Give a 64-bit ELF executable that you can read."
        raise ConfigError(f"{path} is not a program for this machine", remedy=remedy)
    if file.loader is None:
        cause = f"{path} is a static executable, which calls no shared library"
        raise ConfigError(cause, remedy="Link it without -static.")
    return os.path.realpath(path), file.loader


def _interpreter(script: str) -> str | None:
    if not os.access(script, os.R_OK):
        return None
    with open(script, "rb") as file:
        line = re.match(rb"#!\s*([^\s\0]+)", file.readline(4096))
    return os.fsdecode(line[1]) if line else None


def _trace(loader: str, program: str, preloads: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The paths that a program would load, by name, and the loader's other remarks, as `ldd -r`."""
    options = [] if "ld-linux" in loader else ["--list"]  # Only glibc's reads the variable.
    environment = os.environ | _TRACING | _preloading(preloads)
    try:
        done = subprocess.run(
            [loader, *options, program],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        cause = f"the loader of {program}, {loader}, cannot be run: {error.strerror}"
        raise ConfigError(cause, remedy="Build the program for this machine.") from None
    text = os.fsdecode(done.stdout)
    remarks = [line.strip() for line in text.splitlines() if not _LISTED.match(line)]
    return {name or path: path for name, path in _LISTED.findall(text)}, remarks


def _loadable(name: str, loaded: dict[str, str], remarks: list[str]) -> str:
    real = {os.path.realpath(path) for path in loaded.values()}
    path = loaded.get(name, name)
    problems = [line for line in remarks if path in line or line.endswith("not found")]
    if problems or os.path.realpath(path) not in real:
        raise unloadable(name, "; ".join(problems or remarks).removeprefix("ERROR: ld.so: "))
    return os.path.realpath(path)


def _ahead(own: list[str], added: list[str]) -> list[str]:
    """The program's libraries, up to the last that shares a name with one that is added."""
    names = set().union(*map(_exports, added)) - _LINKERS_OWN
    clashing = [position + 1 for position, path in enumerate(own) if names & _exports(path)]
    return own[: max(clashing, default=0)]


def _exports(path: str) -> set[bytes]:
    return file.exported_names() if (file := elf.read(path)) else set()


def _preloading(paths: Sequence[str]) -> dict[str, str]:
    for path in paths:
        if re.search("[ :]", path):
            cause = f"the loader cannot be given {path!r}, which has a space or a colon"
            raise ConfigError(cause, remedy="Link to it, or its folder, from a path with neither.")
    listed = " ".join(filter(None, [os.environ.get("LD_PRELOAD"), *paths]))
    return {"LD_PRELOAD": listed} if listed else {}
