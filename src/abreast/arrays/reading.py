"""An array's elements on the host, with no more computed or moved than they need."""

from __future__ import annotations

import numpy as np

from abreast.arrays import execution, intake, windows
from abreast.arrays.graph import Handle, on_host, share
from abreast.arrays.sites import calling_site
from abreast.backends.device import HostArray

_BYTES_FOR_A_LAUNCH = 2**20
"""So many can be computed or fetched in the time that it takes to launch a kernel for a part."""


def elements(array: Handle, keep: bool = False) -> HostArray:
    """They may be in the array's own memory. If they are to be kept, no write will change them."""
    output, layout = array._owner._output, array._extent
    if 2 * layout.size < output.node.size:
        if (base := on_host(output)) is not None:
            return layout.of(base).copy() if keep else layout.of(base)
        output.node.peeks += 1
        if output.node.peeks * _BYTES_FOR_A_LAUNCH < output.node.nbytes or output.node.peeks < 3:
            part = windows.window(output, layout, calling_site(1))
            return execution.read(part, homeward=True).host().reshape(layout.shape)
        output.node.peeks = 0
    buffer = execution.read(share(output) if keep else output, homeward=True)
    return layout.of(buffer.copy() if keep and buffer.is_exposed else buffer.host())


def view_of(array: Handle) -> HostArray:
    """Read-only, and no write to the array changes it."""
    return np.lib.stride_tricks.as_strided(elements(array, keep=True), writeable=False)


def copy_of(array: Handle) -> HostArray:
    output = array._owner._output
    if array._extent.covers(output.node.size):
        return execution.read(output, homeward=True).copy().reshape(array.shape)
    return intake.copied(elements(array), array.dtype)
