"""The table of NumPy's functions and of arrays' methods, and calling what is in it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from abreast.numpy.trace import Trace, unsupported

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""By the function of NumPy's or Python's. Each takes the trace, and then the same arguments."""
METHODS: dict[str, Callable[..., Any]] = {}
ATTRIBUTES: dict[str, Callable[..., Any]] = {}
"""Those of arrays, by name. Each takes the trace and the array first."""

_signature = functools.cache(inspect.signature)


def implements(*originals: Any, method: str = "", attribute: str = "") -> Callable[[F], F]:
    """A form of call that the function's signature does not take is left to NumPy."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(originals, function))
        METHODS.update(dict.fromkeys(method.split(), function))
        ATTRIBUTES.update(dict.fromkeys(attribute.split(), function))
        return function

    return register


def invoke(
    t: Trace, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    try:
        _signature(function).bind(t, *args, **kwargs)
    except TypeError:
        unsupported(f"{function.__name__.strip('_')} is not compiled with these arguments")
    return function(t, *args, **kwargs)
