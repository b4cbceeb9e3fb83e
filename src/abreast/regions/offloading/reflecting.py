"""Reflection that runs none of the user's code, and takes nothing for what it only resembles."""

from __future__ import annotations

import functools
import inspect
import struct
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.errors import UnsupportedError
from abreast.frontend.tracing.named_tuples import is_plain_named_tuple
from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.frontend.tracing.reflection import Reads, Reflector, Wrapper, refused
from abreast.frontend.tracing.specs import (
    ArraySpec,
    CallSpec,
    IntegerSpec,
    KnownSpec,
    NamespaceSpec,
    RangeSpec,
    Spec,
)
from abreast.frontend.tracing.tables import Table, as_table
from abreast.frontend.tracing.values import PARTS, STABLE_MODULES
from abreast.regions.offloading import packing
from abreast.regions.offloading.sources import CHANGED, SEQUENCES, Composed, length_of
from abreast.runtime.memory import pools

_SMALL = IntegerSpec(-(2**31) + 1, 2**31 - 1)
"""The range of a small int. Knowing it proves most sums and products safe."""
_SHORT = 256
_PLAIN = {
    *(type(None), str, functools.partial, np.ufunc, *SEQUENCES, *WEAK_DTYPES),
    *(types.FunctionType, types.BuiltinFunctionType, types.MethodType),
    *(dtype.type for dtype in PARTS),
}
_PLAIN_DESCRIPTORS = (
    *(types.FunctionType, types.MemberDescriptorType, types.MethodDescriptorType),
    *(staticmethod, classmethod),
)


class StrictReflector(Reflector):
    """A reflector that takes only objects whose exact types it knows."""

    def spec(self, value: Any, reads: Reads = types.MappingProxyType({})) -> Spec:
        kind: Any = type(value)
        if kind is int and _SMALL.low <= value <= _SMALL.high:
            self.arguments.append(value)
            return _SMALL
        if kind in (np.ndarray, np.memmap) and not (value.ndim and value.dtype.type in _PLAIN):
            return _left_to_python(f"a {value.ndim}-D array of {value.dtype.type.__name__}")
        if kind in _PLAIN or is_plain_named_tuple(kind) or issubclass(kind, Wrapper):
            return super().spec(value, reads)
        if kind is type and (not reads or value.__module__ in STABLE_MODULES):
            return KnownSpec(value)
        if issubclass(kind, int | float | complex | str | tuple | list | np.ndarray):
            return _left_to_python(
                f"{kind.__name__}, which is no plain {kind.__mro__[-2].__name__}"
            )
        calls = type(inspect.getattr_static(kind, "__call__", None)) is types.FunctionType
        if not (reads or calls):
            return _left_to_python(f"a {kind.__name__}")
        reads = {**reads, "__call__": {}} if calls else reads
        attributes = self.named(reads, functools.partial(self.attribute, value))
        return NamespaceSpec(kind.__name__, attributes)

    def attribute(self, owner: object, name: str) -> object:
        if type(owner) is types.ModuleType:
            return vars(owner)[name]
        found = inspect.getattr_static(owner, name)
        hook = inspect.getattr_static(type(owner), "__getattribute__")
        computed = hasattr(type(found), "__get__") and type(found) not in _PLAIN_DESCRIPTORS
        if computed or type(hook) is not types.WrapperDescriptorType:
            raise UnsupportedError(f"`.{name}` is computed, and that may have effects")
        return getattr(owner, name)

    def range(self, value: range) -> RangeSpec:
        small = max(map(abs, (value.start, value.stop, value.step))) <= _SMALL.high
        return super().range(value)._replace(bounds=_SMALL if small else IntegerSpec())

    def table(self, value: Any) -> Table | None:
        if type(value) in (list, tuple) and len(value) > _SHORT and type(value[0]) in (int, float):
            data = pools.host_array(len(value), WEAK_DTYPES[type(value[0])])
            # Imported here, so that a site is refused without loading the compiler.
            from abreast.backends.cpu.unboxing import unbox  # noqa: PLC0415

            if unbox(value, data):
                return Table(data, True, (type(value),))
        return as_table(value)

    def mixture(self, items: Sequence[object]) -> None:
        """Decline a list of mixed types: sorting them takes longer than most sites would."""

    def part(self, source: Any, start: int, stop: int) -> Spec:
        """The spec of some of a source's items."""
        if type(source) is not Composed:
            whole = start == 0 and stop == len(source)
            return self._whole(source if whole else source[start:stop], stop - start)
        if layout := source.layout:
            return self._unpacked(layout, source.args[-1], start, stop)
        if source.function is zip:
            return CallSpec(zip, tuple([self.part(arg, start, stop) for arg in source.args]))
        if source.function is enumerate:
            items = self.part(source.args[0], start, stop)
            return CallSpec(enumerate, (items, self.spec(source.start + start)))
        length = length_of(source) or 0
        return CallSpec(reversed, (self.part(source.args[0], length - stop, length - start),))

    def _whole(self, sequence: Any, length: int) -> Spec:
        """The spec of a whole sequence, whose length another thread may change meanwhile."""
        spec = self._items(sequence) if len(sequence) == length else None
        if spec is None or len(sequence) != length:
            raise UnsupportedError(CHANGED)
        return spec

    def _items(self, sequence: Any) -> Spec:
        if type(sequence) not in (list, tuple):
            return self.spec(sequence)
        return self.sequence(sequence) or _left_to_python("items of different types, or huge ints")

    def _unpacked(self, layout: struct.Struct, buffer: Any, start: int, stop: int) -> Spec:
        dtype = packing.dtype_of(layout.format)
        records = np.frombuffer(buffer, dtype, stop - start, start * layout.size)
        self.arguments += (records, len(records))
        return ArraySpec(dtype.newbyteorder("="), 1, weak=True, containers=(list,))


def _left_to_python(what: str) -> Spec:
    return refused(UnsupportedError, f"it uses {what}", "")
