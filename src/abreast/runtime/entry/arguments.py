"""Guards that stand for reflection: they pass only for objects that have a certain `Spec`.

`Reflector` splits a function and its arguments into a spec and values, at every call. Going through
the same objects once more, beside their spec, gives guards that find those values natively. A
lambda is known by its code, so a fresh one passes too.
"""

from __future__ import annotations

import collections
import functools
import inspect
import math
import types
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.frontend.tracing import specs
from abreast.frontend.tracing.reflection import DeviceArray, Wrapper
from abreast.frontend.tracing.specs import Spec
from abreast.frontend.tracing.values import INT64, PARTS
from abreast.ir.kernel.nodes import Var
from abreast.ir.program import boundary
from abreast.ir.program.boundary import UNBOUND, Access, Array, Layout, Place
from abreast.ir.types import I64
from abreast.runtime.entry.guards import Roots, follow, layout_of
from abreast.runtime.entry.tracing import LaunchTrace, Symbol
from abreast.runtime.memory.buffers import Buffer

_PLAIN_LOOKUPS: set[object] = {object.__getattribute__, tuple.__getattribute__}
_PLAIN_LOOKUPS |= {types.ModuleType.__getattribute__, types.SimpleNamespace.__getattribute__}
_FIELDS = types.MemberDescriptorType, type(collections.namedtuple("_", "x").x)  # type: ignore[attr-defined]


class _Unguardable(Exception):
    """An object's spec rests on more than guards can test, as a list's does on every item."""


class Given(NamedTuple):
    """An array among the arguments."""

    input: int
    memory: int
    """The input that is its NumPy array: the same one, unless it is lazy."""
    buffer: Buffer


class Arguments:
    """Adds guards to a trace, and gathers what stands for each of a `Reflector`'s values."""

    def __init__(
        self,
        trace: LaunchTrace,
        roots: Roots,
        written: Container[int] = frozenset(),
        on_host: bool = True,
    ) -> None:
        """The arrays at the positions `written`, among the values, will be written to.

        Unless the program works `on_host`, arrays must be lazy ones, and it only passes them on.
        """
        self.values: list[Any] = []
        self.arrays: dict[int, Given] = {}
        """By their positions among the values."""
        self._trace, self._roots, self._written = trace, roots, written
        self._on_host = on_host

    def add(self, spec: Spec, place: Place) -> None:
        """Guard the object at a place. If that cannot be done, the trace is no longer whole."""
        try:
            self._object(spec, place)
        except _Unguardable:
            self._trace.is_whole = False

    def keywords(self, names: tuple[str, ...]) -> None:
        """Guard the names of the arguments that were given by keyword."""
        self._find(Place(Access.ARGUMENT, None, -1), boundary.IsEqual(names))

    def _at(self, place: Place) -> Any:
        return follow(place, self._trace.objects, self._roots)

    def _find(self, place: Place, *guards: boundary.Guard) -> int:
        """Add an input. Its type is guarded first, unless there is no object."""
        if (found := self._at(place)) is UNBOUND:
            return self._trace.find(place, found, boundary.IsMissing())
        return self._trace.find(place, found, boundary.IsInstance(""), *guards)

    def _object(self, spec: Spec, place: Place) -> None:
        match spec, found := self._at(place):
            case _, Wrapper():
                self._object(spec, Place(Access.ATTRIBUTE, self._find(place), "__wrapped__"))
            case specs.NumberSpec(dtype, weak), _ if dtype in PARTS and _fits_a_guard(found):
                parts = tuple(map(Var, PARTS[dtype]))
                self._trace.find(place, found, boundary.IsNumber(dtype, weak, False, parts))
                number = found if weak else found.item()
                now = (number.real, number.imag) if parts[1:] else (number,)
                self.values += [Symbol(self._trace, *pair) for pair in zip(parts, now, strict=True)]
            case specs.KnownSpec(), str() | np.dtype():
                self._find(place, boundary.IsEqual(found))
            case specs.KnownSpec(), _:
                self._find(place, boundary.IsSame(""))
            case specs.ArraySpec() | specs.ScalarSpec(), np.ndarray() | DeviceArray() if (
                self._on_host
            ):
                self._array(place, found)
            case specs.ArraySpec(), DeviceArray():
                self._lazy_array(place, found)
            case specs.TupleSpec(items), tuple():
                self._items(items, place)
            case specs.NamespaceSpec(_, attributes), _:
                self._attributes(attributes, self._find(place), found)
            case specs.FunctionSpec(), types.FunctionType():
                self._function(spec, self._find(place), found)
            case specs.PartialSpec(function, [receiver]), types.MethodType():
                method = self._find(place)
                self._object(function, Place(Access.FUNCTION, method))
                self._object(receiver, Place(Access.SELF, method))
            case specs.PartialSpec(function, args, named), _ if type(found) is functools.partial:
                part = functools.partial(Place, Access.ATTRIBUTE, self._find(place))
                self._object(function, part("func"))
                self._items(args, part("args"))
                keywords = self._find(part("keywords"), boundary.HasLength(len(named)))
                for name, each in named:
                    self._object(each, Place(Access.ITEM, keywords, name))
            case _:
                raise _Unguardable

    def _items(self, items: Sequence[Spec], place: Place) -> None:
        owner = self._find(place, boundary.HasLength(len(items)))
        for position, item in enumerate(items):
            self._object(item, Place(Access.INDEX, owner, position))

    def _attributes(self, attributes: specs.Named, owner: int, found: object) -> None:
        """Guard attributes, unless getting one runs code."""
        for name, spec in attributes:
            member = inspect.getattr_static(found, name, None)
            is_plain = not hasattr(member, "__get__") or isinstance(
                member, (*_FIELDS, types.FunctionType, Wrapper)
            )
            if not (is_plain and type(found).__getattribute__ in _PLAIN_LOOKUPS):
                raise _Unguardable
            self._object(spec, Place(Access.ATTRIBUTE, owner, name))

    def _function(self, spec: specs.FunctionSpec, owner: int, found: types.FunctionType) -> None:
        self._find(Place(Access.CODE, owner), boundary.IsSame(""))
        free, names = found.__code__.co_freevars, self._find(Place(Access.GLOBALS, owner))
        cells = self._find(Place(Access.CLOSURE, owner))
        for name, each in spec.captured:
            if name in free:
                cell = self._find(Place(Access.INDEX, cells, free.index(name)))
                place = Place(Access.CONTENTS, cell)
            elif self._at(place := Place(Access.ITEM, names, name)) is UNBOUND:
                self._find(place)
                place = Place(Access.ITEM, self._find(Place(Access.BUILTINS)), name)
            self._object(each, place)

        values = found.__defaults__ or ()
        positional = found.__code__.co_varnames[: found.__code__.co_argcount]
        positional = positional[len(positional) - len(values) :]
        by_position = self._find(Place(Access.DEFAULTS, owner), boundary.HasLength(len(values)))
        count = boundary.HasLength(len(found.__kwdefaults__ or ()))
        by_name = self._find(Place(Access.KEYWORD_DEFAULTS, owner), count)
        for name, each in spec.defaults:
            if name in positional:
                self._object(each, Place(Access.INDEX, by_position, positional.index(name)))
            else:
                self._object(each, Place(Access.ITEM, by_name, name))

    def _lazy_array(self, place: Place, found: Any) -> None:
        """Guard the form of an array that is no view, wherever its elements are or will be."""
        dtype, shape, layout = found._form
        if layout or dtype not in PARTS:
            raise _Unguardable
        self.values.append(boundary.Given(owner := self._find(place)))
        lengths = specs.TupleSpec((specs.NumberSpec(INT64, weak=True),) * len(shape))
        form = specs.KnownSpec(dtype), lengths, specs.KnownSpec(None)
        self._items(form, Place(Access.ATTRIBUTE, owner, "_form"))

    def _array(self, place: Place, found: Any) -> None:
        """Guard an array that a kernel can use where it lies."""
        owner = memory = len(self._trace.inputs)
        if isinstance(found, DeviceArray):
            self._find(place)
            if not found.shape:
                self._find(Place(Access.ATTRIBUTE, owner, "_is_scalar"), boundary.IsSame(""))
            name = "_memory_to_write" if len(self.values) in self._written else "_memory"
            place, memory = Place(Access.ATTRIBUTE, owner, name), len(self._trace.inputs)
        if type(data := self._at(place)) is not np.ndarray or not layout_of(data):
            raise _Unguardable
        if not data.flags.c_contiguous:
            raise _Unguardable
        shape, strides = (tuple(Var(I64) for _ in data.shape) for _ in range(2))
        array = Array(data.dtype, shape, strides, order := (*range(data.ndim),), contiguous=True)
        layout = Layout(order, (), contiguous=True, unit=True, writable=data.flags.writeable)
        self._trace.find(place, data, boundary.IsArray(layout, array))
        lengths = [Symbol(self._trace, *pair) for pair in zip(shape, data.shape, strict=True)]
        buffer = self._trace.buffer(array, math.prod(lengths), Buffer.holding(data))
        self.arrays[len(self.values)] = Given(owner, memory, buffer)
        self.values += buffer, *lengths


def _fits_a_guard(found: Any) -> bool:
    if isinstance(found, np.generic):
        return type(found) is found.dtype.type
    return type(found) is not int or abs(found) < 2**63
