"""The nodes that one kernel could compute, in the order in which the program wrote them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from abreast.arrays.graph import (
    Collective,
    Elementwise,
    Node,
    Output,
    Ready,
    Recipe,
    Scalar,
    Whole,
    captured_by,
    expression_of,
)
from abreast.arrays.sites import Site
from abreast.frontend.tracing.values import DType
from abreast.patterns.jobs import Shape
from abreast.patterns.plans import Formula, Loop

_MAX_REGENERATED = 64
by_age = operator.attrgetter("serial")


class Slot(NamedTuple):
    """A placeholder for one of a tape's values."""

    place: int


class Listing:
    """The numbers of one type that change between the iterations of a kernel's loops."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.words: list[Any] = []


Input = Output | Scalar | Whole | Listing


class Item(NamedTuple):
    """A node, or a loop that has been rolled."""

    token: Hashable
    """A key that is equal for items that could be one instruction of a loop."""
    operation: Formula | Loop
    inputs: tuple[Input, ...]
    outputs: Sequence[Output]
    serial: int
    origin: Site | Iterations | None


class Iterations(NamedTuple):
    trips: int
    first: Sequence[Item]


class Tape:
    """The nodes that some roots wait on, as far as they can be fused with them."""

    space: Shape = ()
    """The kernel's indices, if there are several."""
    captures = False
    """Whether a collective has values of its own, besides its operands."""
    has_tables = False
    """Whether a function indexes a whole array, once `structure` has found out."""

    def __init__(self, roots: dict[Node, Recipe], stored: Container[Node] = ()) -> None:
        """Gather the nodes. Those that are `stored` are taken to have run."""
        self.nodes: dict[Node, Elementwise] = {}
        self.waiting: dict[Node, None] = {}
        """The inputs that have no buffers: they have yet to run, or have failed."""
        self.wanted: list[Output] = []
        self.collectives: list[Collective] = []
        self.values: list[Any] = []
        """The numbers and buffers that it takes from outside, once `structure` has found them."""
        self.slots: dict[Input, int] = {}
        """Where each input's values begin."""
        self.first = first = next(iter(roots))
        if len(space := roots[first].space) > 1:
            self.space = space
        self._is_flat = len(space) == 1 and type(roots[first]) is Collective
        """Whether a collective asks by a single index, which several could not stand for."""
        unvisited: list[Recipe] = []
        for node, recipe in roots.items():
            if isinstance(recipe, Collective):
                self.collectives.append(recipe)
                self.wanted += recipe.operands
                if recipe.arrays or (recipe.call and recipe.call.captured):
                    self.captures = True
            else:
                self.wanted += node.outputs
                if len(recipe.space) > 1 and not self._admits(recipe.space):
                    self.waiting[node] = None
                    continue
                self.nodes[node] = recipe
            unvisited.append(recipe)
        self.size = self.wanted[0].node.size if self.wanted else 0
        self._gather(unvisited, stored)

    def _gather(self, unvisited: list[Recipe], stored: Container[Node]) -> None:
        """Gather what can be fused: not what will be stored anyway, nor what is wanted again.

        A result that is stored at its second use takes along what led to it, but only once.
        """
        nodes, device, repeats = self.nodes, self.first.device, self.first.fused > 0
        for recipe in unvisited:
            for operand in recipe.operands:
                if type(operand) is not Output or (node := operand.node) in nodes:
                    continue
                if (
                    type(state := node.state) is Elementwise
                    and node.device is device
                    and not (node.readers or node in stored)
                    and (node.fused <= repeats or _is_generated(node))
                    and (len(state.space) < 2 or self._admits(state.space))
                ):
                    nodes[node] = state
                    unvisited.append(state)
                elif type(state) is not Ready:
                    self.waiting[node] = None
            if not (recipe.call.captured if type(recipe) is Elementwise else self.captures):
                continue
            for x in captured_by(recipe):
                if type(x) is Whole and type(x.output.node.state) is not Ready:
                    self.waiting[x.output.node] = None

    def _admits(self, space: Shape) -> bool:
        """Whether a node with several indices can join. A kernel has one index space."""
        if not (self._is_flat or self.space):
            self.space = space
        return space == self.space

    def structure(self) -> Hashable:
        """All that planning may depend on: the steps, and which of their inputs are the same."""
        nodes, values, slots = self.nodes, self.values, self.slots
        key: list[Any] = []
        inputs: list[Any] = []
        numbers: dict[Any, int] = {}
        for node in sorted(nodes, key=by_age):
            call = (recipe := nodes[node]).call
            numbers[node, 0] = len(numbers)
            key += node.site, call.traced, len(recipe.space), node.dtypes
            inputs += call.captured + recipe.operands
        for given in inputs + self.wanted:
            key.append(number := numbers.setdefault(given, count := len(numbers)))
            if number < count:
                continue
            if (kind := type(given)) is Scalar:
                slots[given] = len(values)
                values += given.parts
                key += kind, given.dtype
                continue
            if kind is Whole:
                self.has_tables = True
            node, position = given.output if kind is Whole else given
            if kind is Output and node in nodes:
                key += numbers[node, 0], position
            else:
                slots[given] = len(values)
                values.append(node.state.buffers[position] if type(node.state) is Ready else None)
                key += kind, given.dtype if kind is Whole else node.dtypes[position]
        return tuple(key)

    def items(self) -> list[Item]:
        """The nodes as items, with slots for the parts of numbers."""
        blanks: dict[Input, Input] = {
            x: Scalar(x.dtype, tuple[Any, ...](map(Slot, range(start, start + len(x.parts)))))
            for x, start in self.slots.items()
            if isinstance(x, Scalar)
        }
        items = []
        for node in sorted(self.nodes, key=by_age):
            (traced, captured), operands, space = self.nodes[node]
            formula, site = _formula(traced, len(space)), node.site
            inputs = tuple([blanks.get(x, x) for x in captured + operands])
            items.append(Item((site, formula), formula, inputs, node.outputs, node.serial, site))
        return items


_formula = functools.lru_cache(maxsize=1024)(Formula)


def _is_generated(node: Node) -> bool:
    """Whether a short formula makes it from no stored array, as it does a draw or a range.

    To store it would take memory that the program may not have, and save little.
    """
    seen, unvisited, expressions = {node}, [node], set()
    while unvisited and len(seen) <= _MAX_REGENERATED:
        node = unvisited.pop()
        recipe = node.state
        if not isinstance(recipe, Elementwise) or recipe.call.traced.work.loops:
            return False
        if (expression := expression_of(node, recipe)) in expressions:
            return False
        expressions.add(expression)
        fresh = {x.node for x in recipe.operands if isinstance(x, Output)} - seen
        seen |= fresh
        unvisited += fresh
    return not unvisited


def last_uses(items: Sequence[Item], wanted: Iterable[Output]) -> dict[Output, int]:
    """The position of the last item that needs each value. What is wanted outlasts them all."""
    uses = {x: i for i, item in enumerate(items) for x in item.inputs if type(x) is Output}
    return uses | dict.fromkeys(wanted, len(items))
