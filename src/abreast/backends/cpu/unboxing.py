"""Reading a list of ints or floats into an array, ten times as fast as checking and converting."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_int64, c_void_p, py_object
from pathlib import Path
from typing import Any

from abreast.backends.cpu import toolchain
from abreast.backends.device import HostArray

_TYPE_AT = object.__basicsize__ - ctypes.sizeof(c_void_p)
"""The offset of an object's type, with which its header ends."""
_GETTERS = {list: ctypes.pythonapi["PyList_GetItem"], tuple: ctypes.pythonapi["PyTuple_GetItem"]}


def unbox(items: list[Any] | tuple[Any, ...], out: HostArray) -> bool:
    """Fill an array of float64 or int64. False means an item of another type, or too big."""
    kind, get = float if out.dtype.kind == "f" else int, _GETTERS[type(items)]
    done: int = _routine()(items, get, len(out), kind, _TYPE_AT, kind is float, out.ctypes.data)
    return done == len(out)


@functools.cache
def _routine() -> Any:
    code = toolchain.load_support(Path(__file__).with_suffix(".ll").read_text())
    types = py_object, c_void_p, c_int64, py_object, c_int64, c_int64, c_void_p
    return ctypes.PYFUNCTYPE(c_int64, *types)(code.address("unbox"))
