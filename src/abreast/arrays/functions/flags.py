"""`Array.flags` and `setflags`, of which only `writeable` has an effect."""

from __future__ import annotations

from typing import Any

import numpy as np

from abreast.arrays.array import Array

_LOCKED = object()
"""Read-only at the user's wish. Any other such view may be a copy, whose writes would be lost."""


def set_writeable(array: Array, write: object) -> None:
    if not write:
        array._read_only = array._read_only or _LOCKED
    elif array._read_only is _LOCKED and (array._base is None or not array._root._read_only):
        array._read_only = False


class Flags:
    """Those of a NumPy array with the same strides. Dask asks often, so nothing is computed."""

    __slots__ = ("_array",)
    _array: Array

    def __init__(self, array: Array) -> None:
        object.__setattr__(self, "_array", array)

    def _numpys(self) -> Any:
        array = self._array
        _, shape, steps = array._byte_layout
        one, writeable = np.empty(1, array.dtype), not array._read_only
        return np.lib.stride_tricks.as_strided(one, shape, steps, writeable=writeable).flags

    def __getattr__(self, name: str) -> Any:
        return getattr(object() if name.startswith("_") else self._numpys(), name)

    def __getitem__(self, key: str) -> Any:
        return self._numpys()[key]

    def __setattr__(self, name: str, value: object) -> None:
        if name == "writeable":
            set_writeable(self._array, value)
        else:
            setattr(self._numpys(), name, value)

    def __setitem__(self, key: str, value: object) -> None:
        if key in ("W", "WRITEABLE"):
            set_writeable(self._array, value)
        else:
            self._numpys()[key] = value

    def __eq__(self, other: object) -> bool:
        return bool(self._numpys() == (other._numpys() if isinstance(other, Flags) else other))

    def __repr__(self) -> str:
        return repr(self._numpys())
