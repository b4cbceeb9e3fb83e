"""The variables of a region as it is traced, and how Python is given them back.

A variable is a place in an object from outside, as a global, a cell or an attribute is, or else a
local of an inlined call. A place that has not been assigned is not among the `variables`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from abreast.frontend.tracing.scopes import Names
from abreast.ir.kernel.nodes import Value
from abreast.ir.program import boundary
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import (
    UNBOUND,
    Access,
    Box,
    Called,
    Exit,
    Given,
    Items,
    Literal,
    Place,
)
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import Scalar, Tensor, python_int
from abreast.regions.tracing import resuming
from abreast.regions.tracing.inputs import Inputs
from abreast.regions.tracing.merging import tuple_like
from abreast.regions.tracing.syntax import Syntax
from abreast.regions.tracing.values import Counted, GrowingList, Method, Reference, UnionValue

_OF_LISTS = list, list.append, len


class Iteration(NamedTuple):
    """The current iteration of a loop that is being traced."""

    node: ast.For | ast.While
    iterable: Any
    drawn: Value | None
    """How many items have been taken from the iterable."""
    breaking: Any
    continuing: Any


@dataclass(eq=False)
class Frame:
    """One call: the one that the region is a part of, or one that is inlined."""

    syntax: Syntax
    function: Reference
    cells: Reference | None = None
    """The cells of its variables, if the call is running in Python."""
    statement: ast.stmt | None = None
    evaluated: list[tuple[ast.AST, Any]] = field(default_factory=list)
    """The parts of the statement whose values are waiting to be used."""
    targets: list[tuple[ast.expr, Any]] = field(default_factory=list)
    """The targets that an assignment has yet to store to."""
    calling: ast.expr | None = None
    hidden: dict[str, Any] = field(default_factory=dict)
    """The variables of the comprehensions that are being traced."""
    loops: list[Iteration] = field(default_factory=list)
    returning: Any = None


class Local(NamedTuple):
    depth: int
    """The depth of the variable's frame."""
    name: str


class Assigned(NamedTuple):
    """A flag that is 1 once a place is assigned to. Until then, another thread's store stays."""

    place: Place


class Accumulator(NamedTuple):
    """What `sum` or its like has so far of a generator expression."""

    node: ast.GeneratorExp


Variable = Local | Place | Assigned | Accumulator


class State(Trace):
    inputs: Inputs
    first: ast.stmt
    """The statement at which the region begins, if its frame runs in Python."""

    def __init__(self) -> None:
        super().__init__()
        self.frames: list[Frame] = []
        self.variables: dict[Variable, Any] = {}
        self.names: dict[Place, str] = {}
        """The names of the places that are variables of the frame that runs in Python."""
        self._own: set[Place] = set()
        """The places that are that frame's locals, which no other thread assigns to."""
        self.written: set[Place] = set()
        self.latest: Exit | None = None
        self.is_resumable = True
        self.replay: Exit | None = None
        """The only checkpoint that there is while a generator expression is consumed."""
        self.lines: set[ir.Line] = set()
        """The lines that have been traced."""
        self.delegated: set[ir.Line] = set()
        """The lines that call NumPy's own code."""
        self._boxes: dict[int, tuple[Any, Box]] = {}

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    # Variables

    def variable(self, name: str) -> Variable:
        frame, syntax, part = self.frame, self.frame.syntax, self.inputs.part
        if name not in syntax.cells:
            return Place(Access.ITEM, part(frame.function, Access.GLOBALS).input, name)
        if frame.cells:
            cell = part(frame.cells, Access.INDEX, syntax.cells.index(name))
            self.names[place := Place(Access.CONTENTS, cell.input)] = name
            self._own.update([place] if name in syntax.locals else [])
        elif name in syntax.free:
            cell = part(part(frame.function, Access.CLOSURE), Access.INDEX, syntax.free.index(name))
        else:
            return Local(len(self.frames) - 1, name)
        return Place(Access.CONTENTS, cell.input)

    def read_variable(self, variable: Variable, among: dict[Variable, Any] | None = None) -> Any:
        if variable in (variables := self.variables if among is None else among):
            return variables[variable]
        if isinstance(variable, Place):
            return self.inputs.look(variable)
        return UNBOUND if isinstance(variable, Local) else 0

    def write_variable(self, variable: Variable, value: Any) -> None:
        self.check_keepable(value)
        self.variables[variable] = value
        if isinstance(variable, Place):
            self.written.add(variable)
            if variable not in self._own:
                self.variables[Assigned(variable)] = 1

    def check_keepable(self, value: Any, forever: bool = False) -> None:
        """Refuse a value that cannot be kept in a variable.

        An iterator has a state, and a list that Python keeps could be changed by another way.
        """
        for part in _parts(value):
            if isinstance(part, Counted) and part.function is not range:
                unsupported("an iterator is kept", "Loop over it where it is made.")
            is_list = forever and isinstance(part, list)
            if is_list and any(part is x for x in self.variables.values()):
                unsupported("a list is kept both in a variable and in another list")

    def is_live(self, variable: Variable, names: Names) -> bool:
        """Whether a variable is live, given the names that are live in the innermost frame."""
        if isinstance(variable, Local):
            depth, name = variable
        elif isinstance(variable, Place) and variable in self.names:
            depth, name = 0, self.names[variable]
        else:
            return True
        if depth >= len(self.frames) - 1:
            return depth < len(self.frames) and name in names
        return name in live_during(self.frames[depth])

    # Ways back to Python

    def specialise(self, value: Value) -> Any:
        return self.inputs.specialise(value)

    def box(self, value: Any) -> Box:
        if id(value) not in self._boxes:
            self._boxes[id(value)] = value, self._box(value)
        return self._boxes[id(value)][1]

    def emit(self, statement: ir.Statement) -> None:
        if not self.latest and ir.can_fail(statement):
            unsupported("it is no function of the user's")
        super().emit(statement)
        match statement:
            case ir.Call(Called(Literal(function))) if self.line and function not in _OF_LISTS:
                self.delegated.add(self.line)
        if isinstance(statement, ir.Call | ir.Checkpoint | ir.Return):
            self._boxes.clear()

    def _box(self, value: Any) -> Box:
        match value:
            case Scalar() | Tensor() if (index := self.inputs.source_of(value)) is not None:
                return Given(index)
            case Scalar():
                return boundary.BoxedNumber(value.parts, value.dtype, value.weak)
            case Tensor():
                return boundary.BoxedArray(value.as_array(), value.writable)
            case Reference(index):
                return Given(index)
            case GrowingList(handle):
                return handle
            case UnionValue(tag, options):
                return boundary.OneOf(tag, tuple((n, self._box(x)) for n, x in options.items()))
            case Method(owner, name):
                return Called(Literal(getattr), (self.box(owner), Literal(name)))
            case Counted(function, args):
                return Called(Literal(function), tuple(map(self.box, args)))
            case slice():
                bounds = value.start, value.stop, value.step
                return Called(Literal(slice), tuple(map(self.box, bounds)))
            case tuple() | list() if type(value) in (tuple, list):
                return Items(type(value), tuple(map(self.box, value)))
            case tuple():
                items = Items(tuple, tuple(map(self.box, value)))
                return Called(Literal(tuple_like), (Literal(type(value)), items))
        return Literal(value)

    def _stores(self, names: Names) -> tuple[tuple[Place, Box], ...]:
        places = (each for each in self.variables if isinstance(each, Place))
        return tuple((place, self._stored(place, self.is_live(place, names))) for place in places)

    def _stored(self, place: Place, is_live: bool) -> Box:
        """What an exit stores in a place. Even a dead variable must let go of what it held."""
        value, is_assigned = self.variables[place], self.variables.get(Assigned(place))
        box = self.box(value if is_live or isinstance(value, Reference) else None)
        if isinstance(is_assigned, Scalar):
            return boundary.OneOf(is_assigned.parts[0], ((0, Literal(UNBOUND)), (1, box)))
        return box if is_assigned or place in self._own else Literal(UNBOUND)

    def leave(self, names: Names, result: Any) -> None:
        self.emit(ir.Return(Exit(self._stores(names), self.box(result))))

    def save(self, at_head: bool = False) -> None:
        """Make this the point from which Python carries on, if anything after it fails."""
        if self.replay:
            self.latest = self.replay
            return self.checkpoint(self.replay)
        if not self.is_resumable:
            unsupported("a comprehension has effects", "Write it as a loop.")
        frame = self.frame
        assert frame.statement
        liveness, is_within = frame.syntax.liveness, bool(frame.evaluated or frame.targets)
        before = liveness.at_head if at_head else liveness.before
        names = live_during(frame) if is_within else before[frame.statement]
        outermost, block_of = self.frames[0], frame.syntax.blocks
        is_between = frame.cells and not (is_within or frame.loops)
        if is_between and block_of[frame.statement][1] is block_of[self.first][1]:
            code = resuming.code_of(frame.syntax, frame.statement, resuming.Form.AS_WRITTEN)
            self.latest = Exit(self._stores(names), Literal(code))
            return self.checkpoint(self.latest)
        points, values = zip(*(self._point(each, names) for each in self.frames), strict=True)
        first = outermost.syntax.numbers[self.first] if outermost.cells else None
        plan = Literal(resuming.Plan(points, first))
        resume = Called(Literal(resuming.continuation), (plan, *map(self.box, values)))
        self.latest = Exit(self._stores(names), resume, resumes=True)
        self.checkpoint(self.latest)

    def _point(self, frame: Frame, names: Names) -> tuple[resuming.Point, tuple[Any, ...]]:
        assert frame.statement
        numbers = frame.syntax.numbers
        own = {
            variable.name: value
            for variable, value in self.variables.items()
            if isinstance(variable, Local) and variable.depth == self.frames.index(frame)
            if self.is_live(variable, names)
        }
        loops = [iteration for iteration in frame.loops if iteration.drawn is not None]
        point = resuming.Point(
            numbers[frame.statement],
            tuple(own),
            tuple(numbers[node] for node, _ in frame.evaluated),
            tuple(numbers[node] for node, _ in frame.targets),
            tuple(numbers[iteration.node] for iteration in loops),
            numbers[frame.calling] if frame.calling and frame is not self.frame else None,
        )
        values = [*own.values(), *(value for _, value in frame.evaluated + frame.targets)]
        values += [(each.iterable, python_int(self, each.drawn)) for each in loops if each.drawn]
        return point, (frame.function, frame.cells, *values)


def live_during(frame: Frame) -> Names:
    assert frame.statement
    liveness = frame.syntax.liveness
    return liveness.before[frame.statement] | liveness.after[frame.statement]


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, tuple | list):
        for item in value:
            yield from _parts(item)
