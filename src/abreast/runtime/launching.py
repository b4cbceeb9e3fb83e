"""Running a kernel on buffers."""

from __future__ import annotations

from collections.abc import Sequence

from abreast import config
from abreast.backends.device import Blas, Device
from abreast.backends.matrices import Product
from abreast.ir.nodes import Fault, Kernel
from abreast.runtime import counters
from abreast.runtime.buffers import Buffer
from abreast.runtime.compiler import program_for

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
        _used.add(device)

    def launch(self, blocks: int, args: Sequence[Argument]) -> None:
        device, held = self._device, []
        given: list[object] = [*args]
        for position, arg in enumerate(args):
            if type(arg) is Buffer and device.memory:
                held.append(lease := arg.lease(device))
                given[position] = lease.block
            elif type(arg) is Buffer:
                given[position] = arg.host()
        counters.count_launch(device.name)
        if failure := self._program.launch(blocks, given, config.THREADS.get()):
            raise Faulted(self._faults[failure.fault], failure.details)


def launch_product(blas: Blas, product: Product, device: Device) -> None:
    held = [stack.data.lease(device) for stack in product.stacks]
    left, right, out = (x._replace(data=y.block) for x, y in zip(product.stacks, held, strict=True))
    _used.add(device)
    counters.count_launch(device.name)
    blas(product._replace(left=left, right=right, out=out))


def wait_for_devices() -> None:
    for device in list(_used):
        device.synchronize()
