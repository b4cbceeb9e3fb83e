"""A write to an array that is divided among devices. Each writes the rows that are in its shard."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from abreast.arrays.memory.layouts import Layout
from abreast.arrays.running.slicing import reach
from abreast.arrays.views.stores import store_at_strides
from abreast.patterns.jobs import Job
from abreast.patterns.plans import Plan, Read
from abreast.runtime.launching import Argument
from abreast.runtime.memory import pools, shards
from abreast.runtime.memory.buffers import Buffer

_COPIES = 3
"""The room that a device needs: for its shard, for the value's, and for that with its halo."""


class _Rows(NamedTuple):
    """A layout, as rows along its first axis that is longer than 1."""

    first: Layout
    length: int
    stride: int

    @staticmethod
    def of(layout: Layout) -> _Rows:
        axes = [axis for axis in zip(layout.shape, layout.strides, strict=True) if axis[0] > 1]
        (length, *shape), (stride, *strides) = zip(*axes or [(1, 1)], strict=True)
        return _Rows(Layout(layout.offset, (*shape,), (*strides,)), length, stride)

    def reach(self, row: int) -> tuple[int, int]:
        low, high = reach([self.first], 0, self.first.size)
        return low + row * self.stride, high + row * self.stride

    def before(self, element: int) -> int:
        """How many rows end before an element."""
        return min(max((element - self.reach(0)[1]) // self.stride + 1, 0), self.length)

    def part(self, first: int, stop: int, base: int) -> Layout:
        offset, shape, strides = self.first
        offset += first * self.stride - base
        return Layout(offset, (stop - first, *shape), (self.stride, *strides))


def write(layout: Layout, value: Buffer, target: Buffer) -> bool:
    """Write to a buffer's shards, and return whether that could be done.

    A buffer that has none is divided as the value is. The rows must lie one after another.
    """
    rows, model = _Rows.of(layout), target.shards or value.shards
    width, devices = rows.first.size, [shard.device for shard in model]
    if not model or rows.reach(1)[0] < rows.reach(0)[1]:
        return False
    starts = [x.start if target.shards else rows.reach(x.start // width)[0] for x in model[1:]]
    firsts = [*map(rows.before, starts)]
    # A shard that begins within a row takes all of that row.
    pairs = zip(starts, firsts, strict=True)
    bounds = [min(x, rows.reach(row)[0]) if row < rows.length else x for x, row in pairs]
    sizes = [b - a for a, b in itertools.pairwise([0, *bounds, target.size])]
    for device, size in zip(devices, sizes, strict=True):
        if not pools.fit(device, [size * target.dtype.itemsize], spare=_COPIES):
            return False
    if not target.shards or bounds != starts:
        shards.distribute(target, devices, [0, *bounds, target.size])
    spans = dict(zip(devices, itertools.pairwise([0, *firsts, rows.length]), strict=True))
    writes = []
    for device, base, shard in target.shards:
        first, stop = spans[device]
        if first < stop:
            own = rows.part(first, stop, base)
            arguments: list[Argument] = [
                *own.shape,
                shards.part(value, first * width, stop * width, device),
            ]
            plan = Plan(len(own.shape), (Read(value.dtype),), ((0, 0),))
            writes.append((own, Job(device, own.size, plan, arguments, [shard], (value.dtype,))))
    target.keep_only_shards()
    for own, job in writes:
        store_at_strides(own, None, job)
    return True
