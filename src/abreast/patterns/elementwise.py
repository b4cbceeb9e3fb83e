"""The map pattern: compute every element, and store it."""

from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import block_index, thread_index
from abreast.patterns.blocks import put
from abreast.patterns.elements import Source, produce, produce_at
from abreast.patterns.rows import each_element
from abreast.patterns.tiling import Tiling


def store_elements(tiling: Tiling, steps: int, source: Source, outputs: Generic) -> None:
    count = source.size

    def store(first: int, run: int) -> None:
        results = produce(source, first, run)
        for part, output in enumerate(outputs):
            for k, result in enumerate(results):
                output[first + k] = result[part]

    def take(first: int) -> None:
        if first + tiling.run <= count:
            store(first, tiling.run)
        elif tiling.run > 1:
            for position in range(first, count):
                store(position, 1)

    def store_at(position: int, indices: Generic) -> None:
        put(outputs, position, produce_at(source, position, indices))

    if source.by_rows and len(source.shape) > 1:
        each_element(tiling, steps, source, store_at, again=True)
        return
    if tiling.levels == 0:
        take(block_index() * tiling.step + thread_index() * tiling.run)
        return
    start = block_index() * steps * tiling.step
    for base in range(start, min(start + steps * tiling.step, count), tiling.step):
        take(base + thread_index() * tiling.run)
