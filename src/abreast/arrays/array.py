"""`Array`, and the ways to read one."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from abreast.arrays import execution
from abreast.arrays.graph import Node, Output, Ready
from abreast.backends.device import HostArray
from abreast.capture.reflection import DeviceArray
from abreast.errors import ConfigError, public
from abreast.runtime.buffers import Buffer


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


class Array(DeviceArray):
    """An n-dimensional array, which is computed when it is first read and lives on any device.

    Make one with `asarray` or a skeleton such as `map`. Its operators are NumPy's, and lazy too.
    """

    __slots__ = ("__weakref__", "_output", "dtype", "shape")
    __hash__: ClassVar[None] = None  # type: ignore[assignment]
    __array_priority__ = 100

    def __init__(self, output: Output) -> None:
        self._output = output
        self.shape = output.node.shape
        self.dtype = output.dtype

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
        view = execution.read(share(self)).host().reshape(self.shape)
        return np.asarray(np.lib.stride_tricks.as_strided(view, writeable=False), dtype, copy=copy)

    def item(self) -> Any:
        """Return the only element, as a Python number."""
        return np.asarray(self).item()

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers."""
        return np.asarray(self).tolist()

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def __index__(self) -> int:
        return operator.index(np.asarray(self))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-D array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return ArrayIterator(self)

    def __getitem__(self, key: Any) -> Array:
        return holding(np.array(np.asarray(self)[key], order="C"))

    def __reduce__(self) -> tuple[Callable[[HostArray], Array], tuple[HostArray]]:
        return holding, (self.numpy(),)

    def __format__(self, specification: str) -> str:
        return format(np.asarray(self), specification)

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __repr__(self) -> str:
        return "Array" + repr(np.asarray(self)).removeprefix("array")


class ArrayIterator:
    """Reads nothing before its first item is wanted, so that `fromiter` can leave the array lazy."""

    def __init__(self, array: Array) -> None:
        self.array, self.position, self._length = array, 0, len(array)
        self._elements: HostArray | None = None

    def __iter__(self) -> ArrayIterator:
        return self

    def __next__(self) -> Any:
        if self.position == self._length:
            raise StopIteration
        if self._elements is None:
            self._elements = np.asarray(self.array)
        self.position += 1
        return self._elements[self.position - 1]


def holding(data: HostArray) -> Array:
    """An array that takes a contiguous NumPy array for its own."""
    return Array(Output(Node(data.shape, (data.dtype,), Ready((Buffer.holding(data),)))))


def share(array: Array) -> Output:
    """The array's place in the graph, for something that will keep it."""
    array._output.node.shared = True
    return array._output


@public
def evaluate(*arrays: Array | tuple[Array, ...]) -> None:
    """Start computing some arrays now, and leave the results on the device that computes them.

    An error in an element is raised when its array is read, or by `synchronize`.
    """
    for array in arrays:
        if isinstance(array, tuple | list):
            evaluate(*array)
        elif isinstance(array, Array):
            execution.run(array._output.node)
        elif not isinstance(array, np.ndarray | np.generic):
            cause = f"a {type(array).__name__} cannot be evaluated"
            raise ConfigError(cause, remedy="Give arrays, such as those that ab.map returns.")
