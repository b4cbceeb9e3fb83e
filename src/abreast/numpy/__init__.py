"""NumPy's functions, each written once over symbolic shapes, in terms of the program IR.

A function checks what NumPy would, and then describes its result with `primitives`. It never
raises NumPy's errors: where a check fails, Python runs the statement and NumPy raises its own. A
form of call that is not written here is `unsupported`, and then it is NumPy's too.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from abreast.errors import CompileError
from abreast.numpy import (  # noqa: F401 (importing a module adds its functions to the table)
    axes,
    counting,
    covariances,
    creation,
    einsum,
    formulas,
    indexing,
    joining,
    library,
    linalg,
    matrices,
    moments,
    padding,
    picking,
    products,
    reductions,
    searching,
    statistics,
    ufuncs,
    views,
    windows,
)
from abreast.numpy.grids import grid
from abreast.numpy.trace import ATTRIBUTES, FUNCTIONS, METHODS, Trace, invoke

__all__ = ["ATTRIBUTES", "METHODS", "call", "grid", "is_known"]

_OF_UFUNCS: dict[str, Callable[..., Any]] = {
    "reduce": reductions.reduce,
    "accumulate": reductions.accumulate,
    "outer": ufuncs.outer,
    "at": indexing.at,
}


def is_known(function: object) -> bool:
    if isinstance(function, np.ufunc):
        return function in FUNCTIONS or ufuncs.is_compiled(function)
    return _method_of(function) is not None or function in FUNCTIONS or function in library.PURE


def _method_of(function: object) -> np.ufunc | None:
    owner = function.__self__ if isinstance(function, types.BuiltinMethodType) else None
    is_ours = isinstance(owner, np.ufunc) and owner.nin == 2 and ufuncs.is_compiled(owner)
    return owner if is_ours and function.__name__ in _OF_UFUNCS else None  # type: ignore[attr-defined, return-value]


def call(t: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Trace a call of a function that `is_known`."""
    if ufunc := _method_of(function):
        return invoke(t, _OF_UFUNCS[function.__name__], (ufunc, *args), kwargs)
    if function not in FUNCTIONS:
        if isinstance(function, np.ufunc):
            return invoke(t, ufuncs.call, (function, *args), kwargs)
        return library.call(t, function, args, kwargs)
    mark = t.mark()
    try:
        return invoke(t, FUNCTIONS[function], args, kwargs)
    except CompileError:
        if function not in library.PURE or not t.calls_numpy(function):
            raise
    t.take(mark)
    return library.call(t, function, args, kwargs)
