"""The `cuda:N` devices."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from abreast.backends import faults
from abreast.backends.c_printer import ENTRY
from abreast.backends.cuda import compiler, cublas, cufft, cusolver
from abreast.backends.cuda.driver import Context, checked
from abreast.backends.cuda.external import CudaExternal
from abreast.backends.cuda.memory import CudaMemory, CudaReport
from abreast.backends.device import (
    SLOT,
    Blas,
    Device,
    ExternalProgram,
    ExternalSource,
    Failure,
    NativeDriver,
    Program,
    slots,
)
from abreast.backends.libraries import Fourier, Lapack
from abreast.ir.kernel.nodes import Buffer, Kernel
from abreast.ir.types import I64


class _Program(Program):
    def __init__(self, binary: bytes, kernel: Kernel, context: Context, memory: CudaMemory) -> None:
        self.binary, self._threads = binary, kernel.threads
        self._context = context
        module = context.call(cu.cuModuleLoadData, binary[1:])
        self._function = context.call(cu.cuModuleGetFunction, module, ENTRY.encode())
        is_watched = faults.is_watched(binary)
        self._report = CudaReport(context, memory, kernel.may_stop) if is_watched else None
        self.native = 0 if is_watched else int(self._function)
        self._is_cooperative = kernel.is_cooperative
        self._report_address = self._report.buffer if self._report else 0
        weakref.finalize(self, context.unload, module, self._report_address).atexit = False
        self._slots = slots([*kernel.function.params, Buffer(I64)])
        self._values = ctypes.create_string_buffer(self._slots.size)
        start = ctypes.addressof(self._values)
        self._pointers = np.arange(start, start + self._slots.size, SLOT, dtype=np.uint64)
        self._pointers_address = self._pointers.ctypes.data
        self._launching = threading.RLock()

    def launch(self, blocks: int, args: Sequence[Any], cores: int) -> Failure | None:
        with self._launching:
            if self._report:
                return self._report.watch(functools.partial(self._start, blocks, args))
            self._start(blocks, args)
            return None

    def _start(self, blocks: int, args: Sequence[Any]) -> None:
        self._slots.pack_into(self._values, 0, *args, self._report_address)
        grid, call = (blocks, 1, 1, self._threads, 1, 1), self._context.call
        if self._is_cooperative and blocks > 1:
            call(
                cu.cuLaunchCooperativeKernel,
                self._function,
                *grid,
                0,
                self._context.stream,
                self._pointers_address,
            )
        else:
            call(
                cu.cuLaunchKernel,
                self._function,
                *grid,
                0,
                self._context.stream,
                self._pointers_address,
                0,
            )


class CudaDevice(Device):
    memory: CudaMemory
    has_warps = can_look_back = True

    def __init__(self, ordinal: int) -> None:
        handle, attribute = checked(*cu.cuDeviceGet(ordinal)), cu.CUdevice_attribute
        model = checked(*cu.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode()
        major = checked(
            *cu.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
        )
        minor = checked(
            *cu.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)
        )
        self._architecture = f"sm_{major}{minor}"
        self.forward_progress = major >= 7
        wanted = (
            attribute.CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH,
            attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
        )
        cooperates, processors = (checked(*cu.cuDeviceGetAttribute(x, handle)) for x in wanted)
        self.resident_blocks = processors if cooperates else 1
        self._context = Context(handle)
        self.memory = CudaMemory(self._context, checked(*cu.cuDeviceTotalMem(handle)), ordinal)
        self.name = f"cuda:{ordinal}"
        self.description = f"{model}, {self.memory.capacity / 2**30:.0f} GiB, {self._architecture}"
        self.toolchain = f"NVRTC {compiler.version()} {compiler.FLAGS} {self._architecture}"

    def build(self, kernel: Kernel) -> Program:
        cubin = compiler.compile_kernel(kernel, self._architecture)
        return self.restore(faults.mark(faults.needs_report(kernel)) + cubin, kernel)

    def listing(self, kernel: Kernel) -> str:
        return compiler.source_of(kernel)

    def restore(self, binary: bytes, kernel: Kernel) -> Program:
        return _Program(binary, kernel, self._context, self.memory)

    def build_external(
        self, source: ExternalSource, binary: bytes | None = None
    ) -> ExternalProgram:
        return CudaExternal(source, binary, self._context, self._architecture)

    def blas(self, dtype: np.dtype[Any]) -> Blas | None:
        if dtype in cublas.LETTERS and self._cublas:
            return functools.partial(self._cublas.multiply, dtype)
        return None

    def fourier(self) -> Fourier | None:
        return self._cufft

    def lapack(self) -> Lapack | None:
        return self._cusolver

    @functools.cached_property
    def _cufft(self) -> Fourier | None:
        functions = cufft.library()
        return cufft.Cufft(functions, self._context) if functions else None

    @functools.cached_property
    def _cusolver(self) -> Lapack | None:
        if self._cublas and (functions := cusolver.library()):
            return cusolver.Cusolver(functions, self._context, self._cublas)
        return None

    @functools.cached_property
    def _cublas(self) -> cublas.Cublas | None:
        functions = cublas.library()
        return cublas.Cublas(functions, self._context) if functions else None

    def native_driver(self) -> NativeDriver | None:
        return None if self._context.inherited else self._context.native_driver

    def synchronize(self) -> None:
        if not self._context.inherited:
            self._context.wait()


def devices() -> list[Device]:
    checked(*cu.cuInit(0))
    return [CudaDevice(ordinal) for ordinal in range(checked(*cu.cuDeviceGetCount()))]
