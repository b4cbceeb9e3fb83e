"""What an expression stands for while it is traced, besides numbers, arrays and what is known."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from abreast.errors import a_kind_of
from abreast.frontend.tracing.values import PARTS
from abreast.ir.kernel.nodes import Value
from abreast.ir.program.boundary import Object


@dataclass(frozen=True, eq=False)
class Reference:
    """An object from outside, of which only the type is guarded until more is asked."""

    input: int
    object: Any

    @property
    def description(self) -> str:
        if type(self.object) is np.ndarray:
            layout = " whose elements overlap or are not aligned" * (self.object.dtype in PARTS)
            return f"an array of {self.object.dtype}{layout}"
        return "an int of over 64 bits" if type(self.object) is int else a_kind_of(self.object)


@dataclass(frozen=True, eq=False)
class UnionValue:
    """A value whose type depends on the path that it came by."""

    tag: Value
    options: dict[int, Any]
    """The value for each tag. Those that the tag does not select hold anything."""
    description = "a value of several types"


@dataclass(frozen=True, eq=False)
class GrowingList:
    """A list that the region has made, and that it may append to."""

    handle: Object
    description = "a list that grows"


@dataclass(frozen=True, eq=False)
class Method:
    """A method of a value that the tracer calls itself."""

    owner: Any
    name: str
    call: Callable[..., Any]
    description = "a method"


@dataclass(frozen=True, eq=False)
class Counted:
    """A `range`, or an iterator such as `zip` makes: items that follow from their positions."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    """The arguments from which Python would make it."""
    length: Value
    item: Callable[[Value], Any]
    is_unrolled: bool = False
    """Whether its items can be had only at positions that are known."""

    @property
    def description(self) -> str:
        return f"a {self.function.__name__} object"
