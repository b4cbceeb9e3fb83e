"""An array's elements on the host, with no more computed or moved than they need."""

from __future__ import annotations

import math

from abreast.arrays import execution, intake, orders, windows
from abreast.arrays.graph import Handle, on_host, share
from abreast.arrays.sites import calling_site
from abreast.backends.device import HostArray

_BYTES_FOR_A_LAUNCH = 2**20
"""So many can be computed or fetched in the time that it takes to launch a kernel for a part."""


def elements(array: Handle, keep: bool = False) -> HostArray:
    """They may be in the array's own memory. If they are to be kept, no write will change them."""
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
    buffer = execution.read(windows.value_of(part, calling_site(2)), to_host=True)
    restored: HostArray = orders.restored(buffer.host().reshape(part.shape), order)
    return restored


def view_of(array: Handle) -> HostArray:
    """For code that is known not to write to it. No write to the array changes it."""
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
    restored: HostArray = orders.restored(copy, order)
    return restored
