"""Attributes and items of objects from outside, wherever getting or setting one runs no code."""

from __future__ import annotations

import collections
import functools
import inspect
import types
from abc import abstractmethod
from typing import Any

import numpy as np

from abreast.ir.program.boundary import UNBOUND, Access, Place
from abreast.numpy import scalars
from abreast.numpy.trace import unsupported
from abreast.numpy.values import Scalar, as_index, as_scalar, describe, is_number
from abreast.regions.tracing.flow import Flow
from abreast.regions.tracing.merging import tuple_like
from abreast.regions.tracing.values import Reference, UnionValue
from abreast.runtime.entry.entry import Compiled

_PLAIN_BASES = {object, tuple, types.SimpleNamespace, functools.partial, range, slice}
_FIELDS = types.MemberDescriptorType, type(collections.namedtuple("_", "x").x)  # type: ignore[attr-defined]
_HEAP_TYPE = 1 << 9


def is_named_tuple(kind: type) -> bool:
    """Whether a class is a named tuple that has the tuple's own meaning for every operator."""
    special = {x for x in vars(kind) if x.startswith("__") and hasattr(tuple, x)}
    harmless = {"__doc__", "__new__", "__repr__", "__getnewargs__", "__class_getitem__"}
    return kind.__bases__ == (tuple,) and hasattr(kind, "_fields") and special <= harmless


class Objects(Flow):
    @abstractmethod
    def inline(self, function: Reference, args: Any, kwargs: Any) -> Any: ...

    def is_sequence(self, value: Any) -> bool:
        kind = type(value.object if isinstance(value, Reference) else value)
        return kind in (tuple, list) or is_named_tuple(kind)

    def is_integer(self, value: Any) -> bool:
        return is_number(value) and as_scalar(self, value).dtype.kind in "biu"

    def items_of(self, value: Any) -> list[Any]:
        return self.inputs.items(value) if isinstance(value, Reference) else [*value]

    def resolved(self, value: Any) -> Any:
        """A value as NumPy's functions take it: sequences item by item, and strings themselves."""
        if isinstance(value, Reference) and type(value.object) is str:
            return self.inputs.fixed(value)
        if isinstance(value, Reference) and type(value.object) is slice:
            value = slice(*(self.attribute_of(value, name) for name in ("start", "stop", "step")))
        if isinstance(value, slice):
            return slice(*map(self.as_integer, (value.start, value.stop, value.step)))
        if not self.is_sequence(value):
            return value
        kind = type(value.object if isinstance(value, Reference) else value)
        items = [
            self.resolved(self.as_integer(item, only_widest=True)) for item in self.items_of(value)
        ]
        return items if kind is list else tuple_like(kind, items)

    def as_integer(self, value: Any, only_widest: bool = False) -> Any:
        """One number for a union of integer types, where only its value matters."""
        if not isinstance(value, UnionValue):
            return value
        options = [*value.options.values()]
        kinds = [np.int64] if only_widest else [np.int8, np.int16, np.int32, np.int64]
        if all(isinstance(x, Scalar) and x.dtype in kinds for x in options):
            return self.dispatch(lambda x: self.call(int, x), value)
        return value

    def attribute_of(self, owner: Reference, name: str) -> Any:
        if isinstance(owner.object, types.ModuleType):
            if owner.object.__name__.partition(".")[0] in ("abreast", "numpy"):
                getattr(owner.object, name, None)  # They import some names at their first use.
            place = Place(Access.ITEM, self.inputs.part(owner, Access.NAMESPACE).input, name)
        elif type(owner.object) is type:
            place = Place(Access.CLASS_ATTRIBUTE, owner.input, name)
            if hasattr(inspect.getattr_static(owner.object, name, None), "__get__"):
                unsupported(f"`{name}` is looked up on a class")
        else:
            member = self._member(owner, name, "__getattribute__")
            if type(found := getattr(member, "object", None)) is property:
                return self.inline(self.attribute_at(member, "fget"), [owner], {})
            is_wrapped = type(found) in (staticmethod, classmethod)
            inner = getattr(found, "__func__", found) if is_wrapped else found
            is_plain = isinstance(inner, (*_FIELDS, types.FunctionType, Compiled))
            if hasattr(type(found), "__get__") and not is_plain:
                unsupported(f"`{name}` is {describe(found)}, which runs code of its own")
            place = Place(Access.ATTRIBUTE, owner.input, name)
        if (value := self.read_variable(place)) is UNBOUND:
            unsupported(f"{owner.description} has no plain attribute `{name}`")
        return self.without(value, UNBOUND)

    def attribute_at(self, owner: Reference, name: str) -> Any:
        """An attribute of an object of Python's own, which cannot be assigned."""
        return self.inputs.part(owner, Access.ATTRIBUTE, name)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if not isinstance(owner, Reference) or isinstance(owner.object, type | types.ModuleType):
            unsupported(f"it sets an attribute of {describe(owner)}")
        member = type(getattr(self._member(owner, name, "__setattr__"), "object", None))
        is_slot = member is types.MemberDescriptorType and type(owner.object).__flags__ & _HEAP_TYPE
        if not (is_slot or (type(owner.object).__dictoffset__ and not hasattr(member, "__get__"))):
            unsupported(f"`{name}` is no plain attribute of {owner.description}")
        self.write_variable(Place(Access.ATTRIBUTE, owner.input, name), value)

    def _member(self, owner: Reference, name: str, hook: str) -> Any:
        """What the object's class has under a name. The class must not have a hook of its own."""
        kind, inputs = type(owner.object), self.inputs
        of_class = inputs.kind_at(Place(Access.TYPE, owner.input)).input
        is_plain = all(
            base in _PLAIN_BASES or (base.__flags__ & _HEAP_TYPE and _is_python(base))
            for base in kind.__mro__
        )
        found = inputs.kind_at(Place(Access.CLASS_ATTRIBUTE, of_class, hook))
        if not (is_plain and isinstance(found.object, types.WrapperDescriptorType)):
            unsupported(f"it uses the attribute `{name}` of {owner.description}")
        return inputs.kind_at(Place(Access.CLASS_ATTRIBUTE, of_class, name))

    def entry_of(self, owner: Reference, key: Any) -> Place:
        """The place of an entry that a dict has already, under a key that is known."""
        key = self.resolved(key)
        if not (type(key) in (str, int) and key in owner.object):
            unsupported("it uses a dict with a key that is new, or not known beforehand")
        self.inputs.look(place := Place(Access.ITEM, owner.input, key))
        return place

    def item_of(self, sequence: Any, key: Any) -> Any:
        items = self.items_of(sequence)
        kind = type(sequence.object if isinstance(sequence, Reference) else sequence)
        if isinstance(key := self.resolved(self.as_integer(key)), slice):
            if any(isinstance(x, Scalar | UnionValue) for x in (key.start, key.stop, key.step)):
                unsupported("a list or a tuple is sliced at a place that is not known beforehand")
            return (list if kind is list else tuple)(scalars.fold(self, items.__getitem__, key))
        if not is_number(key):
            unsupported("an index is no int")
        if not isinstance(key, Scalar):
            return scalars.fold(self, items.__getitem__, key)
        if not items:
            unsupported("it indexes an empty list or tuple")
        position = self.index(as_index(self, key), self.add(len(items)))

        def among(first: int) -> Any:
            if first == len(items) - 1:
                return items[first]
            return self.branch(
                self.equal(position, first), lambda: items[first], lambda: among(first + 1)
            )

        return among(0)


def _is_python(kind: type) -> bool:
    """Whether a class was made by a `class` statement, and not by an extension module."""
    slots = (types.WrapperDescriptorType, types.MethodDescriptorType)
    return not any(isinstance(member, slots) for member in vars(kind).values())
