"""Under `fuse` and `auto`, an operation on small arrays is NumPy's, and gives NumPy's array.

Shapes decide it, so a result's last bits do not depend on where its operands happen to be.
"""

from __future__ import annotations

import itertools
import math
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from abreast.arrays import reading
from abreast.arrays.dispatch import table
from abreast.arrays.graph import Handle
from abreast.arrays.nesting import leaves, map_leaves
from abreast.runtime import registry
from abreast.span import OWN_FOLDER

T = TypeVar("T")

LEAST_SIZE = 2**15
"""NumPy has finished with fewer elements before a kernel has been planned and launched."""
_LEAST_MATRIX = 2**20
"""The same for one that multiplies a vector, which on the CPU is NumPy's work anyway."""
_THIN = 32
_LEAST_GATHERED_FROM = 2**19


class Tally:
    """Counts the steps of one call that touch a lazy array, and yet add nothing to a kernel."""

    def __init__(self, reads_scalars: bool) -> None:
        self.steps = 0
        self.reads_scalars = reads_scalars
        """Whether single numbers must be NumPy's own, because the program tests their types."""


allowed: ContextVar[Tally | None] = ContextVar("abreast.small", default=None)

_ARRAYS = (Handle, np.ndarray)
_ALWAYS_LAZY = {np.outer, np.broadcast_to, np.meshgrid, np.shape, np.ndim, np.size}
_ALWAYS_LAZY |= {np.ndarray.fill, np.ndarray.sort, np.put, np.copyto, operator.imatmul}
_ALWAYS_LAZY |= {np.ndarray.setflags, np.ndarray.resize}
"""They make large arrays of small ones, need no elements, or write."""


def operands(array: Handle, given: Sequence[Any], multiplies: bool = False) -> list[Any] | None:
    """For a method of `Array`. abreast's own functions rely on getting lazy arrays back."""
    is_large = (array._layout or array._output.node).size >= LEAST_SIZE and not multiplies
    if is_large or sys._getframe(2).f_code.co_filename.startswith(OWN_FOLDER):
        return None
    if multiplies and {getattr(x, "ndim", 0) for x in given} == {1, 2}:
        matrix = max(given, key=operator.attrgetter("ndim"))
        return _on_host(given) if matrix.size < _LEAST_MATRIX and not is_thin(matrix) else None
    return elements(given)


def is_thin(matrix: Any) -> bool:
    """Whether its product with a vector is better done as sums, which fuse, than by BLAS."""
    return bool(min(matrix.shape) <= _THIN and max(matrix.shape) >= LEAST_SIZE)


def result(function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> Any:
    """As `operands`, but it also calls one of NumPy's functions, and gives None if it did not.

    It does not, in the end, if the function writes to a lazy array or makes a view of one.
    """
    if (
        sys._getframe(2).f_code.co_filename.startswith(OWN_FOLDER)
        or function in _ALWAYS_LAZY
        or not callable(function)
    ):
        return None
    arrays = [x for x in leaves((args, kwargs)) if isinstance(x, _ARRAYS)]
    sizes = [math.prod(x.shape) for x in arrays if x.shape]
    if function is operator.getitem and sizes and sizes[0] < _LEAST_GATHERED_FROM:
        sizes = sizes[1:]
    if not sizes or max(sizes) >= LEAST_SIZE or registry.chosen() or function not in table():
        return None
    lent = {id(x): _read_only(x) for x in arrays if isinstance(x, Handle)}
    args, kwargs = map_leaves(lambda x: lent.get(id(x), x), (args, kwargs))
    try:
        made = function(*args, **kwargs)
    except ValueError:
        return None
    pairs = itertools.product([x for x in leaves(made) if isinstance(x, np.ndarray)], lent.values())
    return (
        None if any(a is b or not a.size or np.may_share_memory(a, b) for a, b in pairs) else made
    )


def elements(given: Sequence[Any]) -> list[Any] | None:
    """With NumPy's arrays for lazy ones, if they are small. They are only to be read, now.

    Single numbers alone stay lazy, so that the reductions that they come from can share a pass.
    """
    shapes = [x.shape for x in given if isinstance(x, _ARRAYS)]
    if any(shapes):
        return _on_host(given) if _extent(shapes) < LEAST_SIZE else None
    return _read(given) if (tally := allowed.get()) and tally.reads_scalars else None


def with_scalars_read(made: T) -> T:
    """For what the program is about to be given. They are read only if the call needs that."""
    tally = allowed.get()
    if not (tally and tally.reads_scalars):
        return made
    if sys._getframe(2).f_code.co_filename.startswith(OWN_FOLDER):
        return made
    read: T = map_leaves(lambda x: _elements(x) if _is_a_lazy_number(x) else x, made)
    return read


def _is_a_lazy_number(value: Any) -> bool:
    return isinstance(value, Handle) and value._is_scalar and not value.dtype.names


def _on_host(given: Sequence[Any]) -> list[Any] | None:
    if registry.chosen():
        return None
    if tally := allowed.get():
        tally.steps += 1
    return _read(given)


def _read(given: Sequence[Any]) -> list[Any]:
    return [_elements(x) if isinstance(x, Handle) else x for x in given]


def _extent(shapes: Sequence[tuple[int, ...]]) -> int:
    """How many elements they have when they are broadcast together."""
    if shapes.count(shapes[0]) == len(shapes):
        return math.prod(shapes[0])
    axes = range(1, max(map(len, shapes)) + 1)
    return math.prod([max([x[-axis] for x in shapes if len(x) >= axis]) for axis in axes])


def _elements(array: Handle) -> Any:
    return reading.elements(array) if array.shape else reading.elements(array)[()]


def _read_only(array: Handle) -> Any:
    if not array.shape:
        return _elements(array)
    (view := _elements(array).view()).flags.writeable = False
    return view
