"""An array's elements on the host, with no more computed or moved than they need."""

from __future__ import annotations

from abreast.arrays import execution, intake, windows
from abreast.arrays.graph import Handle, on_host, share
from abreast.arrays.sites import calling_site
from abreast.backends.device import HostArray


def elements(array: Handle, keep: bool = False) -> HostArray:
    """They may be in the array's own memory. If they are to be kept, no write will change them."""
    output, layout = array._owner._output, array._extent
    if 2 * layout.size < output.node.size:
        if (base := on_host(output)) is not None:
            return layout.of(base).copy() if keep else layout.of(base)
        part = windows.window(output, layout, calling_site(1))
        return execution.read(part, homeward=True).host().reshape(layout.shape)
    buffer = execution.read(share(output) if keep else output, homeward=True)
    return layout.of(buffer.copy() if keep and buffer.is_exposed else buffer.host())


def copy_of(array: Handle) -> HostArray:
    output = array._owner._output
    if array._extent.covers(output.node.size):
        return execution.read(output, homeward=True).copy().reshape(array.shape)
    return intake.copied(elements(array), array.dtype)
