"""Showing a fused function a `numpy` whose new arrays are lazy, and lazy arrays as NumPy's.

NumPy asks its arguments how to compute, but `np.zeros(n)` has none to ask. So the function, and
those that it names in its module, run with a view of their globals. Nothing is patched, and other
threads and functions see no change.
"""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from abreast.arrays import small
from abreast.arrays.array import Array
from abreast.arrays.backlog import fusing
from abreast.arrays.dispatch import implementation
from abreast.arrays.fusing.bytecode import code_of
from abreast.arrays.fusing.surveying import Survey, survey
from abreast.arrays.nesting import leaves
from abreast.capture.reflection import Wrapper
from abreast.runtime import registry

least_size = ContextVar("abreast.least_size", default=small.LEAST_SIZE)
"""Of a new array that is worth making lazy."""


def is_worth_it(size: float) -> bool:
    return size >= least_size.get() or registry.chosen() is not None


def _of_shape(shape: Any = (), *_: Any, **__: Any) -> Any:
    return math.prod(shape) if np.iterable(shape) else shape


def _of_range(start: Any = 0, stop: Any = 0, step: Any = 1, *_: Any, **__: Any) -> Any:
    return abs((stop - start) / step)


def _of_samples(start: Any, stop: Any, num: Any = 50, *_: Any, **__: Any) -> Any:
    return num


def _of_square(n: Any, *_: Any, **__: Any) -> Any:
    return n * n


_SIZES: dict[Any, Callable[..., Any]] = dict.fromkeys(
    (np.zeros, np.ones, np.empty, np.full), _of_shape
)
_SIZES |= {np.arange: _of_range, np.linspace: _of_samples}
_SIZES |= {np.eye: _of_square, np.identity: _of_square}
_CONVERTERS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)


def _creating(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def create(*args: Any, **kwargs: Any) -> Any:
        try:
            lazy = fusing.get() and is_worth_it(_SIZES[original](*args, **kwargs))
        except (TypeError, ValueError, ArithmeticError):
            lazy = False
        return (implementation(original) if lazy else original)(*args, **kwargs)

    return create


def _converting(original: Callable[..., Any]) -> Callable[..., Any]:
    """What is NumPy's stays so, since the result may have to share its memory."""

    @functools.wraps(original)
    def convert(*args: Any, **kwargs: Any) -> Any:
        lazy = args and any(isinstance(x, Array) for x in leaves(args[0]))
        if args and fusing.get() and type(args[0]).__module__.startswith("pandas"):
            lazy = is_worth_it(np.size(args[0]))
        return (implementation(original) if lazy else original)(*args, **kwargs)

    return convert


def _isscalar(element: Any) -> bool:
    return element._is_scalar if isinstance(element, Array) else np.isscalar(element)


class _AnyArray(type):
    """The class of a class that acts as `np.ndarray`, and takes lazy arrays for its instances."""

    def __instancecheck__(cls, instance: object) -> bool:
        if isinstance(instance, Array):
            return not instance._is_scalar
        return isinstance(instance, np.ndarray)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return np.ndarray(*args, **kwargs)


_STAND_INS: dict[Any, Any] = {each: _creating(each) for each in _SIZES}
_STAND_INS |= {each: _converting(each) for each in _CONVERTERS}
MAKERS = frozenset(each.__name__ for each in _STAND_INS)
_STAND_INS |= {np.isscalar: _isscalar, np.ndarray: _AnyArray("ndarray", (np.ndarray,), {})}
_REPLACED = frozenset(each.__name__ for each in _STAND_INS)


class _NumPy(Wrapper):
    def __init__(self) -> None:
        vars(self).update({old.__name__: new for old, new in _STAND_INS.items()}, __wrapped__=np)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


_BY_IDENTITY = {id(old): new for old, new in _STAND_INS.items()} | {id(np): _NumPy()}


class _Globals(dict[str, Any]):
    """CPython reads names through `__missing__`, but would write them past it."""

    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(
            {name: real[name] for name in ("__builtins__", "__name__") if name in real}
        )
        self._real = real
        self._helpers: dict[types.FunctionType, Callable[..., Any]] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._real

    def __missing__(self, name: str) -> Any:
        value = self._real[name]
        if type(value) is types.FunctionType and value.__globals__ is self._real:
            if value not in self._helpers:
                self._helpers[value] = rebound(value, self) if needs_view(survey(value)) else value
            return self._helpers[value]
        return _BY_IDENTITY.get(id(value), value)


def needs_view(found: Survey) -> bool:
    return not _REPLACED.isdisjoint(found.names)


def is_seen_through(found: Survey) -> bool:
    """Whether a view would replace something that is compared, as in `xp is np`."""
    compared = [
        each.__globals__[name]
        for each in found.functions
        for name in code_of(each.__code__).compared & each.__globals__.keys()
    ]
    helpers = [x for x in compared if type(x) is types.FunctionType]
    is_replaced = any(id(x) in _BY_IDENTITY and x is not np.ndarray for x in compared)
    return is_replaced or any(needs_view(survey(x)) for x in helpers)


def rebound(function: Callable[..., Any], names: _Globals | None = None) -> Callable[..., Any]:
    """The function itself, if it cannot be given a view."""
    if not isinstance(function, types.FunctionType) or code_of(function.__code__).changes_globals:
        return function
    cells = tuple(map(_with_stand_in, function.__closure__ or ()))
    names = _Globals(function.__globals__) if names is None else names
    code, defaults = function.__code__, function.__defaults__
    copy = types.FunctionType(code, names, function.__name__, defaults, cells)
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy


def _with_stand_in(cell: types.CellType) -> types.CellType:
    try:
        return types.CellType(_BY_IDENTITY[id(cell.cell_contents)])
    except (KeyError, ValueError):
        return cell
