"""Showing a fused function a `numpy` whose new arrays are lazy, and lazy arrays as NumPy's.

NumPy asks its arguments how to compute, but `np.zeros(n)` has none to ask. So the function, and
those that it names in its module, run with a view of their globals. Nothing is patched, and other
threads and functions see no change.
"""

from __future__ import annotations

import functools
import math
import types
import typing
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from abreast.arrays import small
from abreast.arrays.array import Array
from abreast.arrays.backlog import fusing
from abreast.arrays.dispatch import implementation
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


def _specimen(value: Any) -> Any:
    """Something of the type that NumPy would have in the place of a value."""
    if not isinstance(value, Array):
        return value
    return np.zeros((), value.dtype)[() if value._is_scalar else ...]


def _isscalar(element: Any) -> bool:
    return np.isscalar(_specimen(element))


def _isinstance(value: Any, kinds: Any, /) -> bool:
    if isinstance(value, Array) and Array in leaves(typing.get_args(kinds) or kinds):
        return True
    return isinstance(_specimen(value), kinds)


class _Type:
    """Acts as `type`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        kind = type(*map(_specimen, args), **kwargs)
        return self if kind is type else kind

    def __getattr__(self, name: str) -> Any:
        return getattr(type, name)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, type)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, type)

    def __getitem__(self, kind: Any) -> Any:
        return types.GenericAlias(type, kind)


_STAND_INS: dict[Any, Any] = {each: _creating(each) for each in _SIZES}
_STAND_INS |= {each: _converting(each) for each in _CONVERTERS}
MAKERS = frozenset(each.__name__ for each in _STAND_INS)
_STAND_INS[np.isscalar] = _isscalar
_BUILTINS = {"isinstance": _isinstance, "type": _Type()}
_REPLACED = MAKERS | {"isscalar", *_BUILTINS}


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
        if name in _BUILTINS and name not in self._real:
            return _BUILTINS[name]
        value = self._real[name]
        if type(value) is types.FunctionType and value.__globals__ is self._real:
            if value not in self._helpers:
                self._helpers[value] = rebound(value, survey(value), self)
            return self._helpers[value]
        return _BY_IDENTITY.get(id(value), value)


def rebound(
    function: Callable[..., Any], found: Survey, names: _Globals | None = None
) -> Callable[..., Any]:
    """The function itself, if it would see no difference or cannot be given a view."""
    if not isinstance(function, types.FunctionType) or function in found.indirect:
        return function
    if _REPLACED.isdisjoint(found.names):
        return function
    cells = tuple(map(_with_stand_in, function.__closure__ or ()))
    names = _Globals(function.__globals__) if names is None else names
    copy = types.FunctionType(function.__code__, names, None, function.__defaults__, cells)
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy


def _with_stand_in(cell: types.CellType) -> types.CellType:
    try:
        return types.CellType(_BY_IDENTITY[id(cell.cell_contents)])
    except (KeyError, ValueError):
        return cell
