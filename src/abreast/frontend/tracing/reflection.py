"""Splitting a Python object into a `Spec` and the values that go with it.

This runs at every call, which is how captured values are always current, and how a helper that
was redefined is noticed. It must stay cheap: it reads names, and never looks at a function's body.
"""

from __future__ import annotations

import ast
import builtins
import enum
import functools
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from abreast.errors import CompileError, SourceError, TypingError, UnsupportedError
from abreast.frontend import prelude
from abreast.frontend.source.definition import Definition
from abreast.frontend.source.lookup import definition_of
from abreast.frontend.tracing import enums, limits, scopes
from abreast.frontend.tracing.calls import RECURSION, TOO_DEEP, is_a_draw, why_not_callable
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.named_tuples import is_plain_named_tuple, why_not_plain
from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.frontend.tracing.specs import (
    ArraySpec,
    FunctionSpec,
    KnownSpec,
    MemberSpec,
    MixtureSpec,
    Named,
    NamespaceSpec,
    NumberSpec,
    PartialSpec,
    RangeSpec,
    RefusedSpec,
    RowsSpec,
    ScalarSpec,
    Spec,
    TrappedSpec,
    TupleSpec,
)
from abreast.frontend.tracing.tables import (
    Mixture,
    Table,
    as_columns,
    as_mixture,
    as_table,
    is_masked,
    words_in,
)
from abreast.frontend.tracing.traps import Trapped
from abreast.frontend.tracing.values import (
    PARTS,
    STABLE_MODULES,
    UINT64,
    DType,
    Refusal,
    is_element,
)
from abreast.garbage import collector_paused
from abreast.ir.types import I64

Reads = Mapping[str, "Reads"]
"""The names that a function reads, each with the attributes that it reads from them."""

_MAX_TUPLE = 32
"""The longest tuple that keeps each item's own type. A longer one is passed as a table."""

_MAX_NESTING = 64
_MAX_VISITS = 10_000
"""The most visits to functions and tuples, which count again for each way that leads to them."""

_TOO_MANY = (
    f"it reaches over {_MAX_VISITS:,} functions and tuples, counting each way to each",
    "Use fewer layers of helpers, and capture arrays in the place of nested tuples.",
)

IN_DEVICE_CODE = "_in_device_code"
"""An attribute of a function of arrays, such as `ab.where`: what stands for it in device code."""

_NUMBERS: dict[type, Spec] = {kind: NumberSpec(dtype, True) for kind, dtype in WEAK_DTYPES.items()}
_NUMBERS |= {t: NumberSpec(np.dtype(t)) for t in np.sctypeDict.values() if np.dtype(t) in PARTS}
_CONSTANT = {type(None), str, np.ufunc, types.BuiltinFunctionType}
_NO_READS: Reads = {}
_FOREIGN_WRAPPERS: dict[type, tuple[str, str]] = {
    np.vectorize: ("np.vectorize", "pyfunc"),
    type(functools.cache(abs)): ("functools.cache or lru_cache", "__wrapped__"),
}
"""What each is called, and the attribute that holds its function."""


class DeviceArray:
    """An array of abreast's own, which can be captured like a NumPy array."""

    @property
    def _is_scalar(self) -> bool:
        """Whether it stands for one of NumPy's scalars, and not for a 0-D array."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError


class Wrapper:
    """Something of abreast's own around a function, which device code sees as that function."""

    __wrapped__: Any
    __name__: str


Argument = bool | int | float | np.ndarray[Any, Any] | DeviceArray


def _is_provided(function: object) -> bool:
    """Whether device code has its own form of a function, from the prelude or as NumPy's."""
    if prelude.written_as(function):
        return True
    is_numpys = callable(function) and str(getattr(function, "__module__", "")).startswith("numpy")
    return is_numpys and Context.load_array_library().has(function)


class Reflector:
    def __init__(self) -> None:
        self.arguments: list[Argument] = []
        """A value for each parameter that the specs so far will declare."""
        self._active: list[object] = []
        self._visits = 0

    def spec(self, value: object, reads: Reads = _NO_READS) -> Spec:
        kind = type(value)
        if kind in _NUMBERS:
            return self._number(value, _NUMBERS[kind])
        if kind in _CONSTANT:
            return KnownSpec(value)
        if isinstance(value, types.FunctionType):
            foreign = value.__module__ and value.__module__.startswith(("abreast.", "numpy"))
            if foreign and IN_DEVICE_CODE in vars(value):
                return self.spec(vars(value)[IN_DEVICE_CODE])
            return KnownSpec(value) if foreign and _is_provided(value) else self._function(value)
        if kind is types.ModuleType and getattr(value, "__name__", "") in STABLE_MODULES:
            return KnownSpec(value)
        return self._other(value, reads)

    def named(self, reads: Reads, lookup: Callable[[str], object]) -> Named:
        return tuple([(name, self._read(lookup, name, inner)) for name, inner in reads.items()])

    def _read(self, lookup: Callable[[str], object], name: str, reads: Reads) -> Spec:
        try:
            value = lookup(name)
        except UnsupportedError as error:
            return refused(UnsupportedError, error.cause, error.remedy)
        except (KeyError, AttributeError, ValueError):
            return refused(TypingError, f"`{name}` is not defined", "Define it before the call.")
        return self.spec(value, reads)

    def _number(self, value: Any, spec: Spec) -> Spec:
        if isinstance(value, np.generic):
            value = value.item()
        elif type(value) is int and not -(2**63) <= value < 2**63:
            if not 0 < value < 2**64:
                return KnownSpec(value)
            spec = NumberSpec(UINT64, weak=True)
        self.arguments += (value.real, value.imag) if type(value) is complex else (value,)
        return spec

    def _function(self, function: types.FunctionType) -> Spec:
        if refusal := self._too_deep(function):
            return refusal
        if len(function.__code__.co_code) > limits.MAX_CODE_BYTES:
            return refused(UnsupportedError, *limits.TOO_MUCH_CODE)
        try:
            definition = definition_of(function.__code__)
            reads = free_reads(definition)
        except RecursionError:
            return refused(UnsupportedError, *TOO_DEEP)
        except SourceError as error:
            if not self._active:
                raise
            return refused(SourceError, error.cause, error.remedy)

        self._active.append(function)
        captured = self.named(reads, functools.partial(look_up, function))
        defaults: Named = ()
        if function.__defaults__ or function.__kwdefaults__:
            values, reads = scopes.defaults(function), _inner_reads(definition)
            defaults = self.named(
                {name: reads.get(name, {}) for name in values}, values.__getitem__
            )
        self._active.pop()
        return FunctionSpec(definition, captured, defaults)

    def _other(self, value: object, reads: Reads) -> Spec:
        match value:
            case np.ndarray() | DeviceArray():
                return self.array(value)
            case Trapped():
                return TrappedSpec(self.spec(value.function), value.traps)
            case np.void() if is_element(dtype := value.dtype.newbyteorder("=")):
                self.arguments += words_in(value, dtype)
                return NumberSpec(dtype)
            case tuple() if len(value) <= _MAX_TUPLE:
                return self._tuple(value)
            case _ if (table := self.sequence(value)) is not None:
                return table
            case list() if len(value) <= _MAX_TUPLE:
                return self._tuple(value)
            case range() if max(map(abs, (value.start, value.stop, value.step))) < 2**63:
                return self.range(value)
            case enum.IntEnum() | enum.IntFlag() if reads.keys() <= {"value"}:
                return self._member(value)
            case functools.partial() if type(value).__call__ is functools.partial.__call__:
                function, keywords = self.spec(value.func), dict.fromkeys(value.keywords, _NO_READS)
                args = tuple(map(self.spec, value.args))
                return PartialSpec(function, args, self.named(keywords, value.keywords.__getitem__))
            case types.MethodType() if is_a_draw(value):
                return refused(UnsupportedError, *why_not_callable(value, value.__name__))
            case types.MethodType(__func__=types.FunctionType() as function):
                return self._method(function, value.__self__)
            case types.MethodType(__func__=Wrapper(__wrapped__=types.FunctionType() as function)):
                return self._method(function, value.__self__)
            case Wrapper():
                return self.spec(value.__wrapped__)
            case _ if type(value) in _FOREIGN_WRAPPERS and not reads:
                wrapper, inner = _FOREIGN_WRAPPERS[type(value)]
                cause = f"{getattr(value, '__name__', 'this function')} is wrapped in {wrapper}"
                remedy = f"Pass the plain function, which is its `.{inner}`."
                return refused(UnsupportedError, f"{cause}, which devices cannot run", remedy)
            case _ if type(value).__module__ == "abreast.simt":
                return KnownSpec(value)
            case _ if (counterpart := self._from_numba(value)) is not None:
                return counterpart
            case np.dtype():
                return KnownSpec(value)
            case enum.Enum() if not reads:
                cause = f"a member of {type(value).__name__} is no number"
                return refused(UnsupportedError, cause, "Use its `.value`, or an IntEnum.")
            case enum.EnumType():
                members = self.named(reads, functools.partial(self.attribute, value))
                cause = f"{value.__name__}() cannot look up a member in device code"
                lookup = refused(
                    UnsupportedError, cause, "Compare the number with members instead."
                )
                return NamespaceSpec(value.__name__, (*members, ("__call__", lookup)))
            case dict():
                remedy = "Read its items into variables outside the function, or use an array."
                return refused(UnsupportedError, "a dict cannot be captured", remedy)
            case tuple() | list() | set() | np.generic():
                kind = type(value).__name__
                cause = f"this {kind} cannot be captured: it is no table of numbers of one type"
                return refused(UnsupportedError, cause, "Use a NumPy array of a supported dtype.")
        call = getattr(type(value), "__call__", None)  # noqa: B004
        if reads and getattr(value, "__module__", "") not in STABLE_MODULES:
            attributes = self.named(reads, functools.partial(self.attribute, value))
            if isinstance(call, types.FunctionType):
                attributes += (("__call__", self._method(call, value)),)
            return NamespaceSpec(type(value).__name__, attributes)
        if isinstance(value, type) or _is_provided(value):
            return KnownSpec(value)
        if isinstance(call, types.FunctionType):
            return self._method(call, value)
        name = getattr(value, "__name__", f"this {type(value).__name__}")
        return refused(
            UnsupportedError,
            f"{name} cannot be used in a device function",
            "Capture numbers, arrays, tuples and plain functions, or attributes that hold them.",
        )

    def _member(self, member: enum.IntEnum | enum.IntFlag) -> Spec:
        kind = type(member)
        if not (enums.is_plain(kind) and I64.min <= int(member) <= I64.max):
            cause = f"{kind.__name__} may not act as an int of 64 bits does"
            return refused(UnsupportedError, cause, "Capture its `.value` instead.")
        if isinstance(member, enum.IntFlag):
            return MemberSpec(kind, int(member))
        self.arguments.append(int(member))
        return MemberSpec(kind)

    def _from_numba(self, value: Any) -> Spec | None:
        """What a ported kernel still has of Numba's: scalar types, and helpers under `jit`."""
        if type(value) is types.ModuleType and value.__name__.startswith("numba.cuda"):
            remedy = "Write `from abreast import simt as cuda`."
            return refused(UnsupportedError, "this is Numba's module", remedy)
        if not type(value).__module__.startswith("numba."):
            return None
        if str(value) in np.sctypeDict:
            return KnownSpec(np.sctypeDict[str(value)])
        return self.spec(value.py_func) if hasattr(value, "py_func") else None

    def array(self, array: np.ndarray[Any, Any] | DeviceArray) -> Spec:
        dtype = array.dtype.newbyteorder("=")
        if not is_element(dtype) or is_masked(array) or isinstance(array, np.matrix):
            cause = f"devices cannot hold this {type(array).__name__} of {array.dtype}"
            return refused(TypingError, cause, "Convert it to a plain array of numbers.")
        self.arguments += (array, *array.shape)
        if isinstance(array, DeviceArray) and array._is_scalar:
            return ScalarSpec(dtype)
        return ArraySpec(dtype, len(array.shape))

    def range(self, value: range) -> RangeSpec:
        start, step = value.start, value.step
        self.arguments += [value.stop, *[start] * (start != 0), *[step] * (step != 1)]
        return RangeSpec(start == 0, step == 1)

    def sequence(self, value: Any) -> Spec | None:
        """The spec of a buffer, or of a list or a tuple of any length, of only numbers or rows."""
        if type(value) in (list, tuple) and (columns := as_columns(value)):
            kind: type = type(value[0])
            mark = len(self.arguments)
            if not self._is_active(id(value[0])):
                self._active.append(id(value[0]))
                specs = [spec for column in columns if (spec := self.sequence(column))]
                self._active.pop()
                if len(specs) == len(columns):
                    record = None if kind is tuple else kind
                    return RowsSpec(type(value), TupleSpec(tuple(specs), record))
            del self.arguments[mark:]
        if (table := self.table(value)) is not None:
            return self._table(table)
        if type(value) in (list, tuple) and (mixture := self.mixture(value)):
            chosen = self._table(Table(mixture.chosen, False, (list,)))
            return MixtureSpec(type(value), chosen, tuple(map(self._table, mixture.options)))
        return None

    def _table(self, table: Table) -> ArraySpec:
        self.arguments += (table.data, *table.data.shape)
        return ArraySpec(table.data.dtype, table.data.ndim, table.weak, table.containers)

    def mixture(self, items: Sequence[object]) -> Mixture | None:
        return as_mixture(items)

    def table(self, value: object) -> Table | None:
        return as_table(value)

    def attribute(self, owner: object, name: str) -> object:
        return getattr(owner, name)

    def _tuple(self, items: Sequence[object]) -> Spec:
        kind = type(items)
        if kind not in (tuple, list) and not is_plain_named_tuple(kind):
            cause = f"{kind.__name__} may not act as a {kind.__mro__[-2].__name__} does"
            remedy = "Capture a plain tuple of its items."
            return refused(UnsupportedError, why_not_plain(kind) or cause, remedy)
        if self._is_active(id(items)):
            return refused(UnsupportedError, "this list holds itself", "Use a flat one.")
        if self._is_exhausted():
            return refused(UnsupportedError, *_TOO_MANY)
        self._active.append(id(items))
        specs = tuple(map(self.spec, items))
        self._active.pop()
        return TupleSpec(specs, None if kind is tuple else kind)

    def _method(self, function: types.FunctionType, receiver: object) -> Spec:
        call = (function, id(receiver))
        if refusal := self._too_deep(call):
            return refusal
        spec = self._function(function)
        if not isinstance(spec, FunctionSpec):
            return spec
        reads = _inner_reads(spec.definition).get(next(iter(function.__code__.co_varnames), ""), {})
        self._active.append(call)
        attributes = self.named(reads, functools.partial(self.attribute, receiver))
        self._active.pop()
        return PartialSpec(spec, (NamespaceSpec(type(receiver).__name__, attributes),))

    def _too_deep(self, call: object) -> Spec | None:
        if call in self._active:
            return refused(UnsupportedError, RECURSION, "Write the recursion as a loop.")
        if self._is_exhausted():
            return refused(UnsupportedError, *_TOO_MANY)
        return refused(UnsupportedError, *TOO_DEEP) if self._is_active(call) else None

    def _is_exhausted(self) -> bool:
        self._visits += 1
        return self._visits > _MAX_VISITS

    def _is_active(self, call: object) -> bool:
        return call in self._active or len(self._active) > _MAX_NESTING


def look_up(function: types.FunctionType, name: str) -> object:
    """What a name that is not a function's own means to it now."""
    if function.__closure__ and name in (free := function.__code__.co_freevars):
        return function.__closure__[free.index(name)].cell_contents
    outside = function.__globals__
    return outside[name] if name in outside else vars(builtins)[name]


def refused(kind: type[CompileError], cause: str, remedy: str) -> Spec:
    return RefusedSpec(Refusal(kind, cause, remedy))


@functools.lru_cache(maxsize=4096)
def free_reads(definition: Definition) -> Reads:
    assert not isinstance(definition.node, ast.AsyncFunctionDef)
    with collector_paused():
        return _as_tree(scopes.free_paths(definition.node))


@functools.lru_cache(maxsize=4096)
def _inner_reads(definition: Definition) -> Reads:
    assert not isinstance(definition.node, ast.AsyncFunctionDef)
    return _as_tree(scopes.inner_paths(definition.node))


def _as_tree(paths: Iterable[scopes.Path]) -> Reads:
    tree: dict[str, Any] = {}
    for path in sorted(paths):
        functools.reduce(lambda branch, name: branch.setdefault(name, {}), path, tree)
    return tree
