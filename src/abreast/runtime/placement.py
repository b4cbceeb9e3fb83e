"""Where a job runs when the user has not said.

The rule is coarse: stay with the data, and send data to a GPU only for heavy arithmetic. Light work
on host data belongs on the CPU, whose cores read memory faster than the bus can carry it.
"""

from __future__ import annotations

from collections.abc import Sequence

from abreast import config
from abreast.backends.device import Device
from abreast.runtime import registry
from abreast.runtime.buffers import Buffer

_ADDITIONS_PER_CORE_SECOND = 2e10
_BUS_BYTES_PER_SECOND = 5e9
_GPU_START_SECONDS = 0.5
_PATTERN_THREADS = 256


def repays_a_gpu(additions: int, moved_bytes: int, cores: int) -> bool:
    on_cpu = additions / (_ADDITIONS_PER_CORE_SECOND * cores)
    return on_cpu > _GPU_START_SECONDS + moved_bytes / _BUS_BYTES_PER_SECOND


def place(inputs: Sequence[Buffer], additions: int, output_bytes: int) -> Device:
    largest = max(inputs, key=lambda buffer: buffer.nbytes, default=None)
    for device in largest.homes if largest else ():
        if registry.is_usable_accelerator(device) and _runs_anything(device):
            return device
    sizes = [output_bytes, *(buffer.nbytes for buffer in inputs)]
    if repays_a_gpu(additions, sum(sizes), config.THREADS.get()):
        for kind in filter(registry.may_have_gpu, registry.ACCELERATORS):  # Each loads a driver.
            for device in registry.present((kind,)):
                if not device.uses_host_cores and _runs_anything(device) and _holds(device, sizes):
                    return device
    return registry.find("cpu")


def place_among(kinds: Sequence[str], inputs: Sequence[Buffer]) -> Device | None:
    """For a job that only some kinds of device can run, however light it is."""
    for buffer in sorted(inputs, key=lambda buffer: -buffer.nbytes):
        for device in buffer.homes:
            if registry.kind_of(device) in kinds and registry.is_usable_accelerator(device):
                return device
    found = (registry.present((kind,)) for kind in registry.ACCELERATORS if kind in kinds)
    return next((devices[0] for devices in found if devices), None)


def _runs_anything(device: Device) -> bool:
    """What a job needs is known only once it is compiled, and by then it is too late to move."""
    return (
        not device.lacks
        and device.max_threads >= _PATTERN_THREADS
        and device.max_shared_bytes >= Device.max_shared_bytes
    )


def _holds(device: Device, sizes: Sequence[int]) -> bool:
    """With as much again to spare."""
    memory = device.memory
    return (
        memory is not None
        and sum(sizes) < (config.MEMORY_LIMIT.get() or memory.capacity) // 2
        and max(sizes) < memory.max_allocation // 2
    )
