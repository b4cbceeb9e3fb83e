"""The `opencl:N` devices, and the optional features that a kernel may need of one."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import partial
from typing import Any

import pyopencl as cl

from abreast.backends import faults
from abreast.backends.c_printer import ENTRY
from abreast.backends.device import (
    SLOT,
    Device,
    ExternalProgram,
    ExternalSource,
    Failure,
    Program,
    slots,
)
from abreast.backends.opencl.dialect import source_of
from abreast.backends.opencl.driver import Context, Rejected
from abreast.backends.opencl.external import OpenCLExternal
from abreast.backends.opencl.memory import OpenCLMemory, OpenCLReport
from abreast.errors import DeviceError
from abreast.ir import ops
from abreast.ir.kernel.nodes import (
    Apply,
    Atomic,
    Jump,
    Kernel,
    Statement,
    Var,
    operands,
    results,
    walk,
)
from abreast.ir.types import F32, F64
from abreast.span import Span


class Feature(Enum):
    FLOAT64 = "float64"
    WIDE_ATOMICS = "64-bit atomics"
    DENORMALS = "float32 denormals"
    ROUNDING = "correctly rounded float32 division and square roots"


REMEDIES = {
    Feature.FLOAT64: "Use another device, or only float32: a Python float on its own is float64.",
    Feature.WIDE_ATOMICS: "Use another device, or an array with elements of 32 bits.",
    Feature.DENORMALS: "Use another device, or float64. The results here could differ.",
    Feature.ROUNDING: "Use another device, or float64. The results here could differ.",
}

_MOVES_BITS = {ops.SELECT, ops.BITCAST}


def needs(kernel: Kernel) -> dict[Feature, Span | None]:
    """Each feature that a kernel uses, with the first place where it does."""
    found: dict[Feature, Span | None] = {}
    for statement in walk(kernel.function.body):
        for feature in _needed_by(statement):
            span = None if isinstance(statement, Jump) else statement.span
            found[feature] = found.get(feature) or span
    return found


def _needed_by(statement: Statement | Jump) -> Iterator[Feature]:
    made = () if isinstance(statement, Jump) else results(statement)
    types = {value.type for value in (*operands(statement), *made)}
    if F64 in types:
        yield Feature.FLOAT64
    match statement:
        case Atomic(result) if result.type.bits == 64:
            yield Feature.WIDE_ATOMICS
        case Atomic(update="add") if F32 in types:
            yield Feature.DENORMALS
        case Apply(op=op) if F32 in types and op not in _MOVES_BITS:
            yield Feature.DENORMALS
            if op in (ops.DIVIDE, ops.SQRT):
                yield Feature.ROUNDING


_POCL = "Portable Computing Language"
"""The name of PoCL's platform, where the source stands in for a binary.

That leads to the driver's own cache. Asked for a binary, PoCL compiles a second version, for blocks
of any size, that is never run. With barriers, that takes five times as long as the first.
"""
_WIDE_ATOMICS = {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"}


class _Program(Program):
    def __init__(self, binary: bytes, built: Any, kernel: Kernel, device: OpenCLDevice) -> None:
        self.binary, self._threads = binary, kernel.threads
        self._context = device.context
        params = kernel.function.params
        scalars = {i: param for i, param in enumerate(params) if isinstance(param, Var)}
        self._slots = slots(scalars.values())
        self._scalars = {
            position: slice(SLOT * slot, SLOT * slot + scalar.type.size)
            for slot, (position, scalar) in enumerate(scalars.items())
        }
        self._is_watched = faults.is_watched(binary)
        with self._context.queue():
            self._kernel = self._context.hold(cl.Kernel(built, ENTRY))
        weakref.finalize(self, self._context.drop, self._kernel).atexit = False
        # Even if it is not used, since most releases of pyopencl take no null pointer.
        self._report = OpenCLReport(device.context, device.memory)
        self._reporting = threading.RLock()

    def launch(self, blocks: int, args: Sequence[Any], cores: int) -> Failure | None:
        packed = self._slots.pack(*[args[position] for position in self._scalars])
        given = [*args, self._report.buffer]
        for position, part in self._scalars.items():
            given[position] = packed[part]
        start = partial(self._context.launch, self._kernel, (blocks,), (self._threads,), given)
        if not self._is_watched:
            start()
            return None
        with self._context.queue(), self._reporting:
            return self._report.watch(start)


class OpenCLDevice(Device):
    memory: OpenCLMemory

    def __init__(self, ordinal: int, handle: Any) -> None:
        self.name = f"opencl:{ordinal}"
        self.context = Context(handle, self.name)
        self.memory = OpenCLMemory(self.context)
        self.uses_host_cores = bool(handle.type & cl.device_type.CPU)
        self.max_threads = min(
            handle.max_work_group_size, handle.max_work_item_sizes[0], Device.max_threads
        )
        self.max_shared_bytes = min(handle.local_mem_size, Device.max_shared_bytes)
        self.lacks = tuple(feature.value for feature in _absent_from(handle))
        rounds = Feature.ROUNDING.value not in self.lacks
        self._flags = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * rounds]
        model, platform = handle.name.strip(), handle.platform
        self.description = f"{model}, {self.memory.capacity / 2**30:.0f} GiB, {platform.name}"
        if self.lacks:
            self.description += f", without {' or '.join(self.lacks)}"
        self._is_pocl = platform.name == _POCL
        versions = platform.version, handle.version, handle.driver_version
        self.toolchain = f"{platform.name} {model} {versions} {self._flags}"

    def build(self, kernel: Kernel) -> Program:
        self._check(kernel)
        built = self._compile(source := self.listing(kernel))
        binary = source.encode() if self._is_pocl else self.context.binary_of(built)
        mark = faults.mark(is_watched=faults.needs_report(kernel))
        return _Program(mark + binary, built, kernel, self)

    def listing(self, kernel: Kernel) -> str:
        return source_of(kernel, is_for_pocl=self._is_pocl)

    def restore(self, binary: bytes, kernel: Kernel) -> Program:
        code = binary[1:].decode() if self._is_pocl else binary[1:]
        return _Program(binary, self._compile(code), kernel, self)

    def build_external(
        self, source: ExternalSource, binary: bytes | None = None
    ) -> ExternalProgram:
        return OpenCLExternal(source, binary, self.context, not self._is_pocl)

    def synchronize(self) -> None:
        if not self.context.inherited:
            self.context.wait()

    def _compile(self, code: str | bytes) -> Any:
        try:
            return self.context.build(code, self._flags)
        except Rejected as log:
            raise DeviceError(
                f"the OpenCL driver of {self.name} cannot build a kernel:\n{log}",
                remedy="Update the driver and run `abreast cache clear`, or choose another device.",
            ) from None

    def _check(self, kernel: Kernel) -> None:
        for feature, span in needs(kernel).items():
            if feature.value in self.lacks:
                cause = f"{self.name} does not have {feature.value}, which this needs"
                raise DeviceError(cause, span, REMEDIES[feature])


def _absent_from(handle: Any) -> list[Feature]:
    extensions, single = set(handle.extensions.split()), handle.single_fp_config
    present = {
        Feature.FLOAT64: "cl_khr_fp64" in extensions,
        Feature.WIDE_ATOMICS: extensions >= _WIDE_ATOMICS,
        Feature.DENORMALS: single & cl.device_fp_config.DENORM,
        Feature.ROUNDING: single & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT,
    }
    return [feature for feature in Feature if not present[feature]]
