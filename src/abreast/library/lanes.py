"""What the lanes of a vector do together, in registers. All of them must take part."""

from abreast.capture.intrinsics import rotate, thread_index
from abreast.capture.prelude.generic import Generic


def scan_lanes(lanes: int, value: Generic, combine: Generic) -> Generic:
    """The total of the lanes up to each, in order."""
    for level in tuple(range(lanes.bit_length() - 1)):
        earlier = rotate(value, -(1 << level))
        if thread_index() >= 1 << level:
            value = combine(earlier, value)
    return value


def reduce_lanes(lanes: int, value: Generic, combine: Generic) -> Generic:
    """The total of all, for a function that is commutative."""
    for level in tuple(range(1, lanes.bit_length())):
        value = combine(value, rotate(value, lanes >> level))
    return value
