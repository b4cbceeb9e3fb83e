"""Copies within the host. One core reaches only a fraction of the memory's speed."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from abreast.backends.device import HostArray
from abreast.backends.threads import in_parallel
from abreast.runtime import machine

_BYTES_PER_THREAD = 2**22


def copy_into(destination: HostArray, source: HostArray) -> None:
    """They have one shape, and do not overlap."""
    threads = min(destination.nbytes // _BYTES_PER_THREAD, machine.cores())
    if threads < 2:
        np.copyto(destination, source, "unsafe")
        return
    bounds = itertools.pairwise(len(source) * i // threads for i in range(threads + 1))
    parts = [(destination[start:stop], source[start:stop]) for start, stop in bounds]
    in_parallel([functools.partial(np.copyto, *part, "unsafe") for part in parts])
