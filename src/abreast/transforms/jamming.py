"""Unroll and jam: a few neighbouring elements take all of a loop's steps together, in scalar code.

Where a step goes across memory, vectors gain nothing. So each element goes along its own row
instead, and its neighbours fill the time that it waits for its last result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from abreast.ir.kernel.nodes import TRUE, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier
from abreast.transforms.dead_code import pruned
from abreast.transforms.formulas import Accesses, Store, mask_of, subscripts_of, writes_of

_JAMMED = 4
"""The elements in a group. More would evict each other from rows whose length is a power of two."""

Ranges = list[tuple[Value, Value]]
"""For each axis, the first of some indices and their number."""
Steps = Callable[[Callable[[Copier], object]], None]
"""Emits a loop's steps, each by a function that is given a copier with that step's scalars."""


def jam(
    out: Builder,
    nests: Sequence[Store],
    order: Sequence[int],
    ranges: Ranges,
    steps: Steps,
) -> None:
    """Emit a loop of elementwise statements. The axes are in `order`, from the outermost."""
    *outer, inner = order

    def loops(axes: Sequence[int], at: dict[int, Value]) -> None:
        if axes:
            start, count = ranges[axes[0]]
            out.for_each(count, lambda i: loops(axes[1:], at | {axes[0]: out.add(start, i)}))
        else:
            out.for_each(out.divide_up(ranges[inner][1], _JAMMED), lambda number: group(at, number))

    def group(at: dict[int, Value], number: Value) -> None:
        (start, count), done = ranges[inner], out.multiply(number, _JAMMED)
        size = out.minimum(out.subtract(count, done), _JAMMED)

        def place(offset: Value, ahead: int = 0) -> list[Value]:
            index = out.add(start, done, offset, ahead)
            return [at.get(axis, index) for axis in range(len(order))]

        def element(scalars: Copier, offset: Value) -> None:
            _prefetch(scalars, nests, place(offset, ahead=_JAMMED))
            for nest in nests:
                _write(scalars, nest, place(offset))

        steps(lambda scalars: out.for_each(size, lambda offset: element(scalars, offset)))

    loops(outer, {})


def _prefetch(scalars: Copier, nests: Sequence[Store], at: Sequence[Value]) -> None:
    """Prefetch for the next group, since rows may be too short for the processor to see them."""
    seen = {array for nest in nests if isinstance(nest, ir.Map) for array in nest.results}
    for nest in nests:
        for array, indices in subscripts_of(nest):
            is_affine = all(map(Accesses(nest.formula, scalars.out.forms).affine, indices))
            if is_affine and array not in seen and len(array.shape) > len(at):
                seen.add(array)
                where = pruned(replace(nest.formula, values=tuple(indices)))
                scalars.out.emit(ir.Prefetch(array, scalars.nested().values(where, at)))


def _write(scalars: Copier, nest: Store, at: Sequence[Value]) -> None:
    out, copier = scalars.out, scalars.nested()
    values, writes = copier.values(nest.formula, at), writes_of(nest)
    arrays, place = [array for array, _ in writes], copier.renamed(tuple(writes[0][1]))
    is_new = isinstance(nest, ir.Map)

    def write() -> Sequence[Value]:
        elements = ir.grouped(arrays, values if is_new else values[len(place) :])
        for array, parts in zip(arrays, elements, strict=True):
            out.emit(ir.Write(array, place, parts))
        return ()

    mask = mask_of(nest) if isinstance(nest, ir.Assign) else None
    out.choose(copier.renamed(mask or TRUE), write, tuple)
