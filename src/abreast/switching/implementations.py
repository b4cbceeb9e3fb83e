"""One way of doing what a switchable does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from abreast.switching import names
from abreast.switching.interfaces import Interface
from abreast.switching.natives import Native


class Implementation:
    """A function, or the name of one that is loaded when it is first selected."""

    __slots__ = ("__call__", "_interface", "function", "name", "source")
    __call__: Callable[..., Any]
    function: Any
    """What the user wrote. Both are there once it is loaded."""

    def __init__(self, name: str, source: Any, interface: Interface) -> None:
        self.name, self.source, self._interface = name, source, interface
        if isinstance(source, str):
            names.split(source)
        elif isinstance(source, Native):
            interface.check(source, self.origin)
        else:
            self.load()

    @property
    def origin(self) -> str:
        source = self.source
        if isinstance(source, str | Native):
            return str(source)
        named = source if hasattr(source, "__qualname__") else type(source)
        return f"{getattr(named, '__module__', None) or 'builtins'}:{named.__qualname__}"

    @property
    def is_loaded(self) -> bool:
        return hasattr(self, "__call__")  # noqa: B004 (the slot may be empty)

    def load(self) -> Implementation:
        """Threads may do this at once. One result is kept, and a library counts its openings."""
        if not self.is_loaded:
            function = names.load(self.source) if isinstance(self.source, str) else self.source
            self._interface.check(function, self.origin)
            call = function
            if isinstance(function, Native):
                call = function.load(self._interface.signature or function.__signature__)
            self.function, self.__call__ = function, call
        return self
