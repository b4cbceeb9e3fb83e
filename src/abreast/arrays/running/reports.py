"""Saying which kernels compute an array, and with which loops."""

from __future__ import annotations

import collections
import linecache
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from abreast.arrays.graph import Collective, Failed, Handle, Node, Output, Ready, Recipe
from abreast.arrays.planning.cached_plans import CachedPlan, Outline, Rolled, cached_plan
from abreast.arrays.planning.stencils import StencilLoop, stencil_loops
from abreast.arrays.running import execution
from abreast.arrays.running.groups import FusedGroup
from abreast.arrays.sites import Site
from abreast.patterns.jobs import Shape
from abreast.runtime.placement import placing
from abreast.runtime.placement.placing import Decision

_MAX_KINDS = 64


class Kernel(NamedTuple):
    """What `explain` tells of one kernel."""

    verb: str
    site: Site | None
    device: str
    forced: bool
    body: Outline


class Log:
    """A list of kernels, in which those that differ only in shape are counted together."""

    def __init__(self) -> None:
        self._runs: collections.Counter[Kernel] = collections.Counter()
        self._decisions: dict[Kernel, Decision] = {}
        self._shapes: dict[Kernel, Shape] = {}

    def note(self, each: FusedGroup, plan: CachedPlan, decision: Decision) -> None:
        first, recipe = next(iter(each.roots.items()))
        verb = recipe.verb if isinstance(recipe, Collective) else "stores"
        device = decision.device.name if decision.device else placing.NUMPY
        kernel = Kernel(verb, first.site, device, bool(first.device), plan.outline)
        if kernel in self._runs or len(self._runs) < _MAX_KINDS:
            self._runs[kernel] += 1
            self._decisions[kernel] = decision
            wanted = each.tape.wanted
            self._shapes.setdefault(kernel, (wanted[0].node if wanted else first).shape)

    def lines(self) -> Iterator[str]:
        for number, (kernel, runs) in enumerate(self._runs.items(), 1):
            weighed = self._decisions[kernel].placement
            unforced = "by the estimates" if weighed else "too short to move"
            why = "as asked" if kernel.forced else unforced
            what = f"{kernel.verb} elements of shape {self._shapes[kernel]}"
            times = f", {runs:,} times" * (runs > 1)
            yield f"kernel {number} {what}{times}, on {kernel.device} ({why})"
            last = () if kernel.verb == "stores" or kernel.site in kernel.body else (kernel.site,)
            yield from _listed((*kernel.body, *last), "  ")
            if weighed:
                yield f"  chosen: {weighed.best}"
                yield from (f"  passed over: {estimate}" for estimate in weighed.rejected)


def of_array(array: Handle) -> str:
    """Explain how an array would be computed, without running anything."""
    output = array._root._output
    return "\n".join(filter(None, [_of_output(output), output.node.remark]))


def _of_output(output: Output) -> str:
    state = output.node.state
    if isinstance(state, Failed):
        return f"Computing it failed: {state.error()}"
    if isinstance(state, Ready):
        buffer = state.buffers[output.position]
        places = ["the host"] * buffer.on_host + [device.name for device in buffer.homes]
        return f"It has been computed, and is in the memory of {' and '.join(places)}."
    log, done, groups = Log(), set[Node](), [[output.node]]
    loops = stencil_loops([output.node], claims=False)
    for loop in loops:
        done.update(loop.results)
        groups += [[x.node] for x in loop.inputs if isinstance(x, Output)]
    while groups:
        roots = {x: x.state for x in groups[-1] if isinstance(x.state, Recipe) and x not in done}
        if earlier := roots and _foresee(FusedGroup(roots, done), done, log):
            groups += reversed(earlier)
        else:
            done.update(groups.pop())
    return "\n".join([*log.lines(), *(line for loop in loops for line in _of_loop(loop))])


def _of_loop(loop: StencilLoop) -> Iterator[str]:
    yield f"loop of {loop.trips:,} iterations, compiled whole, on cpu:"
    yield from _listed([each.site for each, _ in loop.body.instructions], "  ")


def _foresee(each: FusedGroup, done: set[Node], log: Log) -> list[execution.Group]:
    if earlier := execution.grouped(each.tape.waiting.keys() - done, stores_too=False):
        return earlier
    if isinstance(plan := cached_plan(each.tape), list):
        return plan
    device = each.first.device
    decision = Decision(device) if device else placing.decide(each.request(plan, False))
    log.note(each, plan, decision)
    return []


def _listed(body: Iterable[Site | Rolled | None], indent: str) -> Iterator[str]:
    shown = set()
    for part in body:
        if isinstance(part, Rolled):
            yield f"{indent}loop of {part.trips:,} iterations, rolled into the kernel:"
            yield from _listed(part.body, indent + "  ")
        elif part and (span := part.span) not in shown:
            shown.add(span)
            text = linecache.getline(span.filename, span.line).strip()
            yield f"{indent}{os.path.basename(span.filename)}:{span.line}  {text}".rstrip()
