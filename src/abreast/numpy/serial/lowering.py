"""From the program IR of one call to plain loops of the kernel IR, for one thread.

A `Map` gets no memory unless it needs some: its formula is evaluated wherever it is read. Every
other new array is in the thread's own memory.
"""

from __future__ import annotations

import functools
import math
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

from abreast.frontend.tracing import flow, indexing, local_arrays, merging, numbers, views
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.local_arrays import Indices, State
from abreast.frontend.tracing.values import Computed, Known, Native, Number, View, python_number
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import ZERO, Apply, Const, Value
from abreast.ir.kernel.rewriter import inline
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.types import BOOL, I64
from abreast.numpy.serial import faults, sums
from abreast.transforms.dead_code import pruned
from abreast.transforms.formulas import split_values

Names = MutableMapping[Any, Value]
"""What stands for each of the program's values. Those that it was given stand for themselves."""
Memory = View | Computed

_ALWAYS_STORED = 64
"""A result of so few elements, if that is known, is computed at once."""


class Lowering:
    def __init__(
        self, ctx: Context, given: Mapping[Array, Memory], check: Callable[[Value], None]
    ) -> None:
        """Begin with the arrays that are `given`. `check` writes what stands for a `Check`."""
        self.ctx, self.memory, self._check = ctx, {**given}, check
        self._returned: Collection[Array] = ()
        self._changed: Collection[Array] = ()
        self.names: Names = {}
        self._skipped: tuple[Array, list[Value]] | None = None
        """An element whose reads are left out, while looking for those of any other."""

    def call(self, statements: tuple[ir.Statement, ...], returned: Collection[Array]) -> None:
        """Write the code of a call, given the arrays that its results are views of."""
        self._returned, self._changed = returned, _unfit_to_defer(statements, returned)
        self.run(statements, self.names)

    def run(self, statements: Sequence[ir.Statement], names: Names) -> None:
        for each in statements:
            if values := self._statement(each, names):
                names.update(zip(ir.defined(each), values, strict=True))

    def _statement(self, statement: ir.Statement, names: Names) -> State | None:
        ctx, renamed = self.ctx, functools.partial(_renamed, names)
        match statement:
            case Apply(result, op, args):
                return [ctx.apply(op, *renamed(args), type=result.type)]
            case ir.Evaluate(_, function, args):
                return inline(ctx, faults.placed(function, ctx.span), renamed(args))
            case ir.Check(condition):
                self._check(names.get(condition, condition))
                self._learn(names.get(condition, condition), names)
            case ir.Index(_, index, extent):
                return [indexing.wrapped(ctx, names.get(index, index), names.get(extent, extent))]
            case ir.Read(_, array, indices):
                return self._read(array, renamed(indices))
            case ir.Write(array, indices, values):
                self._write(array, renamed(indices), renamed(values))
            case ir.If(done=ir.Label((Array() as result,))):
                self._either(statement, result, names)
            case ir.If(condition, then, otherwise):
                arms = (functools.partial(self._numbers, arm, names) for arm in (then, otherwise))
                return merging.leaves(flow.branch(ctx, names.get(condition, condition), *arms))
            case ir.For(count, counter, initial, head, body):

                def iteration(i: Value, state: State) -> State:
                    inner = dict(zip((counter, *head.params), (i, *state), strict=True))
                    return merging.leaves(self._numbers(body, ChainMap(inner, names)))

                return local_arrays.repeat(
                    ctx, names.get(count, count), renamed(initial), iteration
                )
            case ir.Allocate(result, zeroed):
                made = self._allocate(result, names)
                if zeroed:
                    local_arrays.fill(ctx, made, lambda _: numbers.constant(0, result.dtype))
            case ir.Alias():
                self._alias(statement, names)
            case ir.Map():
                self._map(statement, names)
            case ir.Assign() | ir.Scatter():
                self._assign(statement, names)
            case ir.Fold(_, formula, (monoid,), order):
                return self._combined(formula, monoid, order, {}, names)
            case ir.Reduce():
                self._reduce(statement, names)
            case ir.Scan():
                self._scan(statement, names)
            case _:
                ctx.unsupported(
                    "the length of this array would depend on the elements",
                    "Use np.where(mask, a, b), or a loop with an `if`.",
                )
        return None

    def _learn(self, checked: Value, names: Names) -> None:
        """Take a length that has been found equal to a constant for that constant from here on."""
        match self.ctx.definitions.get(checked):
            case Apply(op=ops.EQUAL, args=(kernel.Var() as length, Const() as known)):
                if known.type is I64:
                    names.update({x: known for x, value in names.items() if value is length})
                    names[length] = known

    def _numbers(self, block: ir.Block, names: Names) -> tuple[Number, ...]:
        self.run(block.statements, names := ChainMap({}, names))
        assert block.exit
        return tuple(Number((value,)) for value in _renamed(names, block.exit.values))

    def _values(self, formula: ir.Formula, at: Indices, names: Names) -> list[Value]:
        inner = ChainMap[Any, Value](dict(zip(formula.indices, at, strict=True)), names)
        self.run(formula.statements, inner)
        return _renamed(inner, formula.values)

    # Memory

    def _allocate(self, array: Array, names: Names) -> View:
        shape = _renamed(names, array.shape)
        self.memory[array] = made = local_arrays.allocate(self.ctx, array.dtype, shape, array.order)
        return made

    def _view(self, array: Array) -> View:
        if isinstance(memory := self.memory[array], Computed):
            self.ctx.need_stored(memory)
            self.ctx.unsupported("this array has no memory to view", "Make a copy of it first.")
        return memory

    def _alias(self, alias: ir.Alias, names: Names) -> None:
        ctx, result, source = self.ctx, alias.result, self._view(alias.source)
        word = source.buffer.element.size
        if result.dtype.itemsize % word:
            ctx.unsupported("these elements cannot be viewed in this way", "Make a copy first.")
        for stride in source.strides if source.dtype.itemsize > word else ():
            rest = ctx.apply(ops.REMAINDER, stride, Const(source.dtype.itemsize // word, I64))
            message = "this field of records has no other view in device code: make a copy first"
            ctx.require(ctx.apply(ops.EQUAL, rest, ZERO), ValueError, message)
        start, *strides = _renamed(names, [alias.offset or ZERO, *result.strides])
        words = Const(result.dtype.itemsize // word, I64)
        self.memory[result] = replace(
            source,
            dtype=result.dtype,
            offset=ctx.apply(
                ops.ADD, source.offset, ctx.apply(ops.FLOOR_DIVIDE, start, Const(word, I64))
            ),
            shape=tuple(_renamed(names, result.shape)),
            strides=tuple(views.product(ctx, stride, words) for stride in strides),
        )

    def _read(self, array: Array, at: list[Value]) -> State:
        if (array, at) == self._skipped:
            return numbers.constant(0, array.dtype).parts
        return merging.leaves(views.element_at(self.ctx, self.memory[array], at))

    def _write(self, array: Array, at: Indices, parts: State) -> None:
        views.write(self.ctx, views.locate(self.ctx, self._view(array), at), Number(tuple(parts)))

    # Array statements

    def _map(self, made: ir.Map, names: Names) -> None:
        ctx, (result,) = self.ctx, made.results
        shape, place = tuple(_renamed(names, result.shape)), ctx.span
        latest: list[Any] = [None, None, None]

        def element(at: Indices) -> Number:
            """An element, shared by neighbouring reads, or each `x = x * x` doubles the code."""
            if latest[0] is not ctx.statements or latest[1] != [*at]:
                here, ctx.span = ctx.span, place
                latest[:] = ctx.statements, [*at], self._values(made.formula, at, names)
                ctx.span = here
            return Number(tuple(latest[2]))

        size = math.prod(n.value if isinstance(n, Const) else math.inf for n in shape)
        is_wanted = size <= _ALWAYS_STORED or place in ctx.specialisation.stored
        if result in self._changed or (result in self._returned and is_wanted):
            local_arrays.fill(ctx, self._allocate(result, names), element)
        else:
            self.memory[result] = Computed(result.dtype, shape, element, place, shape, result.order)

    def _either(self, choice: ir.If, result: Array, names: Names) -> None:
        """Write a choice between arrays, in which each arm copies its own to the result."""
        ctx, target = self.ctx, self._allocate(result, names)

        def arm(block: ir.Block) -> tuple[()]:
            self.run(block.statements, ChainMap({}, names))
            (made,) = block.exit.values if block.exit else ()
            assert isinstance(made, Array)
            local_arrays.copy(ctx, self.memory[made], target)
            return ()

        arms = (functools.partial(arm, block) for block in ir.blocks(choice))
        flow.branch(ctx, names.get(choice.condition, choice.condition), *arms)

    def _assign(self, nest: ir.Assign | ir.Scatter, names: Names) -> None:
        """Write an assignment. If it reads what it writes, all the elements are computed first."""
        ctx, shape = self.ctx, _renamed(names, nest.formula.shape)
        place, value = (pruned(replace(nest.formula, values=x)) for x in split_values(nest))
        combine = nest.combine if isinstance(nest, ir.Scatter) else None

        def element(at: Indices) -> Any:
            return Number(tuple(self._values(value, at, names)))

        def write(at: Indices, _: State) -> State:
            indices, parts = self._values(place, at, names), source(at).parts
            if combine:
                parts = inline(ctx, combine, [*self._read(nest.array, indices), *parts])
            self._write(nest.array, indices, parts)
            return ()

        if self._overlaps(nest, place, place, names):
            ctx.unsupported("the indices are in the array that is written to", "Copy them first.")
        source = element
        if self._overlaps(nest, place, value, names):
            spare = local_arrays.fill(
                ctx, local_arrays.allocate(ctx, nest.array.dtype, shape), element
            )
            source = functools.partial(views.element_at, ctx, spare)
        local_arrays.loops(ctx, shape, (), write)

    def _overlaps(
        self, nest: ir.Assign | ir.Scatter, place: ir.Formula, formula: ir.Formula, names: Names
    ) -> bool:
        """Whether a formula may read the memory that is written, but for its own element."""
        at = [ZERO if n == kernel.ONE else kernel.Var(I64) for n in formula.shape]

        def trial() -> None:
            if isinstance(nest, ir.Assign):
                self._skipped = nest.array, self._values(place, at, names)
            self._values(formula, at, names)
            self._skipped = None

        target = self._view(nest.array)
        loaded = {
            x.buffer for x in kernel.walk(self.ctx.block(trial)) if isinstance(x, kernel.Load)
        }
        is_given = any(buffer.space != "local" for buffer in target.buffers)
        return not loaded.isdisjoint([*target.buffers, *(self.ctx.homes if is_given else ())])

    def _combined(
        self,
        formula: ir.Formula,
        monoid: ir.Monoid,
        axes: Sequence[int],
        at: Mapping[int, Value],
        names: Names,
    ) -> State:
        """The total along some axes, the outermost first, at given indices along the others."""
        ctx, combine = self.ctx, monoid.combine
        counts = _renamed(names, [formula.shape[axis] for axis in axes])
        used = {getattr(each, "op", None) for each in combine.body.statements}

        def values(indices: Indices) -> State:
            position = {**at, **dict(zip(axes, indices, strict=True))}
            return self._values(formula, [position[axis] for axis in sorted(position)], names)

        def added(outer: Indices) -> Number:
            if len(outer) == len(axes):
                return Number(tuple(values(outer)))
            term = Native(lambda args, _: added([*outer, numbers.number(ctx, args[0]).value]))
            count, kind = python_number(counts[len(outer)]), Number(monoid.neutral).dtype.type
            total = sums.total if len(outer) == len(axes) - 1 else sums.total_of_totals
            return numbers.number(ctx, ctx.run(total, term, count, Known(kind)))

        def step(indices: Indices, total: State) -> State:
            return inline(ctx, combine, [*total, *values(indices)])

        def is_undecided(total: State) -> Value:
            return ctx.apply(ops.EQUAL, total[0], monoid.neutral[0])

        if axes and used == {ops.ADD} and monoid.neutral[0].type.is_float:
            return added(()).parts
        can_stop = used in ({ops.AND}, {ops.OR}) and monoid.neutral[0].type is BOOL
        goes_on = is_undecided if can_stop and kernel.Var in map(type, counts) else None
        return local_arrays.loops(ctx, counts, monoid.neutral, step, goes_on)

    def _reduce(self, nest: ir.Reduce, names: Names) -> None:
        formula, axes = nest.formula, [axis for axis in nest.order if axis in nest.axes]
        kept = [axis for axis in range(len(formula.shape)) if axis not in axes]
        shape, *_ = [self._allocate(result, names).shape for result in nest.results]

        def total(at: Indices, _: State) -> State:
            totals = self._combined(formula, nest.monoid, axes, dict(zip(kept, at)), names)  # noqa: B905
            for result, parts in zip(nest.results, ir.grouped(nest.results, totals), strict=True):
                self._write(result, at, parts)
            return ()

        local_arrays.loops(self.ctx, shape, (), total)

    def _scan(self, nest: ir.Scan, names: Names) -> None:
        ctx, axis = self.ctx, nest.axis

        def element(at: Indices) -> Any:
            def following() -> Number:
                previous = ctx.apply(ops.SUBTRACT, at[axis], kernel.ONE)
                total = self._read(nest.result, [*at[:axis], previous, *at[axis + 1 :]])
                return Number(tuple(inline(ctx, nest.combine, [*total, *own.parts])))

            own = Number(tuple(self._values(nest.formula, at, names)))
            return flow.branch(ctx, ctx.apply(ops.EQUAL, at[axis], ZERO), lambda: own, following)

        local_arrays.fill(ctx, self._allocate(nest.result, names), element)


def _unfit_to_defer(
    statements: tuple[ir.Statement, ...], returned: Collection[Array]
) -> set[Array]:
    """The maps that are viewed or written to, or that may be read after their sources are."""
    every = [*ir.walk(statements)]
    found = {each.source for each in every if isinstance(each, ir.Alias)}
    found.update(array for each in every for array in ir.written(each))
    made = {name for each in every if not isinstance(each, ir.Alias) for name in ir.defined(each)}
    changed: set[Array | None] = set()
    """What later statements write to. None stands for all arguments and views."""
    for each in reversed(every):
        if isinstance(each, ir.Map):
            read = {x.array if x.array in made else None for x in ir.reads(each.formula)}
            found.update(each.results if read & changed or (None in changed and read) else ())
        elif each is not statements[-1] or not made.isdisjoint(returned):
            changed.update(x if x in made else None for x in ir.written(each))
    return found


def _renamed(names: Names, values: Sequence[Any]) -> list[Value]:
    return [names.get(value, value) for value in values]
