"""Run ordinary Python on CPU vector units and GPUs, with the same answer on each.

>>> import abreast as ab
>>> ab.map(lambda x: x * x + 1, [1, 2, 3]).numpy()
array([ 2,  5, 10])
"""

from abreast.arrays import operators as _operators
from abreast.arrays.array import Array, evaluate
from abreast.arrays.comprehensions import fromiter
from abreast.arrays.creation import asarray
from abreast.arrays.execution import synchronize
from abreast.arrays.reducing import reduce
from abreast.arrays.skeletons import map, map_rows, tabulate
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
from abreast.runtime.counters import stats
from abreast.runtime.registry import devices, on
from abreast.runtime.settings import configure

__version__ = "0.1.0"

__all__ = [
    "AbreastError",
    "Array",
    "CompileError",
    "ConfigError",
    "DTypeError",
    "DeviceError",
    "InternalError",
    "OutOfMemoryError",
    "ShapeError",
    "SourceError",
    "TypingError",
    "UnknownDeviceError",
    "UnsupportedError",
    "asarray",
    "configure",
    "devices",
    "evaluate",
    "fromiter",
    "map",
    "map_rows",
    "on",
    "reduce",
    "stats",
    "synchronize",
    "tabulate",
]

_operators.install()
