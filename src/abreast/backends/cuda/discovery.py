"""Finding CUDA devices, or the reason that there are none, without loading more than it must."""

from __future__ import annotations

import ctypes
import importlib

from abreast.backends.cuda import LIBRARY
from abreast.backends.device import Device, Missing
from abreast.errors import DeviceError

_OLDEST_DRIVER = 12


def discover() -> list[Device] | Missing:
    version = _driver_version()
    if version is None:
        return Missing(
            "cuda", "no NVIDIA driver is installed", "Install NVIDIA's driver, if there is a GPU."
        )
    if version < _OLDEST_DRIVER:
        return Missing(
            "cuda", f"the NVIDIA driver is for CUDA {version}", "Upgrade it to 525 or later."
        )
    extra = "cuda12" if version == _OLDEST_DRIVER else "cuda"
    install = f'Run: pip install "abreast[{extra}]"'
    try:
        backend = importlib.import_module("abreast.backends.cuda.device")
        nvrtc_version, _ = backend.compiler.version()
    except (ImportError, RuntimeError) as error:
        return Missing("cuda", f"the CUDA packages cannot be loaded ({error})", install)
    if nvrtc_version > version:
        return Missing(
            "cuda", f"NVRTC {nvrtc_version} is too new for a CUDA {version} driver", install
        )
    try:
        devices: list[Device] = backend.devices()
    except DeviceError as error:
        return Missing("cuda", error.cause, error.remedy)
    return devices


def _driver_version() -> int | None:
    try:
        driver = ctypes.CDLL(LIBRARY)
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000
