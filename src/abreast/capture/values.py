"""What an expression stands for while its function is traced.

Only `Number` and `View` hold anything that exists at run time. The rest is structure, which the
tracer uses up.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from abreast.capture.source import Definition
from abreast.errors import CompileError
from abreast.ir import nodes as ir
from abreast.ir.nodes import node
from abreast.ir.types import BY_DTYPE, F32, F64, Type
from abreast.span import Span

DType: TypeAlias = np.dtype[Any]
BOOL_, INT64, UINT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.uint64)
FLOAT64, COMPLEX128 = np.dtype(np.float64), np.dtype(np.complex128)

PARTS: dict[DType, tuple[Type, ...]] = {
    **{dtype: (type,) for dtype, type in BY_DTYPE.items()},
    np.dtype(np.complex64): (F32, F32),
    COMPLEX128: (F64, F64),
}
"""The dtypes that devices hold, and the IR types of their parts."""

_DTYPES = {parts: dtype for dtype, parts in PARTS.items()}
PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


@node
class Known:
    """A Python object that is the same in every call: a literal, a module, a dtype, `len`."""

    value: Any


NONE = Known(None)

STABLE_MODULES = frozenset({"builtins", "cmath", "math", "numpy", "operator", "abreast.simt"})
"""Modules whose attributes are taken to be constants."""


@node
class Number:
    parts: tuple[ir.Value, ...]
    """The value, or the real and the imaginary part."""
    weak: bool = False
    """Whether it is a Python number, which takes the type of any NumPy scalar that it meets."""

    @property
    def value(self) -> ir.Value:
        (value,) = self.parts
        return value

    @property
    def dtype(self) -> DType:
        return _DTYPES[tuple([part.type for part in self.parts])]


def python_number(value: ir.Value) -> Number:
    return Number((value,), weak=True)


@node
class View:
    """An array, or a part of one. The offset and the strides count elements."""

    buffer: ir.Buffer
    dtype: DType
    offset: ir.Value
    shape: tuple[ir.Value, ...]
    strides: tuple[ir.Value, ...]
    weak: bool = False
    """Whether it stands for `bytes` or a list, whose elements are Python numbers."""
    writable: bool = False


@node
class Series:
    """Items that are computed from their position: a `range`, a `zip`, or `row * 2`."""

    kind: type
    length: ir.Value
    item: Callable[[ir.Value], Value]


@node
class Stream:
    """Items that can only be visited in order, as those of a generator expression."""

    fold: Callable[[Value, Callable[[Value, Value], Value]], Value]
    """fold(state, step) threads a state through `step(item, state)`."""
    items: Callable[[], tuple[Value, ...] | None]
    """The items themselves, if their number is known while tracing."""


class Record(tuple["Value", ...]):
    """A `NamedTuple`."""

    kind: Any

    def __new__(cls, kind: Any, items: Iterable[Value]) -> Self:
        record = super().__new__(cls, items)
        record.kind = kind
        return record


def tuple_like(model: tuple[Value, ...], items: Iterable[Value]) -> tuple[Value, ...]:
    return Record(model.kind, items) if isinstance(model, Record) else tuple(items)


@node
class Namespace:
    """A captured object, of which only the attributes named in the source were read."""

    kind: str
    attributes: Mapping[str, Value]


class Frame:
    """The variables of one call. Closures hold the frame, so they bind late, as in Python."""

    def __init__(self, parent: Frame | None, names: Iterable[str]) -> None:
        self.parent = parent
        self.variables: dict[str, Value] = dict.fromkeys(names, UNBOUND)
        self.finished = False

    def lookup(self, name: str) -> Value:
        if name in self.variables:
            return self.variables[name]
        assert self.parent is not None, f"{name} was not captured"
        return self.parent.lookup(name)


@node
class Closure:
    definition: Definition
    node: ast.FunctionDef | ast.Lambda
    """The definition's own node, or one nested in it."""
    frame: Frame
    defaults: Mapping[str, Value]
    library: bool
    """Whether the function is abreast's own. Errors inside it are placed at the user's call."""


@node
class Native:
    """A function that the tracer carries out itself."""

    call: Callable[[Sequence[Value], Mapping[str, Value]], Value]


@node
class Maybe:
    """A variable that only some paths have assigned."""

    value: Value
    assigned: ir.Value


class Unbound:
    """A variable that no path has assigned."""


UNBOUND = Unbound()


class Refusal(NamedTuple):
    kind: Callable[[str, Span | None, str], CompileError]
    cause: str
    remedy: str


@node
class Refused:
    """Something that cannot be compiled. That is an error only if it is used."""

    reason: Refusal


Value: TypeAlias = (
    "Known | Number | View | Series | Stream | tuple[Value, ...] | Namespace | Closure | Native"
    " | Maybe | Unbound | Refused"
)


def python_type(value: Value) -> type:
    """The type that the value would have if the function ran in Python."""
    match value:
        case Known(known):
            return type(known)
        case Number(weak=weak, dtype=dtype):
            return PYTHON_TYPES[dtype.kind] if weak else dtype.type
        case View(weak=weak):
            return list if weak else np.ndarray
        case Series(kind) | Record(kind=kind):
            kind_: type = kind
            return kind_
        case tuple():
            return tuple
        case Closure() | Native():
            return type(python_type)
        case Stream():
            return type(_ for _ in ())
    return object


def describe(value: Value) -> str:
    """A name for the value's type, for error messages."""
    match value:
        case Known(None):
            return "None"
        case View(dtype=dtype, shape=shape, weak=False):
            return f"{len(shape)}-D array of {dtype}"
        case Record():
            return str(value.kind.__name__)
        case tuple():
            return f"tuple of {len(value)}"
        case Namespace(kind):
            return kind
    return python_type(value).__name__
