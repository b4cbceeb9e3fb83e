"""`explain`."""

from __future__ import annotations

import inspect
from typing import Any

from abreast.arrays.array import Array
from abreast.arrays.running import reports
from abreast.errors import public
from abreast.kernels.external import External
from abreast.kernels.kernel import Kernel
from abreast.regions import reports as listings
from abreast.regions.decorator import Fused
from abreast.regions.offloading.reports import of_function


@public
def explain(function: Any) -> str:
    """Say how an array is computed, how a function under `fuse` last ran, or what `offload` did.

    For the first two that is the kernels, their loops and their devices. For any other function it
    is where each comprehension has run, or why it stays in Python.
    """
    if isinstance(function, Array):
        return reports.of_array(function)
    inner = getattr(function, "fget", None) or getattr(function, "__func__", function)
    inner = inspect.unwrap(inner, stop=lambda each: isinstance(each, Fused | Kernel | External))
    if isinstance(inner, Kernel | External):
        return _of_kernel(inner)
    return listings.of_fused(inner) if isinstance(inner, Fused) else of_function(inner)


def _of_kernel(kernel: Any) -> str:
    launch = f"{kernel.__name__}[blocks, threads]"
    listings = f"{launch}.ir(...) and .code(...) show what it compiles to for some arguments.\n"
    return (
        f"{kernel.__name__} is a kernel, so each {launch}(...) is one launch of it.\n"
        f"{listings * isinstance(kernel, Kernel)}ab.profile shows where and how long they run."
    )
