"""Adding nodes to the graph, and running old ones before they hold too much memory.

A clock ticks for each node, and for each few kilobytes that are or will be stored. So the age of a
chain of pending nodes bounds both its length and the buffers that it can have gathered. A chain
that is too old is run up to the start of a recent iteration of its loop, so that all its pieces are
the same kernel. Each thread looks only after the nodes that it has recorded.
"""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Hashable, Iterable
from math import prod
from typing import Any, cast

from abreast.arrays.graph import (
    UPDATES,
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
    inputs_of,
)
from abreast.arrays.planning.tapes import by_age
from abreast.arrays.running import execution
from abreast.arrays.sites import Site
from abreast.frontend.tracing.values import DType
from abreast.patterns.jobs import Shape
from abreast.runtime import registry
from abreast.runtime.floating_point import fastmath
from abreast.runtime.memory.buffers import exposed

_MAX_AGE = 2.0**14
_BYTES_PER_TICK = 2**14
_FEW = 256
"""The most elements that take no more memory than a node does."""
_RECENT = 256
"""The nodes among which the ends of all of a loop's chains are looked for."""
_UNROLLED_UPDATES = 32
"""The updates that count as one stored array, which bounds their cost if they are not rolled."""
_MAX_SITES = 4096
_MAX_SUMMARIES = 4
"""How many small results of one site may wait, each with the large array that it is made from."""


class _Backlog:
    def __init__(self) -> None:
        self.now = 0.0
        self.recent: collections.deque[weakref.ref[Node]] = collections.deque(maxlen=_RECENT)
        self.summaries: dict[Site, list[weakref.ref[Node]]] = {}


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.backlog = _Backlog()


_thread = _PerThread()


def record(shape: Shape, dtypes: tuple[DType, ...], recipe: Recipe, site: Site) -> Node:
    """Add a node to the graph, for the device and the settings that hold here."""
    node, backlog = Node(shape, dtypes, recipe), _thread.backlog
    node.device, node.site, node.fastmath = registry.chosen(), site, fastmath.get()
    since = now = backlog.now = backlog.now + 1.0
    for operand in recipe.operands:
        if type(operand) is Output:
            (given := operand.node).shared = True
            if given.since < since:
                since = given.since
            if given.eldest < node.eldest:
                node.eldest = given.eldest
    node.since = since
    if recipe.call.captured if type(recipe) is Elementwise else _may_hold_much(node, recipe):
        _note_stored_inputs(backlog, node, recipe, site)
        now, since = backlog.now, node.since
    if exposed and _reads_exposed(recipe):
        execution.run(node)
    elif now - since > _MAX_AGE * 0.5:
        backlog.recent.append(weakref.ref(node))
        if now - since > _MAX_AGE:
            _catch_up(backlog)
    return node


def _may_hold_much(node: Node, recipe: Any) -> bool:
    """Whether a collective has inputs or results that the clock should count."""
    if recipe.arrays or not recipe.operands or (recipe.call and recipe.call.captured):
        return True
    return bool(prod(node.shape) + prod(recipe.operands[0].node.shape) > _FEW)


def _reads_exposed(recipe: Recipe) -> bool:
    for given in recipe.operands + captured_by(recipe):
        if type(given) is not Scalar:
            node, position = given.output if isinstance(given, Whole) else cast(Output, given)
            if type(node.state) is Ready and node.state.buffers[position].is_exposed:
                return True
    return False


def note_stored(nbytes: int) -> None:
    _thread.backlog.now += nbytes // _BYTES_PER_TICK


def _note_stored_inputs(backlog: _Backlog, node: Node, recipe: Recipe, site: Site) -> None:
    if type(recipe) is Collective and recipe.verb == UPDATES:  # A rolled one stores nothing.
        (old := recipe.arrays[0].output.node).add_reader(node)
        node.since, node.eldest = min(node.since, old.since), min(node.eldest, old.eldest)
        return note_stored(node.nbytes // _UNROLLED_UPDATES)
    is_summary = type(recipe) is Collective
    for given in captured_by(recipe):
        if type(given) is Whole:
            if (whole := given.output.node).readers is None and not whole.writes:
                note_stored(whole.nbytes)
            whole.add_reader(node)
            node.since, node.eldest = min(node.since, whole.since), min(node.eldest, whole.eldest)
            is_step = whole.writes and whole.is_pending
            is_summary = is_summary or (whole.size > 2 * node.size and not is_step)
    if type(recipe) is Collective:
        nbytes = node.nbytes
        for operand in recipe.operands:
            nbytes += operand.node.nbytes
        backlog.now += nbytes // _BYTES_PER_TICK
    if is_summary:
        if len(backlog.summaries) > _MAX_SITES:
            backlog.summaries.clear()
        earlier = backlog.summaries.setdefault(site, [])
        earlier.append(weakref.ref(node))
        oldest = earlier.pop(0)() if len(earlier) > _MAX_SUMMARIES else None
        if oldest and _holds_more(oldest.state, recipe):
            execution.run(oldest)


def _holds_more(older: object, newer: Recipe) -> bool:
    """Whether an older node holds other inputs than a newer one. Reads of one array do not."""
    if isinstance(older, Elementwise):
        return not {*inputs_of(older)} <= {*inputs_of(newer)}
    return isinstance(older, Collective)


def _catch_up(backlog: _Backlog) -> None:
    alive = (node for ref in backlog.recent if (node := ref()))
    pending = _ancestors(x for x in alive if backlog.now - x.since > _MAX_AGE // 2)
    nodes = sorted(pending, key=by_age)
    kept = nodes[_horizon([expression_of(node, pending[node]) for node in nodes]) :]
    needed = {x for node in kept for x in inputs_of(pending[node]) if x.serial < kept[0].serial}
    due = execution.grouped(needed.intersection(pending), stores_too=True)
    del pending, nodes, needed  # Or every array on the way would be kept until the last has run.
    execution.run_in_order(due)
    for node in kept:
        node.since = max(node.since, backlog.now)


def _ancestors(roots: Iterable[Node]) -> dict[Node, Recipe]:
    found: dict[Node, Recipe] = {}
    unvisited = [*roots]
    while unvisited:
        node = unvisited.pop()
        if node not in found and isinstance(recipe := node.state, Recipe):
            found[node] = recipe
            unvisited += inputs_of(recipe)
    return found


def _horizon(expressions: list[Hashable]) -> int:
    """How many nodes to run. A long loop keeps two whole iterations, to be still seen as one."""
    places = collections.defaultdict(list)
    for position, expression in enumerate(expressions):
        places[expression].append(position)
    horizon, newest = 0, places[expressions[-1]] if expressions else []
    if len(newest) > 2:
        first = next(each for each in places.values() if len(each) > 2 and each[-1] > newest[-2])
        horizon = first[-3 if len(expressions) > _RECENT else -2]
    return horizon if len(expressions) - horizon < _MAX_AGE // 2 else len(expressions) - 1
