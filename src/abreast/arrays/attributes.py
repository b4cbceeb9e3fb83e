"""What `Array` has in common with `ndarray`, declared so that editors and type checkers see it.

The declarations have no bodies. `dispatch` finds what each does, and that checks the arguments.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from abreast.arrays import small
from abreast.arrays.dispatch import Function, implementation
from abreast.arrays.graph import Handle

if TYPE_CHECKING:
    from abreast.arrays.array import Array

F = TypeVar("F", bound=Function)
Axes = int | tuple[int, ...] | None


def dispatched(original: Any) -> Function:
    """A method that calls whatever stands for `original`."""

    def method(self: Handle, *args: Any, **kwargs: Any) -> Any:
        if (
            small.allowed.get()
            and (made := small.result(original, (self, *args), kwargs)) is not None
        ):
            return made
        return small.with_scalars_read(implementation(original)(self, *args, **kwargs))

    return method


def _like(original: Function) -> Callable[[F], F]:
    def define(declaration: F) -> F:
        return cast(F, functools.wraps(declaration)(dispatched(original)))

    return define


class Attributes(Handle):
    """A base of `Array`."""

    @_like(np.all)
    def all(
        self, axis: Axes = None, out: Any = None, keepdims: bool = False, *, where: Any = True
    ) -> Array:
        """Return whether every element is true."""

    @_like(np.any)
    def any(
        self, axis: Axes = None, out: Any = None, keepdims: bool = False, *, where: Any = True
    ) -> Array:
        """Return whether some element is true."""

    @_like(np.sum)
    def sum(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        """Return the sum. The options are `initial` and `where`."""

    @_like(np.prod)
    def prod(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        """Return the product. The options are `initial` and `where`."""

    @_like(np.min)
    def min(
        self, axis: Axes = None, out: Any = None, keepdims: bool = False, **options: Any
    ) -> Array:
        """Return the least element. The options are `initial` and `where`."""

    @_like(np.max)
    def max(
        self, axis: Axes = None, out: Any = None, keepdims: bool = False, **options: Any
    ) -> Array:
        """Return the greatest element. The options are `initial` and `where`."""

    @_like(np.argmin)
    def argmin(self, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Array:
        """Return the index of the first least element."""

    @_like(np.argmax)
    def argmax(self, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Array:
        """Return the index of the first greatest element."""

    @_like(np.mean)
    def mean(
        self,
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        """Return the mean. The option is `where`."""

    @_like(np.var)
    def var(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, ddof: float = 0, **options: Any
    ) -> Array:
        """Return the variance. The options include `keepdims` and `where`."""

    @_like(np.std)
    def std(
        self, axis: Axes = None, dtype: Any = None, out: Any = None, ddof: float = 0, **options: Any
    ) -> Array:
        """Return the standard deviation. The options include `keepdims` and `where`."""

    @_like(np.trace)
    def trace(
        self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
    ) -> Array:
        """Return the sum along a diagonal."""

    @_like(np.cumsum)
    def cumsum(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Array:
        """Return the running sums."""

    @_like(np.cumprod)
    def cumprod(self, axis: int | None = None, dtype: Any = None, out: Any = None) -> Array:
        """Return the running products."""

    @_like(np.round)
    def round(self, decimals: int = 0, out: Any = None) -> Array:
        """Return the elements rounded, with ties to even."""

    @_like(np.ndarray.clip)
    def clip(self, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Array:
        """Return the elements, each brought within the limits."""

    @_like(np.ndarray.conjugate)
    def conjugate(self) -> Array:
        """Return the complex conjugates."""

    conj = conjugate

    @_like(np.dot)
    def dot(self, other: Any, /, out: Any = None) -> Array:
        """Return the dot product with another array."""

    @_like(np.ndarray.sort)
    def sort(self, axis: int = -1, kind: str | None = None, **options: Any) -> None:
        """Sort in place. The options are `order` and `stable`."""

    @_like(np.argsort)
    def argsort(self, axis: int | None = -1, kind: str | None = None, **options: Any) -> Array:
        """Return the indices that would sort it. The options are `order` and `stable`."""

    @_like(np.nonzero)
    def nonzero(self) -> tuple[Array, ...]:
        """Return the indices of the elements that are not zero, in an array for each axis."""

    @_like(np.searchsorted)
    def searchsorted(self, v: Any, side: str = "left", sorter: Any = None) -> Array:
        """Return where the values would go in this sorted array."""

    @_like(np.take)
    def take(
        self, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
    ) -> Array:
        """Return the elements at some indices."""

    @_like(np.put)
    def put(self, indices: Any, values: Any, /, mode: str = "raise") -> None:
        """Write values at some flat indices."""

    @_like(np.ndarray.fill)
    def fill(self, value: Any) -> None:
        """Write one value to every element."""

    @_like(np.repeat)
    def repeat(self, repeats: Any, axis: int | None = None) -> Array:
        """Return each element so many times in a row."""

    @_like(np.diagonal)
    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        """Return a read-only view of a diagonal."""

    @_like(np.ndarray.reshape)
    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        """Return the elements in another shape, as a view if that is possible."""

    @_like(np.ravel)
    def ravel(self, order: str = "C") -> Array:
        """Return the elements along one axis, as a view if they are contiguous."""

    @_like(np.ndarray.flatten)
    def flatten(self, order: str = "C") -> Array:
        """Return a copy with one axis."""

    @_like(np.squeeze)
    def squeeze(self, axis: Axes = None) -> Array:
        """Return a view without axes of length 1."""

    @_like(np.ndarray.transpose)
    def transpose(self, *axes: Any) -> Array:
        """Return a view with the axes reversed, or in the order given."""

    @_like(np.swapaxes)
    def swapaxes(self, axis1: int, axis2: int) -> Array:
        """Return a view with two axes swapped."""

    @_like(np.ndarray.astype)
    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", **options: Any
    ) -> Array:
        """Return the elements converted. With `copy=False`, that may be the array itself."""

    @_like(np.ndarray.copy)
    def copy(self, order: str = "C") -> Array:
        """Return a copy."""

    @property
    @_like(np.transpose)
    def T(self) -> Array:
        """A view with the axes reversed."""

    @property
    @_like(np.matrix_transpose)
    def mT(self) -> Array:
        """A view with the last two axes swapped."""

    @property
    @_like(np.real)
    def real(self) -> Array:
        """The real parts."""

    @property
    @_like(np.imag)
    def imag(self) -> Array:
        """The imaginary parts."""

    # These are NumPy's own, which `add_the_rest` supplies. The last seven are for scalars.
    argpartition: Callable[..., Array]
    base: Any
    byteswap: Callable[..., Array]
    choose: Callable[..., Array]
    compress: Callable[..., Array]
    ctypes: Any
    data: memoryview
    dump: Callable[..., None]
    dumps: Callable[[], bytes]
    flags: Any
    flat: Any
    getfield: Callable[..., Array]
    partition: Callable[..., None]
    resize: Callable[..., None]
    setfield: Callable[..., None]
    setflags: Callable[..., None]
    strides: tuple[int, ...]
    tobytes: Callable[..., bytes]
    tofile: Callable[..., None]
    view: Callable[..., Array]
    as_integer_ratio: Callable[[], tuple[int, int]]
    bit_count: Callable[[], int]
    denominator: int
    fromhex: Function
    hex: Callable[[], str]
    is_integer: Callable[[], bool]
    numerator: int


def add_the_rest(kind: type[Attributes]) -> None:
    """Whatever else this NumPy has. With `__getattr__`, every attribute would be slower."""
    for name in {*dir(np.ndarray), *dir(np.float64), *dir(np.int64)} - {*dir(kind)}:
        if not name.startswith("_"):
            setattr(kind, name, _left_to_numpy(name))


def _left_to_numpy(name: str) -> property:
    doc = f"NumPy's `{name}` of the elements, which are computed for it."
    return property(lambda array: implementation(getattr)(array, name), doc=doc)
