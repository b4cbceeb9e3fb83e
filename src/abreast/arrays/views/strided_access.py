"""Reading an array through a layout, or at given positions.

A strided read is an elementwise node whose function indexes a buffer, so it fuses and rolls like
any other. If the array is itself a short formula, the read is moved through that to the formula's
own inputs, and the array is never stored.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from abreast.arrays.graph import (
    Call,
    Elementwise,
    Handle,
    Node,
    Output,
    Ready,
    Scalar,
    Whole,
    expression_of,
    share,
)
from abreast.arrays.memory import lenses
from abreast.arrays.memory.layouts import Layout
from abreast.arrays.memory.lenses import Lens
from abreast.arrays.planning.tapes import by_age
from abreast.arrays.running import uncompiled
from abreast.arrays.running.backlog import record
from abreast.arrays.sites import Site
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, NumberSpec, Spec, TupleSpec
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import INT64, DType
from abreast.patterns.compiling import Column, trace_own
from abreast.patterns.jobs import Shape
from abreast.patterns.strided_access import element_of, itself, position_of
from abreast.runtime import registry

Steps = tuple[int | None, ...]
"""The strides that are compiled in: any 0, and a 1 at the end. None stands for the others."""

_MAX_MOVED = 8
_CHEAP = 12
"""The additions of a formula that costs no more than the store and the load that it saves."""
_MAX_REPEATS = 3
"""How many times over the elements of a dearer one may be computed."""


def value_of(array: Handle, site: Site, shape: Shape | None = None) -> Output:
    """An array's present elements, broadcast to a shape if one is given."""
    if array._base is None and shape in (None, array._output.node.shape):
        return share(array._output)
    layout = array._extent if shape is None else array._extent.broadcast(shape)
    if array._lens:
        return through(array._lens, array._root._output, layout, array._site or site)
    return strided_read(array._owner._output, layout, array._site or site)


def through(lens: Lens, output: Output, layout: Layout, site: Site) -> Output:
    """A strided read of an array's bytes. A part of each element fuses with the formula."""
    if layout.size and (found := lens.enclosing(layout, output.dtype)):
        traced = lenses.extraction(output.dtype, lens.dtype, found[1])
        recipe = Elementwise(Call(traced), (strided_read(output, found[0], site),))
    else:
        (traced, numbers), _, space = _walk(lens.dtype, lens, layout)
        recipe = Elementwise(Call(traced, (Whole(output, lens), *numbers)), (), space)
    return Output(record(layout.shape, (lens.dtype,), recipe, site))


def picked(owner: Handle, places: Output, site: Site) -> Output:
    """As `gathered`, of an owner that may have a lens."""
    if not (lens := owner._lens):
        return gathered(owner._output, places, site)
    return _gather(Whole(owner._root._output, lens), places, site)


def strided_read(output: Output, layout: Layout, site: Site) -> Output:
    if layout.covers(output.node.size):
        return reshaped(share(output), layout.shape, site)
    if not (formula := _movable(output.node, layout.size)):
        return _strided(output, layout, site)

    def read(stored: Output) -> Output:
        return _strided(stored, layout, site)

    is_indexed = any(recipe.space for recipe in formula.values())
    return _moved(
        output, formula, read, positions(layout, site) if is_indexed else None, layout.shape
    )


def gathered(output: Output, places: Output, site: Site) -> Output:
    """The elements at some flat positions, which must be in range."""
    shape = places.node.shape

    def read(stored: Output) -> Output:
        return _gather(Whole(stored), places, site)

    formula = _movable(output.node, places.node.size)
    inputs = [x.node for each in formula.values() for x in each.operands if type(x) is Output]
    if not (any(x.space for x in formula.values()) or {*inputs} - formula.keys()):
        formula = {}  # A constant would not need the places, and their errors would be lost.
    return _moved(output, formula, read, places, shape)


def _gather(stored: Whole, places: Output, site: Site) -> Output:
    column = stored.lens or Column(stored.dtype)
    traced = trace_own(element_of, (column,), (IndexSpec(), TupleSpec(())))
    recipe = Elementwise(Call(traced, (stored,)), (places,))
    return Output(record(places.node.shape, traced.dtypes, recipe, site))


def positions(layout: Layout, site: Site) -> Output:
    return _strided(None, layout, site)


def reshaped(output: Output, shape: Shape, site: Site) -> Output:
    node, state = output.node, output.node.state
    if node.shape == shape:
        return output
    if isinstance(state, Ready):
        share(output)
        same = Node(shape, (output.dtype,), Ready((state.buffers[output.position],)))
        same.eldest = node.eldest
        return share(Output(same))
    return copied(output, shape, site)


def copied(value: Output | Scalar, shape: Shape, site: Site) -> Output:
    """A node of its own for some elements, or for one number in every place."""
    return Output(
        record(shape, (value.dtype,), Elementwise(_identity(value.dtype), (value,)), site)
    )


@functools.lru_cache(maxsize=64)
def _identity(dtype: DType) -> Call:
    traced = trace_own(itself, (), (NumberSpec(dtype),))
    if not dtype.names:
        uncompiled.equivalents[traced] = itself
    return Call(traced)


def compiled_in(strides: tuple[int, ...]) -> tuple[Steps, list[int]]:
    """The strides that a kernel knows, and those that it is given."""
    steps = [0 if stride == 0 else None for stride in strides]
    if strides and strides[-1] == 1:
        steps[-1] = 1
    return tuple(steps), [x for x, step in zip(strides, steps, strict=True) if step is None]


def spec_of_steps(steps: Steps) -> Spec:
    given = NumberSpec(INT64, weak=True)
    return TupleSpec(tuple([given if step is None else KnownSpec(step) for step in steps]))


def _strided(stored: Output | None, layout: Layout, site: Site) -> Output:
    """The elements of a stored array that a layout picks, or else their positions."""
    (traced, numbers), _, space = _walk(stored.dtype if stored else None, None, layout)
    call = Call(traced, (Whole(stored), *numbers) if stored else numbers)
    node = record(layout.shape, traced.dtypes, Elementwise(call, (), space), site)
    node.reads = layout
    return Output(node)


@functools.lru_cache(maxsize=1024)
def _walk(dtype: DType | None, lens: Lens | None, layout: Layout) -> Elementwise:
    """The recipe of a strided read, less its buffer, with as few indices as will do."""
    offset, space, strides = layout
    if not any(strides):
        space = strides = ()
    elif len(space) > 1 and layout.is_contiguous:
        space, strides = (layout.size,), (1,)
    steps, given = compiled_in(strides)
    numbers = tuple([Scalar(INT64, (number,)) for number in (offset, *given)])
    column = None if dtype is None else lens or Column(dtype)
    return Elementwise(Call(_indexing(column, steps), numbers), (), space)


@functools.lru_cache(maxsize=256)
def _indexing(column: Spec | None, steps: Steps) -> Traced:
    place, indices = (IndexSpec(), spec_of_steps(steps)), (IndexSpec(),) * len(steps)
    if column is None:
        return trace_own(position_of, place, indices)
    return trace_own(element_of, (column, *place), indices)


def _moved(
    output: Output,
    formula: dict[Node, Elementwise],
    read: Callable[[Output], Output],
    places: Output | None,
    shape: Shape,
) -> Output:
    """A copy of a formula that does `read` to its inputs, and takes `places` for its position."""
    copies: dict[Node, Node] = {}
    inputs: dict[Output, Output] = {}

    def moved(value: Output) -> Output:
        if value.node in copies:
            return Output(copies[value.node], value.position)
        return inputs.get(value) or inputs.setdefault(value, read(value))

    for node in sorted(formula, key=by_age):
        call, operands, space = formula[node]
        given = [x if isinstance(x, Scalar) else moved(x) for x in operands]
        recipe = Elementwise(call, (places, *given) if space and places else (*given,))
        assert node.site is not None
        copies[node] = record(shape, node.dtypes, recipe, node.site)
        copies[node].reads, copies[node].fastmath = node.reads, node.fastmath
    return moved(output)


def _movable(root: Node, size: int) -> dict[Node, Elementwise]:
    """The pending nodes that make up a node, if a read of some size can move through them all.

    It stops at another read and at a loop. Or else the steps of a stencil would multiply.
    """
    if not isinstance(root.state, Elementwise):
        return {}
    formula: dict[Node, Elementwise] = {}
    unvisited, expressions, device = [root], set(), registry.chosen()
    while unvisited:
        node = unvisited.pop()
        if node in formula or not isinstance(recipe := node.state, Elementwise):
            continue
        traced, expression = recipe.call.traced, expression_of(node, recipe)
        is_read = any(isinstance(x, Whole) for x in recipe.call.captured)
        if (
            node.readers
            or node.device is not device
            or traced.faults
            or len(recipe.space) > 1
            or (is_read and (recipe.space or recipe.operands))
            or expression in expressions
            or len(formula) == _MAX_MOVED
        ):
            return {}
        formula[node] = recipe
        expressions.add(expression)
        unvisited += [x.node for x in recipe.operands if isinstance(x, Output)]
    if formula and sum([x.call.traced.work.cost for x in formula.values()]) > _CHEAP:
        if root.fused or root.repeated + size > _MAX_REPEATS * root.size:
            return {}
        root.repeated += size
    return formula
