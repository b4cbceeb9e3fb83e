"""What the lanes of a vector do together, in registers. All of them must take part."""

import numpy as np

from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import rotate, thread_index


def scan_lanes(lanes: int, active: int, value: Generic, combine: Generic) -> Generic:
    """The total of the lanes up to each of the first `active`, in the order of `scan`."""
    lane = np.int32(thread_index())
    for level in tuple(range(lanes.bit_length() - 1)):
        branch = _spread(rotate(value, -1), level)
        if (lane & 1 << level != 0) & (lane < np.int32(active)):
            value = combine(branch, value)
    return value


def last_lane(lanes: int, value: Generic) -> Generic:
    """The last lane's value, in all of them."""
    return _spread(rotate(value, -1), lanes.bit_length() - 1)


def _spread(value: Generic, bits: int) -> Generic:
    """Of each 2 ** bits lanes, the first's value. LLVM folds these steps into one shuffle."""
    for bit in tuple(range(bits)):
        earlier = rotate(value, -(1 << bit))
        value = earlier if np.int32(thread_index()) & 1 << bit else value
    return value


def reduce_lanes(lanes: int, value: Generic, combine: Generic) -> Generic:
    """The total of all, for a function that is commutative."""
    for level in tuple(range(1, lanes.bit_length())):
        value = combine(value, rotate(value, lanes >> level))
    return value
