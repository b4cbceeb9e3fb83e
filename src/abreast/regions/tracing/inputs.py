"""The objects that a region reads when it is entered, and the guards that each look adds."""

from __future__ import annotations

import builtins
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from abreast import numpy
from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.frontend.tracing.reflection import DeviceArray
from abreast.frontend.tracing.values import PARTS
from abreast.ir.kernel.analyses.intervals import Interval
from abreast.ir.kernel.nodes import Value, Var
from abreast.ir.program import boundary
from abreast.ir.program.boundary import (
    MAX_RANK,
    SMALL,
    UNBOUND,
    Access,
    Guard,
    Input,
    Layout,
    Place,
)
from abreast.ir.types import I64
from abreast.numpy import library
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import Tensor, is_number
from abreast.regions.tracing import own_names
from abreast.regions.tracing.values import Reference
from abreast.runtime.entry import guards

MAX_INPUTS = 512
MAX_ITEMS = 32
"""The most items of a tuple or a list that is taken item by item."""


class Inputs:
    def __init__(self, t: Trace, roots: guards.Roots, is_constant: Callable[[Any], bool]) -> None:
        self._trace, self._roots, self._is_constant = t, roots, is_constant
        self.is_whole_call = True
        """False for a region of a function that runs in Python."""
        self._inputs: list[Input] = []
        self.objects: list[Any] = []
        self._values: dict[Place, Any] = {}
        self._references: dict[int, Reference] = {}
        self._sources: dict[object, int] = {}
        """The input that each array, number and part of a number came from."""
        self._lazy_roots: list[int] = []
        """The inputs that own the `ab.Array`s' memory, which tell whether those may overlap."""
        self._unpacked: set[Reference] = set()
        self._appended: set[Reference] = set()

    def look(self, place: Place) -> Any:
        """What a place holds when the region is entered."""
        if place not in self._values:
            found = guards.follow(place, self.objects, self._roots)
            self._values[place] = self._taken(self._add(place, found), found)
        return self._values[place]

    def part(self, owner: Reference, access: Access, key: Any = None) -> Any:
        return self.look(Place(access, owner.input, key))

    def kind_at(self, place: Place) -> Any:
        """What a place holds, of which only the type is guarded."""
        if (key := place._replace(key=(place.key,))) not in self._values:
            found = guards.follow(place, self.objects, self._roots)
            index = self._add(place, found)
            self._values[key] = self._referred(index, found)
        return self._values[key]

    def _add(self, place: Place, found: Any) -> int:
        if len(self._inputs) == MAX_INPUTS:
            unsupported(f"it reads more than {MAX_INPUTS} objects", "Keep numbers in arrays.")
        self._inputs.append(Input(place, ()))
        self.objects.append(found)
        return len(self._inputs) - 1

    def guard(self, index: int, guard: Guard) -> None:
        each = self._inputs[index]
        self._inputs[index] = replace(each, guards=(*each.guards, guard))

    def _taken(self, index: int, found: Any) -> Any:
        kind, place = type(found), self._inputs[index].place
        if self._is_constant(found) or (is_number(found) and self._is_of_a_library(place)):
            self.guard(index, boundary.IsSame(guards.describe(found)))
            return found
        if found is getattr(sys.modules.get("numba"), "prange", range):
            self.guard(index, boundary.IsSame(guards.describe(found)))
            return range
        if (numpys := own_names.counterpart(found)) and self._is_compiled_as(numpys):
            self.guard(index, boundary.IsSame(guards.describe(found)))
            return numpys
        if isinstance(found, DeviceArray):
            return self._lazy_array(index, found)
        if is_number(found) and (kind in WEAK_DTYPES or kind is found.dtype.type):
            return self._number(index, found)
        is_array = kind in (np.ndarray, np.memmap) and found.dtype in PARTS
        if is_array and (layout := guards.layout_of(found)):
            return self._array(index, found, layout)
        if kind in (int, np.ndarray, np.memmap):
            self.guard(index, boundary.IsUnsuitable())
        if kind in (types.CodeType, types.ModuleType):
            self.guard(index, boundary.IsSame(guards.describe(found)))
            return Reference(index, found)
        if id(found) in self._references:
            self.guard(index, boundary.IsInput((first := self._references[id(found)]).input, True))
            return first
        reference = self._referred(index, found)
        if isinstance(reference, Reference) and kind not in (str, tuple, types.MethodType):
            self._references[id(found)] = reference
        return reference

    def _array(self, index: int, found: Any, layout: Layout) -> Tensor:
        self.guard(index, guard := library.array_guard(self._trace, found.dtype, layout))
        self._sources[array := Tensor(self._trace, guard.array, layout.writable)] = index
        return array

    def _lazy_array(self, index: int, found: Any) -> Any:
        """An `ab.Array`'s value. The entry tests its signature: `IsArray` only defines names."""
        reference = self._referred(index, found)
        signature = self._add(Place(Access.ATTRIBUTE, index, "_signature"), found._signature)
        self.guard(signature, boundary.IsEqual(found._signature))
        if not found._signature or len(found.shape) > MAX_RANK:
            return reference
        root = self._add(Place(Access.ATTRIBUTE, index, "_root"), found._root)
        for other in self._lazy_roots:
            self.guard(root, boundary.IsInput(other, self.objects[other] is found._root))
        self._lazy_roots.append(root)
        _, ones, order, is_dense, is_writable = found._signature
        thin = tuple(axis for axis, is_one in enumerate(ones) if is_one)
        return self._array(index, found, Layout(order, thin, is_dense, is_dense, is_writable))

    def _is_compiled_as(self, numpys: Any) -> bool:
        """Whether a name in `ab` may compile as NumPy's function.

        It may only in a whole call, where no Python comes after to miss an `ab.Array`.
        """
        return numpy.is_known(numpys) and self.is_whole_call

    def _referred(self, index: int, found: Any) -> Any:
        if found is UNBOUND:
            self.guard(index, boundary.IsMissing())
            return UNBOUND
        self.guard(index, boundary.IsInstance(guards.describe(type(found))))
        return Reference(index, found)

    def _is_of_a_library(self, place: Place) -> bool:
        """Whether a place is a global of `math` or NumPy, as `np.pi` is, and so worth folding."""
        names = self.objects[place.parent] if place.parent is not None else None
        return type(names) is dict and names.get("__name__") in ("math", "numpy")

    def _number(self, index: int, found: Any) -> Any:
        weak = type(found) in WEAK_DTYPES
        small = type(found) is int and -SMALL < found < SMALL
        dtype = WEAK_DTYPES[type(found)] if weak else found.dtype
        guard, number = library.number_guard(self._trace, dtype, weak, small)
        if small:
            self._trace.facts.bound(number.parts[0], Interval(1 - SMALL, SMALL - 1))
        self.guard(index, guard)
        self._sources[number] = self._sources[number.parts[0]] = index
        return number

    def source_of(self, value: object) -> int | None:
        return self._sources.get(value)

    def specialise(self, value: Value) -> Any:
        if (index := self._sources.get(value)) is None:
            unsupported("an argument that decides what is compiled is known only as it runs")
        return self.fixed(Reference(index, self.objects[index]))

    def fixed(self, reference: Reference) -> Any:
        """The object behind a reference, which from here on is guarded to stay equal."""
        if not any(isinstance(x, boundary.IsEqual) for x in self._inputs[reference.input].guards):
            self.guard(reference.input, boundary.IsEqual(reference.object))
        return reference.object

    def identified(self, reference: Reference) -> Any:
        """The object behind a reference, which from here on is guarded to be the very same one."""
        self.guard(reference.input, boundary.IsSame(guards.describe(reference.object)))
        return reference.object

    def are_one(self, *both: Reference) -> bool:
        earlier, later = sorted(both, key=lambda each: each.input)
        self.guard(later.input, boundary.IsInput(earlier.input, earlier.object is later.object))
        return earlier.object is later.object

    def length(self, reference: Reference) -> int:
        if reference in self._appended or len(reference.object) > MAX_ITEMS:
            unsupported(f"it reads {reference.description} that is long or grows", "Use an array.")
        if reference not in self._unpacked:
            self._unpacked.add(reference)
            self.guard(reference.input, boundary.HasLength(len(reference.object)))
        return len(reference.object)

    def items(self, reference: Reference) -> list[Any]:
        return [self.part(reference, Access.INDEX, i) for i in range(self.length(reference))]

    def appends_to(self, reference: Reference) -> None:
        if reference in self._unpacked:
            unsupported("it both reads a list and appends to it", "Use an array.")
        self._appended.add(reference)

    def bit_generator(self, reference: Reference) -> Value:
        """The address of a bit generator's state. Its lock is held while the region runs."""
        for guard in self._inputs[reference.input].guards:
            if isinstance(guard, boundary.IsBitGenerator):
                return guard.state
        self.guard(reference.input, boundary.IsBitGenerator(state := Var(I64)))
        return state

    def builtins(self, function: Reference) -> Reference:
        if function.object.__builtins__ is not vars(builtins):
            unsupported("it has builtins of its own")
        found: Reference = self.look(Place(Access.BUILTINS))
        return found

    def finished(self, written: Iterable[Place]) -> Sequence[Input]:
        """The inputs, guarded so that nothing written is also read by a way that misses that."""
        changed = {place.parent for place in written} | {x.input for x in self._appended}
        read = {each.place.parent for each in self._inputs} | {x.input for x in self._unpacked}
        owners = [x for x in self._references.values() if x.input in changed | read]
        for position, later in enumerate(owners):
            for earlier in owners[:position]:
                pair = [self._inputs[each.input].place for each in (earlier, later)]
                are_siblings = type(later.object) is types.CellType and pair[0][:2] == pair[1][:2]
                may_be_one = type(earlier.object) is type(later.object) and not are_siblings
                if may_be_one and changed & {earlier.input, later.input}:
                    self.guard(later.input, boundary.IsInput(earlier.input, same=False))
        return self._inputs
