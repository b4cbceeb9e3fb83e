"""Getting the answers from pandas that it gives for NumPy's arrays. It is never imported here."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from abreast.errors import UnsupportedError

_LOOK_UPS = ("__setitem__", "__contains__", "get")
_INDEXING = ("is_bool_indexer", "maybe_convert_ix")
_DEPTH_OF_THE_ASKER = 3


def type_tag(array: object) -> str:
    """`Array._typ`, by which pandas tells its own classes.

    It takes only those and NumPy's for a mask, and would read any other as the positions 0 and 1.
    It has no protocol for this, so an `Array` passes for a Series in the functions that decide.
    """
    frame: Any = sys._getframe()
    for _ in range(_DEPTH_OF_THE_ASKER):
        frame = frame and frame.f_back
    if frame and frame.f_code.co_name in _INDEXING and getattr(array, "shape", ()):
        return "series"
    raise AttributeError("'Array' object has no attribute '_typ'")


def refuse_as_label(integer: object, frame: Any) -> None:
    """Raise if pandas, in this frame, hashes a lazy integer to look for it among some labels.

    It would not find it, and would add another row or give a default.
    """
    entry = None
    while frame and frame.f_globals.get("__name__", "").startswith("pandas."):
        entry, frame = frame, frame.f_back
    if entry is None or entry.f_code.co_name not in _LOOK_UPS:
        return
    key, owner = entry.f_locals.get("key"), type(entry.f_locals.get("self")).__name__
    is_key = any(item is integer for item in (key if type(key) is tuple else (key,)))
    if is_key and not owner.startswith("_i"):  # `iloc` and `iat` take positions.
        raise UnsupportedError("pandas cannot take an ab.Array for a label", remedy="Give int(x).")


def is_labelled(data: object) -> bool:
    """Whether it is one of pandas' or xarray's arrays."""
    return hasattr(data, "isna") or hasattr(data, "isnull")


def reduces_in_its_own_way(data: Any) -> bool:
    """Whether its methods differ from NumPy's: they skip what is missing, and go by columns."""
    if not is_labelled(data):
        return False
    is_missing = data.isna if hasattr(data, "isna") else data.isnull
    return data.ndim > 1 or not data.size or bool(np.asarray(is_missing()).any())
