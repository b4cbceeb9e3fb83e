"""Finding the loops of the graph whose iterations need each other's neighbours, as a stencil's do.

Such a loop cannot go inside a kernel, since each iteration must be stored before the next. It is
rolled as any other is, and then written in the program IR, whose passes fuse it and plan its
memory.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from abreast.arrays.graph import (
    Collective,
    Elementwise,
    Node,
    Output,
    Ready,
    Recipe,
    Scalar,
    Whole,
    as_strided_read,
    inputs_of,
    make,
)
from abreast.arrays.memory.layouts import Layout, contiguous
from abreast.arrays.planning.repeats import Repeat, repeats
from abreast.arrays.planning.rolling import Irregular, Recurrence, Variable
from abreast.arrays.planning.tapes import Item, by_age, last_uses
from abreast.arrays.sites import Site
from abreast.backends.device import Device, HostArray
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import DType, words_of
from abreast.garbage import collector_paused
from abreast.ir.program.boundary import MAX_RANK
from abreast.patterns.jobs import DTypes, Shape
from abreast.runtime import registry
from abreast.runtime.placement import payoff, placing

_FEWEST_ITERATIONS = 4
_LONGEST_BODY = 400
_MAX_INPUTS = 256
_EAGER_WRITES = 256
_BODIES_ON_TRUST = 3
_SECONDS_A_NODE, _SECONDS_A_BYTE = 10e-6, 1e-10
"""What rolling saves in each iteration: planning and launching, and a copy of the array."""


class Slices(NamedTuple):
    """A layout, as an affine map from its indices to those of its array."""

    shape: Shape
    starts: Shape
    steps: tuple[Shape, ...]
    """How far the array's indices move along each of its own axes."""


@dataclass(frozen=True, slots=True, eq=False)
class Instruction:
    """A node of a loop's body. Its first input is the array that it has `slices` of, if any."""

    site: Site | None
    shape: Shape
    dtype: DType
    traced: Traced | None
    """Its function, or None for a strided read or an update."""
    rank: int = 0
    """How many indices its function takes. A single one is the position."""
    slices: Slices | None = None


class Ref(NamedTuple):
    """Where an operand comes from: an earlier "instruction", a "variable" or an "input"."""

    kind: str
    number: int


class Body(NamedTuple):
    """A loop, with all that its program depends on."""

    instructions: tuple[tuple[Instruction, tuple[Ref, ...]], ...]
    variables: tuple[tuple[Ref, Ref], ...]
    """What each is in the first iteration, and in the next."""
    inputs: tuple[tuple[DType, Shape | bool], ...]
    """Each input's dtype, and its shape or for a number whether it changes as the loop runs."""


class StencilLoop(NamedTuple):
    body: Body
    trips: int
    inputs: list[Output | HostArray]
    """The inputs. A number is in an array, with an element for each iteration if it changes."""
    results: list[Node]
    """The node whose elements each variable ends up with."""


def runs_on_the_cpu(device: Device | None, nbytes: int) -> bool:
    """Whether work on an array of some size is sure to run there, under a choice of device."""
    if device:
        return device.name == "cpu"
    return 8 * nbytes <= placing.TINY or registry.lacks_gpus()


def can_be_deferred(*nodes: Node) -> bool:
    """Whether some nodes wait only on maps and updates, which can neither fail nor change."""
    seen, unvisited = {*nodes}, [*nodes]
    for node in unvisited:
        if type(recipe := node.state) is Ready and any(x.volatile for x in recipe.buffers):
            return False
        if node.writes or type(recipe) is Ready:
            continue
        if (
            type(recipe) is not Elementwise
            or recipe.call.traced.faults
            or len(seen) > _LONGEST_BODY
        ):
            return False
        for given in recipe.operands + recipe.call.captured:
            if type(given) is Whole:
                given = given.output
            if type(given) is Output and given.node not in seen:
                seen.add(given.node)
                unvisited.append(given.node)
    return True


def stencil_loops(roots: Collection[Node], claims: bool = True) -> list[StencilLoop]:
    """The loops that some nodes wait on, the oldest first. A search `claims` the nodes it sees."""
    loops = list[StencilLoop]()
    with collector_paused():
        if len(items := _gathered(roots)) >= 2 * _FEWEST_ITERATIONS:
            last_use = last_uses(items, [Output(root) for root in roots])
            found = (_rolled(items, x, last_use) for x in repeats(items, innermost=False))
            loops += [loop for loop in found if loop and (not claims or _repays(loop))]
    rolled = {each.site for loop in loops for each, _ in loop.body.instructions}
    for item in items if claims else ():
        (node := item.outputs[0].node).is_searched = True
        if node.writes and node.site and node.site not in rolled:
            node.site.eager_writes = _EAGER_WRITES
    return loops


def _repays(loop: StencilLoop) -> bool:
    """Whether to run a loop as a program. The first few shapes of its lines are taken on trust."""
    instructions = [each for each, _ in loop.body.instructions]
    account, bought = _purchases(*[each.site for each in instructions])
    if loop.body in bought:
        return True
    nbytes = max(math.prod(each.shape) * each.dtype.itemsize for each in instructions)
    saving = loop.trips * (len(instructions) * _SECONDS_A_NODE + nbytes * _SECONDS_A_BYTE)
    if len(bought) >= _BODIES_ON_TRUST and not account.repays(saving):
        account.note_loss(saving)
        return False
    account.lost = 0
    bought.append(loop.body)
    return True


@functools.lru_cache(maxsize=256)
def _purchases(*sites: Site | None) -> tuple[payoff.Account, collections.deque[Body]]:
    """The account of a loop's lines, and the latest bodies of theirs that have been compiled."""
    return payoff.Account(), collections.deque(maxlen=16)


def _gathered(roots: Collection[Node]) -> list[Item]:
    """The nodes that a program could compute, in the order in which they were recorded."""
    items, seen, unvisited = list[Item](), {*roots}, [*roots]
    for node in unvisited:
        recipe = node.state
        if type(recipe) is not Elementwise and type(recipe) is not Collective:
            continue
        if not node.is_searched and (item := _item(node, recipe)):
            items.append(item)
            inputs: Iterable[Any] = item.inputs
        else:
            inputs = map(Output, inputs_of(recipe)) if node in roots else ()
        for given in inputs:
            if type(given) is Output and given.node not in seen:
                seen.add(given.node)
                unvisited.append(given.node)
    return sorted(items, key=by_age)


def _item(node: Node, recipe: Recipe) -> Item | None:
    """A node as a part of a loop, if a program can compute it."""
    inputs: tuple[Any, ...] = recipe.operands
    part = None
    if isinstance(recipe, Collective):
        if not node.writes:
            return None
        base = recipe.arrays[0].output
        part, inputs, function = (node.writes, base.node.shape), (base, *inputs), None
    elif node.reads and not inputs and (found := as_strided_read(node, recipe)):
        part, inputs, function = (found[1], found[0].node.shape), found[:1], None
    else:
        inputs, function = recipe.call.captured + inputs, recipe.call.traced
        for given in inputs:
            is_operand = type(given) is Output and given.node.shape == node.shape
            if not (is_operand or type(given) is Scalar) or given.dtype.names:
                return None
    form = node.site, node.shape, node.dtypes, function, recipe.space, part
    if node.fastmath or not (token := _instruction(node.device, *form)):
        return None
    item: Item = make(Item, (token, None, inputs, node.outputs, node.serial, node.site))
    return item


@functools.lru_cache(maxsize=4096)
def _instruction(
    device: Device | None,
    site: Site | None,
    shape: Shape,
    dtypes: DTypes,
    traced: Traced | None,
    space: Shape,
    part: tuple[Layout, Shape] | None,
) -> Instruction | None:
    """A node's instruction, the same object in each iteration. A `part` has its array's shape."""
    dtype, *others = dtypes
    if others or dtype.names or len(shape) > MAX_RANK or 0 in shape:
        return None
    if not runs_on_the_cpu(device, math.prod(shape) * dtype.itemsize):
        return None
    if part:
        return (slices := _as_slices(*part)) and Instruction(site, shape, dtype, None, 0, slices)
    if not traced or traced.faults or traced.work.loops or (len(space) > 1 and space != shape):
        return None
    return Instruction(site, shape, dtype, traced, len(space))


def _as_slices(layout: Layout, shape: Shape) -> Slices | None:
    """A layout in an array of a shape, unless it is more than slices, transposes and new axes."""
    if not 0 < len(shape) <= MAX_RANK:
        return None
    strides, steps = contiguous(shape).strides, []
    starts = tuple(int(x) for x in np.unravel_index(layout.offset, shape))
    for length, stride in zip(layout.shape, layout.strides, strict=True):
        moves = [0] * len(shape)
        if length > 1 and stride:
            axis = next(k for k, own in enumerate(strides) if shape[k] > 1 and not stride % own)
            moves[axis] = stride // strides[axis]
        steps.append(tuple(moves))
    for axis, start in enumerate(starts):
        reaches = [(n - 1) * moves[axis] for n, moves in zip(layout.shape, steps, strict=True)]
        low, high = (start + sum(pick(x, 0) for x in reaches) for pick in (min, max))
        if low < 0 or high >= shape[axis]:
            return None
    return Slices(layout.shape, starts, tuple(steps))


def _rolled(
    items: list[Item], repeat: Repeat, last_use: Mapping[Output, int]
) -> StencilLoop | None:
    """A repeat as a loop, or else without its first iteration, whose arrays may be others."""
    for start in (repeat.start, repeat.start + repeat.period):
        span = items[start : repeat.end]
        if len(span) < _FEWEST_ITERATIONS * repeat.period or repeat.period > _LONGEST_BODY:
            break
        if not any(cast(Instruction, item.token).slices for item in span[: repeat.period]):
            break
        escaping = [x for item in span for x in item.outputs if last_use.get(x, 0) >= repeat.end]
        with contextlib.suppress(Irregular):
            return _as_loop(Recurrence(span, repeat.period, escaping))
    return None


def _as_loop(recurrence: Recurrence) -> StencilLoop | None:
    """A recurrence as a stencil's loop, or None if it reads no neighbours and so fits a kernel."""
    inputs: list[Output | HostArray] = []
    types: list[tuple[DType, Shape | bool]] = []

    def source(operand: Variable | list[Any]) -> Ref:
        if not isinstance(operand, list):
            (instruction, _), first = operand
            return (
                Ref("variable", recurrence.variables[operand])
                if first
                else Ref("instruction", instruction)
            )
        if isinstance(given := operand[0], Scalar):
            words = np.array([x.parts for x in operand], words_of(given.dtype)[0].dtype)
            inputs.append(words.reshape(-1).view(given.dtype))
            types.append((given.dtype, len(operand) > 1))
        else:
            inputs.append(given)
            types.append((given.dtype, given.node.shape))
        return Ref("input", len(inputs) - 1)

    pairs = zip(recurrence.instances, recurrence.operands, strict=True)
    instructions = tuple(
        (cast(Instruction, instances[0].token), tuple(map(source, operands)))
        for instances, operands in pairs
    )
    variables = tuple(
        (source([first[-1]]), source((result, first[:-1])))
        for result, first in recurrence.variables
    )
    is_stepped = any(each.slices and given[0].kind != "input" for each, given in instructions)
    if not is_stepped or len(inputs) > _MAX_INPUTS:
        return None
    results = [
        recurrence.instances[instruction][-len(first)].outputs[0].node
        for (instruction, _), first in recurrence.variables
    ]
    return StencilLoop(
        Body(instructions, variables, tuple(types)), recurrence.trips, inputs, results
    )
