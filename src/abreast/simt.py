"""What a kernel can ask and do, under the names that `numba.cuda` gives them.

A launch is a flat row of blocks, each a flat row of threads. The three dimensions are arithmetic on
those two indices, so no back end has to know of them, and no axis has a limit of its own.
"""

import inspect
from typing import NoReturn

import numpy as np

from abreast.errors import DeviceError, MissingNameError
from abreast.frontend.prelude import integers
from abreast.frontend.tracing import intrinsics
from abreast.frontend.tracing.intrinsics import Generic, transparent
from abreast.ir.kernel.nodes import WARP

__all__ = [
    "activemask",
    "all_sync",
    "any_sync",
    "atomic",
    "ballot_sync",
    "blockDim",
    "blockIdx",
    "clz",
    "eq_sync",
    "ffs",
    "grid",
    "gridDim",
    "gridsize",
    "laneid",
    "lanemask_lt",
    "local",
    "popc",
    "shared",
    "shfl_down_sync",
    "shfl_sync",
    "shfl_up_sync",
    "shfl_xor_sync",
    "syncthreads",
    "syncwarp",
    "threadIdx",
    "threadfence",
    "threadfence_block",
    "threadfence_system",
    "warpsize",
]


_INSTEAD = {
    ("jit",): "Use @ab.kernel. A device function needs no decorator.",
    ("to_device", "as_cuda_array"): "Use ab.asarray(data), which stays where it was last used.",
    ("device_array", "pinned", "mapped", "managed"): "Use ab.asarray(np.empty(shape, dtype)).",
    ("synchronize",): "Use ab.synchronize(). Reading an array waits by itself.",
    ("stream", "default_stream", "event"): "There are no streams: launches run in order.",
    ("select_device", "get_current_device", "is_available"): "Use ab.on() and ab.devices().",
    ("const",): "Capture the array, or pass it as an argument.",
    ("syncthreads_",): "Vote with an atomic on a shared.array, between two syncthreads().",
    ("match_",): "Compare with shfl_sync(mask, value, lane), and vote with ballot_sync.",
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


def threadfence() -> None:
    """Let no other thread see this one's later reads and writes before its earlier ones."""
    _only_in_a_kernel()
    intrinsics.fence()


threadfence_block = threadfence_system = threadfence

warpsize = WARP
"""The threads of a warp, on every device. A block's threads fill warps in order, x fastest."""

_UNSIGNED = np.uint8, np.uint16, np.uint32, np.uint64
_ALL_LANES = 2**WARP - 1
_ELSEWHERE = (
    "the mask names a thread that has gone another way, and has not returned."
    " Move the call out of the branch or the loop, or take the mask from ballot_sync"
)


def _lane() -> Generic:
    _only_in_a_kernel()
    return intrinsics.thread_index() & (WARP - 1)


laneid: Generic = intrinsics.ComputedAttribute(_lane)
"""The thread's place in its warp."""


def lanemask_lt() -> Generic:
    """The mask of the lanes before this one."""
    return (np.uint32(1) << _lane()) - 1


def _word(x: Generic) -> Generic:
    """An integer's bits as an unsigned one. A Python int has 64."""
    if not isinstance(x, (int, np.integer)):
        intrinsics.refuse("this takes an integer", "Convert it with int(), or view it as one.")
    size = 8 if isinstance(x, int) else x.dtype.itemsize
    return intrinsics.unchecked_cast(x, _UNSIGNED[size.bit_length() - 1])


def _low_word(x: Generic) -> Generic:
    return intrinsics.unchecked_cast(_word(x), np.uint32)


def _members(mask: Generic) -> Generic:
    """A mask as a uint32. Each thread that it names must be here, or have returned."""
    _only_in_a_kernel()
    members = _low_word(mask)
    intrinsics.forbid(members & intrinsics.warp("absent") != 0, DeviceError, _ELSEWHERE)
    return members


@transparent
def _shuffle(mask: Generic, value: Generic, source: Generic) -> Generic:
    members, own = _members(mask), _low_word(_lane())
    is_named = source < WARP
    if not (intrinsics.is_known(members) and members == _ALL_LANES):
        is_named &= members >> source & 1 == 1
    return intrinsics.shuffle(value, intrinsics.select(is_named, source, own))


@transparent
def shfl_sync(mask: Generic, value: Generic, src_lane: Generic) -> Generic:
    """Return the `value` of lane `src_lane`, or the thread's own if that lane takes no part."""
    return _shuffle(mask, value, _low_word(src_lane) % WARP)


@transparent
def shfl_up_sync(mask: Generic, value: Generic, delta: Generic) -> Generic:
    """Return the `value` of the lane `delta` before this one, or its own if there is none."""
    return _shuffle(mask, value, _low_word(_lane()) - _low_word(delta) % WARP)


@transparent
def shfl_down_sync(mask: Generic, value: Generic, delta: Generic) -> Generic:
    """Return the `value` of the lane `delta` after this one, or its own if there is none."""
    return _shuffle(mask, value, _low_word(_lane()) + _low_word(delta) % WARP)


@transparent
def shfl_xor_sync(mask: Generic, value: Generic, lane_mask: Generic) -> Generic:
    """Return the `value` of lane `laneid ^ lane_mask`, or its own if that lane takes no part."""
    return _shuffle(mask, value, (_low_word(_lane()) ^ _low_word(lane_mask)) % WARP)


@transparent
def ballot_sync(mask: Generic, predicate: Generic) -> Generic:
    """Return a uint32 with a bit for each thread of `mask` whose `predicate` is true."""
    return _members(mask) & intrinsics.warp("ballot", predicate)


@transparent
def any_sync(mask: Generic, predicate: Generic) -> Generic:
    """Return whether `predicate` is true in any thread of `mask`."""
    return bool(ballot_sync(mask, predicate))


@transparent
def all_sync(mask: Generic, predicate: Generic) -> Generic:
    """Return whether `predicate` is true in all the threads of `mask`."""
    return not ballot_sync(mask, not predicate)


@transparent
def eq_sync(mask: Generic, predicate: Generic) -> Generic:
    """Return whether `predicate` is true in all the threads of `mask`, or in none."""
    return any_sync(mask, predicate) == all_sync(mask, predicate)


def activemask() -> Generic:
    """Return the mask of the warp's threads that have taken the same branches to this call."""
    _only_in_a_kernel()
    return intrinsics.warp("ballot", True)


@transparent
def syncwarp(mask: Generic = _ALL_LANES) -> None:
    """Wait for the threads of `mask`, and see what they have written."""
    _members(mask)
    intrinsics.warp("sync")


def popc(x: Generic) -> Generic:
    """Return the number of an integer's bits that are set."""
    return int(integers.count_ones(_word(x)))


def clz(x: Generic) -> Generic:
    """Return the number of zeros above an integer's highest set bit."""
    word = _word(x)
    return 8 * word.dtype.itemsize - int(integers.bit_length(word))


def ffs(x: Generic) -> Generic:
    """Return the place of an integer's lowest set bit, counted from 1, or 0 if it has none."""
    word = _word(x)
    return popc(word ^ (word - 1)) if word else 0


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
