"""Which statements of a region a device runs, and which the host does between its launches."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from abreast.ir.kernel.nodes import FALSE, Const
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.builder import Builder
from abreast.ir.program.nodes import Library
from abreast.transforms.devices.loops import Grid
from abreast.transforms.devices.nests import atomic_of
from abreast.transforms.devices.typical import Typical
from abreast.transforms.formulas import uses_host_math
from abreast.transforms.parallel.dependences import accesses
from abreast.transforms.parallel.planning import Serial

_USUAL_LENGTH, _TINY = 1000, 16
MAX_NAMES = 200
"""The most scalars and arrays that one kernel is given."""


def outside_formulas(statements: Sequence[ir.Statement]) -> Iterator[ir.Statement]:
    for statement in statements:
        yield statement
        for block in ir.blocks(statement):
            yield from outside_formulas(block.statements)


class Sides:
    def __init__(
        self, program: ir.Program, library_of: Callable[[ir.Call], Library | None]
    ) -> None:
        self.program, self.library_of = program, library_of
        self.aliasing, self.forms = Aliasing(program), AffineForms(program.body.statements)
        self._pretended = Typical(Builder(), program.body.statements, given=_USUAL_LENGTH)
        self.obstacles: dict[ir.Loop | ir.For, str] = {}
        """Why each loop that has been looked at has no grid."""
        self.grid_of = functools.cache(self._grid_of)
        self.is_launched = functools.cache(self._is_launched)

    def learn(self, statement: ir.Statement) -> None:
        """Take in a statement that has just been written."""
        self.aliasing.learn(ir.Block((statement,), None))
        self.forms.learn((statement,))
        self._pretended.learn((statement,))

    def gains(self) -> bool:
        """Whether a device would have anything to do."""
        return any(self._uses_the_device(x, is_nested=False) for x in self.program.body.statements)

    def runs_on_the_device(self, nest: ir.Nest) -> bool:
        """A scatter that adds floats does not, since it must add them in order."""
        is_ordered = isinstance(nest, ir.Scatter) and nest.combine and not atomic_of(nest)
        return not (is_ordered or uses_host_math([nest])) and len(ir.used(nest)) <= MAX_NAMES

    def _grid_of(self, loop: ir.Loop | ir.For) -> Grid | None:
        """A loop as a kernel, only to be looked at, if its iterations can be threads."""
        if not isinstance(loop, ir.For):
            return None
        names = set[ir.Name]().union(*map(ir.used, ir.walk((loop,)))) - ir.defined_within((loop,))
        try:
            grid = Grid(out := Builder(self.forms), loop, self.aliasing)
        except Serial as serial:
            self.obstacles[loop] = str(serial)
            return None
        self._pretended.learn(tuple(out.statements))
        if self._pretended(grid.plan.is_independent) == FALSE:
            self.obstacles[loop] = "its iterations need each other's results, unless they are few"
        elif len(names) > MAX_NAMES:
            self.obstacles[loop] = "its body is very large"
        return None if loop in self.obstacles else grid

    def _is_launched(self, loop: ir.Loop | ir.For, is_nested: bool) -> bool:
        """Whether the host should run a loop's iterations by launching their statements.

        It should not if arrays would go to and fro for inner loops that stay on the host. Nor if
        the loop is an inner one that finds each element from others, as substitution does.
        """
        body = loop.body.statements
        totals = {
            x.array for each in body if isinstance(each, ir.Fold) for x in ir.reads(each.formula)
        }
        if is_nested and any(isinstance(x, ir.Write) and x.array in totals for x in body):
            return False
        parts = [*self._parts(body)]
        there = [*accesses([x for x in parts if self._uses_the_device(x, is_nested=True)])]
        loops = [x for x in parts if isinstance(x, ir.Loop | ir.For)]
        here = [*accesses([x for x in loops if not self._uses_the_device(x, is_nested=True)])]
        return any(self._uses_the_device(x, is_nested=True) for x in parts) and not any(
            (a.is_write or b.is_write) and self.aliasing.may_alias(a.array, b.array)
            for a in here
            for b in there
        )

    def _parts(self, statements: Sequence[ir.Statement]) -> Iterator[ir.Statement]:
        """The statements, with those of branches and scopes in their places."""
        for each in statements:
            if isinstance(each, ir.If | ir.Scope):
                yield from (x for block in ir.blocks(each) for x in self._parts(block.statements))
            else:
                yield each

    def _uses_the_device(self, statement: ir.Statement, is_nested: bool) -> bool:
        match statement:
            case ir.Loop() | ir.For():
                return bool(self.grid_of(statement)) or self.is_launched(statement, is_nested)
            case ir.If() | ir.Scope():
                return any(self._uses_the_device(x, is_nested) for x in self._parts([statement]))
            case ir.Call():
                return self.library_of(statement) is not None
        if not isinstance(statement, ir.Nest) or (is_nested and _is_tiny(statement.formula)):
            return False
        return self.runs_on_the_device(statement)


def _is_tiny(formula: ir.Formula) -> bool:
    lengths = [n.value for n in formula.shape if isinstance(n, Const)]
    return len(lengths) == len(formula.shape) and math.prod(lengths) <= _TINY
