"""What `Array` has in common with `ndarray`, declared so that editors and type checkers see it.

The declarations have no bodies. `dispatch` finds what each does, and that checks the arguments.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Self, SupportsIndex, TypeVar, cast

import numpy as np

from abreast.arrays.dispatch import Function, dispatched, implementation
from abreast.arrays.graph import Handle

F = TypeVar("F", bound=Function)
Axis = SupportsIndex
Axes = Axis | tuple[Axis, ...] | None


def _like(original: Function) -> Callable[[F], F]:
    def define(declaration: F) -> F:
        return cast(F, functools.wraps(declaration)(dispatched(original)))

    return define


class Attributes(Handle):
    """A base of `Array`. A method that is given `out` returns that, whatever its type."""

    @_like(np.all)
    def all(
        self, axis: Axes = None, out: Any = None, keepdims: bool = False, *, where: Any = True
    ) -> Self:
        """Return whether every element is true."""

    @_like(np.any)
    def any(
        self, axis: Axes = None, out: Any = None, keepdims: bool = False, *, where: Any = True
    ) -> Self:
        """Return whether some element is true."""

    @_like(np.sum)
    def sum(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = ...,
        where: Any = True,
    ) -> Self:
        """Return the sum."""

    @_like(np.prod)
    def prod(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = ...,
        where: Any = True,
    ) -> Self:
        """Return the product."""

    @_like(np.min)
    def min(
        self,
        axis: Axes = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = ...,
        where: Any = True,
    ) -> Self:
        """Return the least element."""

    @_like(np.max)
    def max(
        self,
        axis: Axes = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = ...,
        where: Any = True,
    ) -> Self:
        """Return the greatest element."""

    @_like(np.argmin)
    def argmin(self, axis: Axis | None = None, out: Any = None, *, keepdims: bool = False) -> Self:
        """Return the index of the first least element."""

    @_like(np.argmax)
    def argmax(self, axis: Axis | None = None, out: Any = None, *, keepdims: bool = False) -> Self:
        """Return the index of the first greatest element."""

    @_like(np.mean)
    def mean(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        *,
        where: Any = True,
    ) -> Self:
        """Return the mean."""

    @_like(np.var)
    def var(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = ...,
    ) -> Self:
        """Return the variance."""

    @_like(np.std)
    def std(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = ...,
    ) -> Self:
        """Return the standard deviation."""

    @_like(np.trace)
    def trace(
        self,
        offset: SupportsIndex = 0,
        axis1: Axis = 0,
        axis2: Axis = 1,
        dtype: Any = None,
        out: Any = None,
    ) -> Self:
        """Return the sum along a diagonal."""

    @_like(np.cumsum)
    def cumsum(self, axis: Axis | None = None, dtype: Any = None, out: Any = None) -> Self:
        """Return the running sums."""

    @_like(np.cumprod)
    def cumprod(self, axis: Axis | None = None, dtype: Any = None, out: Any = None) -> Self:
        """Return the running products."""

    @_like(np.round)
    def round(self, decimals: SupportsIndex = 0, out: Any = None) -> Self:
        """Return the elements rounded, with ties to even."""

    @_like(np.ndarray.clip)
    def clip(self, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Self:
        """Return the elements, each brought within the limits."""

    @_like(np.ndarray.conjugate)
    def conjugate(self) -> Self:
        """Return the complex conjugates."""

    conj = conjugate

    @_like(np.dot)
    def dot(self, b: Any, out: Any = None) -> Self:
        """Return the dot product with another array."""

    @_like(np.ndarray.sort)
    def sort(
        self,
        axis: Axis = -1,
        kind: str | None = None,
        order: Any = None,
        *,
        stable: bool | None = None,
    ) -> None:
        """Sort in place."""

    @_like(np.argsort)
    def argsort(
        self,
        axis: Axis | None = -1,
        kind: str | None = None,
        order: Any = None,
        *,
        stable: bool | None = None,
    ) -> Self:
        """Return the indices that would sort it."""

    @_like(np.nonzero)
    def nonzero(self) -> tuple[Self, ...]:
        """Return the indices of the elements that are not zero, in an array for each axis."""

    @_like(np.searchsorted)
    def searchsorted(self, v: Any, side: str = "left", sorter: Any = None) -> Self:
        """Return where the values would go in this sorted array."""

    @_like(np.take)
    def take(
        self, indices: Any, axis: Axis | None = None, out: Any = None, mode: str = "raise"
    ) -> Self:
        """Return the elements at some indices."""

    @_like(np.put)
    def put(self, indices: Any, values: Any, /, mode: str = "raise") -> None:
        """Write values at some flat indices."""

    @_like(np.ndarray.fill)
    def fill(self, value: Any) -> None:
        """Write one value to every element."""

    @_like(np.repeat)
    def repeat(self, repeats: Any, axis: Axis | None = None) -> Self:
        """Return each element so many times in a row."""

    @_like(np.diagonal)
    def diagonal(self, offset: SupportsIndex = 0, axis1: Axis = 0, axis2: Axis = 1) -> Self:
        """Return a read-only view of a diagonal."""

    @_like(np.ndarray.reshape)
    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Self:
        """Return the elements in another shape, as a view if that is possible."""

    @_like(np.ravel)
    def ravel(self, order: str = "C") -> Self:
        """Return the elements along one axis, as a view if they are contiguous."""

    @_like(np.ndarray.flatten)
    def flatten(self, order: str = "C") -> Self:
        """Return a copy with one axis."""

    @_like(np.squeeze)
    def squeeze(self, axis: Axes = None) -> Self:
        """Return a view without axes of length 1."""

    @_like(np.ndarray.transpose)
    def transpose(self, *axes: Any) -> Self:
        """Return a view with the axes reversed, or in the order given."""

    @_like(np.swapaxes)
    def swapaxes(self, axis1: Axis, axis2: Axis) -> Self:
        """Return a view with two axes swapped."""

    @_like(np.ndarray.astype)
    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: str = "unsafe",
        subok: bool = ...,
        copy: bool = True,
    ) -> Self:
        """Return the elements converted. With `copy=False`, that may be the array itself."""

    @_like(np.ndarray.copy)
    def copy(self, order: str = "C") -> Self:
        """Return a copy."""

    @_like(np.ndarray.view)
    def view(self, dtype: Any = ..., type: Any = ...) -> Self:
        """Return a view of the same bytes, as elements of another dtype if one is given."""

    @_like(np.ndarray.getfield)
    def getfield(self, dtype: Any, offset: SupportsIndex = 0) -> Self:
        """Return a view of the `dtype` at some byte of each element."""

    @_like(np.ndarray.setflags)
    def setflags(self, write: bool | None = None, align: Any = None, uic: Any = None) -> None:
        """Forbid or allow writes through this array and the views that are made of it later."""

    @_like(np.ndarray.resize)
    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        """Raise, since an array keeps its shape. `np.resize` returns a new one."""

    @property
    @_like(np.transpose)
    def T(self) -> Self:
        """A view with the axes reversed."""

    @property
    @_like(np.matrix_transpose)
    def mT(self) -> Self:
        """A view with the last two axes swapped."""

    @property
    @_like(np.real)
    def real(self) -> Self:
        """A view of the real parts."""

    @real.setter
    def real(self, value: Any) -> None:
        implementation(np.ndarray.real)(self, value)

    @property
    @_like(np.imag)
    def imag(self) -> Self:
        """A view of the imaginary parts."""

    @imag.setter
    def imag(self, value: Any) -> None:
        implementation(np.ndarray.imag)(self, value)

    # These are NumPy's own, which `add_the_rest` supplies. The last seven are for scalars.
    argpartition: Callable[..., Self]
    base: Any
    byteswap: Callable[..., Self]
    choose: Callable[..., Self]
    compress: Callable[..., Self]
    ctypes: Any
    data: memoryview
    dump: Callable[..., None]
    dumps: Callable[[], bytes]
    flags: Any
    flat: Any
    partition: Callable[..., None]
    setfield: Callable[..., None]
    strides: tuple[int, ...]
    tobytes: Callable[..., bytes]
    tofile: Callable[..., None]
    as_integer_ratio: Callable[[], tuple[int, int]]
    bit_count: Callable[[], int]
    denominator: int
    fromhex: Function
    hex: Callable[[], str]
    is_integer: Callable[[], bool]
    numerator: int


def add_the_rest(kind: type[Attributes]) -> None:
    """Add NumPy's other attributes. With `__getattr__`, every attribute would be slower."""
    for name in {*dir(np.ndarray), *dir(np.float64), *dir(np.int64)} - {*dir(kind)}:
        if not name.startswith("_"):
            setattr(kind, name, _left_to_numpy(name))


def _left_to_numpy(name: str) -> property:
    doc = f"NumPy's `{name}` of the elements, which are computed for it."
    return property(lambda array: implementation(getattr)(array, name), doc=doc)
