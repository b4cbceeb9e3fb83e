"""Every exception of abreast's own.

The user's mistakes, our limits and our bugs are different types. What a device function raises
while it runs (`IndexError`, `ZeroDivisionError`, ...) stays Python's own exception.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from abreast.span import Span

P = ParamSpec("P")
R = TypeVar("R")


class AbreastError(Exception):
    """The base of abreast's exceptions: a cause, the place if there is one, and a remedy."""

    device: str | None = None
    """The name of the device that it came from, if that is known."""

    def __init__(self, cause: str, span: Span | None = None, remedy: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.span = span
        self.remedy = remedy

    def hide_frames(self) -> None:
        """Leave out of the traceback all that it has passed through so far."""
        self.__traceback__, self.__suppress_context__ = None, True

    def __str__(self) -> str:
        return "\n".join(str(part) for part in (self.cause, self.span, self.remedy) if part)


class CompileError(AbreastError):
    """A function cannot be turned into device code."""


class TypingError(CompileError, TypeError):
    """A function uses a value in a way that its type does not allow, or has no single type."""


class UnsupportedError(CompileError):
    """Valid Python that lies outside what abreast compiles."""


class MissingNameError(UnsupportedError, AttributeError):
    """`simt` does not have a name."""


class SourceError(CompileError):
    """A function's source cannot be found, and its bytecode cannot stand in for it."""


class ShapeError(AbreastError, ValueError):
    """Arrays have shapes that do not fit each other or the operation."""


class DTypeError(AbreastError, TypeError):
    """Data has an element type that devices cannot hold."""


class ConfigError(AbreastError, ValueError):
    """A setting or an argument has a value that it cannot take."""


class DeviceError(AbreastError, RuntimeError):
    """A device is missing, or has failed."""


class UnknownDeviceError(DeviceError, ValueError):
    """No device of this machine has the name that was given."""


class OutOfMemoryError(AbreastError, MemoryError):
    """An array does not fit in a device's memory."""


class InternalError(AbreastError):
    """A bug in abreast."""

    def __init__(self, cause: str, span: Span | None = None) -> None:
        super().__init__(cause, span, "This is a bug in abreast. Please report it.")

    def hide_frames(self) -> None:
        """Keep the frames, which a bug report needs."""


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Mark an entry point, whose errors show the caller's frames and not the compiler's."""

    @functools.wraps(function)
    def entry(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except AbreastError as error:
            error.hide_frames()
            raise

    return entry


def a_kind_of(value: object) -> str:
    """The name of a value's type with its article, such as "an int", for a message."""
    name = type(value).__name__
    return f"an {name}" if name.lower().startswith(("a", "e", "i", "o", "nd")) else f"a {name}"
