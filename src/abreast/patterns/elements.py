"""Producing a job's elements from their positions in C order."""

from typing import NamedTuple

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, assume, thread_index


class Source(NamedTuple):
    """The elements that a pattern works on, each a tuple of numbers."""

    size: int
    streams: Generic
    """The arrays that are read at an element's position."""
    element: Generic
    """The function `element(position, items of the streams)`, which computes one element."""
    shape: Generic = ()
    """The shape of the indices that the elements are computed from."""
    element_at: Generic = None
    """`element_at(position, indices, items of the streams)`, for a pattern that has the indices."""
    locate: Generic = None
    """`locate(function, position, shape)`: `function(indices)`, for neighbouring positions."""
    by_rows: bool = False
    """Whether a vector had better go along one row at a time."""
    has_rows: bool = False
    """Whether the last axis of `shape` is the last of the pattern's own."""


def produce(source: Source, first: Generic, run: int) -> Generic:
    """`run` neighbouring elements. All is read before anything is computed, so loads can merge."""
    items = [[stream[first + k] for stream in source.streams] for k in range(run)]
    return [source.element(first + k, items[k]) for k in range(run)]


def produce_at(source: Source, position: Generic, indices: Generic) -> Generic:
    return source.element_at(position, indices, [stream[position] for stream in source.streams])


def produce_in_row(source: Source, row: Generic, width: int, column: Generic) -> Generic:
    position = row * width + column
    if not source.has_rows:
        return produce(source, position, 1)[0]
    assume(row >= 0)
    return produce_at(source, position, (*unravel(row, source.shape[:-1]), within(column, width)))


def unravel(position: Generic, shape: Generic) -> Generic:
    indices: Generic = ()
    for length in reversed(shape[1:]):
        assume(length > 0)
        position, indices = position // length, (within(position % length, length), *indices)
    return within(position, shape[0]), *indices


def at_indices(function: Generic, position: Generic, shape: Generic) -> Generic:
    return function(unravel(position, shape))


def at_indices_in_lockstep(function: Generic, position: Generic, shape: Generic) -> Generic:
    """Call a function with a position's indices, on a CPU's vector.

    Lanes in lockstep hold neighbouring positions, so they are served one row at a time. Then the
    last index is linear and the others uniform, and no lane divides anything.
    """
    lane, width = thread_index(), shape[-1]
    start = within(position - lane, position + 1)
    assume(width > 0)
    row, column = start // width, start % width
    while True:
        if column + lane < width:
            assume(row >= 0)
            return function((*unravel(row, shape[:-1]), within(column + lane, width)))
        row, column = row + 1, column - width


def at_indices_apart(function: Generic, position: Generic, shape: Generic) -> Generic:
    """Call a function with a position's indices, in rows so short that all lanes go at once.

    Vectors cannot divide integers. Each lane adds its number to the first's indices, and the
    carries are small enough for floats to get them exactly.
    """
    carry = thread_index()
    first = unravel(within(position - carry, position + 1), shape)
    indices: Generic = ()
    for index, length in zip(first[:0:-1], shape[:0:-1], strict=True):
        total = index + carry
        carry = np.int64((np.float64(total) + 0.5) * (1.0 / np.float64(length)))
        indices = within(total - carry * length, length), *indices
    return function((within(first[0] + carry, shape[0]), *indices))


def within(index: Generic, length: Generic) -> Generic:
    assume(index >= 0)
    assume(index < length)
    return index
