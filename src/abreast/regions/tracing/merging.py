"""One description for the values that a variable has where paths meet, and parameters for it."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from abreast.ir.kernel.nodes import ONE, ZERO, Const, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Absent, Array, DType, Object
from abreast.ir.program.builder import part_types
from abreast.ir.types import I64
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import Scalar, Tensor, as_scalar, describe, is_number
from abreast.regions.tracing.values import GrowingList, Reference, UnionValue

_MAX_OPTIONS = 5


@dataclass(frozen=True)
class _Number:
    dtype: DType
    weak: bool


@dataclass(frozen=True)
class _Array:
    dtype: DType
    extents: tuple[Const | None, ...]
    order: tuple[int, ...]
    unit: bool
    contiguous: bool
    writable: bool


@dataclass(frozen=True)
class _Tuple:
    kind: type
    items: tuple[Kind, ...]


@dataclass(frozen=True)
class _List:
    pass


@dataclass(frozen=True)
class _Fixed:
    value: Any


_Option: TypeAlias = _Number | _Array | _Tuple | _List | _Fixed
Kind: TypeAlias = tuple[_Option, ...]
"""The type of a merged value: one option for each family of types that it may have."""


def _family(option: _Option) -> Hashable:
    """An option's family, whose members can be merged with no loss that Python could see."""
    match option:
        case _Array(dtype, extents, order, writable=writable):
            moving = tuple(axis for axis in order if extents[axis] != ONE)
            return dtype, len(extents), moving, writable
        case _Tuple(kind, items):
            return kind, len(items)
    return option


def kind_of(value: Any) -> Kind:
    """The kind of a value that has been `materialised`."""
    if isinstance(value, UnionValue):
        return functools.reduce(union, map(kind_of, value.options.values()))
    return (_option_of(value),)


def _option_of(value: Any) -> _Option:
    if isinstance(value, Scalar):
        return _Number(value.dtype, value.weak)
    if is_number(value):
        return _Number(np.dtype(type(value)), not isinstance(value, np.generic))
    if isinstance(value, Tensor):
        base = value.base
        extents = tuple(x if isinstance(x, Const) else None for x in base.shape)
        order = tuple(sorted(base.order, key=lambda axis: base.shape[axis] != ONE))
        unit = bool(order) and ONE in (base.strides[order[-1]], base.shape[order[-1]])
        return _Array(value.dtype, extents, order, unit, base.contiguous, value.writable)
    if isinstance(value, tuple):
        return _Tuple(type(value), tuple(map(kind_of, value)))
    if isinstance(value, GrowingList):
        return _List()
    if not (isinstance(value, Reference | Absent | str | np.dtype | None) or callable(value)):
        unsupported(f"a variable holds {describe(value)} that depends on the path taken")
    return _Fixed(value)


def union(first: Kind, second: Kind) -> Kind:
    options = {_family(option): option for option in first}
    for new in second:
        match options.setdefault(_family(new), new), new:
            case _Array() as a, _Array() as b:
                extents = tuple(
                    x if x == y else None for x, y in zip(a.extents, b.extents, strict=True)
                )
                unit, contiguous = a.unit and b.unit, a.contiguous and b.contiguous
                options[_family(new)] = replace(
                    a, extents=extents, unit=unit, contiguous=contiguous
                )
            case _Tuple(kind, items), _Tuple(_, others):
                options[_family(new)] = _Tuple(kind, tuple(map(union, items, others)))
    if len(options) > _MAX_OPTIONS:
        unsupported(f"a variable has more than {_MAX_OPTIONS} types", "Give it one type.")
    return tuple(options.values())


def materialised(t: Trace, value: Any) -> Any:
    """The same value, with an array of the IR for each view in it."""
    if isinstance(value, Tensor) and value.is_view:
        return Tensor(t, value.as_array(), value.writable)
    if isinstance(value, tuple):
        return tuple_like(type(value), (materialised(t, item) for item in value))
    return value


def tuple_like(kind: type, items: Iterable[Any]) -> Any:
    return tuple.__new__(kind, items)


class Merger:
    """Takes values apart into the operands of a jump, and makes new ones of parameters."""

    def __init__(self, t: Trace) -> None:
        self._trace = t
        self._tags: dict[Hashable, int] = {}

    def _tag(self, option: _Option) -> int:
        """An option's tag, which is the same all through a region, so no jump translates one."""
        return self._tags.setdefault(_family(option), len(self._tags))

    def fresh(self, kind: Kind, params: list[ir.Name]) -> Any:
        """A value of a kind, made of new parameters that are added to `params`.

        Numbers of one dtype share theirs, as a float and NumPy's float64 do.
        """
        shared: dict[DType, tuple[Var, ...]] = {}
        options = {self._tag(option): self._fresh(option, params, shared) for option in kind}
        if len(options) == 1:
            return options.popitem()[1]
        params.append(tag := Var(I64))
        return UnionValue(tag, options)

    def _fresh(
        self, option: _Option, params: list[ir.Name], shared: dict[DType, tuple[Var, ...]]
    ) -> Any:
        t = self._trace
        match option:
            case _Number(dtype, weak):
                if dtype not in shared:
                    shared[dtype] = tuple(map(Var, part_types(dtype)))
                    params += shared[dtype]
                return Scalar(t, shared[dtype], dtype, weak)
            case _Array(dtype, extents, order, unit, contiguous, writable):
                shape = tuple(extent or t.size() for extent in extents)
                strides = tuple(
                    ONE if unit and k == order[-1] else Var(I64) for k in range(len(order))
                )
                array = Array(dtype, shape, strides, order, contiguous)
                params += [*(x for x in shape + strides if isinstance(x, Var)), array]
                return Tensor(t, array, writable)
            case _Tuple(kind, items):
                return tuple_like(kind, [self.fresh(item, params) for item in items])
            case _List():
                params.append(handle := Object())
                return GrowingList(handle)
        return option.value

    def operands(self, kind: Kind, value: Any) -> list[ir.Operand]:
        """What a jump passes for the parameters of `fresh`: placeholders, if it has no value."""
        if isinstance(value, UnionValue):
            tag, present = value.tag, value.options
        else:
            present = {} if value is _NOTHING else {self._tag(_option_of(value)): value}
            tag = Const(next(iter(present), 0), I64)
        numbers = [as_scalar(self._trace, x) for x in present.values() if is_number(x)]
        parts, shared = {number.dtype: number.parts for number in numbers}, set[DType]()
        operands: list[ir.Operand] = []
        for option in kind:
            given = present.get(self._tag(option), _NOTHING)
            if not isinstance(option, _Number):
                operands += self._operands(option, given)
            elif option.dtype not in shared:
                shared.add(option.dtype)
                zeros = (Const.of(0, part) for part in part_types(option.dtype))
                operands += parts.get(option.dtype, zeros)
        return [*operands, tag] if len(kind) > 1 else operands

    def _operands(self, option: _Option, value: Any) -> list[ir.Operand]:
        match option:
            case _Array(_, extents, order, unit):
                array = None if value is _NOTHING else value.base
                shape, strides = (
                    (array.shape, array.strides) if array else ([ZERO] * len(order),) * 2
                )
                return [
                    *(own for own, known in zip(shape, extents, strict=True) if not known),
                    *(own for k, own in enumerate(strides) if not (unit and k == order[-1])),
                    array,
                ]
            case _Tuple(_, items):
                given = [_NOTHING] * len(items) if value is _NOTHING else value
                return [x for pair in zip(items, given, strict=True) for x in self.operands(*pair)]
            case _List():
                return [None if value is _NOTHING else value.handle]
        return []


_NOTHING = object()
