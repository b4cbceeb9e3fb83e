"""`Array`, and the ways to read one."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from abreast.arrays import execution
from abreast.arrays.graph import Elementwise, Handle, Node, Output, Ready, holding, share
from abreast.arrays.recording import Recording
from abreast.arrays.structures import spec_of
from abreast.backends.device import HostArray
from abreast.capture.operators import OPERATORS
from abreast.capture.specs import Spec, TupleSpec
from abreast.errors import ConfigError, DTypeError, ShapeError, public


def _references_to_a_temporary() -> int:
    """What `sys.getrefcount(self)` is in a method of an object that has no name, or else 0.

    An interpreter may count a named object the same, and then the two cannot be told apart.
    """

    class Probe:
        def count(self) -> int:
            return getattr(sys, "getrefcount", lambda _: 0)(self)

    named = Probe()
    return Probe().count() if Probe().count() < named.count() else 0


_TEMPORARY = _references_to_a_temporary()


_OPERANDS = (Handle, np.ndarray, np.generic, int, float, complex, list, tuple, range)


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Array, *others: object) -> Any:
        if not all(isinstance(other, _OPERANDS) for other in others):
            return NotImplemented
        with Recording() as recording:
            operands = (*others, self) if reflected else (self, *others)
            return finished(recording, recording.map(function, operands))

    return method


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Array, other: object) -> Any:
        if (result := function(self, other)) is NotImplemented:
            return NotImplemented
        with Recording() as recording:
            _overwrite(recording, self, result)
        return self

    return method


def _three_ways(function: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    return _operator(function), _operator(function, reflected=True), _in_place(function)


def _overwrite(recording: Recording, array: Array, result: Array) -> None:
    """What was computed from the array so far keeps its old elements."""
    if array.read_only:
        raise ConfigError("this part of an array is read-only", remedy="Write `a = a + b`.")
    if result.shape != array.shape:
        cause = f"an array of shape {array.shape} cannot hold a result of shape {result.shape}"
        raise ShapeError(cause, remedy="Write `a = a + b`.")
    if not np.can_cast(result.dtype, array.dtype, "same_kind"):
        cause = f"an array of {array.dtype} cannot hold a result of {result.dtype}"
        raise DTypeError(cause, remedy="Write `a = a + b`.")
    state = array._output.node.state
    if isinstance(state, Ready) and (buffer := state.buffers[array._output.position]).volatile:
        np.copyto(buffer.host(), result._elements().reshape(-1))
    elif result.dtype == array.dtype:
        array._output = share(result)
    else:
        array._output = Output(recording.map(array.dtype.type, [result]))


_OPERATOR_UFUNCS = {op.ufunc: op.python for op in OPERATORS.values()}


class Array(Handle):
    """An n-dimensional array, which is computed when it is first read and lives on any device.

    Make one with `asarray` or a skeleton such as `map`. Its operators are NumPy's, and lazy too.
    """

    __slots__ = ("__weakref__",)
    read_only = False
    """Whether a kernel is kept from writing to it."""
    __hash__: ClassVar[None] = None  # type: ignore[assignment]

    __neg__, __pos__ = _operator(operator.neg), _operator(operator.pos)
    __abs__, __invert__ = _operator(operator.abs), _operator(operator.invert)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __add__, __radd__, __iadd__ = _three_ways(operator.add)
    __sub__, __rsub__, __isub__ = _three_ways(operator.sub)
    __mul__, __rmul__, __imul__ = _three_ways(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _three_ways(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _three_ways(operator.floordiv)
    __mod__, __rmod__, __imod__ = _three_ways(operator.mod)
    __rpow__, __ipow__ = _three_ways(operator.pow)[1:]
    __lshift__, __rlshift__, __ilshift__ = _three_ways(operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _three_ways(operator.rshift)
    __and__, __rand__, __iand__ = _three_ways(operator.and_)
    __or__, __ror__, __ior__ = _three_ways(operator.or_)
    __xor__, __rxor__, __ixor__ = _three_ways(operator.xor)

    def __pow__(self, exponent: Any) -> Any:
        """NumPy squares exactly, and takes the square root for a half."""
        shortcut = type(exponent) in (int, float) and self.dtype.kind in "fc"
        if shortcut and exponent in (2, 0.5):
            return _operator(np.square if exponent == 2 else np.sqrt)(self)
        return _operator(operator.pow)(self, exponent)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def numpy(self) -> HostArray:
        """Return the elements as a writable NumPy array of the caller's own."""
        buffer = execution.read(self._output)
        # In `map(f, xs).numpy()` the array is about to die, so its memory can be given away.
        dying = _TEMPORARY and not self._output.node.shared and sys.getrefcount(self) == _TEMPORARY
        return (buffer.host() if dying else buffer.copy()).reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        """A read-only view, unless a copy or another dtype is asked for."""
        share(self)
        view = np.lib.stride_tricks.as_strided(self._elements(), writeable=False)
        return np.asarray(view, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """An operator stays lazy. NumPy does the rest, and cannot write to one of these arrays."""
        function = _OPERATOR_UFUNCS.get(ufunc)
        if function and method == "__call__" and not options:
            with Recording() as recording:
                return finished(recording, recording.map(function, inputs))

        def plain(given: Any) -> Any:
            if isinstance(given, tuple):
                return tuple(map(plain, given))
            return np.asarray(given) if isinstance(given, Array) else given

        return getattr(ufunc, method)(*plain(inputs), **{k: plain(v) for k, v in options.items()})

    def _elements(self) -> HostArray:
        return execution.read(self._output).host().reshape(self.shape)

    def item(self) -> Any:
        """Return the only element, as a Python number."""
        return self._elements().item()

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers."""
        return self._elements().tolist()

    def __bool__(self) -> bool:
        return bool(self._elements())

    def __int__(self) -> int:
        return int(self._elements())

    def __float__(self) -> float:
        return float(self._elements())

    def __complex__(self) -> complex:
        return complex(self._elements())

    def __round__(self, ndigits: Any = None) -> Any:
        element: Any = self._elements()[()]
        return round(element, ndigits)

    def __index__(self) -> int:
        return operator.index(self._elements())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-D array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return ArrayIterator(self)

    def __getitem__(self, key: Any) -> Array:
        return _Selection(holding(np.array(self._elements()[key], order="C")))

    def __reduce__(self) -> tuple[Callable[[HostArray], Array], tuple[HostArray]]:
        return owning, (self.numpy(),)

    def __format__(self, specification: str) -> str:
        return format(self._elements(), specification)

    def __str__(self) -> str:
        return str(self._elements())

    def __repr__(self) -> str:
        return "Array" + repr(self._elements()).removeprefix("array")


class _Selection(Array):
    """A copy of part of an array. A write to it would not reach that array, so none is allowed."""

    __slots__ = ()
    read_only = True


class ArrayIterator:
    """Reads nothing until an item is wanted, so that `fromiter` can leave the array lazy."""

    def __init__(self, array: Array) -> None:
        self.array, self.position, self._length = array, 0, len(array)
        self._items: HostArray | None = None

    def __iter__(self) -> ArrayIterator:
        return self

    def __next__(self) -> Any:
        if self.position == self._length:
            raise StopIteration
        if self._items is None:
            self._items = np.asarray(self.array)
        self.position += 1
        return self._items[self.position - 1]


def owning(data: HostArray) -> Array:
    """An array that takes a contiguous NumPy array for its own."""
    return Array(holding(data))


def finished(recording: Recording, node: Node) -> Any:
    """A recorded node's arrays, arranged in tuples as its function's results are."""
    assert isinstance(node.state, Elementwise)
    structure = node.state.call.traced.result
    recording.settle(node)
    if not isinstance(structure, tuple):
        return Array(Output(node))
    return arranged(spec_of(structure), (Output(node, i) for i in range(len(node.dtypes))))


def arranged(element: Spec, outputs: Iterator[Output]) -> Any:
    """Arrays in the tuples that one element has: the inverse of `Recording.columns`."""
    if not isinstance(element, TupleSpec):
        return Array(next(outputs))
    return getattr(element.record, "_make", tuple)([arranged(x, outputs) for x in element.items])


@public
def evaluate(*arrays: Array | tuple[Array, ...]) -> None:
    """Start computing some arrays now, and leave the results on the device that computes them.

    An error in an element is raised when its array is read, or by `synchronize`.
    """
    for array in arrays:
        if isinstance(array, Array):
            execution.run(array._output.node)
        elif isinstance(array, tuple | list):
            evaluate(*array)
        elif not isinstance(array, np.ndarray | np.generic):
            cause = f"a {type(array).__name__} cannot be evaluated"
            raise ConfigError(cause, remedy="Give arrays, such as those that ab.map returns.")
