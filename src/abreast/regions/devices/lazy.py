"""The session of a region that is given `ab.Array`s, or that calls a device's libraries.

The region's code sees only NumPy arrays. A lazy one is stood in for by its memory on the host,
which is left untouched if only a device has the elements.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.graph import Node, Output, Ready, holding, share
from abreast.arrays.memory.layouts import Layout
from abreast.arrays.programs.nests import COUNTERPARTS, runs_on
from abreast.arrays.running import execution
from abreast.arrays.sites import calling_site
from abreast.arrays.views import writing
from abreast.arrays.views.strided_access import copied, value_of
from abreast.backends.device import HostArray
from abreast.errors import OutOfMemoryError
from abreast.ir.program import boundary
from abreast.ir.program.boundary import Recipient
from abreast.regions.devices.opening import TimedSession, on_the_host
from abreast.runtime import registry
from abreast.runtime.entry.sessions import ESCAPED, WRITTEN, Mirror, object_at
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement.regions import Costs, Placer


def lengths_of(*arrays: Array) -> list[int]:
    return [length for array in arrays for length in array.shape]


def is_elsewhere(placer: Placer, arrays: Sequence[Array], *numbers: float) -> bool:
    return placer.is_elsewhere(Costs(*numbers), _buffers_of(arrays))


def _buffers_of(arrays: Sequence[Array]) -> list[Buffer]:
    outputs = [array._root._output for array in arrays]
    if pending := [each.node for each in outputs if type(each.node.state) is not Ready]:
        execution.run_together(pending)
    return [*map(execution.read, outputs)]


def as_scalar(number: np.generic) -> Array:
    return Array(holding(np.array(number)))


class _Operand(NamedTuple):
    """An array that is lent for a call of a library."""

    mirror: Mirror
    array: HostArray


class LazySession(TimedSession):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._given: dict[int, tuple[HostArray, Array]] = {}
        """What each lazy argument is stood in for by, by the identity of that."""
        self._locks = contextlib.ExitStack()

    def stand_ins(self, written: Sequence[bool], *arrays: Array) -> list[HostArray]:
        """A NumPy array for each lazy one. Views of one that is written to share its memory."""
        changed = {id(x._root): x._root for x in itertools.compress(arrays, written)}
        for _, root in sorted(changed.items()):
            self._locks.enter_context(writing.in_place(root))
        buffers = _buffers_of(arrays)
        if not self._launches:
            for buffer in buffers:
                buffer.host()
        return [*map(self._stand_in, arrays, buffers)]

    def _stand_in(self, array: Array, buffer: Buffer) -> HostArray:
        stand_in = array._among(memory := _memory_for(buffer)).view()
        self.holdings(self.add(stand_in, buffer, memory)).lazy = array._root
        self._given[id(stand_in)] = stand_in, array
        return stand_in

    def close(self) -> None:
        self._given.clear()
        self._locks.close()
        super().close()

    def hand_over(self, mirror: Mirror, array: HostArray, recipient: Recipient) -> object:
        if recipient is Recipient.LIBRARY:
            return _Operand(mirror, array)
        if recipient is not Recipient.LAZY or mirror.flags & ESCAPED:
            return super().hand_over(mirror, array, recipient)
        if given := self._given.get(id(array)):
            return given[1]
        holdings = self.holdings(mirror)
        if holdings.lazy is None:
            whole = object_at(mirror.owner)
            holdings.memory, holdings.buffer = whole.ravel("K"), Buffer(whole.size, whole.dtype)
            mirror.flags = mirror.flags & ~ESCAPED | WRITTEN
            self.settle(mirror)
            shape = tuple(whole.shape[k] for k in np.argsort(whole.strides, stable=True)[::-1])
            holdings.lazy = _lazy(
                holdings.buffer, whole.shape if whole.flags.c_contiguous else shape
            )
        return _part_of(holdings.lazy, mirror, array)

    def call(
        self,
        remarks: set[str],
        function: Any,
        layouts: Sequence[boundary.Layout | None],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Call the device's library, if it has one, or else NumPy's, for results with layouts."""
        operands = [each for each in args if isinstance(each, _Operand)]
        mirrors = [each.mirror for each in operands]
        if not runs_on(function, self.device):
            remarks.add(f"the host has made a call, since {self.device.name} has no library for it")
        elif all(x.array.size for x in operands) and self.bring(mirrors, mirrors):
            with registry.on(self.device), contextlib.suppress(OutOfMemoryError):
                result = COUNTERPARTS[function](*map(self._lent, args), **kwargs)
                if not isinstance(result, tuple):
                    return self._taken(result, *layouts)
                return [self._taken(*pair) for pair in zip(result, layouts, strict=True)]
        for mirror in mirrors:
            self.fetch(mirror)
        return on_the_host(
            function, *(x.array if isinstance(x, _Operand) else x for x in args), **kwargs
        )

    def _lent(self, given: Any) -> Any:
        if not isinstance(given, _Operand):
            return given
        (mirror, array), lease = given, self.leases[given.mirror.block]
        buffer = Buffer.on_device(lease, mirror.size // array.itemsize, array.dtype, self.device)
        owner = _lazy(
            buffer,
            array.shape
            if array.flags.c_contiguous and array.nbytes == mirror.size
            else (buffer.size,),
        )
        share(owner._output)
        return _part_of(owner, mirror, array)

    def _taken(self, result: Any, layout: boundary.Layout | None) -> Any:
        """A library's result as the region takes it: a number, or an array in a given order."""
        if not (layout and isinstance(result, Array)):
            return result._as_numpy() if isinstance(result, Array) else result
        ordered = (
            result.transpose(layout.order) if [*layout.order] != sorted(layout.order) else result
        )
        if (
            not ordered._extent.covers(ordered._root.size)
            or ordered._root._output.node.shared
            or ordered._lens
        ):
            ordered = Array(copied(value_of(ordered, site := calling_site(1)), ordered.shape, site))
        buffer = execution.read(ordered._root._output)
        memory = _memory_for(buffer)
        stand_in = memory.reshape(ordered.shape).transpose(np.argsort(layout.order))
        self.add(stand_in, buffer, memory)
        return stand_in


def _memory_for(buffer: Buffer) -> HostArray:
    return buffer.host() if buffer.on_host else pools.host_array(buffer.size, buffer.dtype)


def _lazy(buffer: Buffer, shape: tuple[int, ...]) -> Array:
    return Array(Output(Node(shape or (1,), (buffer.dtype,), Ready((buffer,)))))


def _part_of(owner: Array, mirror: Mirror, array: HostArray) -> Array:
    """The view of an owner that has the place of a NumPy array in its mirror's memory."""
    offset = array.__array_interface__["data"][0] - mirror.first if array.size else 0
    layout = Layout(
        offset // array.itemsize, array.shape, tuple(x // array.itemsize for x in array.strides)
    )
    if array.flags.writeable and array.shape == owner.shape and layout.covers(owner.size):
        return owner
    return Array._viewing(owner, layout, read_only=not array.flags.writeable)
