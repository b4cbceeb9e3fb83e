"""Running a kernel on buffers, and the limits on what one of its blocks may have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from abreast.backends.device import Blas, Device
from abreast.backends.matrices import Product
from abreast.errors import ConfigError, UnsupportedError
from abreast.frontend.tracing.limits import MAX_LOCAL_BYTES
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.nodes import Fault, Kernel, Space, bytes_in, touched_buffers
from abreast.ir.kernel.passes.emulate_warps import scratch_bytes
from abreast.runtime import counters, registry, timeline
from abreast.runtime.compiler import program_for
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.memory.pools import Lease
from abreast.runtime.memory.residency import pinned, writing
from abreast.runtime.placement import machine

Argument = bool | int | float | Buffer

_used: set[Device] = set()
_MAX_STACK_BYTES = 2**20
"""The size of the one stack on which OpenCL on a CPU keeps a block's local arrays, or crashes."""


class Faulted(Exception):
    """Raised when a check has failed on the device."""

    def __init__(self, fault: Fault, details: Sequence[int]) -> None:
        self.fault, self.details = fault, details


class Launcher:
    """A kernel that has been compiled for a device."""

    def __init__(self, kernel: Kernel, device: Device) -> None:
        self._device, self.faults = device, kernel.faults
        self.program = program_for(kernel, device)
        self.params = kernel.function.params
        self._buffers = [i for i, x in enumerate(kernel.function.params) if type(x) is ir.Buffer]

    def launch(self, blocks: int, args: Sequence[Argument]) -> None:
        device, held, cores = self._device, [], 1
        given: list[Any] = [*args]
        if device.memory:
            held = pinned([*map(given.__getitem__, self._buffers)], device)
            for number, i in enumerate(self._buffers):
                given[i] = held[number].block
        else:
            cores = machine.cores()
            for i in self._buffers:
                given[i] = given[i].host()
        started = perf_counter()
        try:
            failure = self.program.launch(blocks, given, cores)
        finally:
            held.clear()  # Or a traceback would keep them.
        note_launch(device, started)
        if failure:
            raise Faulted(self.faults[failure.fault], failure.details)


class Queue:
    """What a pattern's driver works through. This one does everything at once."""

    def empty(self, size: int, dtype: np.dtype[Any], device: Device) -> Buffer:
        return Buffer.empty(size, dtype, device)

    def launch(self, launcher: Launcher, blocks: int, args: Sequence[Argument]) -> None:
        launcher.launch(blocks, args)

    def read(self, buffer: Buffer, position: int, size: int = 8) -> int:
        """One of a buffer's words of 4 or 8 bytes, as a signed integer."""
        return int(buffer.host().view(f"i{size}")[position])


def launch_product(blas: Blas, product: Product, device: Device) -> None:
    held = pinned([stack.data for stack in product.stacks], device)
    left, right, out = (x._replace(data=y.block) for x, y in zip(product.stacks, held, strict=True))
    started = perf_counter()
    blas(product._replace(left=left, right=right, out=out))
    note_launch(device, started)


def launch_routine(
    routine: Callable[..., None], read: Sequence[Buffer], written: Sequence[Buffer], device: Device
) -> None:
    """Call a library's routine with a `Scratch`, and then the allocations of some buffers."""
    held: list[Lease] = []
    workspaces: list[Buffer] = []

    def scratch(size: int) -> Any:
        workspaces.append(Buffer.empty(max(size, 1), np.dtype(np.uint8), device))
        held[:] = pinned([*read, *written, *workspaces], device)
        return held[-1].block

    with writing(written, device):
        try:
            held += pinned([*read, *written], device)
            started = perf_counter()
            routine(scratch, *[pin.block for pin in held])
        finally:
            held.clear()  # Or a traceback would keep them.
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


def check_threads(threads: int, device: Device | None = None) -> None:
    """Check a block's threads against a device's limit, or against the most that any has."""
    limit, where = (device or Device).max_threads, f" on {device.name}" if device else ""
    if threads > limit:
        cause = f"{threads:,} threads are too many for a block{where}, which has at most {limit:,}"
        raise ConfigError(cause, remedy="Launch more blocks, of fewer threads.")


def check_block(kernel: Kernel, device: Device) -> None:
    check_threads(kernel.threads, device)
    local = MAX_LOCAL_BYTES
    if device.uses_host_cores:
        local = min(local, _MAX_STACK_BYTES // kernel.threads)
    shared = device.max_shared_bytes
    if not (device.has_warps or device.vector_bytes):
        shared -= scratch_bytes(kernel.function, kernel.threads)
    limits: dict[Space, int] = {"shared": shared, "local": local}
    for space, limit in limits.items():
        if (size := bytes_in(kernel.function, space)) > limit:
            arrays = touched_buffers(kernel.function, space)
            raise UnsupportedError(
                f"{size:,} bytes of {space} arrays are over the {limit:,} that {device.name}"
                f" allows, with blocks of {kernel.threads:,} threads",
                max(arrays, key=lambda array: array.length * array.element.size).span,
                "Use smaller arrays or smaller blocks, and work in more steps.",
            )
