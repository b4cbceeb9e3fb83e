"""Each kind of array statement, recorded in the lazy graph or else done by way of the host."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from abreast.arrays import backlog, execution, writing
from abreast.arrays.array import arrays_of
from abreast.arrays.graph import Call, Elementwise, Node, Output, holding
from abreast.arrays.layouts import Layout
from abreast.arrays.skeletons.folding import Fold, scanned
from abreast.backends.device import HostArray
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.nodes import Apply, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import part_types
from abreast.patterns.jobs import Shape
from abreast.regions.devices.elements import AffineAccess, Elements, Origin, Values, traced
from abreast.regions.devices.reductions import (
    LONGEST_CHAIN,
    MOST_TERMS,
    Reduction,
    combiner,
    rounds,
)
from abreast.regions.devices.storage import View
from abreast.runtime import registry
from abreast.runtime.memory import pools
from abreast.transforms.formulas import Accesses, moving_axes, split_values

_UFUNCS = {ops.ADD: np.add, ops.SUBTRACT: np.subtract, ops.MULTIPLY: np.multiply}


class Context(NamedTuple):
    """What a statement's recorder must know of the program around it."""

    origin: Origin
    parts_of_complex: Container[Array]
    matches_cpu: bool
    """Whether results should have the bits of native code, and not those of `ab.Array`s."""


class Run(Protocol):
    """What it needs of the run that it is a part of."""

    values: dict[Any, Any]

    def define(self, array: Array, output: Output) -> None:
        """Give a new array its elements, which are in the order of its memory."""

    def note_write(self, view: View) -> None: ...

    def for_the_host(self, view: View) -> HostArray:
        """Memory that is up to date, and that may be written to."""


class Recorder(ABC):
    """One statement, compiled."""

    _unstreamed: Sequence[Array]
    """The arrays that a device must hold whole."""

    def record(self, run: Run) -> None:
        """For the CPU, if the device has too little memory."""
        owners = {run.values[array].storage.output for array in self._unstreamed}
        if not owners or _fits([x.node.size * x.dtype.itemsize for x in owners], spare=2):
            return self._record(run)
        with registry.on("cpu"):
            self._record(run)

    @abstractmethod
    def _record(self, run: Run) -> None: ...


def recorder_of(nest: ir.Nest, context: Context) -> Recorder:
    match nest:
        case ir.Map():
            return _Map(nest, context)
        case ir.Assign() | ir.Scatter():
            return _Store(nest, context)
        case ir.Fold():
            return _Fold(nest, context)
        case ir.Reduce():
            return _Reduce(nest, context)
        case ir.Scan():
            return _Scan(nest, context)
        case ir.Nonzero():
            return _Nonzero(nest, context)


def ufunc_of(combine: kernel.Function) -> np.ufunc | None:
    """If a function is one exact op on each part of two numbers, the ufunc that has its bits."""
    statements, exit, half = combine.body.statements, combine.body.exit, len(combine.params) // 2
    applied = {x.result: x for x in statements if isinstance(x, Apply)}
    if not exit or len(applied) < len(statements) or {*exit.values} != applied.keys():
        return None
    for value, *pair in zip(exit.values, combine.params[:half], combine.params[half:], strict=True):
        if not (isinstance(value, Var) and applied[value].args == tuple(pair)):
            return None
    op, *others = {x.op for x in applied.values()}
    return None if others else _UFUNCS.get(op)


def _elements(
    formula: ir.Formula,
    order: Sequence[int],
    arrays: Sequence[Array],
    context: Context,
    **how: bool,
) -> Elements:
    return Elements(formula, order, arrays, context.parts_of_complex, context.origin, **how)


def _fetched(output: Output) -> HostArray:
    return execution.read(output, homeward=True).host().reshape(output.node.shape)


def _define_empty(run: Run, arrays: Sequence[Array]) -> None:
    for array in arrays:
        run.define(array, holding(np.empty(0, array.dtype)))


def _fits(sizes: Sequence[int], spare: int) -> bool:
    return all(pools.fit(device, sizes, spare) for device in registry.members(registry.chosen()))


class _Map(Recorder):
    def __init__(self, nest: ir.Map, context: Context) -> None:
        self._results = nest.results
        self._elements = _elements(nest.formula, nest.results[0].order, nest.results, context)
        self._unstreamed = self._elements.tables

    def _record(self, run: Run) -> None:
        if 0 in (shape := self._elements.shape(run.values)):
            return _define_empty(run, self._results)
        node = self._elements.record(run.values, shape)
        for position, result in enumerate(self._results):
            run.define(result, Output(node, position))


class _Store(Recorder):
    """To a box of elements if the indices are affine, and otherwise to each element's position."""

    def __init__(self, nest: ir.Assign | ir.Scatter, context: Context) -> None:
        formula, array, (place, parts) = nest.formula, nest.array, split_values(nest)
        self._array, self._origin = array, context.origin.sibling()
        self._may_conflict = isinstance(nest, ir.Scatter)
        self._ufunc = isinstance(nest, ir.Scatter) and nest.combine and ufunc_of(nest.combine)
        self._box = None
        if isinstance(nest, ir.Assign):
            accesses = Accesses(formula, AffineForms(formula.statements))
            order = [x for x in accesses.order(array, place) if x in moving_axes(formula.shape)]
            self._box = AffineAccess.of(accesses, array, place, order)
        if self._box:
            self._elements = _elements(replace(formula, values=parts), order, [array], context)
        else:
            rank = range(len(formula.shape))
            self._elements = _elements(formula, rank, [array], context, addresses=True)
        self._unstreamed = self._elements.tables + [array] * (not self._box)

    def _record(self, run: Run) -> None:
        if 0 in (shape := self._elements.shape(run.values)):
            return None
        view, node = run.values[self._array], self._elements.record(run.values, shape)
        if self._ufunc:
            positions, values = _fetched(Output(node, 0)), _fetched(Output(node, 1))
            del node
            with np.errstate(all="ignore"):
                return self._ufunc.at(run.for_the_host(view), positions, values)
        run.note_write(view)
        target = view.part(self._box.layout(run.values, shape) if self._box else view.layout)
        with writing.begin(target):
            if self._box:
                replaced = _window_on(node, view.storage.output, target._extent)
                writing.write(target, Output(node), self._origin, harmless=replaced)
            else:
                places, elements = Output(node, 0), Output(node, 1)
                writing.scatter(target._owner, places, elements, self._may_conflict, self._origin)


def _window_on(node: Node, array: Output, layout: Layout) -> Node | None:
    """The operand of a node that reads just those elements, if there is one."""
    operands = node.state.operands if isinstance(node.state, Elementwise) else ()
    windows = (x.node for x in operands if isinstance(x, Output) and x.node.reads == layout)
    return next((x for x in windows if x in array.node.pending_readers()), None)


class _Total(Recorder):
    """The axes that are combined come last if the innermost is among them, and otherwise first."""

    def __init__(
        self,
        formula: ir.Formula,
        monoids: Sequence[ir.Monoid],
        order: Sequence[int],
        kept: Sequence[int],
        context: Context,
    ) -> None:
        self._reduction = reduction = Reduction(monoids, context.origin)
        self._matches_cpu = context.matches_cpu and reduction.rounds
        moving = [axis for axis in order if axis in moving_axes(formula.shape)]
        kept, combined = [x for x in kept if x in moving], [x for x in moving if x not in kept]
        by_rows = not reduction.in_order and moving[-1:] == combined[-1:]
        self._axes = range(len(kept), len(moving)) if by_rows else range(len(combined))
        order = kept + combined if by_rows else combined + kept
        self._terms = _elements(formula, order, (), context)

    def _totals(self, values: Values) -> list[Output]:
        shape, axes, reduction = self._terms.shape(values), self._axes, self._reduction
        if 0 in shape:
            kept: Shape = tuple(length for axis, length in enumerate(shape) if axis not in axes)
            return [holding(np.full(kept, start)) for start in reduction.identity]
        terms = self._terms.record(values, shape)
        if self._matches_cpu:
            is_short = reduction.longest_chain(shape, axes) <= LONGEST_CHAIN
            if is_short and math.prod(shape) <= MOST_TERMS and _fits([terms.nbytes], 4):
                return reduction.as_on_the_cpu(terms, axes)
            if reduction.in_order:
                with registry.on("cpu"):
                    return reduction.as_on_the_cpu(terms, axes)
        return reduction.by_tree(terms, axes)


class _Fold(_Total):
    def __init__(self, nest: ir.Fold, context: Context) -> None:
        super().__init__(nest.formula, nest.monoids, nest.order, (), context)
        self._results, self._unstreamed = nest.results, self._terms.tables

    def _record(self, run: Run) -> None:
        for result, total in zip(self._results, self._totals(run.values), strict=True):
            run.values[result] = _fetched(total).item()


class _Reduce(_Total):
    def __init__(self, nest: ir.Reduce, context: Context) -> None:
        others = [axis for axis in range(len(nest.formula.shape)) if axis not in nest.axes]
        kept = [others[axis] for axis in nest.results[0].order]
        super().__init__(nest.formula, [nest.monoid], nest.order, kept, context)
        self._nest, self._origin = nest, context.origin.sibling()
        self._unstreamed = [read.array for read in ir.reads(nest.formula)]
        out, totals = Builder(), [Var(value.type) for value in nest.monoid.neutral]
        types = [part for result in nest.results for part in part_types(result.dtype)]
        rounded = [
            x if x.type is type else out.apply(ops.CAST, x, type=type)
            for x, type in zip(totals, types, strict=True)
        ]
        self._rounding = Call(traced(out, totals, 0, ir.grouped(nest.results, rounded)))

    def _record(self, run: Run) -> None:
        totals = self._totals(run.values)
        shape, dtypes = totals[0].node.shape, self._rounding.traced.dtypes
        if 0 in shape:
            return _define_empty(run, self._nest.results)
        if dtypes != tuple(total.dtype for total in totals):
            recipe = Elementwise(self._rounding, tuple(totals))
            node = backlog.record(shape, dtypes, recipe, self._origin)
            totals = [Output(node, position) for position in range(len(dtypes))]
        for result, total in zip(self._nest.results, totals, strict=True):
            run.define(result, total)


class _Scan(Recorder):
    """Only the host has the bits of running totals that are rounded strictly in order."""

    def __init__(self, nest: ir.Scan, context: Context) -> None:
        self._nest, self._how = nest, Fold(Call(combiner(nest.combine)), (), (), commutes=False)
        self._terms = _elements(nest.formula, nest.result.order, [nest.result], context)
        self._ufunc = context.matches_cpu and rounds(nest.combine) and ufunc_of(nest.combine)
        self._unstreamed = [read.array for read in ir.reads(nest.formula)]

    def _record(self, run: Run) -> None:
        nest, axes = self._nest, self._terms.axes
        if 0 in (shape := self._terms.shape(run.values)):
            return _define_empty(run, [nest.result])
        (terms,) = arrays_of(self._terms.record(run.values, shape))
        if nest.axis not in axes:
            totals = terms._output
        elif self._ufunc:
            with np.errstate(all="ignore"):
                totals = holding(self._ufunc.accumulate(terms.numpy(), axes.index(nest.axis)))
        else:
            totals = scanned(self._how, terms, axes.index(nest.axis))._output
        run.define(nest.result, totals)


class _Nonzero(Recorder):
    def __init__(self, nest: ir.Nonzero, context: Context) -> None:
        self._result, self._rank = nest.result, len(nest.formula.shape)
        self._mask = _elements(nest.formula, range(self._rank), (), context)
        self._unstreamed = self._mask.tables

    def _record(self, run: Run) -> None:
        if 0 in (shape := self._mask.shape(run.values)):
            return _define_empty(run, [self._result])
        found = np.argwhere(_fetched(Output(self._mask.record(run.values, shape))))
        rows = np.zeros((len(found), self._rank), self._result.dtype)
        rows[:, self._mask.axes] = found
        run.define(self._result, holding(rows))
