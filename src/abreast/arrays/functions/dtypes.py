"""Questions about dtypes and shapes, which compute nothing, and about the namespace itself."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from abreast.arrays.array import API_VERSIONS, Array
from abreast.arrays.dispatch import IMPLEMENTATIONS, Function
from abreast.arrays.nesting import map_leaves
from abreast.backends.device import Device
from abreast.frontend.tracing.values import PARTS, DType
from abreast.runtime import registry

__array_api_version__ = API_VERSIONS[-1]


def _outline(given: Any) -> Any:
    """A NumPy array with a lazy array's shape and dtype, and only one element's memory."""
    if not isinstance(given, Array):
        return given
    return np.broadcast_to(np.zeros((), given.dtype), given.shape)


def _asking(original: Function) -> Function:
    @functools.wraps(original, assigned=("__name__", "__qualname__"), updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(_outline, (args, kwargs))
        return original(*args, **kwargs)

    function.__doc__ = f"As `numpy.{original.__name__}`. No array is computed."
    IMPLEMENTATIONS[original] = function
    return function


shape = _asking(np.shape)
ndim = _asking(np.ndim)
size = _asking(np.size)
can_cast = _asking(np.can_cast)
result_type = _asking(np.result_type)
iscomplexobj = _asking(np.iscomplexobj)
isrealobj = _asking(np.isrealobj)


def finfo(type: Any, /) -> np.finfo[Any]:
    """Return the limits of a floating-point dtype, or of an array's."""
    return np.finfo(type.dtype if isinstance(type, Array | np.ndarray) else type)


def iinfo(type: Any, /) -> np.iinfo[Any]:
    """Return the limits of an integer dtype, or of an array's."""
    return np.iinfo(type.dtype if isinstance(type, Array | np.ndarray) else type)


class __array_namespace_info__:
    """The Array API's account of the devices and dtypes that there are."""

    def capabilities(self) -> dict[str, Any]:
        """Return which of the standard's optional features there are."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """Return the device that is chosen here, or the CPU under `auto`."""
        return registry.chosen() or registry.find("cpu")

    def devices(self) -> tuple[Device, ...]:
        """Return the machine's devices, the CPU first."""
        return tuple(registry.devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """Return the dtypes that Python's numbers and indices take, on any device."""
        kinds = {"real floating": float, "complex floating": complex, "integral": int}
        return {name: np.dtype(kind) for name, kind in (kinds | {"indexing": int}).items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """Return the dtypes by name: all of them, or those of a kind, as in `isdtype`."""
        return {x.name: x for x in PARTS if kind is None or np.isdtype(x, kind)}
