"""What NumPy's functions are written against: their table, and a builder that tracks effects."""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from abreast.errors import UnsupportedError
from abreast.frontend.tracing.context import Traps
from abreast.ir.kernel.nodes import Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array, Box, Exit
from abreast.ir.program.builder import Builder

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""The implementation of each function, which takes the trace and then the same arguments."""
METHODS: dict[str, Callable[..., Any]] = {}
ATTRIBUTES: dict[str, Callable[..., Any]] = {}
"""The methods and attributes of arrays, by name. Each takes the trace and the array first."""

_signature = functools.cache(inspect.signature)


def unsupported(cause: str, remedy: str = "") -> NoReturn:
    """Leave the statement that is being traced to Python."""
    raise UnsupportedError(cause, remedy=remedy)


class Trace(Builder, ABC):
    reduces_in_a_tree = False
    """Whether the program's totals are taken in a balanced tree, and mended if they overflow.

    They then need no wider type, no fixed order, and nothing that shortens a chain of steps. The
    tree of a whole array keeps its terms in the order of its loops.
    """
    traps: Traps = ()
    """The floating-point errors that ufuncs check for, even in a formula."""

    fuses_results = False
    """Whether an array that the program returns may yet be fused into whatever reads it.

    A formula is then better than copies into new memory, though on its own it would be slower.
    """

    checks_when_read = False
    """Whether a call of `indexing.in_range` can put off its error until its result is needed."""

    def __init__(self) -> None:
        super().__init__()
        self.dirty = False
        """Whether something has happened since the checkpoint that Python must not do again."""
        self.fresh: set[Array] = set()
        """What has been allocated since the checkpoint, so that writing to it is no effect."""
        self.epoch = 0
        """A count that changes whenever memory may have."""
        self.recipes: dict[Hashable, int] = {}
        self.contents: dict[Array, tuple[int, int]] = {}
        """The epoch in which an array was computed, and what from."""

    @abstractmethod
    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Trace a call of one of NumPy's functions, or of an operator."""

    @abstractmethod
    def box(self, value: Any) -> Box:
        """The recipe for the Python object that a value stands for."""

    @abstractmethod
    def specialise(self, value: Value) -> Any:
        """The number that an input has now, which is guarded from here on. Others are refused."""

    def calls_numpy(self, function: Any) -> bool:
        """Whether the program may call one of NumPy's own functions while it runs."""
        return True

    def is_below(self, value: Value, limit: int) -> bool:
        """Whether an integer is sure to be less than a limit. It may be guarded to be so."""
        return self.high(value) < limit

    def checkpoint(self, exit: Exit) -> None:
        self.emit(ir.Checkpoint(exit))
        self.dirty, self.fresh = False, set()

    def check(self, condition: Value) -> None:
        """Emit a check, outside formulas: their needs are checked first, and their ops trusted."""
        if not self.in_formula:
            super().check(condition)

    def emit(self, statement: ir.Statement) -> None:
        if self.dirty and ir.can_fail(statement):
            unsupported("it could fail after it has written", "Split it into two statements.")
        super().emit(statement)
        match statement:
            case ir.Alias(result, source) if source in self.fresh:
                self.fresh.add(result)
            case ir.Write(array) | ir.Assign(array) | ir.Scatter(array):
                self.dirty = self.dirty or array not in self.fresh
                self.epoch += 1
            case ir.Call(has_effects=True) | ir.Foreign():
                self.dirty = True
                self.epoch += 1
            case ir.Allocate() | ir.Map() | ir.Reduce() | ir.Scan() | ir.Nonzero():
                self.fresh.update(x for x in ir.defined(statement) if isinstance(x, Array))


def implements(*originals: Any, method: str = "", attribute: str = "") -> Callable[[F], F]:
    """Register an implementation. A form of call that its signature refuses is left to NumPy."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(originals, function))
        METHODS.update(dict.fromkeys(method.split(), function))
        ATTRIBUTES.update(dict.fromkeys(attribute.split(), function))
        return function

    return register


def invoke(
    t: Trace, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    try:
        _signature(function).bind(t, *args, **kwargs)
    except TypeError:
        unsupported(f"{function.__name__.strip('_')} is not compiled with these arguments")
    return function(t, *args, **kwargs)
