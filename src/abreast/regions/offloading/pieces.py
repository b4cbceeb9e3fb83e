"""A site's elements on a device, a piece at a time, so that memory stays bounded."""

from __future__ import annotations

import ast
import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.columns import arranged, spec_of
from abreast.arrays.graph import Call, Elementwise, Output
from abreast.arrays.recording import Columns, Recording
from abreast.arrays.running import execution
from abreast.arrays.skeletons.comprehensions import Clauses
from abreast.backends.device import HostArray
from abreast.frontend.source.definition import Definition
from abreast.frontend.tracing import scopes
from abreast.frontend.tracing.exact import ExactTracer
from abreast.frontend.tracing.generators import Comprehension, Goal, clauses_of, invariant_iterables
from abreast.frontend.tracing.reflection import free_reads
from abreast.frontend.tracing.specs import FunctionTracer, NumberSpec
from abreast.frontend.tracing.tracing import Traced, trace_call
from abreast.ir.kernel.analyses.trips import has_long_loop
from abreast.ir.kernel.analyses.work import Work
from abreast.regions.offloading.boxing import Boxable, boxed
from abreast.regions.offloading.budget import Budget, MeteredComprehension, OverBudget
from abreast.regions.offloading.reflecting import StrictReflector
from abreast.regions.offloading.sources import SEQUENCES

PIECE = 2**22
_LARGEST_PIECE = 2**28
"""The most elements that one outer item may have, since its inner clauses are not cut."""
_GROWTH = 8
_ELEMENT = Goal("element", encoder=Boxable())


class Piece:
    """Neighbouring elements, which are computed when they are read."""

    def __init__(self, columns: Columns, lengths: Sequence[Piece] = ()) -> None:
        self._columns, self._lengths = columns, lengths
        """The lengths of nested lists at each depth, the outermost first."""
        (self.count,) = columns.shape
        plain = isinstance(columns.element, NumberSpec) and not lengths
        self.number: NumberSpec | None = columns.element if plain else None  # type: ignore[assignment]
        """What each element is, if it is one number or one packed record."""

    @property
    def column(self) -> Array:
        return Array(self._columns.outputs[0])

    def map(self, function: Callable[..., Any], *given: object) -> Any:
        """`function(*given, element)` for each, as arrays. `given` are constants."""
        reflector, recording = StrictReflector(), Recording()
        spec = reflector.spec(functools.partial(function, *given))
        traced = trace_call(spec, (self._columns.element,), (), ExactTracer)
        call: Call = recording.call(traced, reflector)
        node = recording.node(self._columns.shape, Elementwise(call, self._columns.outputs))
        return arranged(spec_of(traced.result), (Output(node, i) for i in itertools.count()))

    def computed(self) -> Piece:
        for piece in (self, *self._lengths):
            piece._arrays()
        return self

    def items(self) -> list[Any]:
        items = boxed(self._columns.element, iter(self._arrays()))
        for lengths in reversed(self._lengths):
            ends = [0, *itertools.accumulate(lengths.items())]
            items = [items[start:stop] for start, stop in itertools.pairwise(ends)]
        return items

    def _arrays(self) -> list[HostArray]:
        return [execution.read(output, to_host=True).host() for output in self._columns.outputs]


class Job:
    """The traced form of one call. Making it proves the site pure, or raises `CompileError`."""

    def __init__(
        self,
        definition: Definition,
        look_up: Callable[[str], object],
        source: object,
        count: int,
        tracer: type[FunctionTracer],
        budget: Budget,
    ) -> None:
        self._source, self._count, self._tracer = source, count, tracer
        self.approximates = tracer.approximates
        self._recording, self._reflector = Recording(), StrictReflector()
        self._captured = self._reflector.named(free_reads(definition), look_up)
        self._reflector.arguments = [*map(self._resident, self._reflector.arguments)]
        *self._levels, self._flat = _by_depth(definition)
        self._inner: list[int | None] = [None] * len(clauses_of(self._flat))
        self._budget: Budget | None = None
        parts = _traced_parts(first := self._opened(self._flat, 0, min(count, 1)))
        self.work = functools.reduce(Work.then, (part.work for part in parts))
        if self.work.loops and any(map(_may_run_long, parts)):
            self._budget = budget
        self._inner = [_length(code, look_up) for code in invariant_iterables(self._flat)]
        self._is_ragged = None in self._inner
        self._row = math.prod(length or 1 for length in self._inner)
        self.size = count * self._row
        """How many elements there are, if `is_even`, and otherwise a guess."""
        self.is_even = not (self._is_ragged or any(first.filtered) or self._levels)

    def pieces(self, first: int = 0) -> Iterator[Piece]:
        """The elements in pieces, which grow from the size `first` if that is given.

        One that goes over budget is bisected, so that all before the long item come first. Its
        first item is tried alone at once, since often all are long.
        """
        start, step = 0, 1 if self._is_ragged else max((first or PIECE) // self._row, 1)
        suspects_end = 0
        while start < self._count:
            stop = min(start + step, self._count)
            if not (piece := self._within_budget(start, stop)):
                step, suspects_end = (stop - start) // 2 if start < suspects_end else 1, stop
                continue
            yield piece
            each = max(self._row, piece.count // step)
            start, step = stop, max(min(step * _GROWTH, PIECE // each), 1)
            if start < suspects_end:
                step = (suspects_end - start + 1) // 2

    def items(self) -> list[Any]:
        return joined([piece.items() for piece in self.pieces()])

    def _within_budget(self, start: int, stop: int) -> Piece | None:
        """A piece, or None if it is over budget. For a single item the budget grows instead.

        But an item may have several elements, of which Python need not reach all. If such a one
        takes too long, the site is left to Python.
        """
        if not (budget := self._budget):
            return self._piece(start, stop)
        while True:
            started = perf_counter()
            try:
                piece = self._piece(start, stop)
            except OverBudget:
                if stop - start > 1:
                    return None
                if self._inner and not budget.is_worth_growing(perf_counter() - started):
                    raise
                budget.grow()
            else:
                budget.keep()
                return piece

    def _piece(self, start: int, stop: int) -> Piece:
        lengths = [Piece(self._columns(level, start, stop)) for level in self._levels]
        return Piece(self._columns(self._flat, start, stop), lengths)

    def _resident(self, argument: Any) -> Any:
        """A captured array as an `Array`, so that it is uploaded once and not for each piece."""
        is_array = isinstance(argument, np.ndarray)
        return Array(self._recording.array(argument)) if is_array else argument

    def _opened(self, definition: Definition, start: int, stop: int) -> Comprehension:
        reflector = copy.copy(self._reflector)
        reflector.arguments = [*reflector.arguments]
        kind = MeteredComprehension if self._budget else Comprehension
        opened = kind(definition, reflector, self._captured)
        inner = len(opened.filtered) - 1
        opened.tracer = self._tracer
        opened.sources = [reflector.part(self._source, start, stop), *[None] * inner]
        opened.lengths = [stop - start, *self._inner[:inner]]
        if self._budget:
            reflector.arguments.append(self._budget.laps)
        return opened

    def _columns(self, definition: Definition, start: int, stop: int) -> Columns:
        opened = self._opened(definition, start, stop)
        columns = Clauses(Recording(), opened, _LARGEST_PIECE).compute(_ELEMENT)
        if self._budget:  # They must be known to be within it before anything is made of them.
            execution.read(columns.outputs[0])
        return columns


def joined(lists: list[list[Any]]) -> list[Any]:
    for other in lists[1:]:
        lists[0] += other
    return lists[0] if lists else []


def _traced_parts(opened: Comprehension) -> list[Traced]:
    """The tests, and the element, which traces every clause's iterable too."""
    goals = [(Goal("test", i), i + 1) for i, filtered in enumerate(opened.filtered) if filtered]
    goals.append((_ELEMENT, len(opened.filtered)))
    return [opened.trace(*goal) for goal in goals]


@functools.lru_cache(maxsize=1024)
def _may_run_long(traced: Traced) -> bool:
    return has_long_loop(traced.function.body)


def _length(iterable: Any, look_up: Callable[[str], object]) -> int | None:
    """The length of an inner iterable that never changes. An empty one might hide an error."""
    if iterable is None:
        return None
    try:
        with np.errstate(all="raise"):
            value = eval(iterable, {"__builtins__": _Names(look_up)})
        return len(value) or None if type(value) in SEQUENCES else None
    except (ArithmeticError, LookupError, NameError, TypeError, ValueError):
        return None


class _Names(dict[str, object]):
    """A namespace for `eval` that looks each name up when it is read."""

    def __init__(self, look_up: Callable[[str], object]) -> None:
        self._look_up = look_up

    def __missing__(self, name: str) -> object:
        return self._look_up(name)


@functools.lru_cache(maxsize=1024)
def _by_depth(definition: Definition) -> list[Definition]:
    """Nested lists as flat comprehensions: the lengths at each depth, and then the elements."""
    node = definition.node
    assert isinstance(node, ast.GeneratorExp)
    if not isinstance(inner := node.elt, ast.ListComp):
        return [definition]

    def variant(element: ast.expr, clauses: list[ast.comprehension]) -> Definition:
        generator = ast.fix_missing_locations(
            ast.copy_location(ast.GeneratorExp(element, clauses), node)
        )
        return Definition(generator, definition.name, definition.filename, definition.lines)

    if scopes.local_names(inner) & {path[0] for path in scopes.free_paths(node)}:
        return [definition]
    adder: Any = sum
    length = ast.Call(
        ast.Constant(adder), [ast.GeneratorExp(ast.Constant(1), inner.generators)], []
    )
    flat = variant(inner.elt, [*node.generators, *inner.generators])
    return [variant(length, node.generators), *_by_depth(flat)]
