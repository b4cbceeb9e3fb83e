"""Each kind of array statement, as it is recorded in the lazy graph."""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from abreast.arrays.columns import selected
from abreast.arrays.graph import Call, Collective, Elementwise, Handle, Node, Output, holding
from abreast.arrays.memory.layouts import Layout, contiguous
from abreast.arrays.programs.formulas import AffineAccess, Elements, Step, Values, traced
from abreast.arrays.programs.reductions import Reduction, combiner
from abreast.arrays.recording import Recording, checked_size
from abreast.arrays.running import backlog
from abreast.arrays.running.execution import fetch
from abreast.arrays.sites import Site
from abreast.arrays.views import strided_access, writing
from abreast.backends.device import Device
from abreast.backends.reference.formulas import parts_of
from abreast.frontend.tracing.values import INT64
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.nodes import Apply, Const, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.boundary import Array, IsArray, Literal
from abreast.ir.program.builder import part_types
from abreast.ir.types import BOOL
from abreast.numpy.accelerated import FACTORISATIONS, TRANSFORMS
from abreast.numpy.linalg import ROUTINES, _lapack
from abreast.numpy.products import _large_product
from abreast.patterns.compiling import Trusting
from abreast.patterns.jobs import Shape
from abreast.patterns.reduce.axis_driver import around
from abreast.patterns.scan.driver import scanning
from abreast.transforms.deferring import side_by_side
from abreast.transforms.formulas import Accesses, moving_axes, split_values

_UFUNCS = {ops.ADD: np.add, ops.SUBTRACT: np.subtract, ops.MULTIPLY: np.multiply}
COUNTERPARTS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((_large_product, operator.matmul), np.matmul),
    **{each: each for each in (np.matmul, np.dot, np.sort, *TRANSFORMS, *FACTORISATIONS)},
    np.einsum: np.einsum,
    _lapack: lambda routine, *arrays: ROUTINES[routine](*arrays),
}
"""What takes `ab.Array`s in the place of a call that is exact, or may have a device's bits."""


def runs_on(function: Any, device: Device) -> bool:
    """Whether a function has a counterpart that a device runs itself, and not the host for it."""
    if function in TRANSFORMS:
        return device.fourier() is not None
    if function in FACTORISATIONS or function is _lapack:
        return device.lapack() is not None
    return function in COUNTERPARTS


class Run(Protocol):
    """What a recorder needs of the run that it is a part of."""

    values: dict[Any, Any]
    site: Site
    """What all its nodes are put down to."""

    def perform(self, step: Step, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        """Record a statement that needs nothing from the host, and define its results."""

    def define(self, array: Array, output: Output) -> None:
        """Give a new array its elements, which are in the order of its memory."""


class Recorder(ABC):
    """One statement, compiled."""

    @abstractmethod
    def record(self, run: Run) -> None: ...


def recorder_of(nest: ir.Nest, parts: Container[Array]) -> Recorder:
    match nest:
        case ir.Map():
            return _Map(nest, parts)
        case ir.Assign() | ir.Scatter():
            return _Store(nest, parts)
        case ir.Fold():
            return _Fold(nest, parts)
        case ir.Reduce():
            return _Reduce(nest, parts)
        case ir.Scan():
            return _Scan(nest, parts)
        case ir.Nonzero():
            return _Nonzero(nest, parts)


def ufunc_of(combine: kernel.Function) -> np.ufunc | None:
    """The ufunc with a function's bits, if that is one exact op on each part of two numbers."""
    statements, exit, half = combine.body.statements, combine.body.exit, len(combine.params) // 2
    applied = {x.result: x for x in statements if isinstance(x, Apply)}
    if not exit or len(applied) < len(statements) or {*exit.values} != applied.keys():
        return None
    for value, *pair in zip(exit.values, combine.params[:half], combine.params[half:], strict=True):
        if not (isinstance(value, Var) and applied[value].args == tuple(pair)):
            return None
    op, *others = {x.op for x in applied.values()}
    return None if others else _UFUNCS.get(op)


def _recorded(elements: Elements, run: Run, shape: Shape) -> Sequence[Output]:
    inputs = [run.values[array].owner._output for array in elements.inputs]
    return elements.bind(run.values, shape)(inputs, run.site)


def _define_empty(run: Run, arrays: Sequence[Array]) -> None:
    for array in arrays:
        run.define(array, holding(np.empty(0, array.dtype)))


class _Map(Recorder):
    def __init__(self, nest: ir.Map, parts: Container[Array]) -> None:
        self._results, dtypes = nest.results, [result.dtype for result in nest.results]
        self._elements = Elements(nest.formula, nest.results[0].order, dtypes, parts)

    def record(self, run: Run) -> None:
        if 0 in (shape := (elements := self._elements).shape(run.values)):
            return _define_empty(run, self._results)
        run.perform(elements.bind(run.values, checked_size(shape)), elements.inputs, self._results)


class _Store(Recorder):
    """A write: to a box of elements if its indices are affine, or else to their positions."""

    def __init__(self, nest: ir.Assign | ir.Scatter, parts: Container[Array]) -> None:
        formula, array, (place, element) = nest.formula, nest.array, split_values(nest)
        self._array = array
        self._may_conflict = isinstance(nest, ir.Scatter)
        self._ufunc = isinstance(nest, ir.Scatter) and nest.combine and ufunc_of(nest.combine)
        self._box = None
        if isinstance(nest, ir.Assign):
            accesses = Accesses(formula, AffineForms(formula.statements))
            order = [x for x in accesses.order(array, place) if x in moving_axes(formula.shape)]
            self._box = AffineAccess.of(accesses, array, place, order)
        if self._box:
            self._elements = Elements(replace(formula, values=element), order, [array.dtype], parts)
        else:
            rank = range(len(formula.shape))
            self._elements = Elements(formula, rank, [array.dtype], parts, target=array)

    def record(self, run: Run) -> None:
        if 0 in (shape := self._elements.shape(run.values)):
            return
        view, node = run.values[self._array], _recorded(self._elements, run, shape)[0].node
        site = run.site
        target = view.part(self._box.layout(run.values, shape) if self._box else view.layout)
        with writing.begin(target):
            if self._box:
                replaced = _read_of(node, view.owner._output, target._extent)
                writing.write(target, Output(node), site, harmless=replaced)
            elif self._ufunc:
                writing.combine(target._owner, self._ufunc, Output(node, 0), Output(node, 1), site)
            else:
                places, elements = Output(node, 0), Output(node, 1)
                writing.scatter(target._owner, places, elements, self._may_conflict, site)


def _read_of(node: Node, array: Output, layout: Layout) -> Node | None:
    """The operand of a node that reads just those elements, if there is one."""
    operands = node.state.operands if isinstance(node.state, Elementwise) else ()
    reads = (x.node for x in operands if isinstance(x, Output) and x.node.reads == layout)
    return next((x for x in reads if x in array.node.pending_readers()), None)


class _Total(Recorder):
    """A fold or a reduction. Axes that lie apart are combined one by one, or made neighbours."""

    def __init__(
        self,
        formula: ir.Formula,
        monoid: ir.Monoid,
        order: Sequence[int],
        kept: Sequence[int],
        parts: Container[Array],
    ) -> None:
        self._reduction = reduction = Reduction(monoid)
        moving = [axis for axis in order if axis in moving_axes(formula.shape)]
        kept, combined = [x for x in kept if x in moving], [x for x in moving if x not in kept]
        self._inner: list[range] = []
        """Runs of axes that are combined before `_axes`, each in a pass of its own."""
        runs = _runs([moving.index(axis) for axis in combined])
        is_in_place = kept == sorted(kept, key=moving.index)
        if runs[1:] and is_in_place and not reduction.multiplies:
            self._axes, *self._inner = runs
            self._terms = Elements(formula, moving, monoid.dtypes, parts)
            return
        by_rows = not monoid.in_order and moving[-1:] == combined[-1:]
        start = len(kept) if by_rows or not combined else moving.index(combined[0])
        if not by_rows and runs[1:]:
            start = 0
        self._axes = range(start, start + len(combined))
        order = kept[:start] + combined + kept[start:]
        self._terms = Elements(formula, order, monoid.dtypes, parts)

    def _bind(self, values: Values) -> Step:
        shape, passes = self._terms.shape(values), list[Step]()
        terms = None if 0 in shape else self._terms.bind(values, shape, is_new=False)
        for axes in (*reversed(self._inner), self._axes):
            passes += [self._reduction.in_a_tree(shape, axes)] if terms else []
            shape = shape[: axes.start] + shape[axes.stop :]
        if not terms:
            return lambda *_: [holding(np.full(shape, start)) for start in self._reduction.identity]

        def step(inputs: Sequence[Output], site: Site) -> Sequence[Output]:
            totals = terms(inputs, site)
            for each in passes:
                totals = each(totals, site)
            return totals

        return step


def _runs(rising: Sequence[int]) -> list[range]:
    """Some integers, as ranges of consecutive ones."""
    starts, ends = ([x for x in rising if x + step not in rising] for step in (-1, 1))
    return [range(start, end + 1) for start, end in zip(starts, ends, strict=True)]


class _Fold(_Total):
    def __init__(self, nest: ir.Fold, parts: Container[Array]) -> None:
        super().__init__(nest.formula, side_by_side(nest.monoids), nest.order, (), parts)
        self._results = nest.results

    def record(self, run: Run) -> None:
        inputs = [run.values[array].owner._output for array in self._terms.inputs]
        totals = [fetch(total) for total in self._bind(run.values)(inputs, run.site)]
        parts = [part.item() for total in totals for part in parts_of(total)]
        run.values.update(zip(self._results, parts, strict=True))


class _Reduce(_Total):
    def __init__(self, nest: ir.Reduce, parts: Container[Array]) -> None:
        others = [axis for axis in range(len(nest.formula.shape)) if axis not in nest.axes]
        kept, monoid = [others[axis] for axis in nest.results[0].order], side_by_side([nest.monoid])
        super().__init__(nest.formula, monoid, nest.order, kept, parts)
        self._nest = nest
        self._rounding: Call | None = None
        if monoid.dtypes != tuple(result.dtype for result in nest.results):
            out, totals = Builder(), [Var(value.type) for value in monoid.neutral]
            types = [part for result in nest.results for part in part_types(result.dtype)]
            rounded = [
                x if x.type is type else out.apply(ops.CAST, x, type=type)
                for x, type in zip(totals, types, strict=True)
            ]
            self._rounding = Call(traced(out, totals, 0, ir.grouped(nest.results, rounded)))

    def record(self, run: Run) -> None:
        results, totals = self._nest.results, self._bind(run.values)
        if any(not isinstance(x, Const) and not run.values[x] for x in results[0].shape):
            return _define_empty(run, results)
        step = functools.partial(self._rounded, totals) if self._rounding else totals
        run.perform(step, self._terms.inputs, results)

    def _rounded(self, totals: Step, inputs: Sequence[Output], site: Site) -> list[Output]:
        assert self._rounding
        wide, dtypes = tuple(totals(inputs, site)), self._rounding.traced.dtypes
        shape, recipe = wide[0].node.shape, Elementwise(self._rounding, wide)
        return backlog.record(shape, dtypes, recipe, site).outputs


class _Scan(Recorder):
    def __init__(self, nest: ir.Scan, parts: Container[Array]) -> None:
        dtypes = [nest.result.dtype]
        self._nest, self._combine = nest, Call(combiner(nest.combine, dtypes))
        self._terms = Elements(nest.formula, nest.result.order, dtypes, parts)

    def record(self, run: Run) -> None:
        result, elements, combine = self._nest.result, self._terms, self._combine
        if 0 in (shape := elements.shape(run.values)):
            return _define_empty(run, [result])
        if self._nest.axis not in elements.axes:
            return run.perform(elements.bind(run.values, shape), elements.inputs, [result])
        axis = elements.axes.index(self._nest.axis)
        terms = elements.bind(run.values, shape, is_new=False)
        algorithm = scanning(combine.traced, around(shape, axis, axis + 1))

        def step(inputs: Sequence[Output], site: Site) -> Sequence[Output]:
            recipe = Collective(algorithm, (*terms(inputs, site),), combine, verb="scans")
            return backlog.record(shape, (result.dtype,), recipe, site).outputs

        run.perform(step, elements.inputs, [result])


class _Nonzero(Recorder):
    """A search, which the device's filter does. That counts too, so no `Fold` need come first."""

    def __init__(self, nest: ir.Nonzero, parts: Container[Array]) -> None:
        self._result, self._extents = nest.result, nest.formula.shape
        self._mask = Elements(nest.formula, range(len(self._extents)), [BOOL.dtype], parts)

    def record(self, run: Run) -> None:
        lengths = tuple([x.value if type(x) is Const else run.values[x] for x in self._extents])
        found = holding(np.empty(0, INT64))
        with Recording() as recording:
            if 0 not in lengths:
                (flags,) = _recorded(self._mask, run, shape := self._mask.shape(run.values))
                places = strided_access.positions(contiguous(shape), recording.site)
                (found,) = selected(recording, recording.columns(Handle(places)), flags).outputs
            run.values[self._result.shape[0]] = count = found.node.size
            if count and len(lengths) > 1:
                axes = contiguous(lengths).strides, lengths
                index = functools.partial(_index_of, Handle(found), *axes)
                found = Output(recording.map(index, [range(count * len(lengths))], Trusting))
        run.define(self._result, found)


def _index_of(positions: Any, strides: Any, lengths: Any, item: int) -> Any:
    """An item of the table that has a row of indices for each of some flat positions."""
    row, axis = divmod(item, len(lengths))
    return positions[row] // strides[axis] % lengths[axis]


def function_of(call: ir.Call) -> Any:
    return call.call.function.value if isinstance(call.call.function, Literal) else None


def lazy_counterpart(call: ir.Call) -> Callable[..., Any] | None:
    """What makes a call on the device, if anything does. Its results are arrays in C order."""
    orders = [isinstance(each, IsArray) and each.layout.order for each in call.results]
    if all(order and [*order] == sorted(order) for order in orders):
        return COUNTERPARTS.get(function_of(call))
    return None
