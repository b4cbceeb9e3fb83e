"""Shared libraries that unload when the last reference to them dies, which ctypes' never do."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import weakref
from typing import Any

from abreast.errors import ConfigError

_OPENMP_SYMBOL = "omp_get_max_threads"


class Library:
    """A loaded library: one of the loader's counted references, so several may name one file."""

    def __init__(self, path: str, mode: int = ctypes.RTLD_LOCAL) -> None:
        try:
            self._opened = ctypes.CDLL(path, mode)
        except (OSError, ValueError) as error:
            raise unloadable(path, str(error)) from None
        self.path = path
        weakref.finalize(self, _ctypes.dlclose, self._opened._handle).atexit = False
        self._keep_openmp()

    def address(self, symbol: str) -> int:
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(self._opened, symbol))
        except ValueError:
            raise no_such_function(self.path, symbol) from None

    def _keep_openmp(self) -> None:
        """Keep the OpenMP runtime loaded.

        Its idle workers wait inside it, and would otherwise crash.
        """
        try:
            address = self.address(_OPENMP_SYMBOL)
        except ConfigError:
            return
        file_first: Any = (ctypes.c_char_p * 4)()
        if ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), file_first):
            ctypes.CDLL(os.fsdecode(file_first[0]))


def unloadable(library: str, reason: str) -> ConfigError:
    remedy = "Give the path of a shared library whose own dependencies can be found."
    return ConfigError(f"{library!r} cannot be loaded: {reason}", remedy=remedy)


def no_such_function(library: str, symbol: str) -> ConfigError:
    remedy = "`nm -D` lists the functions of a library. A C++ name must be given mangled."
    return ConfigError(f"{library!r} exports no function {symbol!r}", remedy=remedy)


def anchored(library: str) -> str:
    """A library's absolute path, if it is a file that is here.

    Other names are left to the loader.
    """
    return os.path.abspath(library) if os.sep in library or os.path.isfile(library) else library


def looks_like_library(name: str) -> bool:
    """Whether a name is that of a shared library, and not of a Python module."""
    return os.sep in name or "so" in name.split(".")[1:]
