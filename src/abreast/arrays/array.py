"""`Array`, and the ways to read one. What it computes is looked up in `dispatch`."""

from __future__ import annotations

import importlib
import math
import operator
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np

from abreast.arrays import pandas
from abreast.arrays.attributes import Attributes, add_the_rest
from abreast.arrays.dispatch import ON_NUMPY, Function, dispatched, implementation
from abreast.arrays.graph import Handle, Node, Output, Ready, elements_on_host, holding, make
from abreast.arrays.memory.layouts import contiguous
from abreast.arrays.recording import Recording
from abreast.arrays.running import execution
from abreast.arrays.ufuncs import apply_plainly
from abreast.arrays.views import orders, reading, strided_access, writing
from abreast.backends.device import Device, HostArray
from abreast.errors import ConfigError, a_kind_of, public
from abreast.runtime import registry
from abreast.runtime.floating_point import errors_are_acted_on

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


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
_SOLE = 2
"""What `sys.getrefcount(a.b)` is if nothing else refers to `b`."""


Method = Callable[..., "Array"]
_OPERANDS = (Handle, np.generic, int, float, complex)
_SEQUENCES = (list, tuple, range)


def _operator(ufunc: np.ufunc, python: Function, reflected: bool = False) -> Method:
    is_single = ufunc.nout == 1

    def method(self: Array, other: Any = None, /) -> Any:
        node = apply_plainly(ufunc, other, self) if reflected else apply_plainly(ufunc, self, other)
        if node is not None:
            return Array(make(Output, (node, 0))) if is_single else arrays_of(node)
        others = (other,)[: ufunc.nin - 1]
        operands = (*others, self) if reflected else (self, *others)
        kinds = _OPERANDS if self._is_scalar else _OPERANDS + _SEQUENCES
        are_arrays = all(type(other) is np.ndarray or isinstance(other, kinds) for other in others)
        # No ufunc compares records, as `==` does, or reports the overflow of an integer scalar.
        if are_arrays and not (self.dtype.names or (self._is_scalar and _may_overflow(others))):
            return implementation(np.ufunc)(ufunc, "__call__", *operands)
        return implementation(ON_NUMPY)(python, *operands)

    return method


def _may_overflow(others: Iterable[Any]) -> bool:
    return errors_are_acted_on() and not any(getattr(other, "shape", ()) for other in others)


def _three_ways(ufunc: np.ufunc, python: Function) -> tuple[Method, ...]:
    def in_place(self: Array, other: Any) -> Any:
        if self._is_scalar:
            return python(self, other)
        return implementation(np.ufunc)(ufunc, "__call__", self, other, out=(self,))

    return _operator(ufunc, python), _operator(ufunc, python, reflected=True), in_place


class Array(Attributes):
    """An n-dimensional array, which is computed when it is first read and lives on any device.

    It has NumPy's operators, indexing and methods, and NumPy's functions leave it lazy.
    """

    __array_priority__ = 1.0
    """A priority above `ndarray`'s, by which Dask picks the code for chunks of mixed types."""

    __neg__, __pos__ = _operator(np.negative, operator.neg), _operator(np.positive, operator.pos)
    __abs__, __invert__ = _operator(np.absolute, abs), _operator(np.invert, operator.invert)
    __lt__, __le__ = _operator(np.less, operator.lt), _operator(np.less_equal, operator.le)
    __gt__, __ge__ = _operator(np.greater, operator.gt), _operator(np.greater_equal, operator.ge)
    __eq__, __ne__ = _operator(np.equal, operator.eq), _operator(np.not_equal, operator.ne)  # type: ignore[assignment]
    __add__, __radd__, __iadd__ = _three_ways(np.add, operator.add)
    __sub__, __rsub__, __isub__ = _three_ways(np.subtract, operator.sub)
    __mul__, __rmul__, __imul__ = _three_ways(np.multiply, operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _three_ways(np.divide, operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _three_ways(np.floor_divide, operator.floordiv)
    __mod__, __rmod__, __imod__ = _three_ways(np.remainder, operator.mod)
    __divmod__, __rdivmod__ = _three_ways(np.divmod, divmod)[:2]
    __rpow__, __ipow__ = _three_ways(np.power, operator.pow)[1:]
    __matmul__, __rmatmul__ = _three_ways(np.matmul, operator.matmul)[:2]
    __imatmul__ = dispatched(operator.imatmul)
    __lshift__, __rlshift__, __ilshift__ = _three_ways(np.left_shift, operator.lshift)
    __rshift__, __rrshift__, __irshift__ = _three_ways(np.right_shift, operator.rshift)
    __and__, __rand__, __iand__ = _three_ways(np.bitwise_and, operator.and_)
    __or__, __ror__, __ior__ = _three_ways(np.bitwise_or, operator.or_)
    __xor__, __rxor__, __ixor__ = _three_ways(np.bitwise_xor, operator.xor)

    __dlpack_device__ = dispatched("dlpack_device")
    __cuda_array_interface__ = property(dispatched("cuda_array_interface"))

    _typ = property(pandas.type_tag)

    def __getitem__(self, key: Any) -> Any:
        return implementation(operator.getitem)(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        implementation(operator.setitem)(self, key, value)

    def __pow__(self, exponent: Any) -> Any:
        return _square(self) if type(exponent) is int and exponent == 2 else _power(self, exponent)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all the elements."""
        return self.size * self.dtype.itemsize

    @property
    def device(self) -> Device:
        """Where the elements are, or must be computed. Otherwise it is the CPU."""
        node, position = self._root._output
        homes = state.buffers[position].homes if isinstance(state := node.state, Ready) else []
        return next(iter(homes), node.former_home) or node.device or registry.find("cpu")

    def numpy(self) -> HostArray:
        """Return the elements as a writable NumPy array of the caller's own."""
        # In `map(f, xs).numpy()` the array is about to die, so its memory can be given away.
        dying = _TEMPORARY and sys.getrefcount(self) == _TEMPORARY
        if self._base is not None:
            return reading.copy_of(self, bool(dying) and sys.getrefcount(self._base) == _SOLE)
        buffer, node = execution.read(self._output, to_host=True), self._output.node
        needed = node.is_needed or buffer.volatile
        return (buffer.host() if dying and not needed else buffer.copy()).reshape(node.shape)

    def to_numpy(self) -> HostArray:
        """Return `numpy()`. pandas asks for it by this name."""
        return self.numpy()

    def to_device(self, device: Any, /, *, stream: None = None) -> Array:
        """Return the array on a device: itself if it is there already, or else a copy."""
        with Recording() as recording:
            if stream is not None:
                raise ConfigError("abreast orders its own copies", remedy="Leave out `stream`.")
            if registry.resolve(device) in (registry.AUTO, self.device.name):
                return self
            with registry.on(device):
                moved = strided_access.copied(recording.array(self), self.shape, recording.site)
            execution.read(moved)
            return mutable(moved)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        export = implementation("dlpack")
        return export(self, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        """A read-only view of its own memory, unless a copy or another dtype is asked for."""
        if copy or (copy is None and dtype is not None and np.dtype(dtype) != self.dtype):
            return np.array(reading.elements(self), dtype)
        return np.asarray(reading.view_on_host(self), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        is_plain = method == "__call__" and not options and len(inputs) < 3
        if is_plain and (node := apply_plainly(ufunc, *inputs)):
            return Array(make(Output, (node, 0))) if ufunc.nout == 1 else arrays_of(node)
        if _has_foreign(map(type, (*inputs, *options.get("out", ())))):
            return implementation(ON_NUMPY)(getattr(ufunc, method), *inputs, **options)
        return implementation(np.ufunc)(ufunc, method, *inputs, **options)

    def __array_function__(
        self, function: Function, types: Collection[type], args: Any, kwargs: Any
    ) -> Any:
        if _has_foreign(types):
            return implementation(ON_NUMPY)(function, *args, **kwargs)
        return implementation(function)(*args, **kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            remedy = f"Ask for one of {', '.join(API_VERSIONS)}."
            raise ConfigError(f"there is no Array API version {api_version!r}", remedy=remedy)
        return importlib.import_module("abreast")

    @property
    def _memory(self) -> HostArray | None:
        """Its elements for a native guard, if they are on the host, in memory of its own."""
        if self._base is None and type(state := (output := self._output).node.state) is Ready:
            buffer = state.buffers[output.position]
            if (memory := buffer._host) is not None and not buffer.volatile:
                return memory.reshape(self._form[1])
        return None if self._is_volatile else elements_on_host(self)

    @property
    def _memory_to_write(self) -> HostArray | None:
        """Its elements on the host, unless a write there could be seen where it should not be."""
        return writing.exclusive_memory(self)

    def _as_numpy(self) -> Any:
        """Its elements as NumPy's array or scalar, which must be read before the next write."""
        return reading.elements(self)[()] if self._is_scalar else reading.elements(self)

    def _for_python(self) -> HostArray:
        """Its elements, copied if a field is an array, since NumPy gives that as a view."""
        return self.numpy() if _has_arrays(self.dtype) else reading.elements(self)

    def item(self, *index: Any) -> Any:
        """Return the only element, or the one at an index, as a Python number."""
        return self._for_python().item(*index)

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers."""
        return self._for_python().tolist()

    def _number(self) -> Any:
        """Its only element, or else an array that NumPy will refuse to convert."""
        if self._base is None and not self._form[1]:
            return execution.read(self._output, to_host=True).host()[0]
        return reading.elements(self)

    def __bool__(self) -> bool:
        return bool(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(reading.elements(self))

    def __round__(self, ndigits: Any = None) -> Any:
        return round(self._as_numpy(), ndigits)

    def __trunc__(self) -> int:
        return int(self)

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self)

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("unhashable type: 'Array'")
        pandas.refuse_if_misread(self)
        return hash(self._as_numpy())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-D array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return ArrayIterator(self)

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __reduce__(self) -> tuple[Callable[[HostArray], Array], tuple[HostArray]]:
        return unpickled, (self.numpy(),)

    def __format__(self, specification: str) -> str:
        return format(self._as_numpy(), specification)

    def __str__(self) -> str:
        return str(reading.elements(self))

    def __repr__(self) -> str:
        """Show the elements or their error. `multiprocessing` and debuggers need it to succeed."""
        try:
            elements = reading.elements(self)
        except Exception as error:
            return f"<Array that raises {type(error).__name__}: {error}>"
        return "Array" + repr(elements).removeprefix("array")


add_the_rest(Array)
_square, _power = _operator(np.square, np.square), _operator(np.power, operator.pow)


def _has_arrays(dtype: np.dtype[Any]) -> bool:
    return any(dtype[name].shape or _has_arrays(dtype[name]) for name in dtype.names or ())


def _has_foreign(kinds: Iterable[type]) -> bool:
    """Whether some operand, such as a masked array or a Series, has its own say in the result."""
    return any(
        hasattr(kind, "__array_ufunc__") and not (kind is np.ndarray or issubclass(kind, Array))
        for kind in kinds
    )


class ArrayIterator:
    """An iterator that gives rows and records as views, and numbers as NumPy's scalars.

    It reads nothing until an item is wanted, so that `fromiter` can leave the array lazy.
    """

    def __init__(self, array: Array) -> None:
        self.array, self.position, self._length = array, 0, len(array)

    def __iter__(self) -> ArrayIterator:
        return self

    def __next__(self) -> Any:
        if (position := self.position) == self._length:
            raise StopIteration
        self.position += 1
        offset, shape, strides = self.array._extent
        if len(shape) > 1 or self.array.dtype.names:
            return self.array[position]
        buffer = execution.read(self.array._root._output)
        if buffer.anchor or self.array._lens:
            return reading.elements(self.array[position, ...])[()]
        return buffer.host()[offset + position * strides[0]]


def mutable(output: Output) -> Array:
    """An array that can be written to even if it has no axes, as one from `asarray` can."""
    array = Array(output)
    return array if array.shape else Array._viewing(array, contiguous(()))


def unpickled(data: HostArray) -> Array:
    """Rebuild a pickled array. Pickles name this function, and may lend it their memory."""
    return adopting(data if data.flags.owndata else data.copy("K"))


def adopting(data: HostArray) -> Array:
    """An array that can be written to, in the memory of one of NumPy's that has no gaps."""
    order = orders.of_copy(data)
    return orders.restored(mutable(holding(orders.permuted(data, order))), order)


def arrays_of(node: Node) -> tuple[Array, ...]:
    return tuple(map(Array, node.outputs))


def owning(data: HostArray) -> Array:
    """An array that takes a contiguous NumPy array for its own."""
    return Array(holding(data))


@public
def evaluate(*arrays: Array | tuple[Array, ...]) -> None:
    """Start computing some arrays now, and leave the results on the device that computes them.

    Arrays of one size share a pass. An error in an element is raised when its array is read, or by
    `synchronize`.
    """
    if len(arrays) == 1 and type(array := arrays[0]) is Array:
        execution.run(array._root._output.node)
    else:
        execution.run_together(array._root._output.node for array in _flattened(arrays))


def _flattened(given: Iterable[object]) -> Iterator[Array]:
    for each in given:
        if isinstance(each, Array):
            yield each
        elif isinstance(each, tuple | list):
            yield from _flattened(each)
        elif not isinstance(each, np.ndarray | np.generic):
            cause = f"{a_kind_of(each)} cannot be evaluated"
            raise ConfigError(cause, remedy="Give arrays, such as those that ab.map returns.")
