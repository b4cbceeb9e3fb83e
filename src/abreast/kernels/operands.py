"""The arrays of one launch: getting each to the device, and what is written back to its owner."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays import execution, intake, jobs
from abreast.arrays.array import Array
from abreast.arrays.fusion import Plan, Read
from abreast.arrays.graph import Node, Output, Ready
from abreast.backends.device import Device, HostArray
from abreast.errors import ConfigError
from abreast.runtime import placement, registry
from abreast.runtime.buffers import Buffer

_OVERLAP_EFFORT: Any = 100_000


class Use(NamedTuple):
    """What a launch does with an array. One that it writes only in part, it needs as well."""

    array: Array | HostArray
    name: str
    needed: bool
    written: bool
    at_risk: bool = False
    """Whether the kernel could write to it without saying so. Such a write is thrown away."""


def host_memory(array: Array | HostArray) -> HostArray | None:
    """The user's own memory behind an array, if any."""
    if isinstance(array, np.ndarray):
        return array
    buffer = execution.read(array._output)
    return buffer.host().reshape(array.shape) if buffer.volatile else None


def same_as(arrays: Sequence[Array | HostArray]) -> tuple[int, ...]:
    """For each array, the position of the first that is the very same elements."""

    def identity(array: Array | HostArray) -> object:
        if (memory := host_memory(array)) is None:
            return id(array)
        return memory.ctypes.data, memory.shape, memory.strides, memory.dtype

    firsts: dict[object, int] = {}
    return tuple([firsts.setdefault(identity(array), i) for i, array in enumerate(arrays)])


def choose_device(arrays: Sequence[Array | HostArray], additions: int) -> Device:
    return registry.chosen() or placement.place(
        [
            execution.read(x._output) if isinstance(x, Array) else Buffer(x.size, x.dtype)
            for x in arrays
        ],
        additions,
        output_bytes=0,
    )


@contextlib.contextmanager
def bound(uses: Sequence[Use], device: Device) -> Iterator[list[Buffer]]:
    """Give a buffer for each use, to launch with. Then written arrays hold the new values."""
    firsts, merged = same_as([use.array for use in uses]), dict[int, Use]()
    for first, use in zip(firsts, uses, strict=True):
        known = merged.get(first, use)
        merged[first] = known._replace(
            needed=known.needed or use.needed,
            written=known.written or use.written,
            at_risk=known.at_risk or use.at_risk,
        )
    _check_writes([use for use in merged.values() if use.needed or use.written])
    buffers = {first: _buffer(use, device) for first, use in merged.items()}
    written = [(use.array, buffers[first]) for first, use in merged.items() if use.written]
    # Until its other copies are dropped, a drain would take what was written for one of them.
    pins = [buffer.lease(device) for _, buffer in written if device.memory]
    try:
        yield [buffers[first] for first in firsts]
    finally:
        for _, buffer in written:
            buffer.keep_only(device)
        del pins
    for array, buffer in written:
        if (memory := host_memory(array)) is not None:
            buffer.write_back(memory)
        elif isinstance(array, Array) and buffer is not execution.read(array._output):
            array._output = Output(Node(array.shape, (array.dtype,), Ready((buffer,))))


def _check_writes(uses: Sequence[Use]) -> None:
    memories = [(use, host_memory(use.array)) for use in uses]
    for use, memory in memories:
        if not use.written:
            continue
        if isinstance(use.array, Array) and use.array.read_only:
            cause = f"the kernel writes to `{use.name}`, a read-only copy of part of an ab.Array"
            raise ConfigError(cause, remedy="Pass the whole array, and slice it in the kernel.")
        if memory is not None and not memory.flags.writeable:
            cause = f"the kernel writes to `{use.name}`, which is read-only"
            raise ConfigError(cause, remedy="Pass a copy, or an array that can be written.")
        for other, theirs in memories:
            if (
                other is not use
                and memory is not None
                and theirs is not None
                and _overlap(memory, theirs)
            ):
                cause = f"the kernel writes to `{use.name}`, which overlaps `{other.name}` in part"
                raise ConfigError(
                    cause, remedy="Pass a copy of one, or pass one array and an offset."
                )


def _overlap(a: HostArray, b: HostArray) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_EFFORT))
    except np.exceptions.TooHardError:
        return True


def _buffer(use: Use, device: Device) -> Buffer:
    array = use.array
    if not (use.needed or use.written):
        return Buffer.empty(0, np.dtype(np.uint8), device)
    if (memory := host_memory(array)) is not None:
        dtype = intake.in_native_order(memory.dtype)
        if device.memory and not use.needed:
            return Buffer.empty(memory.size, dtype, device)
        usable = intake.is_usable_in_place(memory, dtype)
        return Buffer.holding(np.asarray(memory) if usable else intake.copied(memory, dtype))
    assert isinstance(array, Array)
    buffer = execution.read(array._output)
    if not use.needed:
        return Buffer.empty(buffer.size, buffer.dtype, device)
    # Lazy results and NumPy views keep the old elements, and the array gets new ones.
    must_stay = array._output.node.shared if use.written else use.at_risk
    return _copy(buffer, device) if must_stay else buffer


def _copy(buffer: Buffer, device: Device) -> Buffer:
    plan = Plan(0, (Read(buffer.dtype),), ((0, 0),))
    (copy,) = jobs.store(jobs.Job(device, buffer.size, plan, [buffer], [], (buffer.dtype,)))
    return copy
