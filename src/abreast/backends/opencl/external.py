"""Kernels from the user's `.cl` files."""

from __future__ import annotations

import re
import weakref
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from abreast.backends.device import ExternalProgram, ExternalSource, Parameter
from abreast.backends.opencl.driver import Context, Rejected
from abreast.errors import CompileError, ConfigError, UnsupportedError

_FLAGS = ("-w", "-cl-kernel-arg-info")
_INTEGERS = {"short": 2, "int": 4, "long": 8}
_SCALARS = {
    **dict.fromkeys(("char", "uchar"), ("biu", 1)),
    **{name: ("i", size) for name, size in _INTEGERS.items()},
    **{f"u{name}": ("u", size) for name, size in _INTEGERS.items()},
    "half": ("f", 2),
    "float": ("f", 4),
    "double": ("f", 8),
}


class OpenCLExternal(ExternalProgram):
    def __init__(
        self, source: ExternalSource, binary: bytes | None, context: Context, has_binary: bool
    ) -> None:
        self._context, self._name = context, source.name
        try:
            program = context.build(binary if binary and has_binary else source.text, _FLAGS)
        except Rejected as log:
            raise CompileError(
                f"{source.path} does not compile for {context.name}:\n{_placed(log, source)}",
                remedy="Correct the file, or the `defines` and `include` that it is given.",
            ) from None
        with context.queue():
            names = program.get_info(cl.program_info.KERNEL_NAMES).split(";")
            if source.name not in names:
                raise CompileError(
                    f"{source.path} has no kernel named {source.name!r}",
                    remedy=f"Give one of its kernels as `name`: {', '.join(names) or 'none'}.",
                )
            self._kernel = context.hold(cl.Kernel(program, source.name))
            weakref.finalize(self, context.drop, self._kernel).atexit = False
            info = cl.kernel_work_group_info
            required, shared = (
                self._kernel.get_work_group_info(what, context.device)
                for what in (info.COMPILE_WORK_GROUP_SIZE, info.LOCAL_MEM_SIZE)
            )
            self._required = tuple(required)
            if shared > context.device.local_mem_size:  # PoCL would abort the process.
                raise CompileError(
                    f"{source.name} of {source.path} needs {shared:,} bytes of shared memory, "
                    f"and {context.name} allows {context.device.local_mem_size:,}",
                    remedy="Make its __local arrays smaller.",
                )
            if not binary:
                self.parameters = [self._parameter(i) for i in range(self._kernel.num_args)]
        self.binary = binary or (context.binary_of(program) if has_binary else b"-")

    def _parameter(self, position: int) -> Parameter:
        info, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
        try:
            spelling, space, qualifiers = (
                self._kernel.get_arg_info(position, what)
                for what in (info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.TYPE_QUALIFIER)
            )
        except cl.Error:
            return Parameter("unknown", None)
        is_array = spelling.endswith("*")
        if space == spaces.LOCAL or spelling.startswith(("image1d", "image2d", "image3d")):
            raise UnsupportedError(
                f"parameter {position + 1} of {self._name} is an image or a __local pointer",
                remedy="Use __global arrays, and declare __local ones inside the kernel.",
            )
        element = spelling.removesuffix("*").strip().replace("unsigned ", "u")
        kinds, size = _SCALARS.get(element, (None, None))
        is_constant = space == spaces.CONSTANT or qualifiers & cl.kernel_arg_type_qualifier.CONST
        return Parameter(spelling, is_array, kinds, size, bool(is_constant))

    def launch(self, blocks: Sequence[int], threads: Sequence[int], args: Sequence[Any]) -> None:
        if any(self._required) and tuple(threads) != self._required:
            raise ConfigError(
                f"{self._name} is compiled for blocks of {self._required}, not {tuple(threads)}",
                remedy="Launch it with its reqd_work_group_size.",
            )
        used = max(axis + 1 for axis in range(3) if axis == 0 or blocks[axis] * threads[axis] > 1)
        rank = 3 if any(self._required) else used
        self._context.launch(self._kernel, blocks[:rank], threads[:rank], args)


def _placed(log: Rejected, source: ExternalSource) -> str:
    """A compiler's log, with the user's files and lines.

    NVIDIA's compiler ignores `#line`, and counts the lines of the whole text.
    """
    lines = source.text.split("\n")

    def place(reported: re.Match[str]) -> str:
        for distance, line in enumerate(reversed(lines[: int(reported[1]) - 1])):
            if directive := re.match(r'#line (\d+) "(.*)"', line):
                return f"{directive[2]}:{int(directive[1]) + distance}"
        return reported[0]

    return re.sub(r"<kernel>:(\d+)", place, str(log))
