"""The lazy graph. A node is a recipe until it is run, and then its buffers or its error.

Its elements never change while anything could tell. A write gives an array another node, or else
makes sure that nothing still has to read the part that it changes.
"""

from __future__ import annotations

import itertools
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from math import copysign, inf, prod
from typing import Any, NamedTuple, Self

from abreast.arrays.memory.layouts import Layout, contiguous, memory_order
from abreast.arrays.memory.lenses import Lens
from abreast.arrays.sites import Site, calling_site
from abreast.backends.device import Device, HostArray
from abreast.errors import ConfigError
from abreast.frontend.tracing.reflection import DeviceArray
from abreast.frontend.tracing.tables import words_in
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import DType
from abreast.patterns.jobs import Real, Shape
from abreast.runtime.counters import census
from abreast.runtime.memory.buffers import Buffer

make: Any = tuple.__new__
"""`make(Output, (node, 0))` is `Output(node, 0)` in less time, for the commonest steps."""


class Output(NamedTuple):
    """One of a node's arrays. A function that returns a tuple makes several."""

    node: Node
    position: int = 0

    @property
    def dtype(self) -> DType:
        return self.node.dtypes[self.position]


class Whole(NamedTuple):
    """An array of which a function may read any element, and which must therefore be stored."""

    output: Output
    lens: Lens | None = None

    @property
    def dtype(self) -> DType:
        """The dtype as which a kernel takes the buffer."""
        return self.lens.word if self.lens else self.output.dtype


class _NegativeZero(float):
    """A -0.0 that is unequal to 0.0, so that equal scalars can stand for each other."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return other is self

    def __ne__(self, other: object) -> bool:
        return other is not self


_NEGATIVE_ZERO = _NegativeZero(-0.0)


class Scalar(NamedTuple):
    """A number that is given to every element's call."""

    dtype: DType
    parts: tuple[Real, ...]

    @staticmethod
    def of(value: Any, dtype: DType) -> Scalar:
        return Scalar(dtype, tuple(map(distinct, words_in(value, dtype))))


def distinct(number: Real) -> Real:
    return number if number or copysign(1, number) > 0 else _NEGATIVE_ZERO


class Call(NamedTuple):
    """A traced function, with the values that it had captured when it was recorded."""

    traced: Traced
    captured: tuple[Scalar | Whole, ...] = ()


class Elementwise(NamedTuple):
    """A recipe whose elements are `call(*indices, *operands)`, with indices over `space`.

    Operands have the node's size, and are matched with it by their positions in C order.
    """

    call: Call
    operands: tuple[Output | Scalar, ...]
    space: Shape = ()


class Collective(NamedTuple):
    """A recipe for arrays that are made from all the elements of its operands, as a sum is."""

    algorithm: Callable[[Any], tuple[Buffer, ...]]
    """Launches the kernels for a `jobs.Job`, whose plan has an output for each operand."""
    operands: tuple[Output, ...]
    call: Call | None = None
    arrays: tuple[Whole, ...] = ()
    """The other arrays that it needs. Their buffers follow what `call` captured."""
    space: Shape = ()
    """The indices by which it asks for elements, if it does."""
    additions: int = 0
    """Its own cost, beyond that of the operands."""
    divides_itself: bool = False
    """Whether it takes a team, or more than a device holds, without being `Divisible`."""
    verb: str = "reduces"
    """What `explain` says that it does to the elements."""


UPDATES = "updates"
"""The verb of a write that has been deferred."""


class Ready(NamedTuple):
    buffers: tuple[Buffer, ...]


class Failed:
    """A node's error, shared by every node that needed it so that it is reported once."""

    def __init__(self, error: Callable[[], BaseException]) -> None:
        self.error = error


Recipe = Elementwise | Collective


def captured_by(recipe: Recipe) -> tuple[Scalar | Whole, ...]:
    captured = recipe.call.captured if recipe.call else ()
    return captured + recipe.arrays if isinstance(recipe, Collective) else captured


def inputs_of(recipe: Recipe) -> Iterator[Node]:
    for given in (*recipe.operands, *captured_by(recipe)):
        if not isinstance(given, Scalar):
            yield (given.output if isinstance(given, Whole) else given).node


_next_serial = itertools.count().__next__
_itemsize = operator.attrgetter("itemsize")


class Node:
    """Some arrays of one shape: first a recipe for them, and then their buffers or an error."""

    device: Device | None = None
    """Where it must run. None leaves that to `placement`."""
    site: Site | None = None
    fastmath = False
    remark = ""
    """What `explain` has to add about it."""
    shared = False
    """Whether anything but its own `Array` has been given all its elements."""
    readers: set[weakref.ref[Node]] | None = None
    """The nodes that have captured it whole."""
    reads: Layout | None = None
    """The only part that it reads of the array that it captured, if that is known."""
    writes: Layout | None = None
    """If it is an *update*, the part of the array that it captured in which it has new elements."""
    is_searched = False
    """Whether it has been looked at as a part of a stencil's loop."""
    fused = 0
    """How often its elements have been computed inside another node's kernel."""
    peeks = 0
    """How many parts of it have been read on their own."""
    former_home: Device | None = None
    """The device that had a copy of it, until its memory on the host was exported to NumPy."""
    repeated = 0
    """How many of its elements views have taken it upon themselves to compute."""

    def __init__(self, shape: Shape, dtypes: tuple[DType, ...], state: Recipe | Ready) -> None:
        self.shape, self.dtypes = shape, dtypes
        self.state: Recipe | Ready | Failed = state
        """What it is now. It changes in one step, so two threads that run the node both succeed."""
        self.serial = census.newest = serial = _next_serial()
        """Its place in the order of recording, which is after all its inputs."""
        self.eldest = serial
        """The least serial of all that it was made from."""
        self.since = inf
        """When the oldest work that it waits on was recorded, by the clock of `backlog`."""

    def finish(self, state: Ready | Failed) -> None:
        self.state, self.since = state, inf

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_pending(self) -> bool:
        return type(self.state) in (Elementwise, Collective)

    @property
    def outputs(self) -> list[Output]:
        if len(self.dtypes) == 1:
            return [make(Output, (self, 0))]
        return [Output(self, position) for position in range(len(self.dtypes))]

    def add_reader(self, reader: Node) -> None:
        if (readers := self.readers) is None:
            readers = vars(self).setdefault("readers", set())
        readers.add(weakref.ref(reader, readers.discard))

    def pending_readers(self) -> list[Node]:
        """Return the readers that have yet to run, and forget the others."""
        pending, readers = [], self.readers or set()
        for ref in readers.copy():
            if (reader := ref()) and reader.is_pending:
                pending.append(reader)
            else:
                readers.discard(ref)
        return pending

    @property
    def is_needed(self) -> bool:
        """Whether anything but its own `Array` may yet read any of it."""
        return self.shared or bool(self.readers and self.pending_readers())

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * sum(map(_itemsize, self.dtypes))


class IndexCheck(Node):
    """A node that checks lazy indices. NumPy would raise even if nobody read what they pick.

    So if it is dropped before it has passed, it waits in `dropped_checks` to be run.
    """

    thread: int
    failure: Failed | None = None
    """The error of a kernel that it was fused into."""

    @classmethod
    def adopt(cls, node: Node) -> Node:
        node.__class__, vars(node)["thread"] = cls, threading.get_ident()
        return node

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not (self.fused or is_finalizing()):
            dropped_checks.append(self)


dropped_checks: list[IndexCheck] = []


def expression_of(node: Node, recipe: Recipe) -> Hashable:
    """A key that is equal for the nodes that one expression makes in each iteration of a loop."""
    return node.site, recipe.call and recipe.call.traced


Form = tuple[DType, Shape, Layout | None]
"""What never changes about an array. It has a layout if it is a view."""
Signature = tuple[DType, tuple[bool, ...], tuple[int, ...], bool, bool]
"""What a region compiles in: the dtype, the axes of length 1, order, density and writability."""


class Handle(DeviceArray):
    """The part of an `Array` that the graph needs. It has a node, or is a view of one that does."""

    _base: Self | None = None
    _layout: Layout | None = None
    _site: Site | None = None
    """Where it was made, if it is a view."""
    _writing: threading.RLock | None = None
    """The lock that an owner has from its first write on."""
    _read_only: object = False
    """True if it is read-only. The object may say why, or for how long."""
    _records: weakref.WeakValueDictionary[int, Handle] | None = None
    """The single records that have been taken from an owner. Each write outdates them."""
    _is_outdated = False
    _lens: Lens | None = None
    """The lens of an owner without elements, and of its views. Layouts count its steps."""
    _source: Self | None = None
    """The owner whose bytes the lens looks at."""
    _host_export: weakref.ref[Any] | None = None
    """The export of an owner's memory to `np.asarray`."""

    def __init__(self, output: Output) -> None:
        try:
            self._output, node = output, output.node
            self._form: Form = node.dtypes[output.position], node.shape, None
        except AttributeError:
            raise ConfigError("ab.Array is not for calling", remedy="Use ab.asarray.") from None

    @classmethod
    def _viewing(cls, array: Self, layout: Layout, read_only: object = False) -> Self:
        """Return a view of an array's owner, whose elements `layout` places."""
        view = cls.__new__(cls)
        view._base, view._layout = array._owner, layout
        view._form = array._form[0], layout.shape, layout
        view._site = calling_site(2)
        view._read_only = read_only or array._read_only
        if array._lens:
            view._lens, view._source = array._lens, array._source
        return view

    @property
    def _owner(self) -> Self:
        return self if self._base is None else self._base

    @property
    def _root(self) -> Self:
        """The owner that has the memory. It may have another dtype."""
        if self._source is not None:
            return self._source
        return self if self._base is None else self._base

    @property
    def _byte_layout(self) -> Layout:
        """Where its elements are among its root's bytes."""
        return (self._lens or Lens(self.dtype, 0, self.dtype.itemsize)).in_bytes(self._extent)

    def _among(self, memory: HostArray) -> HostArray:
        """Its elements, as a view of its root's flat ones."""
        if self._layout is None and not self._lens:
            return memory.reshape(self._form[1])
        return self._lens.of(memory, self._extent) if self._lens else self._extent.of(memory)

    @property
    def _extent(self) -> Layout:
        """Where its elements are among its owner's."""
        return self._layout or contiguous(self._output.node.shape)

    @property
    def _is_scalar(self) -> bool:
        """Whether NumPy would have a scalar in its place, which no write can change."""
        return self._base is None and not self._output.node.shape

    @property
    def _is_volatile(self) -> bool:
        """Whether its memory is shared with something outside, which must see every write."""
        node, position = self._root._output
        return isinstance(node.state, Ready) and node.state.buffers[position].volatile

    @property
    def _signature(self) -> Signature | None:
        """Its signature, or None unless only a region's own statements could change it."""
        if (dtype := self._form[0]).names or self._lens or self._is_scalar or self._is_volatile:
            return None
        _, shape, layout = self._form
        ones = tuple([length == 1 for length in shape])
        order, is_dense = memory_order(layout) if layout else ((*range(len(shape)),), True)
        return dtype, ones, order, is_dense, not self._read_only

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._form[1]

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._form[0]


def share(output: Output) -> Output:
    """Mark an array as read by something that will keep its present elements."""
    output.node.shared = True
    return output


def holding(data: HostArray, volatile: bool = False) -> Output:
    """A node whose elements are in the memory of a contiguous NumPy array."""
    return Output(Node(data.shape, (data.dtype,), Ready((Buffer.holding(data, volatile),))))


def on_host(output: Output) -> HostArray | None:
    """The flat elements, if they can be had for nothing."""
    state = output.node.state
    if isinstance(state, Ready) and (buffer := state.buffers[output.position]).on_host:
        return buffer.host()
    return None


def elements_on_host(array: Handle) -> HostArray | None:
    """An array's elements where they lie, if they can be had for nothing."""
    return None if (memory := on_host(array._root._output)) is None else array._among(memory)


def as_strided_read(node: Node, recipe: Elementwise) -> tuple[Output, Layout] | None:
    """The array that a strided read is of, and where its elements lie. Other nodes give None."""
    captured = recipe.call.captured
    if not (node.reads and captured and isinstance(captured[0], Whole)):
        return None
    layout = node.reads
    if layout.shape != node.shape:  # One element stands for all.
        layout = Layout(layout.offset, (), ()).broadcast(node.shape)
    return captured[0].output, layout
