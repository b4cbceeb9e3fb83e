"""Running a kernel on buffers."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from abreast.backends.device import Blas, Device
from abreast.backends.matrices import Product
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.nodes import Fault, Kernel
from abreast.runtime import counters, registry, timeline
from abreast.runtime.compiler import program_for
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.memory.residency import pinned
from abreast.runtime.placement import machine

Argument = bool | int | float | Buffer

_used: set[Device] = set()


class Faulted(Exception):
    """A check failed on the device."""

    def __init__(self, fault: Fault, details: Sequence[int]) -> None:
        self.fault, self.details = fault, details


class Launcher:
    def __init__(self, kernel: Kernel, device: Device) -> None:
        self._device, self._faults = device, kernel.faults
        self._program = program_for(kernel, device)
        self._buffers = [i for i, x in enumerate(kernel.function.params) if type(x) is ir.Buffer]

    def launch(self, blocks: int, args: Sequence[Argument]) -> None:
        device, held = self._device, []
        given: list[Any] = [*args]
        if device.memory:
            held = pinned([given[i] for i in self._buffers], device)
            for number, i in enumerate(self._buffers):
                given[i] = held[number].block
        else:
            for i in self._buffers:
                given[i] = given[i].host()
        started = perf_counter()
        try:
            failure = self._program.launch(blocks, given, machine.cores())
        finally:
            held.clear()  # Or a traceback would keep them.
        note_launch(device, started)
        if failure:
            raise Faulted(self._faults[failure.fault], failure.details)


def launch_product(blas: Blas, product: Product, device: Device) -> None:
    held = pinned([stack.data for stack in product.stacks], device)
    left, right, out = (x._replace(data=y.block) for x, y in zip(product.stacks, held, strict=True))
    started = perf_counter()
    blas(product._replace(left=left, right=right, out=out))
    note_launch(device, started)


def note_launch(device: Device, started: float) -> None:
    _used.add(device)
    counters.count_launch(device.name)
    if timeline.profiles:
        device.synchronize()
        timeline.note("kernel", device.name, started)


def has_started(device: Device) -> bool:
    return device in _used


def wait_for_devices() -> None:
    for device in _used - registry.set_aside:
        device.synchronize()
