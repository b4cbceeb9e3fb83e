"""What one block of a kernel may have."""

from __future__ import annotations

from abreast.backends.device import Device
from abreast.errors import ConfigError, UnsupportedError
from abreast.frontend.tracing.limits import MAX_LOCAL_BYTES
from abreast.ir.kernel.nodes import Kernel, Space, bytes_in, touched_buffers

_MAX_STACK_BYTES = 2**20
"""OpenCL on a CPU keeps all of a block's local arrays on one stack, and crashes past its end."""


def check_threads(threads: int, device: Device | None = None) -> None:
    """With no device, against the most that any has."""
    limit, where = (
        (device.max_threads, f" on {device.name}") if device else (Device.max_threads, "")
    )
    if threads > limit:
        cause = f"{threads:,} threads are too many for a block{where}, which has at most {limit:,}"
        raise ConfigError(cause, remedy="Launch more blocks, of fewer threads.")


def check_block(kernel: Kernel, device: Device) -> None:
    check_threads(kernel.threads, device)
    local = MAX_LOCAL_BYTES
    if device.uses_host_cores:
        local = min(local, _MAX_STACK_BYTES // kernel.threads)
    limits: dict[Space, int] = {"shared": device.max_shared_bytes, "local": local}
    for space, limit in limits.items():
        if (size := bytes_in(kernel.function, space)) > limit:
            arrays = touched_buffers(kernel.function, space)
            raise UnsupportedError(
                f"{size:,} bytes of {space} arrays are over the {limit:,} that {device.name}"
                f" allows, with blocks of {kernel.threads:,} threads",
                max(arrays, key=lambda array: array.length * array.element.size).span,
                "Use smaller arrays or smaller blocks, and work in more steps.",
            )
