"""Finding OpenCL devices, or the reason that there are none."""

from __future__ import annotations

import contextlib
import importlib
from typing import Any

from abreast.backends.device import Device, Missing

_INSTALL_DRIVER = (
    'Install the OpenCL driver of your GPU\'s maker, or for the CPU: pip install "pyopencl[pocl]"'
)


def discover() -> list[Device] | Missing:
    try:
        backend = importlib.import_module("abreast.backends.opencl.device")
    except ImportError as error:
        install = 'Run: pip install "abreast[opencl]"'
        return Missing("opencl", f"pyopencl cannot be loaded ({error})", install)
    cl = backend.cl
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return Missing("opencl", "no OpenCL driver is installed", _INSTALL_DRIVER)
    handles = {}
    for platform in platforms:
        # One broken driver must not hide the others, and one may be registered twice.
        with contextlib.suppress(cl.Error):
            for position, handle in enumerate(filter(_is_usable, platform.get_devices())):
                handles[platform.name, platform.version, handle.name, position] = handle
    if not handles:
        reason = "no OpenCL driver offers a device with OpenCL 1.2 and a compiler"
        return Missing("opencl", reason, _INSTALL_DRIVER)
    if not (working := [*filter(_knows_its_processor, handles.values())]):
        remedy = "Install a newer PoCL, such as that of Debian's pocl-opencl-icd or of conda-forge."
        return Missing("opencl", "this PoCL is too old to compile for this processor", remedy)
    gpus_first = sorted(working, key=lambda handle: not handle.type & cl.device_type.GPU)
    return [backend.OpenCLDevice(ordinal, handle) for ordinal, handle in enumerate(gpus_first)]


def _knows_its_processor(handle: Any) -> bool:
    """Whether a driver can build for its device.

    PoCL lists a processor newer than its LLVM as "generic", and builds nothing for it.
    """
    return not ("pocl hstr" in handle.version.lower() and handle.version.endswith("-generic"))


def _is_usable(handle: Any) -> bool:
    return bool(
        handle.available
        and handle.compiler_available
        and handle.endian_little
        and not handle.version.startswith(("OpenCL 1.0", "OpenCL 1.1"))
        and (handle.profile == "FULL_PROFILE" or "cles_khr_int64" in handle.extensions)
    )
