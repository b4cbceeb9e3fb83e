"""Swapping the arrays in a call's containers for others, and back.

The caller's lists and dicts are copied, since another thread may be looking at them. What the
function does to a copy is done to the original afterwards.
"""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

from abreast.arrays.array import Array
from abreast.arrays.nesting import MAX_DEPTH, items_of, rebuilt

Swap = Callable[[Any], Any]


class Containers:
    def __init__(self) -> None:
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._contents: dict[int, Any] = {}
        """What each copy held at first."""

    def copied(self, value: Any, swap: Swap, depth: int = 0) -> Any:
        if depth == MAX_DEPTH or (items := items_of(value)) is None:
            return swap(value)
        if known := [copy for original, copy in self._originals.values() if original is value]:
            return known[0]
        copy = rebuilt(value, [self.copied(item, swap, depth + 1) for item in items])
        if copy is not value and not isinstance(value, tuple):
            self._originals[id(copy)] = value, copy
            self._contents[id(copy)] = copy.copy()
        return copy

    def restored(self, values: list[Any], swap: Swap) -> list[Any]:
        """Swap in place, and in the attributes of the values themselves and of any dataclass."""
        copies, seen = [copy for _, copy in self._originals.values()], dict[int, Any]()
        return [self._restore(swap, seen, 0, value) for value in (*values, *copies)][: len(values)]

    def _restore(self, swap: Swap, seen: dict[int, Any], depth: int, value: Any) -> Any:
        if id(value) in seen or depth == MAX_DEPTH:
            return seen.get(id(value), value)
        inner = functools.partial(self._restore, swap, seen, depth + 1)
        if isinstance(value, tuple):
            return rebuilt(value, [*map(inner, items_of(value) or ())])
        if isinstance(value, list | dict):
            original = seen[id(value)] = self._originals.get(id(value), (value,))[0]
            if original is not value or items_of(value) != ():
                _refill(original, value, self._contents.get(id(value)), inner)
            return original
        if (swapped := swap(value)) is value and not isinstance(value, Array):
            seen[id(value)] = value
            for name, old in _attributes(value, any_object=not depth).items():
                if (new := inner(old)) is not old:
                    object.__setattr__(value, name, new)
        return swapped


def _refill(original: Any, model: Any, before: Any, swap: Swap) -> None:
    """Only what has changed in a copy is done to its original, which may have changed as well."""
    if isinstance(model, list):
        items = [*map(swap, model)]
        kept = original if before is None else [*map(swap, before)]
        if [*map(id, items[: len(kept)])] != [*map(id, kept)]:
            original[:] = items
        else:
            original += items[len(kept) :]
        return
    for key, old in [*model.items()]:
        is_untouched = before is not None and before.get(key, before) is old
        if (new := swap(old)) is not original.get(key, original) and not is_untouched:
            original[key] = new
    for key in (before or {}).keys() - model.keys():
        original.pop(key, None)


def _attributes(value: Any, any_object: bool) -> dict[str, Any]:
    if isinstance(value, type | types.ModuleType | types.FunctionType):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    is_open = any_object or isinstance(value, types.SimpleNamespace)
    return dict(own_attributes(value)) if is_open else {}


def own_attributes(value: Any) -> Mapping[str, Any]:
    """Without asking its `__getattr__`, or the methods of a `__dict__` that has its own."""
    own = getattr(value, "__dict__", None) if type(value).__dictoffset__ else None
    return own if type(own) is dict else dict(dict.items(own) if isinstance(own, dict) else ())
