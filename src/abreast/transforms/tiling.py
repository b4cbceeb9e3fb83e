"""Loop tiling: if a loop's array statements keep the rows apart, it runs on a few rows at a time.

for j in range(1, n):                       Each step of this touches a cache line in every row. A
    y[:, j] = a * y[:, j - 1] + x[:, j]     *tile* of rows takes all its steps while those lines are
                                            in the cache, and the tiles go to the cores.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from abreast.ir.kernel.nodes import ONE, ZERO, Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder
from abreast.ir.program.outcomes import LoopSchedule, Note
from abreast.ir.program.rewriter import Copier, rewrite_statements
from abreast.ir.types import I64
from abreast.transforms.formulas import Accesses, Store, moving_axes, subscripts_of, writes_of
from abreast.transforms.jamming import Ranges, jam
from abreast.transforms.launching import Launcher, Target, cores
from abreast.transforms.scheduling import assign
from abreast.transforms.stretches import Stretches, loops_inside_twins, opening_of

LEAST_ELEMENTS = 2**15
"""What all the steps must compute to repay sharing them, or eight times that in vectors."""
SCATTERED_TILE, DENSE_TILE = (16, 64), (256, 2048)
"""The fewest and the most elements in a tile's step, with a cache line for each or side by side."""

ELEMENTS_BETWEEN_POLLS = 2**26
_FEWEST_STEPS, _MAX_NESTS = 4, 24
_MANY_ROWS, _LONG_ROW = 64, 2**14
"""Where rows are few and long, it is better to share each step."""
_SCALAR = Apply | ir.Evaluate | ir.Read | ir.Check | ir.Index | ir.Alias | ir.Checkpoint | ir.Poll


def tile_loops(program: ir.Program, target: Target, notes: list[Note]) -> ir.Program:
    aliasing, rare = Aliasing(program), loops_inside_twins(program)

    def tile(out: Builder, statement: ir.Statement) -> None:
        if not isinstance(statement, ir.For) or statement.head in rare:
            out.emit(statement)
        elif _is_simple(statement, aliasing) and _Tiles(out, statement, target).try_to_emit():
            lines = {each.line for each in opening_of(statement) if isinstance(each, ir.Poll)}
            notes[:] = [
                x._replace(is_tiled=True) if isinstance(x, LoopSchedule) and x.lines == lines else x
                for x in notes
            ]
        else:
            out.emit(statement)

    return rewrite_statements(program, tile)


def _is_simple(loop: ir.For, aliasing: Aliasing) -> bool:
    """Whether a loop only stores elements, with one name for each array that it writes.

    The arrays that it carries must be new, a different one for each variable.
    """
    statements, exit = loop.body.statements, loop.body.exit
    nests = [each for each in statements if not isinstance(each, _SCALAR)]
    if not (exit and exit.target is loop.head and opening_of(loop) and len(nests) <= _MAX_NESTS):
        return False
    if isinstance(loop.count, Const) and loop.count.value < _FEWEST_STEPS:
        return False
    written = {array for each in nests for array in ir.written(each)}
    made = {array for each in nests if isinstance(each, ir.Map) for array in each.results}
    arrays = written | {x.array for x in ir.walk(statements) if isinstance(x, ir.Read)}
    carried = [param for param in loop.head.params if not isinstance(param, Var)]
    passed = [value for value in exit.values if value in made]
    changing = {*written, *made, *carried}
    return (
        bool(written or len(nests) > 1)
        and all(isinstance(each, Store) for each in nests)
        and len({*passed}) == len(carried)
        and written.isdisjoint(carried)
        and not any(isinstance(x, ir.Alias) and x.result in arrays for x in statements)
        and not any(isinstance(x, ir.Read) and x.array in changing for x in statements)
        and not any(aliasing.may_alias(a, b) for a in written for b in arrays - {a})
    )


def _reads_what_it_replaces(out: Builder, nest: Store) -> bool:
    """Whether one element may be read at a position, and written at another."""
    (array, place), own = writes_of(nest)[0], nest.formula.indices
    forms = [*map(Accesses(nest.formula, out.forms).affine, place)]
    for read in (each for each in ir.reads(nest.formula) if each.array is array):
        pairs = zip(place, read.indices, strict=True)
        gaps = [out.forms(a).minus(out.forms(b)) for a, b in pairs]
        is_apart = any(
            gap.constant and not gap.terms and form and form.terms.keys().isdisjoint(own)
            for gap, form in zip(gaps, forms, strict=True)
        )
        if not is_apart and any(gap.terms or gap.constant for gap in gaps):
            return True
    return False


class _Tiles(Stretches):
    def __init__(self, out: Builder, loop: ir.For, target: Target) -> None:
        arrays = [param for param in loop.head.params if isinstance(param, Array)]
        self._lengths = [x for array in arrays for x in array.shape if x in loop.head.params]
        super().__init__(out, loop, self._lengths)
        self._target = target
        self._states = {
            x: out.array(x.dtype, [self.before(n) or n for n in x.shape], x.order) for x in arrays
        }
        """The arrays that stand for those which the loop carries."""
        self._step = out.block(self._unchecked_step)
        """An iteration. What is the same in all of them has its name from before the loop."""
        self._nests = [each for each in self._step.statements if isinstance(each, Store)]
        self._made = [x for each in self._nests if isinstance(each, ir.Map) for x in each.results]
        self._changing = {loop.counter, *loop.head.params} | ir.defined_within(
            self._step.statements
        )

    def _unchecked_step(self) -> ir.Jump:
        out, loop, copier = self.out, self.loop, self.unchecked()
        copier.names |= self._states | {x: self.before(x) for x in self._lengths}
        copier.statements(
            x for x in loop.body.statements if not isinstance(x, ir.Alias | ir.Checkpoint)
        )
        exit = copier.renamed(loop.body.exit)
        assert exit
        self._passed = exit.values
        self._following: dict[Any, Any] = dict(zip(loop.head.params, exit.values, strict=True))
        for param, state in self._states.items():
            made = self._following[param]
            copy = out.formula(state.shape, lambda at: (*at, *out.read(made, at)))  # noqa: B023
            out.emit(ir.Assign(state, copy))
        return exit

    def try_to_emit(self) -> bool:
        out, nests = self.out, self._nests
        shapes = (*(x.formula.shape for x in nests), *(x.shape + x.strides for x in self._made))
        if not self._changing.isdisjoint(ir.names_in(shapes)):
            return False
        if any(ir.can_fail(x) and not isinstance(x, Store) for x in self._step.statements):
            return False
        if {*self.loop.head.params} & {*ir.names_in((self._step.statements, self._passed))}:
            return False
        if any(_reads_what_it_replaces(out, nest) for nest in nests):
            return False
        rank = len(nests[0].formula.shape)
        self._order = Accesses(nests[0].formula, out.forms).order(*writes_of(nests[0])[0])
        if not (axes := [k - rank for k in self._order if self._keeps_rows_apart(k - rank)]):
            return False
        self._axis = axes[0]
        """The axis along which tiles are cut, counted from the end as in broadcasting."""
        self._choose_a_schedule(is_elementwise={len(x.formula.shape) for x in nests} == {len(axes)})
        self._weigh()
        self.conditions += (
            out.equal(self.before(x) or x, self._following[x]) for x in self._lengths
        )
        self.emit()
        return True

    def _choose_a_schedule(self, is_elementwise: bool) -> None:
        """Jam a loop if vectors would do less than half of its work."""
        out, first, balance, self._is_scattered = self.out, self._nests[0].formula, 0, False
        for nest in self._nests:
            launcher, writes = Launcher(out, nest.formula, self._target, []), writes_of(nest)
            axes = launcher.moving(launcher.accesses.order(*writes[0]))
            steps = {launcher.step(access, axes[-1]) for access in subscripts_of(nest)}
            self._is_scattered |= not steps <= {-1, 0, 1}
            balance += (launcher.cost + 1) * (1 if launcher.lanes(axes, writes) == 1 else -1)
        self._is_jammed = is_elementwise and balance > 0
        for nest in self._nests if self._is_jammed else ():
            self.conditions += map(out.equal, nest.formula.shape, first.shape)

    def _weigh(self) -> None:
        """Choose the length of a stretch, and add the conditions on which tiles pay."""
        out, nests, shape = self.out, self._nests, [*self._nests[0].formula.shape]
        rows, shape[self._axis] = shape[self._axis], ONE
        self._width = out.maximum(out.multiply(*shape), 1)
        elements = out.maximum(out.add(*(out.multiply(*x.formula.shape) for x in nests)), 1)
        self.length = out.maximum(out.divide_up(ELEMENTS_BETWEEN_POLLS, elements), 16)
        least = LEAST_ELEMENTS * len(nests) * (1 if self._is_scattered else 8)
        fewest = out.maximum(out.divide_up(least, elements), _FEWEST_STEPS)
        divides = out.any([out.at_most(_MANY_ROWS, rows), out.less(self._width, _LONG_ROW)])
        self.conditions += out.at_most(fewest, self.loop.count), divides

    def _keeps_rows_apart(self, axis: int) -> bool:
        """Whether, at one index of an axis, all accesses to a changing array take the same row."""
        rows: dict[Array, set[object]] = {}
        changed = {array for nest in self._nests for array, _ in writes_of(nest)}
        for nest in self._nests:
            formula, accesses = nest.formula, Accesses(nest.formula, self.out.forms)
            if len(formula.shape) + axis not in moving_axes(formula.shape):
                return False
            index = formula.indices[axis]
            for array, at in (each for each in subscripts_of(nest) if each[0] in changed):
                own: set[object] = {
                    (k, form.factor(index), form.without(index).key)
                    for k, form in enumerate(map(accesses.affine, at))
                    if form and form.terms.keys() & {*formula.indices, *self._changing} == {index}
                }
                rows[array] = rows.get(array, own) & own
        return all(rows.values())

    def _height(self, rows: Value) -> Value:
        """How many rows a tile has, so that each core gets as many tiles."""
        out, sizes = self.out, SCATTERED_TILE if self._is_scattered else DENSE_TILE
        least, most = (out.divide_up(size, self._width) for size in sizes)
        threads = cores(out)
        tiles = out.multiply(out.divide_up(rows, out.multiply(threads, most)), threads)
        return out.multiply(out.divide_up(rows, out.multiply(tiles, least)), least)

    def stretch(
        self, first: Value, count: Value, state: Sequence[ir.Operand]
    ) -> tuple[ir.Operand, ...]:
        out, loop = self.out, self.loop
        given: dict[Any, Any] = dict(zip(loop.head.params, state, strict=True))
        for param, own in self._states.items():
            copy = out.formula(own.shape, lambda at: out.read(given[param], at))  # noqa: B023
            out.emit(ir.Map((own,), copy))
        out.statements += map(ir.Allocate, self._made)
        extents = [ONE, *(nest.formula.shape[self._axis] for nest in self._nests)]
        height = self._height(rows := functools.reduce(out.maximum, extents))
        tile = out.counter(tiles := out.divide_up(rows, height))
        ended, done = ir.Label(), ir.Label()

        def scalars(offset: Value) -> Copier:
            (copier := Copier(out)).bind([loop.counter], [out.add(first, offset)])
            copier.statements(x for x in self._step.statements if not isinstance(x, Store))
            return copier

        def steps(write: Callable[[Copier], object]) -> None:
            out.for_each(count, lambda offset: write(scalars(offset)))

        def run() -> ir.Jump:
            start = out.multiply(tile, height)
            ranges = [self._ranges(nest, start, height) for nest in self._nests]
            if self._is_jammed:
                jam(out, self._nests, self._order, ranges[0], steps)
            else:
                steps(lambda x: [*map(functools.partial(self._launch, x), self._nests, ranges)])
            return ir.Jump(ended)

        # Under fastmath, an element would round differently by its place in a tile.
        body = ir.Block((ir.Scope(out.block(run), ended, is_exact=True),), ir.Jump(done))
        out.emit(ir.Parallel(burnt := Var(I64), tiles, tile, body, done, ZERO))
        out.check(out.less(0, burnt))  # With no allowance, it fails only before it has begun.
        return scalars(out.subtract(count, 1)).renamed(self._passed)

    def _ranges(self, nest: Store, start: Value, height: Value) -> Ranges:
        out, shape = self.out, nest.formula.shape
        ranges: Ranges = [(ZERO, extent) for extent in shape]
        left = out.maximum(out.subtract(shape[self._axis], start), 0)
        ranges[self._axis] = start, out.minimum(left, height)
        return ranges

    def _launch(self, scalars: Copier, nest: Store, ranges: Ranges) -> None:
        """Launch a tile's part of a statement. It allocates nothing, and so cannot fail."""
        out, formula, (starts, shape) = self.out, nest.formula, zip(*ranges, strict=True)
        if isinstance(nest, ir.Map):
            formula = replace(formula, values=(*formula.indices, *formula.values))
        part = out.formula(
            shape, lambda at: scalars.nested().values(formula, [*map(out.add, at, starts)])
        )
        assign(Launcher(out, part, self._target, []), [array for array, _ in writes_of(nest)])
