"""A buffer's bytes as elements of another dtype: what `real`, a field and `view` look through."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.memory.layouts import Layout
from abreast.backends.device import HostArray
from abreast.frontend.tracing import views
from abreast.frontend.tracing.specs import FunctionTracer, NumberSpec
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import DType, Native, Value, View, words_of
from abreast.frontend.tracing.views import used_bytes
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import I64, MAX_SIZE, UNSIGNED
from abreast.patterns.compiling import trace_own
from abreast.patterns.strided_access import applied


class Lens(NamedTuple):
    """A view of bytes whose element `i` is at `start + i * step`. As a spec, it is a `Column`.

    The step is the size of an element, unless a packed record makes it less.
    """

    dtype: DType
    start: int
    step: int

    def length(self, nbytes: int) -> int:
        """How many elements a buffer has room for."""
        return max((nbytes - self.start - self.dtype.itemsize) // self.step + 1, 0)

    def in_bytes(self, layout: Layout) -> Layout:
        strides = tuple([stride * self.step for stride in layout.strides])
        return Layout(self.start + layout.offset * self.step, layout.shape, strides)

    def of(self, memory: HostArray, layout: Layout) -> HostArray:
        """Some of its elements in a flat NumPy array, as a view."""
        if not layout.size:
            return np.empty(layout.shape, self.dtype)
        offset, shape, strides = self.in_bytes(layout)
        return np.ndarray(shape, self.dtype, memory, offset, strides)

    def enclosing(self, layout: Layout, stored: DType) -> tuple[Layout, int] | None:
        """The stored elements that hold a layout's as whole words, and at which byte, if any do."""
        (offset, shape, strides), size = self.in_bytes(layout), stored.itemsize
        (position, byte), own = divmod(offset, size), self.dtype.itemsize
        if stored.kind == "b" or byte + own > size or math.gcd(byte, own) % _word_size(stored):
            return None
        if any(stride % size for stride, length in zip(strides, shape, strict=True) if length > 1):
            return None
        return Layout(position, shape, tuple([stride // size for stride in strides])), byte

    @property
    def word(self) -> DType:
        """The widest type in which a kernel can load and store its elements."""
        own = words_of(self.dtype)[0]
        size = math.gcd(self.start, self.step, own.size)
        return (own if size == own.size else UNSIGNED[8 * size]).dtype

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        buffer, length = tracer.buffer(self.word, name), ir.Const(MAX_SIZE, I64)
        start, step = (ir.Const(x // self.word.itemsize, I64) for x in (self.start, self.step))
        return View(buffer, self.dtype, start, (length,), (step,), writable=True)


def _word_size(dtype: DType) -> int:
    return words_of(dtype)[0].size


class _Splice(NamedTuple):
    """The spec of a function that makes an element from some words of its arguments."""

    dtype: DType
    words: tuple[tuple[int, int], ...]
    """Where each word comes from: which argument, and which of its words."""

    def declare(self, tracer: FunctionTracer, name: str = "") -> Value:
        def splice(args: Any, named: object) -> Value:
            words = [args[argument].parts[word] for argument, word in self.words]
            return views.element_of(tracer, words, self.dtype)

        return Native(splice)


@functools.lru_cache(maxsize=256)
def extraction(stored: DType, dtype: DType, byte: int) -> Traced:
    """The function that gives the `dtype` at some byte of a stored element."""
    size = _word_size(stored)
    words = tuple([(0, word) for word in range(byte // size, (byte + dtype.itemsize) // size)])
    return trace_own(applied, (_Splice(dtype, words),), (NumberSpec(stored),))


@functools.lru_cache(maxsize=256)
def gap_filling(dtype: DType) -> Traced | None:
    """The function that gives one record's fields with another's gaps, if there are gaps."""
    if all(used := used_bytes(dtype)[:: _word_size(dtype)]):
        return None
    words = tuple([(int(not is_used), word) for word, is_used in enumerate(used)])
    return trace_own(applied, (_Splice(dtype, words),), (NumberSpec(dtype),) * 2)
