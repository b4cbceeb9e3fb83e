"""Running nodes in order, and keeping their errors until somebody asks."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Hashable, Iterable
from time import perf_counter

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
    make,
    on_host,
)
from abreast.arrays.planning.cached_plans import cached_plan
from abreast.arrays.planning.stencils import StencilLoop, stencil_loops
from abreast.arrays.planning.tapes import by_age
from abreast.arrays.running.groups import FusedGroup
from abreast.arrays.sites import Site
from abreast.backends.device import HostArray
from abreast.errors import UnsupportedError, public
from abreast.patterns.jobs import Joinable
from abreast.runtime import timeline
from abreast.runtime.launching import Faulted, wait_for_devices
from abreast.runtime.memory.buffers import Buffer
from abreast.span import Span

Group = list[Node]
"""Nodes that one pass computes."""

_MAX_WAITING = 100
_MAX_GROUP = 12
_RECIPES = Elementwise, Collective

_waiting: dict[Failed, None] = {}
"""Errors that nobody has been told of, the oldest first."""


def run(node: Node, to_host: bool = False) -> Ready | Failed:
    """Start a node's work, unless that is done. `to_host` says that the host will read it."""
    if type(node.state) is not Ready and (earlier := _attempt([node], to_host)):
        earlier.append([node])
        run_in_order(earlier, to_host, needed=len(earlier) - 1)
    return node.state  # type: ignore[return-value]


def run_together(nodes: Iterable[Node], to_host: bool = False) -> None:
    run_in_order(grouped(nodes, stores_too=True), to_host)


def read(output: Output, to_host: bool = False) -> Buffer:
    """An array's buffer, or else the error that its elements met."""
    if type(state := output.node.state) is not Ready:
        state = run(output.node, to_host)
    if isinstance(state, Failed):
        _waiting.pop(state, None)
        raise state.error()
    if to_host and dropped_checks:
        raise_dropped_errors()
    return state.buffers[output.position]


def fetch(output: Output) -> HostArray:
    """Return an array's elements on the host, in its shape."""
    return read(output, to_host=True).host().reshape(output.node.shape)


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
    """Group nodes, the oldest first. Reductions of one site are iterations, and stay apart."""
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


def run_in_order(groups: list[Group], to_host: bool = False, needed: int = 0) -> None:
    """Run groups from a stack of its own, since a chain of steps is as long as the user's loop.

    The first `needed` groups are only there for the others' sake, and are not for the host.
    Nothing here may keep a finished node, whose buffers are to go when its last reader has run.
    """
    groups.reverse()
    fetched = (len(groups) - needed) * to_host  # So many at the bottom are for the host.
    while groups:
        if earlier := _attempt(groups[-1], len(groups) <= fetched):
            groups += reversed(earlier)
            del earlier
        else:
            groups.pop()
            if fetched > len(groups):
                fetched -= 1


def _attempt(group: Group, to_host: bool) -> list[Group]:
    """Run a group, or else return those that must run before it is tried again."""
    roots: dict[Node, Recipe] = {}
    for node in group:
        if isinstance(recipe := node.state, _RECIPES):
            roots[node] = recipe
    if not roots:
        return []
    pending = FusedGroup(roots)
    waiting, failed = pending.tape.waiting, None
    may_step = (waiting or pending.first.writes) and not pending.first.is_searched
    if may_step and (loops := stencil_loops(roots)):
        del pending, waiting, roots
        _run_loops(loops)
        return [group]
    if waiting:
        if earlier := grouped(waiting, stores_too=False):
            return earlier
        failed = next((x.state for x in waiting if isinstance(x.state, Failed)), None)
    if not failed:
        plan = cached_plan(pending.tape)
        if pending.first.device and pending.tape.has_tables and pending.send_parts_alone():
            return [group]
        if isinstance(plan, list):
            return [each for stage in plan for each in grouped(stage, stores_too=True)]
        try:
            buffers = pending.launch(plan, to_host)
        except Faulted as faulted:
            site = pending.author_of(faulted.fault)
            failed = Failed(functools.partial(_late_error, faulted.with_traceback(None), site))
        else:
            for node, recipe in roots.items():
                own, buffers = buffers[: len(node.dtypes)], buffers[len(node.dtypes) :]
                if node.state is recipe:  # Or another thread was first, and may have written to it.
                    node.finish(make(Ready, (own,)))
            return []
    if len(roots) > 1:
        return [[node] for node in roots]
    for check in pending.tape.nodes:
        if isinstance(check, IndexCheck):
            check.failure = failed
    if not waiting and len(_waiting) < _MAX_WAITING:
        _waiting[failed] = None
    if (node := pending.first).state is roots[node]:
        node.finish(failed)
    return []


def _run_loops(loops: list[StencilLoop]) -> None:
    """Run each stencil's loop as one program, or else leave it to run an iteration at a time."""
    from abreast.arrays.planning.programs import compiled_loop  # noqa: PLC0415 (loads the compiler)

    loops.reverse()
    while loops:
        body, trips, inputs, results = loops.pop()
        run_together(x.node for x in inputs if isinstance(x, Output))
        memories = [on_host(x) if isinstance(x, Output) else x for x in inputs]
        if any(memory is None for memory in memories):
            continue
        with contextlib.suppress(UnsupportedError), timeline.Line(_span_of(results[0])):
            program, started = compiled_loop(body), perf_counter()
            for node, memory in zip(results, program(trips, memories) or (), strict=False):  # type: ignore[arg-type]
                if node.is_pending:
                    node.finish(Ready((Buffer.holding(memory),)))
            timeline.note("kernel", "cpu", started)


def _span_of(node: Node) -> Span | None:
    return node.site.span if node.site else None


def _late_error(faulted: Faulted, site: Site | None) -> BaseException:
    error = faulted.fault.build(faulted.details)
    error.add_note(f"in the array that was written at\n{site and site.span}")
    return error
