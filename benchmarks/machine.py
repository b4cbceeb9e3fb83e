"""The hardware and the versions that a run's figures belong to."""

import contextlib
import platform
from importlib import metadata
from pathlib import Path

import abreast as ab
from abreast import config

_PACKAGES = {"numpy", "llvmlite", "numba", "numexpr", "scipy", "jax", "torch", "numba-cuda"}


def describe() -> dict[str, str]:
    return {
        "processor": _processor(),
        "cores": str(config.THREADS.get()),
        **{device.name: device.description for device in ab.devices()},
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "versions": ", ".join([f"abreast {ab.__version__}", *_versions()]),
    }


def _processor():
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or "unknown"


def _versions():
    """CuPy's package is named for its CUDA version."""
    found = {(each.name or "").lower().replace("_", "-"): each for each in metadata.distributions()}
    names = [name for name in sorted(found) if name in _PACKAGES or name.startswith("cupy")]
    return [f"{name} {found[name].version}" for name in names]
