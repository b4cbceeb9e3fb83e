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


def repays_a_gpu(additions: int, moved_bytes: int, cores: int) -> bool:
    on_cpu = additions / (_ADDITIONS_PER_CORE_SECOND * cores)
    return on_cpu > _GPU_START_SECONDS + moved_bytes / _BUS_BYTES_PER_SECOND


def place(inputs: Sequence[Buffer], additions: int, output_bytes: int) -> Device:
    largest = max(inputs, key=lambda buffer: buffer.nbytes, default=None)
    for device in largest.homes if largest else ():
        if registry.is_usable_accelerator(device):
            return device
    moved = output_bytes + sum(buffer.nbytes for buffer in inputs)
    if repays_a_gpu(additions, moved, config.THREADS.get()):
        for device in registry.present(registry.ACCELERATORS):
            if device.memory and moved < (config.MEMORY_LIMIT.get() or device.memory.capacity) // 2:
                return device
    return registry.find("cpu")
