"""Getting the answers from pandas that it gives for NumPy's arrays. It is never imported here."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from abreast.errors import UnsupportedError

_LOOK_UPS = ("__setitem__", "__contains__", "get")


def type_tag(array: Any) -> str:
    """`Array._typ`, the attribute by which pandas tells its own classes.

    It takes only those and NumPy's for a mask, and would read any other as the positions 0 and 1.
    So an array of bools has the tag of pandas' wrapper of a NumPy array, and its `to_numpy`.
    """
    refuse_if_misread(array)
    if array.shape and array.dtype == bool:
        return "npy_extension"
    raise AttributeError("'Array' object has no attribute '_typ'")


def refuse_if_misread(array: Any) -> None:
    """Raise if an array is a key that pandas would misread in silence.

    It finds no lazy number among labels, and assigns to pairs of positions where NumPy's arrays
    select a block. It gives a key no say in either, so only the stack can tell, and no result
    depends on that look: it decides nothing but this error.
    """
    entry, frame = None, sys._getframe(1).f_back
    while frame and frame.f_globals.get("__name__", "").startswith("pandas."):
        entry, frame = frame, frame.f_back
    if entry is None or entry.f_code.co_name not in _LOOK_UPS:
        return
    key, owner = entry.f_locals.get("key"), type(entry.f_locals.get("self")).__name__
    keys, is_by_position = key if type(key) is tuple else (key,), owner.startswith("_i")
    if not any(each is array for each in keys):
        return
    if not (array.shape or is_by_position):
        cause = "pandas cannot take an ab.Array for a label"
        raise UnsupportedError(cause, remedy="Give int(x) or float(x).")
    if is_by_position and len(keys) > 1 and all(map(np.iterable, keys)):
        cause = "pandas cannot assign to rows and columns that an ab.Array selects"
        raise UnsupportedError(cause, remedy="Give x.numpy().")


def is_labelled(data: object) -> bool:
    """Whether it is one of pandas' or xarray's arrays."""
    return hasattr(data, "isna") or hasattr(data, "isnull")


def reduces_in_its_own_way(data: Any) -> bool:
    """Whether its methods differ from NumPy's: they skip what is missing, and go by columns."""
    if not is_labelled(data):
        return False
    is_missing = data.isna if hasattr(data, "isna") else data.isnull
    return data.ndim > 1 or not data.size or bool(np.asarray(is_missing()).any())
