"""Kernels from the user's `.cu` and `.ptx` files."""

from __future__ import annotations

import ctypes
import math
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from abreast.backends.cuda.driver import SUCCESS, Context, checked
from abreast.backends.cuda.sources import image_of
from abreast.backends.device import SLOT, ExternalProgram, ExternalSource
from abreast.errors import CompileError, ConfigError

_LOG_BYTES = 16_384
_MAX_BLOCKS = (2**31 - 1, 65_535, 65_535)
_MAX_THREADS = (1024, 1024, 64)


class CudaExternal(ExternalProgram):
    """A user's kernel, loaded. Its binary is the kernel's symbol, a zero, and the code."""

    def __init__(
        self, source: ExternalSource, binary: bytes | None, context: Context, architecture: str
    ) -> None:
        if binary is None:
            image = image_of(source, architecture)
            binary, self.parameters = image.symbol.encode() + b"\0" + image.code, image.parameters
        self.binary, self._context, self._name = binary, context, source.name
        symbol, _, code = binary.partition(b"\0")
        module = self._load(code, source)
        weakref.finalize(self, context.unload, module).atexit = False
        self._function = context.call(cu.cuModuleGetFunction, module, symbol)
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        self._max_threads = context.call(cu.cuFuncGetAttribute, limit, self._function)

    def _load(self, code: bytes, source: ExternalSource) -> Any:
        """Load a module. The driver assembles PTX itself, so this is where its errors are found."""
        option, log = cu.CUjit_option, bytearray(_LOG_BYTES)
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        status, module = self._context.attempt(
            cu.cuModuleLoadDataEx, code, len(options), options, [log, len(log)]
        )
        text = log.partition(b"\0")[0].decode(errors="replace").strip()
        if status != SUCCESS and (text or "PTX" in status.name or "IMAGE" in status.name):
            raise CompileError(
                f"the CUDA driver cannot load {source.path} ({status.name}):\n{text}".rstrip(),
                remedy="Correct the file. Its .version and .target must suit the driver and GPU.",
            )
        return checked(status, module)

    def launch(self, blocks: Sequence[int], threads: Sequence[int], args: Sequence[Any]) -> None:
        self._check(blocks, threads)
        packed = [a if isinstance(a, bytes) else a.to_bytes(SLOT, sys.byteorder) for a in args]
        values = [ctypes.create_string_buffer(each) for each in packed]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        start = ctypes.addressof(pointers) if values else 0
        self._context.call(
            cu.cuLaunchKernel, self._function, *blocks, *threads, 0, self._context.stream, start, 0
        )

    def _check(self, blocks: Sequence[int], threads: Sequence[int]) -> None:
        if math.prod(threads) > self._max_threads:
            raise ConfigError(
                f"{self._name} can have {self._max_threads} threads in a block, "
                f"not {math.prod(threads)}",
                remedy="Use smaller blocks. Its registers or __launch_bounds__ set the limit.",
            )
        for what, given, most in (
            ("blocks", blocks, _MAX_BLOCKS),
            ("threads", threads, _MAX_THREADS),
        ):
            if any(count > limit for count, limit in zip(given, most, strict=True)):
                raise ConfigError(
                    f"CUDA allows at most {most} {what} along the axes, not {tuple(given)}",
                    remedy="Put the longest axis first.",
                )
