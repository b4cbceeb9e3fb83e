"""Run ordinary Python on CPU vector units and GPUs, with the same answer on each.

>>> import abreast as ab
>>> ab.map(lambda x: x * x + 1, [1, 2, 3]).numpy()
array([ 2,  5, 10])
"""

import importlib
from typing import TYPE_CHECKING

import abreast.capture.tracing  # noqa: F401 (every way in starts by tracing)
from abreast.errors import (
    AbreastError,
    CompileError,
    ConfigError,
    DeviceError,
    DTypeError,
    InternalError,
    OutOfMemoryError,
    ShapeError,
    SourceError,
    TypingError,
    UnknownDeviceError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from abreast import control, random, simt
    from abreast.arrays.array import Array, evaluate
    from abreast.arrays.creation import asarray
    from abreast.arrays.execution import synchronize
    from abreast.arrays.functions.products import dot, inner, matmul, outer, tensordot, vdot, vecdot
    from abreast.arrays.fusing.decorator import fuse
    from abreast.arrays.skeletons.comprehensions import fromiter
    from abreast.arrays.skeletons.filtering import filter
    from abreast.arrays.skeletons.histograms import bincount, histogram
    from abreast.arrays.skeletons.mapping import map, map_rows, tabulate
    from abreast.arrays.skeletons.reducing import reduce
    from abreast.arrays.skeletons.scanning import scan
    from abreast.arrays.skeletons.sorting import argsort, sort
    from abreast.explaining import explain
    from abreast.kernels.external import In, InOut, Out, external
    from abreast.kernels.kernel import kernel
    from abreast.offloading.decorator import offload
    from abreast.runtime.counters import stats
    from abreast.runtime.registry import devices, on
    from abreast.runtime.settings import configure
    from abreast.switching.natives import native
    from abreast.switching.switchables import switchable

__version__ = "0.1.0"

__all__ = [
    "AbreastError",
    "Array",
    "CompileError",
    "ConfigError",
    "DTypeError",
    "DeviceError",
    "In",
    "InOut",
    "InternalError",
    "Out",
    "OutOfMemoryError",
    "ShapeError",
    "SourceError",
    "TypingError",
    "UnknownDeviceError",
    "UnsupportedError",
    "argsort",
    "asarray",
    "bincount",
    "configure",
    "control",
    "devices",
    "dot",
    "evaluate",
    "explain",
    "external",
    "filter",
    "fromiter",
    "fuse",
    "histogram",
    "inner",
    "kernel",
    "map",
    "map_rows",
    "matmul",
    "native",
    "offload",
    "on",
    "outer",
    "random",
    "reduce",
    "scan",
    "simt",
    "sort",
    "stats",
    "switchable",
    "synchronize",
    "tabulate",
    "tensordot",
    "vdot",
    "vecdot",
]

_HOMES = {
    "Array": "arrays.array",
    "In": "kernels.external",
    "InOut": "kernels.external",
    "Out": "kernels.external",
    "argsort": "arrays.skeletons.sorting",
    "asarray": "arrays.creation",
    "bincount": "arrays.skeletons.histograms",
    "configure": "runtime.settings",
    "devices": "runtime.registry",
    "dot": "arrays.functions.products",
    "evaluate": "arrays.array",
    "explain": "explaining",
    "external": "kernels.external",
    "filter": "arrays.skeletons.filtering",
    "fromiter": "arrays.skeletons.comprehensions",
    "fuse": "arrays.fusing.decorator",
    "histogram": "arrays.skeletons.histograms",
    "inner": "arrays.functions.products",
    "kernel": "kernels.kernel",
    "load_ipython_extension": "offloading.notebook",
    "map": "arrays.skeletons.mapping",
    "map_rows": "arrays.skeletons.mapping",
    "matmul": "arrays.functions.products",
    "native": "switching.natives",
    "offload": "offloading.decorator",
    "on": "runtime.registry",
    "outer": "arrays.functions.products",
    "reduce": "arrays.skeletons.reducing",
    "scan": "arrays.skeletons.scanning",
    "sort": "arrays.skeletons.sorting",
    "stats": "runtime.counters",
    "switchable": "switching.switchables",
    "synchronize": "arrays.execution",
    "tabulate": "arrays.skeletons.mapping",
    "tensordot": "arrays.functions.products",
    "unload_ipython_extension": "offloading.notebook",
    "vdot": "arrays.functions.products",
    "vecdot": "arrays.functions.products",
}
"""Each is loaded on first use, so that a program pays only for the parts that it uses."""


def __getattr__(name: str) -> object:
    if name in ("control", "random", "simt"):
        return importlib.import_module(f"abreast.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'abreast' has no attribute {name!r}")
    globals()[name] = found = getattr(importlib.import_module(f"abreast.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
