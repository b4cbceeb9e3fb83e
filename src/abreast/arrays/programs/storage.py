"""A running region's arrays: their elements in the lazy graph, and the memory that Python sees."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.graph import Output, holding
from abreast.arrays.memory.intake import footprint_of
from abreast.arrays.memory.layouts import Layout, contiguous
from abreast.arrays.running import execution
from abreast.backends.device import HostArray
from abreast.ir.program.boundary import DType
from abreast.runtime.memory import copying
from abreast.runtime.memory.buffers import Buffer


class Storage:
    """One allocation. It has `memory` on the host once NumPy has an array there."""

    def __init__(self, owner: Array, part: Layout | None = None) -> None:
        self.owner = owner
        self.memory: HostArray | None = None
        self.is_written = False
        self._part = part
        """What may be written of the memory, if there are gaps that belong to other arrays."""
        self._borrower: weakref.ref[Buffer] | None = None
        """The buffer that was given the memory, and that pending nodes may have yet to read."""

    @property
    def output(self) -> Output:
        return self.owner._output

    def on_host(self) -> HostArray:
        """Its memory. If it has none yet, it takes that of its elements."""
        if self.memory is None:
            buffer = execution.read(self.output, to_host=True)
            self.memory, self._borrower = buffer.host(), weakref.ref(buffer)
            buffer.is_passing = True
        return self.memory

    def write_back(self) -> None:
        buffer, memory = execution.read(self.output, to_host=True), self.on_host()
        if self._borrower and self._borrower() is not buffer:
            self.return_memory()
        if not self._part:
            buffer.write_back(memory)
        elif not np.may_share_memory(buffer.host(), memory):
            copying.copy_into(self._part.of(memory), self._part.of(buffer.host()))

    def return_memory(self) -> None:
        """Give a copy to whatever has yet to read the memory, which is about to change."""
        buffer = self._borrower() if self._borrower else None
        if buffer is not None and buffer.on_host:
            buffer.snapshot()
        self._borrower = None

    def give_to_host(self) -> None:
        """Let the host write to the memory, which must be up to date. Other copies are dropped."""
        self.owner = Array(holding(self.on_host()))
        self.return_memory()
        self._borrower = weakref.ref(execution.read(self.output))


@dataclass(slots=True)
class View:
    """An array of the program. Its dtype is its storage's, or that of a part of a complex one."""

    storage: Storage
    layout: Layout
    dtype: DType
    object: Any = None
    """What Python knows it as, once it does."""

    @staticmethod
    def of_numpy(array: HostArray) -> View:
        """A view of one of NumPy's arrays, with no copy."""
        plain = np.asarray(array)
        if any(stride % plain.itemsize for stride in plain.strides):  # Of an axis of length 1.
            strides = [x * (n > 1) for x, n in zip(plain.strides, plain.shape, strict=True)]
            plain = np.lib.stride_tricks.as_strided(plain, strides=strides)
        footprint = footprint_of([plain])
        assert footprint, "the guards admit only what can be borrowed"
        memory, (layout,) = footprint
        storage = Storage(Array(holding(memory)), None if layout.size == memory.size else layout)
        storage.on_host()
        return View(storage, layout, array.dtype, array)

    @staticmethod
    def of_lazy(array: Array) -> View:
        return View(Storage(array._owner), array._extent, array.dtype)

    def as_numpy(self, writable: bool = True) -> HostArray:
        array = self.layout.of(self.storage.on_host().view(self.dtype))
        array.flags.writeable &= writable
        return array

    def as_lazy(self, writable: bool = True) -> Array:
        owner = self.storage.owner
        if writable and owner.shape and self.layout == contiguous(owner.shape):
            return owner
        return self.part(self.layout, writable)

    def part(self, layout: Layout, writable: bool = True) -> Array:
        return Array._viewing(self.storage.owner, layout, read_only=not writable)
