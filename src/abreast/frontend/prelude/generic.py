"""What functions in the kernel language are annotated with."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

Generic: TypeAlias = Any
"""A value whose type the tracer infers for each call."""

F = TypeVar("F", bound=Callable[..., Any])

_TRANSPARENT: set[object] = set()


def transparent(function: F) -> F:
    """Mark a function that passes numbers on, as `max` does, so that they keep their own types.

    Any other is traced for each type of its arguments, and promotes numbers where paths meet.
    """
    _TRANSPARENT.add(function)
    return function


def is_transparent(function: object) -> bool:
    return callable(function) and function in _TRANSPARENT
