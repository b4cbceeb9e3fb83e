"""Loading NVIDIA's libraries, and calling their functions with the context current."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import c_void_p

from cuda import pathfinder

from abreast.backends.cuda.driver import Context
from abreast.errors import DeviceError, OutOfMemoryError


@functools.cache
def load(name: str, newest_function: str) -> ctypes.CDLL | None:
    """A library, or None if it is not installed or is too old to have a function."""
    try:
        found = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except (OSError, RuntimeError):
        return None
    return found if hasattr(found, newest_function) else None


class Library:
    """A library in one context. An argument that is a plain `int` is passed as C's."""

    name: str
    _ALLOCATION_FAILED: int
    """Its status for a lack of memory."""

    def __init__(self, functions: ctypes.CDLL, context: Context) -> None:
        self._functions, self._context = functions, context

    def call(self, name: str, *args: object) -> None:
        (status,) = self._context.attempt(lambda: [getattr(self._functions, name)(*args)])
        if status == self._ALLOCATION_FAILED:
            cause = f"the GPU has no memory for {self.name}"
            raise OutOfMemoryError(cause, remedy="Drop some arrays.")
        if status:
            raise DeviceError(
                f"{name} has failed with {self.name} status {status}",
                remedy="Check with nvidia-smi that the GPU has free memory, and that its driver"
                f" is for as new a CUDA as {self.name} is.",
            )


class LibraryWithHandles(Library):
    """A library whose functions take a handle. Each serves one thread at a time."""

    _CREATE: str
    _SET_STREAM: str

    def __init__(self, functions: ctypes.CDLL, context: Context) -> None:
        super().__init__(functions, context)
        self._idle: list[c_void_p] = []
        """The idle handles, which are slow to make."""

    @contextlib.contextmanager
    def handle(self) -> Iterator[c_void_p]:
        try:
            handle = self._idle.pop()
        except IndexError:
            self.call(self._CREATE, ctypes.byref(handle := c_void_p()))
            self.call(self._SET_STREAM, handle, c_void_p(int(self._context.stream)))
        try:
            yield handle
        finally:
            self._idle.append(handle)
