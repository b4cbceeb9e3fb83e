"""Reading an array's elements on the host, with no more computed or moved than they need.

`np.asarray` gets an array's own memory, marked read-only. Some libraries write to it regardless, as
`np.add.at` and SciPy's `overwrite_a` do. So nothing else may depend on that memory, and for as long
as NumPy has it the buffer is `exposed`. A write by abreast gives the array other memory first
(`writing.detach`), and NumPy keeps the old elements.
"""

from __future__ import annotations

import math
import sys
import warnings
import weakref
from collections.abc import Callable

import numpy as np

from abreast.arrays.graph import Handle, on_host, share
from abreast.arrays.memory import intake
from abreast.arrays.running import execution
from abreast.arrays.sites import Site, calling_site
from abreast.arrays.views import orders, strided_access, writing
from abreast.backends.device import HostArray
from abreast.runtime.memory.buffers import Buffer

_BYTES_FOR_A_LAUNCH = 2**20
"""The bytes that can be computed or fetched in the time of one launch for a part."""
_MOST_FETCHED = 2**20
_MOST_COMPUTED = 2**26
"""The bytes of an array that are fetched, and that are computed, for the sake of a small part."""


def elements(array: Handle, keep: bool = False) -> HostArray:
    """An array's elements, perhaps in its own memory. With `keep`, no write will change them."""
    output, layout = array._root._output, array._extent
    if array._base is not None and 2 * layout.size < math.prod(array._base.shape):
        if (base := on_host(output)) is not None:
            return array._among(base).copy("K") if keep else array._among(base)
        output.node.peeks += 1
        if output.node.peeks * _BYTES_FOR_A_LAUNCH < output.node.nbytes or output.node.peeks < 3:
            return _fetched_alone(array)
        output.node.peeks = 0
    buffer = execution.read(share(output) if keep else output, to_host=True)
    return array._among(buffer.copy() if keep and buffer.is_exposed else buffer.host())


def _fetched_alone(part: Handle) -> HostArray:
    if order := orders.of_elementwise(part._extent):
        part = part._viewing(part, part._extent.transposed(order))
    fetched = execution.fetch(strided_access.value_of(part, calling_site(2)))
    return orders.restored(fetched, order)


def view_of(array: Handle) -> HostArray:
    """A view that no write to the array changes, for code that is known not to write to it."""
    view = elements(array, keep=True).view()
    view.flags.writeable = False
    return view


def copy_of(view: Handle, is_last_use: bool) -> HostArray:
    """A view's elements, in their own order. An owner that is about to die gives its memory."""
    output, order = view._root._output, orders.of_elementwise(view._extent)
    layout = view._extent.transposed(order) if order else view._extent
    if view._lens or not layout.covers(output.node.size):
        copy = intake.copied(orders.permuted(elements(view), order), view.dtype)
    else:
        buffer = execution.read(output, to_host=True)
        is_free = is_last_use and not (output.node.is_needed or buffer.volatile)
        copy = (buffer.host() if is_free else buffer.copy()).reshape(layout.shape)
    return orders.restored(copy, order)


def view_on_host(array: Handle) -> HostArray:
    """A read-only NumPy view of an array, or a watched copy where a view would cost too much."""
    root = array._root
    if array._is_scalar:
        return _read_only(elements(array).copy())
    with writing.locked(root):
        if (export := root._host_export() if root._host_export else None) is None:
            is_volatile = root._is_volatile
            if _is_shared(root) if is_volatile else _is_too_small_a_part(array):
                return _watched(elements(array).copy("K"), calling_site(2))
            if is_volatile:
                return _read_only(elements(array))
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


def _read_only(data: HostArray, export: _Export | None = None) -> HostArray:
    view = np.asarray(_Memory(data, export))
    return view.view(data.dtype) if data.dtype.names else view


class _Memory:
    """The `base` of what NumPy is given. It has no buffer, so the flag cannot be set again."""

    def __init__(self, elements: HostArray, export: _Export | None) -> None:
        self._kept = elements, export
        self.__array_interface__ = interface = elements.__array_interface__
        interface["data"] = interface["data"][0], True
        del interface["descr"]


class _Export:
    """A hold that keeps a buffer exposed but not alive, lest a dead array slow other work."""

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
