"""Reading and writing the elements of a buffer that lie at strides, or at given positions."""

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic, atomic
from abreast.patterns.elements import Source, produce, produce_at
from abreast.patterns.elementwise import each_element, each_position, each_row, each_vector
from abreast.patterns.tiling import Tiling


def itself(element: Generic) -> Generic:
    return element


def applied(function: Generic, *operands: Generic) -> Generic:
    return function(*operands)


def position_of(offset: int, strides: Generic, *indices: int) -> Generic:
    for stride, index in zip(strides, indices, strict=True):
        offset = offset + stride * index
    return offset


def element_of(elements: Generic, offset: int, strides: Generic, *indices: int) -> Generic:
    return elements[position_of(offset, strides, *indices)]


def listed(elements: Generic, start: int, iteration: Generic) -> Generic:
    return elements[start + np.int64(iteration)]


def store_at_strides(
    tiling: Tiling, steps: int, source: Source, offset: int, strides: Generic, target: Generic
) -> None:
    def store(position: int, indices: Generic) -> None:
        (element,) = produce_at(source, position, indices)
        target[position_of(offset, strides, *indices)] = element

    each_element(tiling, steps, source, store, again=False)


def replace_box(
    tiling: Tiling,
    steps: int,
    source: Source,
    size: int,
    shape: Generic,
    starts: Generic,
    old: Generic,
    new: Generic,
) -> None:
    """Copy an array, but for a box of the source's shape. The source may read the old array."""

    def in_the_box(indices: Generic) -> Generic:
        """For the leading axes: whether they are in it, their position there, and their indices."""
        inner = [index - starts[axis] for axis, index in enumerate(indices)]
        inside, place = True, 0
        for index, length in zip(inner, source.shape[: len(inner)], strict=True):
            inside, place = inside & (index >= 0) & (index < length), place * length + index
        return inside, place, tuple(inner)

    def one(position: int) -> None:
        def store(indices: Generic) -> None:
            inside, place, inner = in_the_box(indices)
            new[position] = produce_at(source, place, inner)[0] if inside else old[position]

        source.locate(store, position, shape)

    def along(origin: int, row: Generic, first: int, last: int) -> None:
        """Write one row. Its margins go first, in whole vectors that may reach into the box."""
        (inside, place, inner), lanes, width = in_the_box(row), tiling.threads, source.shape[-1]
        low = min(max(starts[-1], first), last) if inside else last
        high = min(max(starts[-1] + width, low), last)

        def copy(column: int) -> None:
            new[origin + column] = old[origin + column]

        def store(column: int) -> None:
            index = column - starts[-1]
            new[origin + column] = produce_at(source, place * width + index, (*inner, index))[0]

        if first < low:
            each_vector(lanes, origin, first, min(max(low, first + lanes), last), copy, True)
        if high < last:
            each_vector(lanes, origin, max(min(high, last - lanes), first), last, copy, True)
        each_vector(lanes, origin, low, high, store, True)

    if source.by_rows:
        each_row(tiling, steps, size, shape, along)
    else:
        each_position(tiling, steps, size, one)


def scatter(tiling: Tiling, steps: int, source: Source, target: Generic) -> None:
    """Store the source's elements at its places. In one block in lockstep, the last one wins."""

    def visit(position: int) -> None:
        place, element = produce(source, position, 1)[0]
        target[place] = element

    each_position(tiling, steps, source.size, visit)


def scatter_in_stages(
    tiling: Tiling, steps: int, source: Source, stage: int, claims: Generic, target: Generic
) -> None:
    """Scatter in any order: clear the places' claims, claim them, and let winners store."""

    def visit(position: int) -> None:
        place, element = produce(source, position, 1)[0]
        if stage == 0:
            claims[place] = -1
        elif stage == 1:
            atomic("max", claims, place, position)
        elif claims[place] == position:
            target[place] = element

    each_position(tiling, steps, source.size, visit)
