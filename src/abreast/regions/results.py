"""Turning the lazy arrays that a fused call has made, from draws and the like, into NumPy's."""

from __future__ import annotations

import dataclasses
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from abreast.arrays.array import Array
from abreast.arrays.nesting import MAX_DEPTH, items_of, rebuilt
from abreast.arrays.running import execution
from abreast.backends.device import HostArray
from abreast.runtime.memory.buffers import Buffer

Swap = Callable[[Array], Any]


def convert(values: list[Any], since: int) -> None:
    """Put NumPy's arrays in a call's result and in its arguments, which follow that in `values`.

    All stay lazy if the caller has a lazy array of its own: one that is an argument, or that has
    an ancestor which is no newer than the node `since`.
    """
    found: dict[int, Array] = {}
    if not any(isinstance(each, Array) for each in values[1:]):
        _Replacer(lambda array: found.setdefault(id(array), array)).each(values)
    if not found or any(x._root._output.node.eldest <= since for x in found.values()):
        return
    execution.run_together([x._root._output.node for x in found.values()], to_host=True)
    buffers = _HostBuffers()
    made = {key: buffers.as_numpy(array) for key, array in found.items()}
    values[:] = _Replacer(lambda array: made[id(array)]).each(values)
    found.clear()
    buffers.hand_over()


class _HostBuffers:
    """The memory of lazy arrays, as it is handed to NumPy: views of one array still share it."""

    def __init__(self) -> None:
        self._by_owner: dict[int, HostArray] = {}
        self._taken: weakref.WeakSet[Buffer] = weakref.WeakSet()

    def as_numpy(self, array: Array) -> Any:
        if array._is_scalar:
            return array._as_numpy().copy()
        if id(owner := array._root) not in self._by_owner:
            self._by_owner[id(owner)] = self._take(execution.read(owner._output))
        elements = array._among(self._by_owner[id(owner)])
        elements.flags.writeable &= not array._read_only
        return elements

    def _take(self, buffer: Buffer) -> HostArray:
        if buffer.volatile or buffer in self._taken or not buffer.host().flags.writeable:
            return buffer.copy()
        self._taken.add(buffer)
        return buffer.host()

    def hand_over(self) -> None:
        """Leave the memory to NumPy. A lazy array that lives on gets a copy."""
        for buffer in self._taken:
            buffer.snapshot()


class _Replacer:
    """Replaces the lazy arrays in tuples, and in place in lists, dicts and plain objects."""

    def __init__(self, swap: Swap) -> None:
        self._swap, self._seen = swap, set[int]()

    def each(self, values: Sequence[Any], depth: int = 0) -> list[Any]:
        return [self._swapped(value, depth) for value in values]

    def _swapped(self, value: Any, depth: int) -> Any:
        if isinstance(value, Array):
            return self._swap(value)
        if depth == MAX_DEPTH or (items := items_of(value)) == ():
            return value
        if isinstance(value, tuple):
            return rebuilt(value, self.each([*(items or ())], depth + 1))
        if id(value) not in self._seen:
            self._seen.add(id(value))
            is_container = items is not None
            parts = _entries(value) if is_container else _attributes(value, any_object=not depth)
            for key, old in parts:
                if (new := self._swapped(old, depth + 1)) is not old:
                    store = type(value).__setitem__ if is_container else object.__setattr__
                    store(value, key, new)
        return value


def _entries(container: list[Any] | dict[Any, Any]) -> list[tuple[Any, Any]]:
    return [*(container.items() if isinstance(container, dict) else enumerate(container))]


def _attributes(value: Any, any_object: bool) -> list[tuple[str, Any]]:
    if isinstance(value, type | types.ModuleType | types.FunctionType):
        return []
    if dataclasses.is_dataclass(value):
        return [(x.name, getattr(value, x.name, None)) for x in dataclasses.fields(value)]
    is_open = any_object or isinstance(value, types.SimpleNamespace)
    return [*dict.items(vars(value))] if is_open and type(value).__dictoffset__ else []
