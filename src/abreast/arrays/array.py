"""`Array`, and the ways to read one."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from abreast.arrays import execution
from abreast.arrays.graph import Elementwise, Handle, Node, Output, holding, share
from abreast.arrays.recording import Recording
from abreast.backends.device import HostArray
from abreast.capture.specs import Spec, TupleSpec
from abreast.capture.values import Record, Value
from abreast.errors import ConfigError, public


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


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(function), _operator(function, reflected=True)


class Array(Handle):
    """An n-dimensional array, which is computed when it is first read and lives on any device.

    Make one with `asarray` or a skeleton such as `map`. Its operators are NumPy's, and lazy too.
    """

    __slots__ = ("__weakref__",)
    read_only = False
    """Whether a kernel is kept from writing to it."""
    __hash__: ClassVar[None] = None  # type: ignore[assignment]
    __array_priority__ = 100

    __neg__, __pos__ = _operator(operator.neg), _operator(operator.pos)
    __abs__, __invert__ = _operator(operator.abs), _operator(operator.invert)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)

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
    return _arranged(structure, (Array(Output(node, i)) for i in range(len(node.dtypes))))


def assembled(element: Spec, outputs: Iterator[Output]) -> Any:
    """The inverse of `Recording.columns`."""
    if isinstance(element, TupleSpec):
        return tuple([assembled(item, outputs) for item in element.items])
    return Array(next(outputs))


def _arranged(structure: Value, arrays: Iterator[Array]) -> Any:
    if not isinstance(structure, tuple):
        return next(arrays)
    items = [_arranged(item, arrays) for item in structure]
    return structure.kind(*items) if isinstance(structure, Record) else tuple(items)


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
