"""One version of a region, and the versions of a site that are kept on disk.

A stored version has its guards as descriptions. So another process can tell whether it applies by
looking at the same places, and need neither read the function's source nor trace it.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import pickle
import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.backends.cpu import toolchain
from abreast.backends.cpu.words import PREFIX
from abreast.ir.program.boundary import Input, IsArray
from abreast.ir.program.outcomes import Outcome
from abreast.runtime import disk_cache
from abreast.runtime.entry import guards
from abreast.runtime.entry.entry import Interface

MAX_VERSIONS = 32
"""The most versions of one site. Objects of yet another kind are left to Python."""


class Version(NamedTuple):
    interface: Interface
    outcome: Outcome
    binaries: tuple[bytes, ...] = ()
    symbols: tuple[tuple[str, str], ...] = ()
    """The C functions that its code calls, each with the module that has it."""

    def load(self) -> toolchain.Loaded | None:
        for module, symbol in self.symbols:
            library = ctypes.CDLL(importlib.import_module(module).__file__)
            toolchain.export(PREFIX + symbol, getattr(library, symbol))
        return toolchain.Loaded(*self.binaries) if self.binaries else None


def are_apart(inputs: Sequence[Input], objects: Sequence[Any], written: Collection[int]) -> bool:
    arrays = [
        i for i, each in enumerate(inputs) if any(isinstance(x, IsArray) for x in each.guards)
    ]
    return not any(
        np.may_share_memory(objects[i], objects[j]) for i in written for j in arrays if i != j
    )


class VersionStore:
    """The stored versions of one site. One that cannot be written or read is simply not there."""

    def __init__(self, *identity: object) -> None:
        self._key = disk_cache.key_of(
            identity, toolchain.VERSION, toolchain.host(), sys.version, np.__version__
        )

    def _pickles(self) -> list[bytes]:
        stored = disk_cache.load(self._key)
        return pickle.loads(stored) if stored else []

    def find(self, roots: guards.Roots) -> tuple[Version, list[Any]] | None:
        """The stored version whose guards pass, with the objects that its inputs hold."""
        for pickled in self._pickles():
            with contextlib.suppress(AttributeError, ImportError):
                interface = (version := pickle.loads(pickled)).interface
                objects = guards.objects_for(interface.inputs, roots)
                if objects and interface.apart == are_apart(
                    interface.inputs, objects, interface.written
                ):
                    return version, objects
        return None

    def add(self, version: Version) -> None:
        with contextlib.suppress(AttributeError, TypeError, pickle.PicklingError, RecursionError):
            pickles = [pickle.dumps(version), *self._pickles()]
            disk_cache.store(self._key, pickle.dumps(pickles[:MAX_VERSIONS]))
