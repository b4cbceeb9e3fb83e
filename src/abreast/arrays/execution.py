"""Running nodes in order, and keeping their errors until somebody asks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from contextvars import ContextVar

from abreast.arrays import jobs
from abreast.arrays.graph import (
    Collective,
    Elementwise,
    Failed,
    Joinable,
    Node,
    Output,
    Ready,
    Recipe,
    Whole,
    captured_by,
)
from abreast.arrays.planning.cutting import stages
from abreast.arrays.planning.fusion import Fuser
from abreast.arrays.planning.plans import Plan
from abreast.arrays.planning.rolling import roll
from abreast.arrays.planning.tapes import Item, Tape, by_age
from abreast.arrays.sites import Site
from abreast.backends.device import Device
from abreast.errors import public
from abreast.runtime import placement
from abreast.runtime.buffers import Buffer
from abreast.runtime.launching import Argument, Faulted, wait_for_devices

Group = list[Node]
"""Nodes that one pass computes."""

_MAX_WAITING = 100
_MAX_GROUP = 12

_waiting: dict[Failed, None] = {}
"""Errors that nobody has been told of, the oldest first."""

observer: ContextVar[Callable[[Pass, list[Item], Device], None] | None]
observer = ContextVar("abreast.observer", default=None)
"""Is told of each pass, and where it runs."""


def run(node: Node) -> Ready | Failed:
    """Start a node's work, if that has not been done."""
    if node.is_pending:
        run_in_order([[node]])
    assert isinstance(node.state, Ready | Failed)
    return node.state


def run_together(nodes: Iterable[Node]) -> None:
    run_in_order(grouped(nodes, stores_too=True))


def read(output: Output) -> Buffer:
    """An array's buffer, or else the error that its elements met."""
    state = run(output.node)
    if isinstance(state, Failed):
        _waiting.pop(state, None)
        raise state.error()
    return state.buffers[output.position]


@public
def synchronize() -> None:
    """Wait for all the work that has started, and raise the oldest error that nobody has seen."""
    wait_for_devices()
    for failed in list(_waiting):
        _waiting.pop(failed, None)
        raise failed.error()


def grouped(nodes: Iterable[Node], stores_too: bool) -> list[Group]:
    """The oldest first. Reductions from one site stay apart, as the turns of a loop must."""
    groups: list[Group] = []
    open_groups: dict[Hashable, Group] = {}
    for node in sorted({node for node in nodes if node.is_pending}, key=by_age):
        recipe = node.state
        kind: Hashable = None
        if isinstance(recipe, Elementwise) and stores_too:
            kind = Elementwise, node.device, node.size
        elif isinstance(recipe, Collective) and isinstance(recipe.algorithm, Joinable):
            kind = type(recipe.algorithm), node.device, recipe.operands[0].node.size
        group = open_groups.get(kind) if kind else None
        again = isinstance(recipe, Collective) and any(x.site is node.site for x in group or ())
        if group is None or again or len(group) == _MAX_GROUP:
            groups.append(group := [])
            open_groups[kind] = group
        group.append(node)
    return groups


def run_in_order(groups: list[Group]) -> None:
    """With a stack of its own, since a chain of steps is as long as the user's loop.

    Nothing here may keep a finished node, whose buffers are to go when its last reader has run.
    """
    groups.reverse()
    while groups:
        if earlier := _attempt(groups[-1]):
            groups += reversed(earlier)
            del earlier
        else:
            groups.pop()


def _attempt(group: Group) -> list[Group]:
    """Run a group, or else return those that must run before it is tried again."""
    roots = {node: recipe for node in group if isinstance(recipe := node.state, Recipe)}
    if not roots:
        return []
    pending = Pass(roots)
    if earlier := grouped(pending.tape.waiting, stores_too=False):
        return earlier
    failed = next((x.state for x in pending.tape.waiting if isinstance(x.state, Failed)), None)
    if not failed:
        items = pending.items()
        if cuts := stages(items, pending.wanted):
            return [each for stage in cuts for each in grouped(stage, stores_too=True)]
        try:
            buffers = iter(pending.launch(items))
        except Faulted as faulted:
            failed = pending.failure(faulted)
    if failed and len(roots) > 1:
        return [[node] for node in roots]
    if failed and not pending.tape.waiting and len(_waiting) < _MAX_WAITING:
        _waiting[failed] = None
    for node, recipe in roots.items():
        outcome = failed or Ready(tuple([next(buffers) for _ in node.dtypes]))
        if node.state is recipe:  # Or another thread was first, and may have written to its result.
            node.state, node.since = outcome, math.inf
    return []


class Pass:
    """A group's recipes, and all that is fused with them."""

    def __init__(self, roots: dict[Node, Recipe], stored: Container[Node] = ()) -> None:
        self.roots, self.tape = roots, Tape(roots, stored)
        self.first = next(iter(roots))
        self._collectives = [x for x in roots.values() if isinstance(x, Collective)]
        self.wanted = [x for recipe in self._collectives for x in recipe.operands]
        if not self._collectives:
            self.wanted = [Output(node, i) for node in roots for i in range(len(node.dtypes))]
        self.size = self.wanted[0].node.size if self.wanted else 0

    def items(self) -> list[Item]:
        return roll(self.tape.items(), self.wanted)

    def launch(self, items: list[Item]) -> tuple[Buffer, ...]:
        tape, fuser = self.tape, Fuser(read)
        outputs = fuser.fuse(items, self.wanted)
        fastmath = self.first.fastmath and all(node.fastmath for node in tape.nodes)
        plan = Plan(len(tape.space), tuple(fuser.steps), outputs, fastmath)
        arguments, captured = [*tape.space, *fuser.arguments], [*self._captured()]
        device = self.device([x for x in (*arguments, *captured) if type(x) is Buffer])
        if observe := observer.get():
            observe(self, items, device)
        dtypes = tuple([dtype for node in self.roots for dtype in node.dtypes])
        buffers = self._algorithm()(jobs.Job(device, self.size, plan, arguments, captured, dtypes))
        for node in tape.nodes:
            node.fused = True
        return buffers

    def device(self, inputs: list[Buffer]) -> Device:
        if self.first.device:
            return self.first.device
        each = sum([recipe.call.traced.work.cost for recipe in self.tape.nodes.values()])
        additions = self.size * each + sum([recipe.additions for recipe in self._collectives])
        return placement.place(inputs, additions, sum([node.nbytes for node in self.roots]))

    def failure(self, faulted: Faulted) -> Failed:
        """It is placed at the node whose function has the check that failed."""
        nodes = self.tape.nodes
        authors = (
            x for x in sorted(nodes, key=by_age) if faulted.fault in nodes[x].call.traced.faults
        )
        site = next(authors, self.first).site
        return Failed(functools.partial(_late_error, faulted.with_traceback(None), site))

    def _algorithm(self) -> Callable[[jobs.Job], tuple[Buffer, ...]]:
        first, *others = [recipe.algorithm for recipe in self._collectives] or [jobs.store]
        if others and isinstance(first, Joinable):
            return first.joined([x for x in (first, *others) if isinstance(x, Joinable)])
        return first

    def _captured(self) -> Iterator[Argument]:
        for recipe in self._collectives:
            for value in captured_by(recipe):
                yield from [read(value.output)] if isinstance(value, Whole) else value.parts


def _late_error(faulted: Faulted, site: Site | None) -> BaseException:
    error = faulted.fault.build(faulted.details)
    error.add_note(f"in the array that was written at\n{site and site.span}")
    return error
