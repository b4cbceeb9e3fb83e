"""What an expression stands for while its function is traced.

Only `Number`, `Struct` and `View` hold anything that exists at run time. The rest is structure,
which the tracer uses up.
"""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from abreast.errors import CompileError
from abreast.frontend.source.definition import Definition
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.nodes import node
from abreast.ir.types import BOOL, BY_DTYPE, F32, F64, UNSIGNED, Type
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

MAX_RECORD_BYTES = 1024

_DTYPES = {parts: dtype for dtype, parts in PARTS.items()}
PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def fields_of(dtype: DType) -> dict[str, tuple[DType, int]]:
    """A record's fields, each with its offset in bytes. A number has none."""
    fields: Any = dtype.fields
    return {name: fields[name][:2] for name in dtype.names or ()}


def is_element(dtype: DType) -> bool:
    """Whether devices hold it: a number, or a record of numbers, records and arrays of those."""
    if not dtype.names:
        return dtype in PARTS
    fields = sorted(fields_of(dtype).values(), key=lambda field: field[1])
    apart = all(at + field.itemsize <= after for (field, at), (_, after) in pairwise(fields))
    held = all(field.itemsize and is_element(field.base) for field, _ in fields)
    return apart and held and dtype.itemsize <= MAX_RECORD_BYTES


@functools.lru_cache(maxsize=256)
def words_of(dtype: DType) -> tuple[Type, ...]:
    """An element as a buffer holds it. A record is cut into the widest words that fit it."""
    if not dtype.names:
        return PARTS[dtype]
    fields = fields_of(dtype).values()
    word, *others = inner = {words_of(field.base)[0] for field, _ in fields}
    size = math.gcd(dtype.itemsize, *(at for _, at in fields), *(each.size for each in inner))
    if others or word.size != size or word is BOOL:
        word = UNSIGNED[8 * size]
    return (word,) * (dtype.itemsize // size)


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
    enum: type | None = None
    """The class of an int that is a member of an `IntEnum` or an `IntFlag`."""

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
class Struct:
    """A copy of an element of a structured array."""

    parts: tuple[ir.Value, ...]
    """The element's words."""
    dtype: DType
    weak = False


@node
class View:
    """An array, or a part of one. The offset and the strides count the buffer's words.

    One with no axes is a record in a user's kernel, which may write to it at any time.
    """

    buffer: ir.Buffer
    dtype: DType
    offset: ir.Value
    shape: tuple[ir.Value, ...]
    strides: tuple[ir.Value, ...]
    weak: bool = False
    """Whether its elements are Python numbers."""
    containers: tuple[type, ...] = ()
    """The types of the container and of its rows, unless it is NumPy's: list, tuple or `bytes`."""
    writable: bool = False
    others: tuple[ir.Buffer, ...] = ()
    """Buffers that it may be in instead, depending on the path that it came by."""
    chosen: ir.Value = ir.ZERO
    """The position in `buffers` of the one that it is in."""

    @property
    def buffers(self) -> tuple[ir.Buffer, ...]:
        return self.buffer, *self.others


@node
class Computed:
    """An array with no memory, such as `row * 2`. Each element is computed where it is read."""

    dtype: DType
    shape: tuple[ir.Value, ...]
    element: Callable[[Sequence[ir.Value]], Value]
    place: Span | None = None
    """The expression that made it, or the array that it is a view of."""
    whole: tuple[ir.Value, ...] = ()
    """The shape of what that expression made."""
    order: tuple[int, ...] = ()
    """The axes as they would lie in memory, the outermost first, unless that is C's order."""


@node
class ZeroDArray:
    """A 0-D array. It stands for the number that it holds when it is used, and `+=` changes it."""

    element: View


@node
class Series:
    """Items that are computed from their position: a `range`, a `zip`, or a record's array."""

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
    source: Value | None = None
    """The sequence, if this is a list comprehension that has an item for each of that one's."""


class Record(tuple["Value", ...]):
    """A fixed number of items that are no plain tuple: a `NamedTuple`, a list or a slice."""

    kind: Any

    def __new__(cls, kind: Any, items: Iterable[Value]) -> Self:
        record = super().__new__(cls, items)
        record.kind = kind
        return record


class SomeTuple(tuple[Any, ...]):
    """The kind of a `Record` that is a named tuple on some paths, and another tuple on others."""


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
class UnionValue:
    """A number whose type depends on the path that it came by.

    Where a Python number is chosen, each of NumPy's options that `numbers.mirrors` it holds it too,
    converted. So `max(x, 0.0) * y` reads one option, and what tells them apart is dead code.
    """

    options: tuple[Option, ...]
    """An option for each type. A Python number that is the same on every path stays a literal."""
    chosen: ir.Value


@node
class Wide:
    """A Python int that may not fit in 64 bits. That does not matter if it is reduced in time."""

    low: ir.Value
    """Its lowest 64 bits."""
    overflows: tuple[tuple[ir.Value, Span | None], ...]
    """The conditions under which those are not all of it, and the places that they come from."""
    residue: Callable[[Number], Value] | None
    """Computes it modulo a uint64, whatever its size."""
    depth: int = 0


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


Option: TypeAlias = "Known | Number | ZeroDArray"
Value: TypeAlias = (
    "Known | Number | Struct | View | Computed | Series | Stream | tuple[Value, ...] | Namespace"
    " | Closure | Native | UnionValue | ZeroDArray | Wide | Maybe | Unbound | Refused"
)


def python_type(value: Value) -> type:
    """The type that the value would have if the function ran in Python."""
    match value:
        case Known(known):
            return type(known)
        case Number(weak=weak, dtype=dtype, enum=enum):
            return enum or (PYTHON_TYPES[dtype.kind] if weak else dtype.type)
        case ZeroDArray() | Computed():
            return np.ndarray
        case Struct() | View(shape=()):
            return np.void
        case View(shape=shape, containers=containers):
            return containers[-len(shape)] if containers else np.ndarray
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
        case Struct() | View(shape=()):
            return "record"
        case View(dtype=dtype, shape=shape, containers=()) | Computed(dtype, shape):
            return f"{len(shape)}-D array of {dtype}"
        case ZeroDArray(element):
            return f"0-D array of {element.dtype}"
        case Series(np.ndarray):
            return "array in a record"
        case Record() if value.kind is SomeTuple:
            return "tuple, of a class that depends on the path"
        case Record():
            return str(value.kind.__name__)
        case tuple():
            return f"tuple of {len(value)}"
        case Namespace(kind):
            return kind
        case UnionValue(options):
            return " or ".join(map(describe, options))
    return python_type(value).__name__


def members(module: object, names: str) -> set[Any]:
    """Those of a module's attributes that this version of it has."""
    return {getattr(module, name) for name in names.split() if hasattr(module, name)}


def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value of a dtype."""
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)
    if dtype.kind == "b":
        return np.False_, np.True_
    top = dtype.type(complex(np.inf, np.inf) if dtype.kind == "c" else np.inf)
    return -top, top
