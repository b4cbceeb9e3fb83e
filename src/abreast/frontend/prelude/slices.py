"""The bounds of a slice."""

from abreast.frontend.prelude.generic import Generic


def indices(start: Generic, stop: Generic, step: Generic, length: Generic) -> Generic:
    """`slice(start, stop, step).indices(length)`."""
    if step is None:
        step = 1
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Generic, default: Generic) -> Generic:
        if bound is None:
            return default
        return max(bound + length, low) if bound < 0 else min(bound, high)

    first, last = (low, high) if step > 0 else (high, low)
    return clamped(start, first), clamped(stop, last), step
