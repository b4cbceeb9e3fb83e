"""What `np.asarray` gives: an array's own memory, marked read-only.

Some libraries write to it regardless, as `np.add.at` and SciPy's `overwrite_a` do. So nothing else
may depend on that memory, and for as long as NumPy has it the buffer is `exposed`. A write by
abreast gives the array other memory first (`writing.detach`), and NumPy keeps the old elements.
"""

from __future__ import annotations

import sys
import warnings
import weakref
from collections.abc import Callable

import numpy as np

from abreast.arrays import execution, reading, writing
from abreast.arrays.graph import Handle
from abreast.arrays.sites import Site, calling_site
from abreast.backends.device import HostArray
from abreast.runtime.memory.buffers import Buffer

_MOST_FETCHED = 2**20
_MOST_COMPUTED = 2**26
"""The bytes of an array that are fetched, and that are computed, for the sake of a small part."""


def view_on_host(array: Handle) -> HostArray:
    """A read-only NumPy view of an array, or a watched copy where a view would cost too much."""
    root = array._root
    if array._is_scalar:
        return _read_only(reading.elements(array).copy())
    with writing.locked(root):
        if (export := root._host_export() if root._host_export else None) is None:
            is_volatile = root._is_volatile
            if _is_shared(root) if is_volatile else _is_too_small_a_part(array):
                return _watched(reading.elements(array).copy("K"), calling_site(2))
            if is_volatile:
                return _read_only(reading.elements(array))
            root._host_export = weakref.ref(export := _Export(writing.own_on_host(root)))
        return _read_only(array._among(export.memory), export)


def _is_shared(root: Handle) -> bool:
    buffer = execution.read(root._output)
    return buffer.is_exposed or buffer.anchor is not None


def _is_too_small_a_part(array: Handle) -> bool:
    """Whether it would cost too much to compute all of its root, or to fetch that from a GPU."""
    if array._base is None:
        return False
    node = (output := array._root._output).node
    if 2 * array._extent.size * array.dtype.itemsize >= node.nbytes:
        return False
    if node.is_pending and (node.nbytes > _MOST_COMPUTED or (node.device and node.device.memory)):
        return node.nbytes > _MOST_FETCHED
    return node.nbytes > _MOST_FETCHED and bool(execution.read(output).homes)


def _read_only(elements: HostArray, export: _Export | None = None) -> HostArray:
    view = np.asarray(_Memory(elements, export))
    return view.view(elements.dtype) if elements.dtype.names else view


class _Memory:
    """The `base` of what NumPy is given. It has no buffer, so the flag cannot be set again."""

    def __init__(self, elements: HostArray, export: _Export | None) -> None:
        self._kept = elements, export
        self.__array_interface__ = interface = elements.__array_interface__
        interface["data"] = interface["data"][0], True
        del interface["descr"]


class _Export:
    """Keeps a buffer exposed, but not alive: a dead array's should not slow other operations."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer, self.memory = weakref.ref(buffer), buffer.host()
        buffer.expose(None)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and (buffer := self._buffer()) is not None:
            buffer.conceal()


def _watched(copy: HostArray, site: Site) -> HostArray:
    """A copy that stands for an array's memory. A write is reported once NumPy lets go of it."""
    weakref.finalize(view := copy[...], _report_change, copy, copy.tobytes(), site)
    return _read_only(view)


def _report_change(copy: HostArray, before: bytes, site: Site) -> None:
    if copy.tobytes() != before:
        message = (
            "a write to this read-only np.asarray(x) did not reach x, since it was a copy. "
            "Write to x.numpy(), and assign that to x[...]"
        )
        warnings.warn_explicit(message, RuntimeWarning, site.span.filename, site.span.line)
