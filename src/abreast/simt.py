"""What a kernel can ask and do, under the names that `numba.cuda` gives them.

A launch is a flat row of blocks, each a flat row of threads. The three dimensions are arithmetic on
those two indices, so no back end has to know of them, and no axis has a limit of its own.
"""

import inspect
from typing import NoReturn

import numpy as np

from abreast.errors import MissingNameError
from abreast.frontend.tracing import intrinsics
from abreast.frontend.tracing.intrinsics import Generic

__all__ = [
    "atomic",
    "blockDim",
    "blockIdx",
    "grid",
    "gridDim",
    "gridsize",
    "local",
    "shared",
    "syncthreads",
    "threadIdx",
]


_INSTEAD = {
    ("jit",): "Use @ab.kernel. A device function needs no decorator.",
    ("to_device", "as_cuda_array"): "Use ab.asarray(data), which stays where it was last used.",
    ("device_array", "pinned", "mapped", "managed"): "Use ab.asarray(np.empty(shape, dtype)).",
    ("synchronize",): "Use ab.synchronize(). Reading an array waits by itself.",
    ("stream", "default_stream", "event"): "There are no streams: launches run in order.",
    ("select_device", "get_current_device", "is_available"): "Use ab.on() and ab.devices().",
    ("const",): "Capture the array, or pass it as an argument.",
    ("threadfence",): "Use syncthreads() within a block, and another launch between blocks.",
    ("shfl", "warpsize", "laneid", "syncwarp", "ballot", "all_sync", "any_sync", "syncthreads_"): (
        "There are no warps or votes. Exchange values through shared.array and syncthreads()."
    ),
}
"""What to use in the place of names that only `numba.cuda` has, by how those names begin."""


def __getattr__(name: str) -> NoReturn:
    remedies = (remedy for starts, remedy in _INSTEAD.items() if name.startswith(starts))
    remedy = next(remedies, f"It has {', '.join(__all__)}.")
    raise MissingNameError(f"simt has no `{name}`", remedy=remedy)


class Dim3:
    """Three integers, which only a running kernel knows."""

    def __init__(self, values: Generic) -> None:
        self._values = values

    @property
    def x(self) -> Generic:
        return self._values()[0]

    @property
    def y(self) -> Generic:
        return self._values()[1]

    @property
    def z(self) -> Generic:
        return self._values()[2]


class _Namespace:
    def __init__(self, prefix: str, /, **functions: Generic) -> None:
        vars(self).update(functions)
        self._names, self.__doc__ = ", ".join(functions), ""
        for name, function in functions.items():
            function.__name__ = f"{prefix}.{name}"
            parameters = ", ".join(inspect.signature(function).parameters)
            self.__doc__ += f"{function.__name__}({parameters})\n    {function.__doc__}\n"

    def __getattr__(self, name: str) -> Generic:
        names = vars(self).get("_names")
        raise MissingNameError(f"simt has no `{name}` here", remedy=f"It has {names}.")


def _unravel(position: Generic, shape: Generic) -> Generic:
    x, y, z = shape
    if not (intrinsics.is_known(z) and z == 1):
        return position % x, position // x % y, position // x // y
    if not (intrinsics.is_known(y) and y == 1):
        return position % x, position // x, 0
    return position, 0, 0


def _thread() -> Generic:
    return _unravel(intrinsics.thread_index(), intrinsics.block_shape())


def _block() -> Generic:
    return _unravel(intrinsics.block_index(), intrinsics.grid_shape())


threadIdx = Dim3(_thread)
"""The thread's place in its block."""
blockIdx = Dim3(_block)
"""The block's place in the grid."""
blockDim = Dim3(intrinsics.block_shape)
"""The shape of a block. It is a constant of the compiled code."""
gridDim = Dim3(intrinsics.grid_shape)
"""The shape of the grid, in blocks."""


def _first(axes: Generic, ndim: int) -> Generic:
    if not (intrinsics.is_known(ndim) and 1 <= ndim <= 3):
        intrinsics.refuse("a grid has 1, 2 or 3 dimensions", "Give the number as a literal.")
    return axes[0] if ndim == 1 else tuple(axes[:ndim])


def grid(ndim: int) -> Generic:
    """The thread's place in the whole grid: an integer in 1-D, and otherwise a tuple."""
    block, shape, thread = _block(), intrinsics.block_shape(), _thread()
    return _first([block[axis] * shape[axis] + thread[axis] for axis in (0, 1, 2)], ndim)


def gridsize(ndim: int) -> Generic:
    """The shape of the whole grid, in threads: an integer in 1-D, and otherwise a tuple."""
    blocks, shape = intrinsics.grid_shape(), intrinsics.block_shape()
    return _first([blocks[axis] * shape[axis] for axis in (0, 1, 2)], ndim)


def _only_in_a_kernel() -> None:
    intrinsics.block_shape()


def syncthreads() -> None:
    """Wait for the threads of the block that have not returned, and see what they have written."""
    _only_in_a_kernel()
    intrinsics.barrier()


def _shared_array(shape: Generic, dtype: Generic) -> Generic:
    """Return an unset array that the threads of a block share."""
    _only_in_a_kernel()
    return intrinsics.shared_array(shape, dtype)


def _local_array(shape: Generic, dtype: Generic) -> Generic:
    """Return an unset array of the thread's own."""
    _only_in_a_kernel()
    return intrinsics.local_array(shape, dtype)


shared = _Namespace("shared", array=_shared_array)
"""`shared.array(shape, dtype)` is an array that a block's threads share. It starts unset."""
local = _Namespace("local", array=_local_array)
"""`local.array(shape, dtype)` is an array of the thread's own. It starts unset."""


def _plainly(update: str) -> Generic:
    def function(ary: Generic, idx: Generic, val: Generic) -> Generic:
        """Update `ary[idx]` with `val` in one step, and return what it was."""
        return intrinsics.atomic(update, ary, idx, val)

    return function


def _subtract(ary: Generic, idx: Generic, val: Generic) -> Generic:
    """Take `val` from `ary[idx]` in one step, and return what it was."""
    return intrinsics.atomic("add", ary, idx, -ary.dtype.type(val))


def _compare_and_swap(ary: Generic, idx: Generic, old: Generic, val: Generic) -> Generic:
    """Store `val` in `ary[idx]` if that has the bits of `old`, and return what it was."""
    return intrinsics.atomic("compare_exchange", ary, idx, old, val)


def _swap_first(ary: Generic, old: Generic, val: Generic) -> Generic:
    """Compare and swap element 0, as `cas` does any element."""
    return _compare_and_swap(ary, 0, old, val)


def _extreme(update: str, beats: Generic) -> Generic:
    """The atomic minimum or maximum, which no device has for floats.

    As in `min` and `max`, a NaN neither wins nor loses.
    """

    def function(ary: Generic, idx: Generic, val: Generic) -> Generic:
        """Keep the more extreme of `ary[idx]` and `val` in one step, and return what it was."""
        if ary.dtype.kind != "f":
            return intrinsics.atomic(update, ary, idx, val)
        value, old = ary.dtype.type(val), ary[idx]
        bits = np.uint32 if ary.dtype == np.float32 else np.uint64
        while beats(value, old):
            seen = _compare_and_swap(ary, idx, old, value)
            if seen.view(bits) == old.view(bits):
                break
            old = seen
        return old

    return function


atomic = _Namespace(
    "atomic",
    add=_plainly("add"),
    sub=_subtract,
    min=_extreme("min", lambda value, old: value < old),
    max=_extreme("max", lambda value, old: value > old),
    and_=_plainly("and"),
    or_=_plainly("or"),
    xor=_plainly("xor"),
    exch=_plainly("exchange"),
    cas=_compare_and_swap,
    compare_and_swap=_swap_first,
)
"""The atomic updates, each of which returns the old element.

Each is `f(array, index, value)`, or `cas(array, index, old, value)`.
"""
