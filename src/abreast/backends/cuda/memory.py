"""A CUDA device's memory, and a watched kernel's report in it."""

from __future__ import annotations

import contextlib
import functools

from cuda.bindings import driver as cu

from abreast.backends import faults, staging
from abreast.backends.cuda.driver import Context, checked
from abreast.backends.device import AddressedMemory, HostArray
from abreast.errors import DeviceError, OutOfMemoryError

_DLPACK_CUDA = 2


class _Slot(staging.Slot):
    """A staging slot with a stream of its own, so that its copies overlap with launches."""

    def __init__(self, context: Context) -> None:
        self._call, flags = context.call, cu.CUstream_flags.CU_STREAM_NON_BLOCKING
        self.address = int(self._call(cu.cuMemHostAlloc, staging.SLOT_BYTES, 0))
        self._launches = context.stream
        self._stream = self._call(cu.cuStreamCreate, flags.value)
        self._copied, self._launched = context.new_event(), context.new_event()
        self._wait_for, self._is_busy = context.wait_for, False

    def send(self, allocation: int, offset: int, size: int) -> None:
        self._start(cu.cuMemcpyHtoDAsync, allocation + offset, self.address, size)
        self._call(cu.cuStreamWaitEvent, self._launches, self._copied, 0)

    def fetch(self, allocation: int, offset: int, size: int) -> None:
        self._start(cu.cuMemcpyDtoHAsync, self.address, allocation + offset, size)

    def _start(self, copy: object, destination: int, source: int, size: int) -> None:
        self._is_busy = True
        try:
            self._call(copy, destination, source, size, self._stream)
        finally:
            self._call(cu.cuEventRecord, self._copied, self._stream)

    def follow_launches(self) -> None:
        self._call(cu.cuEventRecord, self._launched, self._launches)
        self._call(cu.cuStreamWaitEvent, self._stream, self._launched, 0)

    def wait(self) -> None:
        if self._is_busy:
            self._wait_for(self._copied)
            self._is_busy = False


class CudaMemory(AddressedMemory):
    is_staged = True

    def __init__(self, context: Context, capacity: int, ordinal: int) -> None:
        self._context, self._ordinal = context, ordinal
        self.capacity, self.dlpack_device = capacity, (_DLPACK_CUDA, ordinal)
        self.staging = staging.Staging(functools.partial(_Slot, context), context.current)

    def allocate(self, size: int) -> int | None:
        status, address = self._context.attempt(cu.cuMemAlloc, size)
        is_full = status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        return None if is_full else int(checked(status, address))

    def release(self, allocation: int) -> None:
        if not self._context.inherited:
            self._context.attempt(cu.cuMemFree, allocation)

    def upload(self, source: HostArray, allocation: int, cores: int = 1) -> None:
        if source.nbytes < staging.LEAST_BYTES:
            self._context.call(cu.cuMemcpyHtoD, allocation, source.ctypes.data, source.nbytes)
        else:
            self._context.wait()
            self.staging.upload(source, allocation, cores)

    def download(self, allocation: int, destination: HostArray, cores: int = 1) -> None:
        self._context.wait()
        if (size := destination.nbytes) < staging.LEAST_BYTES:
            self._context.call(cu.cuMemcpyDtoH, destination.ctypes.data, allocation, size)
        else:
            self.staging.download(allocation, destination, cores)

    def copy(self, source: int, start: int, destination: int, position: int, size: int) -> None:
        self._context.call(
            cu.cuMemcpyDtoDAsync, destination + position, source + start, size, self._context.stream
        )

    def peek(self, allocation: int, offset: int, destination: HostArray) -> None:
        self.download(allocation + offset, destination)

    def holds(self, address: int) -> bool:
        attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = self._context.attempt(cu.cuPointerGetAttribute, attribute, address)
        return status == cu.CUresult.CUDA_SUCCESS and int(ordinal) == self._ordinal

    def wait_for(self, stream: int) -> None:
        self._context.call(cu.cuStreamSynchronize, cu.CUstream(stream))


class CudaReport(faults.Report):
    def __init__(self, context: Context, memory: CudaMemory, may_stop: bool) -> None:
        if (address := memory.allocate(faults.REPORT_BYTES)) is None:
            raise OutOfMemoryError("the GPU has no memory left", remedy="Drop some arrays.")
        super().__init__(memory, address)
        context.write_at_once(address, faults.CLEAR)
        self._context, self._may_stop = context, may_stop

    def _clear(self) -> None:
        self._context.wait()
        self._context.write_at_once(self.buffer, faults.CLEAR)

    def _stop(self) -> None:
        if self._may_stop:
            with contextlib.suppress(DeviceError):
                self._context.write_at_once(self.buffer, faults.STOP)
