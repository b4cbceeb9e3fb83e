"""Guards as Python sees them: the object at a place, and how another process will know it."""

from __future__ import annotations

import builtins
import hashlib
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.ir.program import boundary
from abreast.ir.program.boundary import UNBOUND, Access, DType, Input, Layout, Place
from abreast.runtime.entry.abi import ArrayBits
from abreast.runtime.entry.native import runtime

_LIBRARIES = {
    *("IPython", "ipykernel", "colorama", "rich"),
    *("abreast", "numpy", "scipy", "pandas", "matplotlib", "sklearn", "statsmodels", "sympy"),
    *(
        "torch",
        "jax",
        "cupy",
        "numba",
        "dask",
        "distributed",
        "xarray",
        "pytest",
        "_pytest",
        "tqdm",
    ),
    *sys.stdlib_module_names,
}
"""Packages whose functions are called as they are. They have been tuned for NumPy as it is."""

_REPLACEABLE = Access.ATTRIBUTE, Access.CLASS_ATTRIBUTE, Access.CONTENTS, Access.INDEX, Access.ITEM
_ONES, _ORDER = 0xFF << ArrayBits.ONES, 0xFFFFFF << ArrayBits.ORDER
_DTYPE = 0xFFFF << ArrayBits.KIND


class Roots(NamedTuple):
    """The objects from which all of a region's inputs are found."""

    callee: Any
    arguments: tuple[Any, ...]
    """The last is a tuple, with the names of the last few before it."""


def is_the_users(function: types.FunctionType) -> bool:
    """Whether a function may be compiled, and is not a library's, whoever calls it.

    Its own file is read only if its module has the name of one of Python's, since nothing else
    tells a user's `statistics.py` from that.
    """
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names:
        return not function.__code__.co_filename.startswith((sys.base_prefix, "<frozen"))
    return package not in _LIBRARIES


def follow(place: Place, objects: Sequence[Any], roots: Roots) -> Any:
    access, owner, key = (
        place.access,
        None if place.parent is None else objects[place.parent],
        place.key,
    )
    try:
        match access:
            case Access.ARGUMENT:
                return roots.arguments[key]
            case Access.CALLEE:
                return roots.callee
            case Access.BUILTINS:
                return vars(builtins)
            case Access.ITEM:
                return dict.get(owner, key, UNBOUND)  # type: ignore[arg-type]
            case Access.INDEX:
                return owner[key]  # type: ignore[index]
            case Access.ATTRIBUTE:
                return object.__getattribute__(owner, key)
            case Access.CLASS_ATTRIBUTE:
                return next((vars(x)[key] for x in owner.__mro__ if key in vars(x)), UNBOUND)  # type: ignore[union-attr]
            case Access.TYPE:
                return type(owner)
        found = getattr(owner, access.value)
    except (AttributeError, IndexError, ValueError):
        return UNBOUND
    return UNBOUND if found is None and access is not Access.CONTENTS else found


def watched(inputs: Sequence[Input], objects: Sequence[Any]) -> list[int]:
    """The inputs that another thread or a signal handler may replace, as it does to stop a loop."""
    return [
        index
        for index, each in enumerate(inputs)
        if each.place.access in _REPLACEABLE and _is_in_place(each.place, objects[index], objects)
    ]


def lengths(inputs: Sequence[Input]) -> list[tuple[int, int]]:
    """Of those that are taken item by item, each with its position."""
    tests = ((index, guard) for index, each in enumerate(inputs) for guard in each.guards)
    return [(index, x.length) for index, x in tests if isinstance(x, boundary.HasLength)]


def _is_in_place(place: Place, found: Any, objects: Sequence[Any]) -> bool:
    """This is never so of a bound method, which is made anew each time."""
    return follow(place, objects, Roots(None, ())) is found


def describe(known: Any) -> str:
    """The same in another process for an object that a compiled region may take for this one."""
    if isinstance(known, types.CodeType):
        parts = [
            x for x in dir(known) if x.startswith("co_") and x not in ("co_consts", "co_lnotab")
        ]
        values = [x for name in parts if not callable(x := getattr(known, name))]
        return hashlib.sha256(ascii([values, *map(describe, known.co_consts)]).encode()).hexdigest()
    if isinstance(known, frozenset):
        return ascii(sorted(map(describe, known)))
    if isinstance(known, type):
        return ascii([f"{x.__module__}.{x.__qualname__} {x.__dictoffset__}" for x in known.__mro__])
    if isinstance(known, types.ModuleType):
        return known.__name__
    if not callable(known) and any("__repr__" in vars(x) for x in type(known).__mro__[:-1]):
        return ascii(known)
    owner = getattr(known, "__self__", None)
    names = [getattr(x, "__name__", None) for x in (type(known), known, owner)]
    code = describe(known.__code__) if isinstance(known, types.FunctionType) else ""
    return ascii([*names, getattr(known, "__module__", None), code])


def objects_for(inputs: Sequence[Input], roots: Roots) -> list[Any] | None:
    """What some inputs hold now, unless that is unlike what was compiled for.

    This tests all that a table cannot without the objects, and all that makes the next step safe.
    """
    objects: list[Any] = []
    for each in inputs:
        objects.append(found := follow(each.place, objects, roots))
        if not all(_holds(guard, found, objects) for guard in each.guards):
            return None
    return objects


def _holds(guard: boundary.Guard, found: Any, objects: Sequence[Any]) -> bool:
    match guard:
        case boundary.IsMissing():
            return found is UNBOUND
        case boundary.IsSame(description):
            return describe(found) == description
        case boundary.IsInstance(description):
            return describe(type(found)) == description
        case boundary.IsInput(other, same):
            return (found is objects[other]) == same
        case boundary.IsEqual(value):
            return bool(found == value)
        case boundary.HasLength(length):
            return len(found) == length
        case boundary.IsNumber():
            return guard.admits(found)
        case boundary.IsArray(layout, array):
            is_array = type(found) in (np.ndarray, np.memmap)
            return is_array and found.dtype == array.dtype and layout_of(found) == layout
        case boundary.IsUnsuitable():
            return (
                layout_of(found) is None
                if isinstance(found, np.ndarray)
                else type(found) is int and found.bit_length() > 63
            )
    assert isinstance(guard, boundary.IsBitGenerator), f"no input has {guard}"
    return True


def layout_of(array: np.ndarray[Any, Any]) -> Layout | None:
    word, rank = runtime().shape_of(array), range(array.ndim)
    if word & ArrayBits.UNSUITABLE:
        return None
    ones, writable = (
        tuple(k for k in rank if word >> ArrayBits.ONES + k & 1),
        bool(word & ArrayBits.WRITABLE),
    )
    if word & (ArrayBits.C_ORDER | ArrayBits.F_ORDER):
        order = sorted(
            rank if word & ArrayBits.C_ORDER else rank[::-1], key=lambda k: k not in ones
        )
        return Layout(tuple(order), ones, contiguous=True, unit=True, writable=writable)
    axes = tuple(word >> ArrayBits.ORDER + 3 * k & 7 for k in rank)
    return Layout(axes, ones, bool(word & ArrayBits.DENSE), bool(word & ArrayBits.UNIT), writable)


def shape_test(dtype: DType, layout: Layout, exactly: bool) -> tuple[int, int]:
    """A mask for the word that describes an array, and what must be left of it.

    An input must have `exactly` its layout. A call's result need only be safe to use as that.
    """
    order, rank = layout.order, len(layout.order)
    moving = [axis for axis in order if axis not in layout.ones]
    mask = ArrayBits.RANK | ArrayBits.WRITABLE | ArrayBits.UNSUITABLE | _DTYPE | _ONES * exactly
    word = (
        rank
        | ArrayBits.WRITABLE * layout.writable
        | sum(1 << ArrayBits.ONES + k for k in layout.ones)
    )
    word |= ord(dtype.kind) << ArrayBits.KIND | dtype.itemsize << ArrayBits.ITEM_SIZE
    if layout.contiguous and moving == sorted(moving):
        return mask | ArrayBits.C_ORDER, word | ArrayBits.C_ORDER
    if layout.contiguous and moving == sorted(moving, reverse=True):
        return mask | ArrayBits.F_ORDER | ArrayBits.C_ORDER * exactly, word | ArrayBits.F_ORDER
    if not exactly:
        return (
            mask | ArrayBits.LAST_IS_UNIT * layout.unit,
            word | ArrayBits.LAST_IS_UNIT * layout.unit,
        )
    word |= sum(axis << ArrayBits.ORDER + 3 * k for k, axis in enumerate(order))
    word |= ArrayBits.DENSE * layout.contiguous | ArrayBits.UNIT * layout.unit
    return (
        mask | ArrayBits.C_ORDER | ArrayBits.F_ORDER | ArrayBits.DENSE | ArrayBits.UNIT | _ORDER,
        word,
    )
