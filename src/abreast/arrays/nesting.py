"""Arrays in tuples, lists and dicts, at any depth."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

MAX_DEPTH = 32
_PLAIN = frozenset({bool, int, float, complex, str, type(None)})


def items_of(value: Any) -> Collection[Any] | None:
    """The items of a container, or None. They are left out if all are plain numbers and text."""
    if type(value) in (tuple, list, dict):
        items = value.values() if type(value) is dict else value
    elif issubclass(type(value), tuple) and hasattr(value, "_make"):
        items = [*tuple.__iter__(value)]
    else:
        return None
    return () if _PLAIN.issuperset(map(type, items)) else items


def rebuilt(container: Any, items: list[Any]) -> Any:
    """A container with other items, or the same one if no item has changed."""
    if all(a is b for a, b in zip(items_of(container) or (), items, strict=True)):
        return container
    if type(container) is dict:
        return dict(zip(container, items, strict=True))
    if type(container) in (tuple, list):
        return type(container)(items)
    named = tuple.__new__(type(container), items)  # Its own `_make` might change the items again.
    getattr(named, "__dict__", {}).update(getattr(container, "__dict__", {}))
    return named


def leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    if depth == MAX_DEPTH or (items := items_of(value)) is None:
        yield value
    else:
        for item in items:
            yield from leaves(item, depth + 1)


def map_leaves(function: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    if depth == MAX_DEPTH or (items := items_of(value)) is None:
        return function(value)
    return rebuilt(value, [map_leaves(function, item, depth + 1) for item in items])
