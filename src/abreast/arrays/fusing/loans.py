"""Lending a call's NumPy arguments to lazy arrays, and getting NumPy's back for its results."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from abreast.arrays import execution, intake, layouts
from abreast.arrays.array import Array
from abreast.arrays.footprints import footprint_of
from abreast.arrays.fusing.containers import Containers
from abreast.arrays.graph import holding
from abreast.arrays.layouts import Layout
from abreast.arrays.nesting import leaves
from abreast.backends.device import HostArray
from abreast.capture.values import is_element
from abreast.errors import a_kind_of
from abreast.runtime import copying
from abreast.runtime.buffers import Buffer

_MAX_SPREAD = 16
"""Arguments that are thinner than this in the memory that they span are copied."""


class Unsuitable(Exception):
    """Why only NumPy can run a call."""


class _Lent(NamedTuple):
    """Memory that one lazy array owns for the length of the call."""

    owner: Array
    memory: HostArray
    arguments: list[tuple[HostArray, Layout]]


class Loan:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], lends: bool) -> None:
        given, self._arguments = [*leaves((args, kwargs))], [*args, *kwargs.values()]
        self._names, self._containers = [*kwargs], Containers()
        self.stays_lazy = any(isinstance(x, Array) for x in given)
        self._callers = {id(x): x for x in self._arrays_in(self._arguments)}
        """The lazy arrays that were there before, which stay what they are."""
        arrays = {id(x): _checked(x) for x in given if isinstance(x, np.ndarray)}.values()
        groups = _by_allocation(x for x in arrays if x.size and lends)
        self._lent = {id(lent.owner): lent for group in groups for lent in _lend(group)}
        self._parted_with = weakref.WeakSet(_buffer(x.owner) for x in self._lent.values())
        """Buffers whose memory is the caller's once the call is over."""
        for buffer in self._parted_with:
            buffer.is_passing = True
        self._results: dict[int, HostArray] = {}

    def repaid(self, function: Callable[..., Any]) -> Any:
        """Call a function with stand-ins. What it wrote is written back, even if it then raises."""
        values = [None, *self._stand_ins()]
        split = len(values) - len(self._names)
        try:
            values[0] = function(
                *values[1:split], **dict(zip(self._names, values[split:], strict=True))
            )
        finally:
            owners = [lent.owner for lent in self._lent.values()]
            owners += [] if self.stays_lazy else [x._owner for x in self._arrays_in(values)]
            execution.run_together((owner._output.node for owner in owners), not self.stays_lazy)
            del owners
            try:
                values = self._containers.restored(values, self._for_caller)
            finally:
                self._write_back()
        return values[0]

    def _stand_ins(self) -> list[Any]:
        views = {
            id(array): Array._viewing(lent.owner, layout, read_only=not array.flags.writeable)
            for lent in self._lent.values()
            for array, layout in lent.arguments
        }
        return [self._containers.copied(x, lambda x: views.get(id(x), x)) for x in self._arguments]

    def _arrays_in(self, values: list[Any]) -> list[Array]:
        found: list[Array] = []

        def note(value: Any) -> Any:
            found.extend([value] if isinstance(value, Array) else [])
            return value

        Containers().restored(values, note)
        return found

    def _for_caller(self, value: Any) -> Any:
        if not isinstance(value, Array) or id(value) in self._callers:
            return value
        if lent := self._lent.get(id(value._owner)):
            same = (array for array, layout in lent.arguments if layout == value._extent)
            if (argument := next(same, None)) is not None:
                return argument
        elif self.stays_lazy:
            return value
        elif value._is_scalar:
            return value._as_numpy().copy()
        elements = value._extent.of(lent.memory if lent else self._memory_of(value._owner))
        elements.flags.writeable &= not value._read_only
        return elements

    def _memory_of(self, owner: Array) -> HostArray:
        """Once for all the views of a result."""
        if id(owner) not in self._results:
            buffer = _buffer(owner)
            if buffer.volatile or buffer in self._parted_with or not buffer.host().flags.writeable:
                self._results[id(owner)] = buffer.copy()
            else:
                self._results[id(owner)] = buffer.host()
                self._parted_with.add(buffer)
            self._callers[-id(owner)] = owner
        return self._results[id(owner)]

    def _write_back(self) -> None:
        """A lazy array that outlives the call first gets a copy of what it has yet to read."""
        lent = [*self._lent.values()]
        changes = [
            change for each in lent if each.owner._writing for change in _changes(each, lent)
        ]
        del lent, self._lent, self._callers, self._containers
        for buffer in self._parted_with:
            if buffer.on_host:
                buffer.snapshot()
        for destination, elements in changes:
            copying.copy_into(destination, elements)


def _buffer(owner: Array) -> Buffer:
    return execution.read(owner._output)


def _changes(lent: _Lent, everything: list[_Lent]) -> Iterator[tuple[HostArray, HostArray]]:
    elements = _buffer(lent.owner).host()
    if any(np.may_share_memory(elements, x.memory) for x in everything if x is not lent):
        elements = elements.copy()
    for array, layout in lent.arguments:
        if array.flags.writeable and not np.may_share_memory(elements, array):
            yield array, layout.of(elements)
    if not any(np.may_share_memory(x, lent.memory) for x in (elements, lent.arguments[0][0])):
        yield lent.memory, elements


def _checked(array: HostArray) -> HostArray:
    if type(array) not in (np.ndarray, np.memmap):
        raise Unsuitable(f"an argument is {a_kind_of(array)}")
    if not is_element(intake.in_native_order(array.dtype)):
        raise Unsuitable(f"an argument has the dtype {array.dtype}")
    return array


def _by_allocation(arrays: Iterable[HostArray]) -> list[list[HostArray]]:
    """Those whose spans of memory overlap are together."""
    groups: list[list[HostArray]] = []
    end = 0
    for (low, high), array in sorted(((byte_bounds(x), x) for x in arrays), key=lambda x: x[0]):
        if low >= end:
            groups.append([])
        groups[-1].append(array)
        end = max(end, high)
    return groups


def _lend(arrays: list[HostArray]) -> Iterator[_Lent]:
    """Arrays that may share elements become views of one."""
    footprint = footprint_of(arrays)
    is_thin = footprint and footprint[0].size > _MAX_SPREAD * sum(array.size for array in arrays)
    pairs = (
        [(a, b) for i, a in enumerate(arrays) for b in arrays[:i]]
        if is_thin or not footprint
        else []
    )
    share = any(layouts.share_memory(*pair) for pair in pairs)
    if footprint and (share or not is_thin):
        memory, parts = footprint
        output = holding(np.asarray(memory))
        output.node.shared = not memory.flags.writeable
        yield _Lent(Array(output), memory.reshape(-1), [*zip(arrays, parts, strict=True)])
    elif share:
        raise Unsuitable("two arguments see the same memory in different ways")
    else:
        for array in arrays:
            copy = intake.copied(array, intake.device_dtype(array.dtype))
            yield _Lent(
                Array(holding(copy)), copy.reshape(-1), [(array, layouts.contiguous(array.shape))]
            )
