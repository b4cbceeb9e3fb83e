"""The arrays of one launch: getting each to the device, and what is written back to its owner."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.graph import Node, Output, Ready
from abreast.arrays.memory import intake, layouts
from abreast.arrays.recording import Recording
from abreast.arrays.running import execution
from abreast.arrays.sites import calling_site
from abreast.arrays.views import writing
from abreast.backends.device import Device, HostArray
from abreast.errors import ConfigError
from abreast.ir.kernel.analyses.work import Work
from abreast.patterns import jobs
from abreast.patterns.plans import Plan, Read
from abreast.runtime import registry
from abreast.runtime.memory import residency
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement import placing
from abreast.runtime.placement.placing import Request

T = TypeVar("T")
Results = list[tuple[Array | HostArray, Buffer]]
"""The new elements of arrays that a kernel could not write to where they are."""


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
    is_outside = array._is_volatile and not stored(array).anchor
    return array._among(stored(array).host()) if is_outside else None


def stored(array: Array) -> Buffer:
    """The buffer that an array is all of, or a view of."""
    return execution.read(array._root._output)


def same_as(arrays: Sequence[Array | HostArray]) -> tuple[int, ...]:
    """The position, for each array, of the first that is the very same elements."""

    def identity(array: Array | HostArray) -> object:
        if (memory := host_memory(array)) is None:
            assert isinstance(array, Array)
            return id(array._root), array._lens, array._extent
        return memory.ctypes.data, memory.shape, memory.strides, memory.dtype

    firsts: dict[object, int] = {}
    return tuple([firsts.setdefault(identity(array), i) for i, array in enumerate(arrays)])


def placed(
    key: Hashable,
    arrays: Sequence[Array | HostArray],
    work: Work,
    threads: int,
    job: Callable[[Device], T],
) -> T:
    """Do a job on the device that a kernel with these arguments should run on."""
    inputs = [stored(x) if isinstance(x, Array) else _passing(x) for x in arrays]
    if device := registry.chosen():
        return job(placing.one_of(device, inputs))
    back = sum([x.nbytes for x in arrays if not isinstance(x, Array)]) // 2
    traffic = sum([x.nbytes for x in arrays])
    request = Request(
        key,
        threads * work.cost,
        traffic,
        inputs,
        back,
        bool(back),
        is_guess=work.loops,
        likeness=threads,
    )
    return placing.run(request, lambda decision: job(decision.device or registry.find("cpu")))


def _passing(array: HostArray) -> Buffer:
    """A buffer that tells placement an array's size, and has no elements."""
    buffer = Buffer.holding(np.empty(0, array.dtype), volatile=True)
    buffer.size = array.size
    return buffer


def launch(uses: Sequence[Use], device: Device, start: Callable[[list[Buffer]], None]) -> Results:
    """Call `start` with a buffer for each use. If the device fails, it can be done on another."""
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
    with residency.writing([buffer for _, buffer in written], device):
        start([buffers[first] for first in firsts])
        results = [(x, buffer) for x, buffer in written if not _is_in_place(x, buffer)]
        if results and len(results) == len(written):
            device.synchronize()  # Nothing has changed yet, so this is the time to find a failure.
    return results


def deliver(results: Results) -> None:
    for array, buffer in results:
        if (memory := host_memory(array)) is not None:
            buffer.write_back(memory)
        else:
            assert isinstance(array, Array)
            result = Node(array.shape, (array.dtype,), Ready((buffer,)))
            with writing.begin(array):
                writing.write(array, Output(result), calling_site(1))


def _is_in_place(array: Array | HostArray, buffer: Buffer) -> bool:
    return isinstance(array, Array) and buffer is stored(array)


def _check_writes(uses: Sequence[Use]) -> None:
    for use in uses:
        if not use.written:
            continue
        array = use.array
        if array._read_only if isinstance(array, Array) else not array.flags.writeable:
            cause = f"the kernel writes to `{use.name}`, which is read-only"
            raise ConfigError(cause, remedy="Pass a copy, or an array that can be written.")
        if isinstance(array, Array):
            with writing.begin(array):
                writing.detach(array._root)
        for other in uses:
            if other is not use and _overlap(array, other.array):
                cause = f"the kernel writes to `{use.name}`, which overlaps `{other.name}` in part"
                remedy = "Pass a copy of one, or pass one array and an offset."
                raise ConfigError(cause, remedy=remedy)


def _overlap(a: Array | HostArray, b: Array | HostArray) -> bool:
    if isinstance(a, Array) and isinstance(b, Array) and a._root is b._root:
        return layouts.overlap(a._byte_layout, b._byte_layout, (a.itemsize, b.itemsize))
    ours, theirs = host_memory(a), host_memory(b)
    return ours is not None and theirs is not None and layouts.share_memory(ours, theirs)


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
    if not use.needed:
        return Buffer.empty(array.size, array.dtype, device)
    output = Recording().whole(array).output
    buffer, node = execution.read(output), output.node
    # Lazy results and NumPy views keep the old elements, and the array gets new ones.
    is_elsewhere = buffer.anchor not in (None, device)
    must_stay = (node.is_needed or is_elsewhere) if use.written else use.at_risk
    return _copy(buffer, device) if must_stay else buffer


def _copy(buffer: Buffer, device: Device) -> Buffer:
    plan = Plan(0, (Read(buffer.dtype),), ((0, 0),))
    (copy,) = jobs.store(jobs.Job(device, buffer.size, plan, [buffer], [], (buffer.dtype,)))
    return copy
