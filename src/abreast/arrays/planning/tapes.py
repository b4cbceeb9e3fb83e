"""The nodes that one kernel could compute, in the order in which the program wrote them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from abreast.arrays.graph import (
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
    """Stands for one of a tape's values."""

    place: int


class Listing:
    """The numbers of one type that change from turn to turn of a kernel's loops."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.words: list[Any] = []


Input = Output | Scalar | Whole | Listing


class Item(NamedTuple):
    """A node, or a loop that has been rolled."""

    token: Hashable
    """Equal for items that could be one instruction of a loop."""
    operation: Formula | Loop
    inputs: tuple[Input, ...]
    outputs: Sequence[Output]
    serial: int
    origin: Site | Turns | None


class Turns(NamedTuple):
    trips: int
    first: Sequence[Item]


class Tape:
    """Gathers what some nodes wait on, as far as it can be fused with them."""

    def __init__(self, roots: dict[Node, Recipe], stored: Container[Node] = ()) -> None:
        """`stored` are taken to have run."""
        first, recipe = next(iter(roots.items()))
        self._device, self._stored = first.device, stored
        self._repeats = min(first.fused, 1)
        """A result that is stored at its second use takes along what led to it, but only once."""
        self.space: Shape = recipe.space if len(recipe.space) > 1 else ()
        self._is_flat = not isinstance(recipe, Elementwise) and len(recipe.space) == 1
        """Whether a collective asks by a single index, which several could not stand for."""
        self.nodes: dict[Node, Elementwise] = {}
        self.waiting: dict[Node, None] = {}
        """The inputs that have no buffers: they have yet to run, or have failed."""
        self.wanted: list[Output] = []
        self.values: list[Any] = []
        """The numbers and buffers that it takes from outside, once `structure` has found them."""
        self.slots: dict[Input, int] = {}
        """Where each input's values begin."""
        unvisited: list[Recipe] = []
        for node, recipe in roots.items():
            if isinstance(recipe, Elementwise):
                self.wanted += [Output(node, i) for i in range(len(node.dtypes))]
                if not self._admit(node, recipe):
                    self.waiting[node] = None
                    continue
            else:
                self.wanted += recipe.operands
            unvisited.append(recipe)
        self._gather(unvisited)

    def _gather(self, unvisited: list[Recipe]) -> None:
        nodes = self.nodes
        for recipe in unvisited:
            for operand in recipe.operands:
                if type(operand) is Output and (node := operand.node) not in nodes:
                    state = node.state
                    if type(state) is Elementwise and self._fuses(node, state):
                        unvisited.append(state)
                    elif type(state) is not Ready:
                        self.waiting[node] = None
            for x in recipe.call.captured if type(recipe) is Elementwise else captured_by(recipe):
                if type(x) is Whole and type(x.output.node.state) is not Ready:
                    self.waiting[x.output.node] = None

    def _fuses(self, node: Node, recipe: Elementwise) -> bool:
        """What will be stored anyway is not computed as well, nor is what is wanted again."""
        if node.device is not self._device or node.readers or node in self._stored:
            return False
        return (node.fused <= self._repeats or _is_generated(node)) and self._admit(node, recipe)

    def _admit(self, node: Node, recipe: Elementwise) -> bool:
        """A kernel has one index space."""
        if len(recipe.space) > 1:
            if self._is_flat:
                return False
            self.space = self.space or recipe.space
            if recipe.space != self.space:
                return False
        self.nodes[node] = recipe
        return True

    def structure(self) -> Hashable:
        """All that planning may depend on: the steps, and which of their inputs are the same."""
        nodes, order = self.nodes, sorted(self.nodes, key=by_age)
        steps: list[Any] = []
        inputs: list[Output | Scalar | Whole] = []
        for node in order:
            (traced, captured), operands, space = nodes[node]
            steps += node.site, traced, len(space), node.dtypes
            inputs += captured + operands
        inputs += self.wanted
        numbers: dict[Any, int] = dict(zip(zip(order, itertools.repeat(0)), itertools.count()))
        for given in itertools.filterfalse(numbers.__contains__, inputs):
            numbers[given] = len(numbers)
            if type(given) is Output and given.node in nodes:
                steps.append((numbers[given.node, 0], given.position))
            else:
                steps += type(given), self._take(given)
        return *steps, *map(numbers.__getitem__, inputs)

    def _take(self, given: Output | Scalar | Whole) -> DType:
        self.slots[given] = len(self.values)
        if isinstance(given, Scalar):
            self.values += given.parts
            return given.dtype
        node, position = given.output if isinstance(given, Whole) else given
        self.values.append(node.state.buffers[position] if isinstance(node.state, Ready) else None)
        return given.dtype if type(given) is Whole else node.dtypes[position]

    def items(self) -> list[Item]:
        """With slots for the parts of numbers."""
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
            outputs: tuple[Output, ...] = (Output(node),)
            if len(node.dtypes) > 1:
                outputs = tuple([Output(node, position) for position in range(len(node.dtypes))])
            items.append(Item((site, formula), formula, inputs, outputs, node.serial, site))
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
