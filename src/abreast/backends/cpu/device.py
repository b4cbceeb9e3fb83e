"""The `cpu` device."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from abreast.backends.cpu import host_math, pool, toolchain
from abreast.backends.cpu.codegen import generate
from abreast.backends.device import Device, Failure, HostArray, Program, slots
from abreast.ir.kernel.nodes import Buffer, Kernel, Var, written_buffers
from abreast.ir.types import BOOL

_USUAL_CACHE_BYTES = 2**25
_CACHE_SIZE_FILE = Path("/sys/devices/system/cpu/cpu0/cache/index3/size")


@functools.cache
def least_streamed() -> int:
    """The least size in bytes of a result that is stored past the cache.

    That saves reading each line first: a quarter of a sum's time. But what fits in the cache beside
    its input is likely to be read from there next.
    """
    with contextlib.suppress(OSError, ValueError):
        size = 1024 * int(_CACHE_SIZE_FILE.read_text().strip().removesuffix("K"))
        return max(size // 2, _USUAL_CACHE_BYTES)
    return _USUAL_CACHE_BYTES


def _address_of(array: HostArray) -> int | None:
    """An array's data pointer, read from the C object. `array.ctypes` takes ten times as long."""
    return ctypes.c_void_p.from_address(id(array) + object.__basicsize__).value


class CpuProgram(Program):
    def __init__(self, binary: bytes, kernel: Kernel) -> None:
        params = kernel.function.params
        self.binary = binary
        self._code = toolchain.Loaded(binary)
        self.entry = self._code.address("kernel")
        self._slots = slots([*params, Var(BOOL)])
        self._buffers = [i for i, param in enumerate(params) if isinstance(param, Buffer)]
        written = written_buffers(kernel.function)
        self.written = [position for position, param in enumerate(params) if param in written]

    def launch(self, blocks: int, args: Sequence[Any], cores: int) -> Failure | None:
        given = [*args]
        for position in self._buffers:
            given[position] = _address_of(args[position])
        streams = sum([args[position].nbytes for position in self.written]) >= least_streamed()
        packed = self._slots.pack(*given, streams)
        return pool.workers.run(self.entry, packed, blocks, cores)


class CpuDevice(Device):
    name = "cpu"

    def __init__(self, processor: toolchain.Processor) -> None:
        self._processor = processor
        self.host_ops = host_math.exported()
        self.vector_bytes = processor.vector_bytes
        self.toolchain = f"{toolchain.VERSION} {processor}"
        self.description = (
            f"{platform.machine()} {processor.name}, {8 * self.vector_bytes}-bit vectors"
        )

    def build(self, kernel: Kernel) -> Program:
        source = generate(kernel, self._processor)
        return CpuProgram(toolchain.compile_object(source, self._processor), kernel)

    def listing(self, kernel: Kernel) -> str:
        return toolchain.assembly(generate(kernel, self._processor), self._processor)

    def restore(self, binary: bytes, kernel: Kernel) -> Program:
        return CpuProgram(binary, kernel)


def discover() -> list[Device]:
    return [CpuDevice(toolchain.host())]
