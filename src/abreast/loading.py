"""Importing one of the names of `names.py`, and none of the others."""

from __future__ import annotations

import ast
import functools
import importlib
import pkgutil
from typing import Any

from abreast.frontend.source.recompile import parse

_INSTEAD = {
    ("jit", "njit", "compile"): "Use @ab.fuse for NumPy code, and @ab.offload for comprehensions.",
    ("prange", "vectorize"): "Use ab.tabulate(function, n), or ab.map(function, array).",
}
"""For the names that users of other compilers try."""


@functools.cache
def _homes() -> dict[str, str]:
    imports = parse((pkgutil.get_data("abreast", "names.py") or b"").decode()).body
    return {
        alias.name: statement.module
        for statement in imports
        if isinstance(statement, ast.ImportFrom) and statement.module
        for alias in statement.names
    }


def array_library() -> Any:
    """NumPy's functions for device code, which are imported when a function first uses one."""
    return importlib.import_module("abreast.numpy.serial.calls")


def public_names() -> list[str]:
    return sorted(_homes())


def load(name: str) -> object:
    if (home := _homes().get(name)) is None:
        remedies = [remedy for names, remedy in _INSTEAD.items() if name in names]
        raise AttributeError(". ".join([f"module 'abreast' has no attribute {name!r}", *remedies]))
    if home == "abreast":
        return importlib.import_module(f"abreast.{name}")
    return getattr(importlib.import_module(home), name)
