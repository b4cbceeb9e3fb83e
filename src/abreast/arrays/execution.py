"""Running nodes in order, and keeping their errors until somebody asks."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Container, Hashable, Iterable

from abreast.arrays.graph import (
    Collective,
    Elementwise,
    Failed,
    IndexCheck,
    Node,
    Output,
    Ready,
    Recipe,
    dropped_checks,
)
from abreast.arrays.passes import Pass
from abreast.arrays.planning.blueprints import blueprint_of
from abreast.arrays.planning.tapes import by_age
from abreast.arrays.sites import Site
from abreast.errors import public
from abreast.patterns.jobs import Joinable
from abreast.runtime.launching import Faulted, wait_for_devices
from abreast.runtime.memory.buffers import Buffer

Group = list[Node]
"""Nodes that one pass computes."""

_MAX_WAITING = 100
_MAX_GROUP = 12

_waiting: dict[Failed, None] = {}
"""Errors that nobody has been told of, the oldest first."""


def run(node: Node, homeward: bool = False) -> Ready | Failed:
    """Start a node's work, unless that is done. `homeward` says that the host will read it."""
    if node.is_pending:
        run_in_order([[node]], homeward)
    assert isinstance(node.state, Ready | Failed)
    return node.state


def run_together(nodes: Iterable[Node], homeward: bool = False) -> None:
    run_in_order(grouped(nodes, stores_too=True), homeward)


def read(output: Output, homeward: bool = False) -> Buffer:
    """An array's buffer, or else the error that its elements met."""
    state = run(output.node, homeward)
    if isinstance(state, Failed):
        _waiting.pop(state, None)
        raise state.error()
    if homeward and dropped_checks:
        raise_dropped_errors()
    return state.buffers[output.position]


def succeeds(node: Node) -> bool:
    """Run a node whose error nobody is to be told of."""
    if isinstance(state := run(node), Failed):
        _waiting.pop(state, None)
    return isinstance(state, Ready)


def raise_dropped_errors(any_thread: bool = False) -> None:
    """Check the indices of the gathers that this thread has dropped unread."""
    for check in [x for x in dropped_checks if any_thread or x.thread == threading.get_ident()]:
        with contextlib.suppress(ValueError):
            dropped_checks.remove(check)
        if isinstance(state := check.failure or run(check), Failed) and state in _waiting:
            _waiting.pop(state, None)
            raise state.error()


@public
def synchronize() -> None:
    """Wait for all the work that has started, and raise the oldest error that nobody has seen."""
    wait_for_devices()
    raise_dropped_errors(any_thread=True)
    for failed in list(_waiting):
        _waiting.pop(failed, None)
        raise failed.error()


def grouped(nodes: Iterable[Node], stores_too: bool) -> list[Group]:
    """The oldest first. Reductions from one site stay apart, as the turns of a loop must."""
    groups: list[Group] = []
    open_groups: dict[Hashable, Group] = {}
    if len(pending := {node for node in nodes if node.is_pending}) == 1:
        return [[*pending]]
    for node in sorted(pending, key=by_age):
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


def run_in_order(groups: list[Group], homeward: bool = False) -> None:
    """With a stack of its own, since a chain of steps is as long as the user's loop.

    Nothing here may keep a finished node, whose buffers are to go when its last reader has run.
    """
    groups.reverse()
    read_next = {node.serial for group in groups for node in group if homeward}
    while groups:
        if earlier := _attempt(groups[-1], read_next):
            groups += reversed(earlier)
            del earlier
        else:
            groups.pop()


def _attempt(group: Group, read_next: Container[int]) -> list[Group]:
    """Run a group, or else return those that must run before it is tried again."""
    roots = {node: recipe for node in group if isinstance(recipe := node.state, Recipe)}
    if not roots:
        return []
    pending = Pass(roots)
    waiting, failed = pending.tape.waiting, None
    if waiting:
        if earlier := grouped(waiting, stores_too=False):
            return earlier
        failed = next((x.state for x in waiting if isinstance(x.state, Failed)), None)
    if not failed:
        blueprint = blueprint_of(pending.tape)
        if pending.send_parts_alone():
            return [group]
        if isinstance(blueprint, list):
            return [each for stage in blueprint for each in grouped(stage, stores_too=True)]
        try:
            buffers = iter(pending.launch(blueprint, pending.first.serial in read_next))
        except Faulted as faulted:
            site = pending.author_of(faulted.fault)
            failed = Failed(functools.partial(_late_error, faulted.with_traceback(None), site))
    if failed and len(roots) > 1:
        return [[node] for node in roots]
    for check in pending.tape.nodes if failed else ():
        if isinstance(check, IndexCheck):
            check.failure = failed
    if failed and not waiting and len(_waiting) < _MAX_WAITING:
        _waiting[failed] = None
    for node, recipe in roots.items():
        outcome = failed or Ready(tuple([next(buffers) for _ in node.dtypes]))
        if node.state is recipe:  # Or another thread was first, and may have written to its result.
            node.state, node.since = outcome, math.inf
    return []


def _late_error(faulted: Faulted, site: Site | None) -> BaseException:
    error = faulted.fault.build(faulted.details)
    error.add_note(f"in the array that was written at\n{site and site.span}")
    return error
