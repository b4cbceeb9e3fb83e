"""Reading and writing the elements of a buffer that lie at strides, or at given positions."""

import numpy as np

from abreast.capture.intrinsics import atomic, block_index, thread_index
from abreast.capture.prelude.generic import Generic
from abreast.library.elements import Source, at_indices, produce, produce_at
from abreast.library.tiling import Tiling


def itself(element: Generic) -> Generic:
    return element


def position_of(offset: int, strides: Generic, *indices: int) -> Generic:
    for stride, index in zip(strides, indices, strict=True):
        offset = offset + stride * index
    return offset


def element_of(elements: Generic, offset: int, strides: Generic, *indices: int) -> Generic:
    return elements[position_of(offset, strides, *indices)]


def element_of_parts(kind: Generic, axis: int, parts: Generic, *indices: int) -> Generic:
    """Of arrays laid end to end along an axis. A part is its end, then what `element_of` takes."""
    for end, *part in parts[:-1]:
        if indices[axis] < end:
            return kind(element_of(*part, *indices))
    return kind(element_of(*parts[-1][1:], *indices))


def listed(elements: Generic, start: int, turn: Generic) -> Generic:
    return elements[start + np.int64(turn)]


def store_at_strides(
    tiling: Tiling, steps: int, source: Source, offset: int, strides: Generic, target: Generic
) -> None:
    def visit(position: int) -> None:
        def store(indices: Generic) -> None:
            (element,) = produce_at(source, position, indices)
            target[position_of(offset, strides, *indices)] = element

        at_indices(store, position, source.shape, tiling.lockstep)

    _each_position(tiling, steps, source.size, visit)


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

    def visit(position: int) -> None:
        def store(indices: Generic) -> None:
            inner = [index - start for index, start in zip(indices, starts, strict=True)]
            inside, within = True, 0
            for index, length in zip(inner, source.shape, strict=True):
                inside, within = inside & (index >= 0) & (index < length), within * length + index
            if inside:
                new[position] = produce_at(source, within, tuple(inner))[0]
            else:
                new[position] = old[position]

        at_indices(store, position, shape, tiling.lockstep)

    _each_position(tiling, steps, size, visit)


def scatter(tiling: Tiling, steps: int, source: Source, target: Generic) -> None:
    """The source gives places and elements. In one block in lockstep, the last for a place wins."""

    def visit(position: int) -> None:
        place, element = produce(source, position, 1)[0]
        target[place] = element

    _each_position(tiling, steps, source.size, visit)


def scatter_in_stages(
    tiling: Tiling, steps: int, source: Source, stage: int, claims: Generic, target: Generic
) -> None:
    """As `scatter`, in any order: clear the places' claims, claim them, and let winners store."""

    def visit(position: int) -> None:
        place, element = produce(source, position, 1)[0]
        if stage == 0:
            claims[place] = -1
        elif stage == 1:
            atomic("max", claims, place, position)
        elif claims[place] == position:
            target[place] = element

    _each_position(tiling, steps, source.size, visit)


def _each_position(tiling: Tiling, steps: int, count: int, visit: Generic) -> None:
    start = block_index() * steps * tiling.threads
    for base in range(start, min(start + steps * tiling.threads, count), tiling.threads):
        if base + thread_index() < count:
            visit(base + thread_index())
