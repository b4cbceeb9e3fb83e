"""What numbers and arrays stand for while a function is traced.

Whatever is known while tracing is simply itself: `2`, `np.float32(1)`, `None`, a dtype, a tuple of
values. So a function of these reads like one of NumPy's, and `axis` is a plain int there.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from abreast.errors import UnsupportedError, a_kind_of
from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.frontend.tracing.values import PARTS, PYTHON_TYPES
from abreast.ir import ops
from abreast.ir.kernel.nodes import ONE, ZERO, Const, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program import orders
from abreast.ir.program.boundary import MAX_RANK, SMALL, Array, DType
from abreast.ir.types import I64, U64
from abreast.numpy.trace import Trace, unsupported

INT64, FLOAT64, BOOL = WEAK_DTYPES[int], WEAK_DTYPES[float], WEAK_DTYPES[bool]


class Symbolic:
    """A value that exists only when the program runs. Its operators trace themselves."""

    trace: Trace
    dtype: DType
    __array_ufunc__ = None

    if TYPE_CHECKING:
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = operator.add
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __and__ = __or__ = __xor__ = operator.add

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> Any: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...


def _operator(name: str, reflected: bool) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def method(self: Symbolic, *others: Any) -> Any:
        return self.trace.call(function, *((*others, self) if reflected else (self, *others)))

    return method


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_UNREFLECTED = "eq ne lt le gt ge neg pos invert abs getitem setitem"
for _name in f"{_BINARY} {_UNREFLECTED}".split():
    setattr(Symbolic, f"__{_name}__", _operator(_name, reflected=False))
for _name in _BINARY.split():
    setattr(Symbolic, f"__r{_name}__", _operator(_name, reflected=True))


class Scalar(Symbolic):
    """A Python number, or one of NumPy's."""

    ndim, shape, size = 0, (), 1

    def __init__(self, trace: Trace, parts: Sequence[Value], dtype: DType, weak: bool) -> None:
        self.trace, self.parts, self.dtype = trace, tuple(parts), dtype
        self.weak = weak
        """Whether it is Python's, which takes the type of any NumPy number that it meets."""

    @property
    def kind(self) -> type:
        """The class that it has in Python."""
        return PYTHON_TYPES[self.dtype.kind] if self.weak else self.dtype.type

    def __index__(self) -> int:
        """The value of an argument that decides what is compiled, like `axis`. Never a length's."""
        if self.dtype.kind not in "biu":
            unsupported("a float is given where an integer is needed")
        return int(self.trace.specialise(self.parts[0]))

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def __iter__(self) -> Iterator[Any]:
        unsupported("a number is given where a sequence is needed")


class Axis(NamedTuple):
    extent: Value
    steps: tuple[int, ...]
    """How far one step along it goes along each axis of the base."""


class Tensor(Symbolic):
    """A NumPy array: an affine map from its indices to those of an array of the IR.

    So a view costs no statement, and a formula that reads through one can still be fused.
    """

    def __init__(
        self,
        trace: Trace,
        base: Array,
        writable: bool = True,
        view: tuple[Sequence[Value], Sequence[Axis]] | None = None,
    ) -> None:
        self.trace, self.base, self.dtype, self.writable = trace, base, base.dtype, writable
        self.is_view = view is not None
        rank = range(len(base.shape))
        whole = (Axis(base.shape[j], tuple(int(k == j) for k in rank)) for j in rank)
        origin, axes = view or ([ZERO for _ in rank], whole)
        self.origin, self.axes = tuple(origin), tuple(axes)
        self.extents = tuple(axis.extent for axis in self.axes)
        self.ndim = len(self.axes)
        if self.ndim > MAX_RANK:
            unsupported(f"an array has more than {MAX_RANK} axes")

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(python_int(self.trace, extent) for extent in self.extents)

    @property
    def size(self) -> Any:
        return python_int(self.trace, self.trace.count(self.extents))

    def __bool__(self) -> bool:
        raise UnsupportedError("the truth of an array is left to NumPy")

    def __iter__(self) -> Iterator[Any]:
        if not (self.extents and isinstance(length := self.extents[0], Const)):
            unsupported("an array is given where a sequence of known length is needed")
        return (self[i] for i in range(length.value))

    def viewed(self, axes: Iterable[Axis], origin: Sequence[Value] | None = None) -> Tensor:
        return Tensor(self.trace, self.base, self.writable, (origin or self.origin, [*axes]))

    def read_only(self) -> Tensor:
        return Tensor(self.trace, self.base, False, (self.origin, self.axes))

    def new_axis(self, extent: Value = ONE) -> Axis:
        return Axis(extent, (0,) * len(self.origin))

    def position(self, indices: Sequence[Value]) -> tuple[Value, ...]:
        """The indices in the base of one of this array's elements."""
        t, moves = self.trace, [*zip(indices, self.axes, strict=True)]
        return tuple(
            t.add(*(t.multiply(i, axis.steps[k]) for i, axis in moves if axis.extent != ONE), start)
            for k, start in enumerate(self.origin)
        )

    def at(self, *indices: Any) -> Any:
        """The element at indices that are known to be in range."""
        position = self.position([as_index(self.trace, index) for index in indices])
        return scalar(self.trace, self.trace.read(self.base, position), self.dtype)

    def stride_rank(self, axis: int) -> tuple[int, ...] | None:
        """A key that sorts the axes as their strides would, in the form of `orders.Strides`."""
        extent, steps = self.axes[axis]
        moves = [(-depth, abs(steps[k])) for depth, k in enumerate(self.base.order) if steps[k]]
        return None if extent == ONE else max(moves, default=())

    @property
    def order(self) -> tuple[int, ...]:
        return memory_order([self], self.ndim)

    def is_contiguous(self, order: Sequence[int]) -> bool:
        """Whether it is sure to have no gaps, with its axes in that order."""
        own = [self.axes[j] for j in reversed(order) if self.extents[j] != ONE]
        base = self.base
        if len(own) < 2:
            return not own or self.trace.forms(self.stride(own[0])) == ({}, 1)
        inner = [k for k in reversed(base.order) if base.shape[k] != ONE]
        return (
            base.contiguous
            and len(own) <= len(inner)
            and all(a.steps[k] == 1 == sum(map(abs, a.steps)) for a, k in zip(own, inner))  # noqa: B905
            and all(a.extent == base.shape[k] for a, k in zip(own[:-1], inner))  # noqa: B905
        )

    def stride(self, axis: Axis) -> Value:
        return self.trace.add(*map(self.trace.multiply, self.base.strides, axis.steps))

    def as_array(self) -> Array:
        """An array of the IR that is just this one, for where a formula cannot stand for it."""
        if not self.is_view:
            return self.base
        strides, order = tuple(map(self.stride, self.axes)), self.order
        return self.alias(
            Array(self.dtype, self.extents, strides, order, self.is_contiguous(order))
        )

    def alias(self, array: Array, skip: int = 0) -> Array:
        """Define an array that begins where this one does, or so many bytes later."""
        t = self.trace
        start = t.add(*map(t.multiply, self.origin, self.base.strides))
        t.emit(ir.Alias(array, self.base, t.add(t.multiply(start, self.dtype.itemsize), skip)))
        return array

    def content(self) -> Hashable:
        """A key that is equal for arrays that are sure to hold the same elements."""
        epoch, recipe = self.trace.contents.get(self.base, (None, None))
        source = recipe if epoch == self.trace.epoch else self.base
        return source, self.origin, self.axes, self.trace.epoch


def memory_order(arrays: Sequence[Tensor], ndim: int) -> tuple[int, ...]:
    """The order that NumPy gives a result of arrays with the same axes: theirs, or else C's."""
    return orders.of_elementwise([[*map(x.stride_rank, range(ndim))] for x in arrays], ndim)


def scalar(t: Trace, parts: Sequence[Value], dtype: DType, weak: bool = False) -> Any:
    """The number itself, if it is known."""
    if len(known := [part.value for part in parts if isinstance(part, Const)]) < len(parts):
        return Scalar(t, parts, dtype, weak)
    number = complex(*known) if dtype.kind == "c" else known[0]
    return PYTHON_TYPES[dtype.kind](number) if weak else dtype.type(number)


def python_int(t: Trace, value: Value) -> Any:
    return scalar(t, [value], INT64, weak=True)


def python_bool(t: Trace, value: Value) -> Any:
    return scalar(t, [t.settled(value)], BOOL, weak=True)


def is_number(value: object) -> bool:
    if type(value) is int:
        return I64.min <= value <= I64.max
    if isinstance(value, np.generic):
        return value.dtype in PARTS
    return isinstance(value, Scalar) or type(value) in WEAK_DTYPES


def as_scalar(t: Trace, value: Any) -> Scalar:
    """A number as parts, even if it is known. An array with no axes is read."""
    if isinstance(value, Tensor) and not value.ndim:
        value = value.at()
    if isinstance(value, Scalar):
        return value
    if not is_number(value):
        unsupported(f"{describe(value)} is given where a number is needed")
    weak = not isinstance(value, np.generic)
    dtype = WEAK_DTYPES[type(value)] if weak else value.dtype
    parts = (value.real, value.imag) if dtype.kind == "c" else (value,)
    return Scalar(t, [*map(Const.of, parts, PARTS[dtype])], dtype, weak)


def as_index(t: Trace, value: Any) -> Value:
    """What `operator.index` would give."""
    if isinstance(value, Value):
        return value
    number = as_scalar(t, value)
    if not (number.dtype.kind in "iu" or (number.dtype == BOOL and number.weak)):
        unsupported(f"{describe(value)} is given where an integer is needed")
    (part,) = number.parts
    if part.type is U64:
        t.check(t.apply(ops.LESS_EQUAL, part, Const(I64.max, U64)))
    return t.apply(ops.CAST, part, type=I64)


def as_extent(t: Trace, value: Any) -> Value:
    if not isinstance(value, Value) and as_scalar(t, value).dtype == BOOL:
        unsupported("NumPy refuses a bool as a length")
    extent = as_index(t, value)
    t.check(t.all([t.at_most(0, extent), t.at_most(extent, SMALL)]))
    return extent


def as_shape(t: Trace, shape: Any) -> tuple[Value, ...]:
    return tuple(as_extent(t, x) for x in for_each_axis(t, shape))


def for_each_axis(t: Trace, given: Any) -> Sequence[Any]:
    """The numbers of an argument that is one, or a sequence or a vector of them."""
    if not (isinstance(given, Tensor) and given.ndim == 1):
        return given if isinstance(given, tuple | list) else [given]
    (extent,) = given.extents
    if (count := extent.value if isinstance(extent, Const) else t.specialise(extent)) > MAX_RANK:
        unsupported(f"an array has more than {MAX_RANK} axes")
    return [given.at(axis) for axis in range(count)]


def as_dtype(given: Any) -> DType:
    if isinstance(given, Symbolic):  # Or NumPy would take its `dtype`.
        unsupported(f"{describe(given)} is given where a dtype is needed")
    try:
        dtype: DType = np.dtype(given)
    except (TypeError, ValueError):
        unsupported(f"{describe(given)} is given where a dtype is needed")
    if dtype not in PARTS or dtype.metadata:
        unsupported(f"arrays of {dtype} are left to NumPy")
    return dtype


def as_axis(axis: Any, ndim: int) -> int:
    if not (is_number(axis) and hasattr(axis, "__index__") and -ndim <= int(axis) < ndim):
        unsupported("an axis is not one that the array has")
    return operator.index(axis) % ndim


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """One axis, a sequence of them, or None for all."""
    given = range(ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    if len({*(axes := tuple(as_axis(each, ndim) for each in given))}) < len(axes):
        unsupported("an axis is repeated")
    return axes


def leaves(value: Any) -> list[Any]:
    """What is in nested tuples and lists, in order."""
    is_nested = isinstance(value, tuple | list)
    return [leaf for item in value for leaf in leaves(item)] if is_nested else [value]


def require(t: Trace, condition: Any) -> None:
    """Go on only where a condition holds. Elsewhere Python runs the statement, and may raise."""
    (part,) = as_scalar(t, condition).parts
    t.check(part)


def describe(value: object) -> str:
    if isinstance(value, Tensor):
        return "an array"
    if isinstance(value, Scalar):
        return a_kind_of(value.kind())
    return getattr(value, "description", None) or ("None" if value is None else a_kind_of(value))
