"""How a program meets Python: the objects that it is given, and the objects that it gives back.

All of this is data, which the native entry interprets and the disk cache stores.
"""

from __future__ import annotations

import enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from abreast.ir.kernel.nodes import Value, node

DType: TypeAlias = np.dtype[Any]

MAX_RANK = 8
SMALL = 2**48
"""The bound that a guard puts on a small Python int, which proves most index arithmetic."""


REPEATABLE = ArithmeticError, LookupError, MemoryError, TypeError, ValueError, Warning
"""The exceptions after which Python makes a call again, and so raises them at the user's line."""


class Absent(enum.Enum):
    UNBOUND = "unbound"
    ELSEWHERE = "elsewhere"


UNBOUND = Absent.UNBOUND
"""What is found where there is no object. To store it does nothing.

As the result of a region it says that nothing has been done, and that Python is to do it all.
"""
ELSEWHERE = Absent.ELSEWHERE
"""The result of a region that has done nothing, since its version for a device is to run."""


@node
class Array:
    """An array of the program: its memory, and how that is indexed. The strides count elements."""

    dtype: DType
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    order: tuple[int, ...]
    """The axes, from the largest stride to the smallest."""
    contiguous: bool
    """Whether the array is known to have no gaps, when its axes are taken in `order`."""


@node
class Object:
    """A Python object that the program holds and cannot look into, such as a list to append to."""


Handle: TypeAlias = Array | Object
"""A value that keeps memory alive."""


class Access(enum.Enum):
    """A way from one object to another, which runs none of the user's code."""

    ARGUMENT = "argument"
    CALLEE = "callee"
    BUILTINS = "builtins"
    ITEM = "item of a dict"
    INDEX = "item of a tuple or a list"
    ATTRIBUTE = "attribute"
    CLASS_ATTRIBUTE = "attribute of a class, not bound"
    TYPE = "__class__"
    CONTENTS = "cell_contents"
    NAMESPACE = "__dict__"
    CODE = "__code__"
    GLOBALS = "__globals__"
    CLOSURE = "__closure__"
    DEFAULTS = "__defaults__"
    KEYWORD_DEFAULTS = "__kwdefaults__"
    FUNCTION = "__func__"
    SELF = "__self__"


class Place(NamedTuple):
    """Where an object is found, and where another may be put."""

    access: Access
    parent: int | None = None
    """The position of the input to start from."""
    key: Any = None


class Layout(NamedTuple):
    """What is compiled in about an array's shape and strides."""

    order: tuple[int, ...]
    ones: tuple[int, ...]
    """The axes of length 1."""
    contiguous: bool
    unit: bool
    """Whether the smallest stride is one element."""
    writable: bool


@node
class IsMissing:
    """The guard that there is no such object."""


@node
class IsNumber:
    dtype: DType
    weak: bool
    """Whether the number is Python's, and not NumPy's."""
    small: bool
    parts: tuple[Value, ...]

    @property
    def kind(self) -> type:
        return type(self.dtype.type().item()) if self.weak else self.dtype.type

    def admits(self, found: Any) -> bool:
        limit = SMALL if self.small else 2**63
        is_in_range = type(found) is not int or -limit < found < limit
        return type(found) is self.kind and is_in_range


@node
class IsArray:
    layout: Layout
    array: Array


@node
class IsMemory:
    """It is a flat NumPy array, whose dtype is known from elsewhere."""

    array: Array


@node
class IsPacked:
    """It is `bytes`, with a word for each of some numbers."""

    parts: tuple[Value, ...]


@node
class IsUnsuitable:
    """The guard for an int or an array of a kind that is not compiled, such as one of strings."""


@node
class IsSame:
    """The guard for the very object compiled for, or in another process for its description."""

    description: str


@node
class IsInstance:
    """The guard that an object's type is the very one that was compiled for."""

    description: str


@node
class IsEqual:
    value: Any


@node
class HasLength:
    length: int


@node
class IsInput:
    """The guard that an object is that of another input, or that it is not."""

    other: int
    same: bool


@node
class IsHeld:
    """The guard that admits any object, and gives the program a handle to it."""

    handle: Object


@node
class IsBitGenerator:
    """The guard for a NumPy bit generator, whose lock is held for as long as the program runs."""

    state: Value
    """The address of its `bitgen_t`."""


Guard: TypeAlias = (
    IsMissing
    | IsNumber
    | IsArray
    | IsMemory
    | IsPacked
    | IsUnsuitable
    | IsSame
    | IsInstance
    | IsEqual
    | HasLength
    | IsInput
    | IsHeld
    | IsBitGenerator
)
"""A test of an object. Those that have values define them."""


@node
class Input:
    place: Place
    guards: tuple[Guard, ...]


@node
class Literal:
    value: Any


@node
class Given:
    """The object of an input."""

    input: int


@node
class BoxedNumber:
    parts: tuple[Value, ...]
    dtype: DType
    weak: bool


class Recipient(enum.IntEnum):
    """Who gets an array that may be on a device."""

    NUMPY = 0
    LAZY = 1
    """It becomes an `ab.Array`, where it is."""
    CALL = 2
    """It is lent to one of NumPy's functions, which does not keep it."""
    LIBRARY = 3
    """It is lent for a call that a device may make."""


@node
class BoxedArray:
    array: Array
    writable: bool
    recipient: Recipient = Recipient.NUMPY


@node
class Items:
    kind: type[tuple[Any, ...]] | type[list[Any]]
    items: tuple[Box, ...]


@node
class Called:
    """The result of a call. The last of the arguments are given by keyword."""

    function: Box
    args: tuple[Box, ...]
    keywords: tuple[str, ...] = ()


@node
class OneOf:
    tag: Value
    options: tuple[tuple[int, Box], ...]
    """The boxes to choose from, each with the tag that selects it."""


Box: TypeAlias = Literal | Given | BoxedNumber | BoxedArray | Object | Items | Called | OneOf
"""A recipe for a Python object. One that occurs twice in an exit or a call is one object."""


@node
class Exit:
    """What Python is left with: new contents for its variables and attributes, and a result."""

    stores: tuple[tuple[Place, Box], ...]
    result: Box
    resumes: bool = False
    """Whether the result is a function that does the rest of the work, and is yet to be called."""


DECLINED = Exit((), Literal(UNBOUND))
"""The exit of a region that has done nothing."""
