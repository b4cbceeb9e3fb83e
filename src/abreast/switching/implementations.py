"""The implementations of a switchable, and whether one function can take another's calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from abreast.errors import TypingError
from abreast.kernels.external import External
from abreast.kernels.kernel import Kernel
from abreast.switching import names
from abreast.switching.natives import Native

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def is_kernel(function: object) -> bool:
    return isinstance(function, Kernel | External)


class Interface:
    """How the callers of a function may call it. Positional parameters may go by other names."""

    def __init__(self, name: str, function: Any) -> None:
        self._name = name
        self._is_kernel, self._is_async = is_kernel(function), inspect.iscoroutinefunction(function)
        self.signature = _signature(function)
        """The function's signature, or None if that does not say what the calls are."""

    def check(self, function: Any, name: str) -> None:
        if objection := self._objection(function):
            cause, remedy = objection
            raise TypingError(f"{name} does not fit {self._name}: {cause}", remedy=remedy)

    def _objection(self, function: Any) -> tuple[str, str] | None:
        if not callable(function):
            remedy = 'Give a function, a kernel, "module:function" or ab.native(...).'
            return f"this {type(function).__name__} cannot be called", remedy
        if is_kernel(function) and not self._is_kernel:
            remedy = "Give kernel[blocks, threads], or a function that launches the kernel."
            return "it is a kernel, and the callers give no blocks and threads", remedy
        if inspect.iscoroutinefunction(function) != self._is_async:
            return "only one of them is `async`", "Make both `async`, or neither."
        theirs = _signature(function)
        if self.signature and theirs and not _takes(theirs, self.signature, function):
            cause = f"it takes {theirs}, and the calls are for {self.signature}"
            return cause, "Give it the same parameters, and defaults for any others."
        return None


def _signature(function: Any) -> Signature | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(parameter.kind in _VARIADIC for parameter in parameters):
        return None
    return Signature([parameter.replace(annotation=Parameter.empty) for parameter in parameters])


def _takes(theirs: Signature, ours: Signature, function: Any) -> bool:
    """Whether `theirs` takes the longest and the shortest call of `ours`.

    A native function is always given the longest.
    """
    longest = list(ours.parameters.values())
    if isinstance(function, Native):
        return len(longest) == len(theirs.parameters)
    for call in (longest, [x for x in longest if x.default is Parameter.empty]):
        keywords = {x.name: x for x in call if x.kind not in _POSITIONAL}
        try:
            theirs.bind(*(x for x in call if x.kind in _POSITIONAL), **keywords)
        except TypeError:
            return False
    return True


class Implementation:
    """A function, or the name of one that is loaded when it is first selected."""

    __slots__ = ("__call__", "_interface", "function", "name", "source")
    __call__: Callable[..., Any]
    function: Any
    """The function as the user wrote it. This and `__call__` are set once it is loaded."""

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
        """Load the function.

        Threads may do so at once: one result is kept, and a library counts its openings.
        """
        if not self.is_loaded:
            function = names.load(self.source) if isinstance(self.source, str) else self.source
            self._interface.check(function, self.origin)
            call = function
            if isinstance(function, Native):
                call = function.load(self._interface.signature or function.__signature__)
            self.function, self.__call__ = function, call
        return self
