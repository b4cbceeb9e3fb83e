"""A kernel's launch on the CPU as a program for the native entry: guards, and one dispatch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from abreast.backends.device import Device
from abreast.frontend.tracing.specs import NumberSpec, PartialSpec, TupleSpec
from abreast.frontend.tracing.values import INT64
from abreast.ir.program import boundary
from abreast.ir.program.boundary import Access, Place
from abreast.kernels.geometry import Extent
from abreast.kernels.specialising import Specialised
from abreast.patterns.jobs import Real
from abreast.runtime.entry.arguments import Arguments
from abreast.runtime.entry.guards import Roots
from abreast.runtime.entry.sites import LaunchSite
from abreast.runtime.entry.tracing import LaunchTrace
from abreast.runtime.launching import Faulted
from abreast.runtime.placement import placing

_GRID = TupleSpec((NumberSpec(INT64, weak=True),) * 3)


class Launched(NamedTuple):
    """A launch that Python has just made. The function and the grid are the entry's callee."""

    function: Callable[..., None]
    grid: Extent
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    specialised: Specialised
    values: list[Any]


def add_version(site: LaunchSite, trace: LaunchTrace, launched: Launched, cpu: Device) -> None:
    """Let later launches with such arguments skip Python, if guards can tell which those are."""
    specialised = launched.specialised
    places = [i for i, value in enumerate(launched.values) if not isinstance(value, Real)]
    uses = dict(zip(places, specialised.uses(launched.values), strict=True))
    firsts = dict(zip(places, [places[i] for i in specialised.signature.same_as], strict=True))
    written = {i for i in places if uses[firsts[i]].written}
    given = _guarded(trace, launched, written)
    if specialised.log.calls or not trace.is_whole:
        return

    apart = []
    for place, array in given.arrays.items():
        if (first := given.arrays[firsts[place]]) is array:
            apart.append((array.memory, place in written))
        else:
            trace.is_whole &= trace.objects[array.input] is trace.objects[first.input]
            trace.guard(array.input, boundary.IsInput(first.input, same=True))
    for position in specialised.fixed:
        trace.pin(given.values[position])

    blocks, work = math.prod(given.values[-3:]), specialised.work
    trace.is_whole &= blocks > 0
    additions = blocks * (math.prod(specialised.signature.block) * work.cost)
    traffic = sum(array.buffer.nbytes for array in given.arrays.values())
    if work.loops or additions + traffic > placing.TINY:
        trace.require_call(True, placing.has_no_choice)
        trace.is_whole &= placing.has_no_choice()
    trace.expect(additions, work.loops)
    trace.on_fault = _raise
    args = given.values[: len(launched.values)]
    trace.dispatch(specialised.launcher(cpu), *specialised.grid(cpu, blocks, args))
    arity = len(launched.args) + len(launched.kwargs)
    site.add(trace, boundary.Literal(None), arity, apart if written else ())


def _guarded(trace: LaunchTrace, launched: Launched, written: set[int]) -> Arguments:
    """The function's values, those of its arguments, and then the three lengths of the grid."""
    function, grid, args, kwargs, specialised, _ = launched
    call = specialised.signature.call
    assert isinstance(call, PartialSpec)
    roots = Roots((function, grid), (*args, *kwargs.values(), (*kwargs,)))
    given, callee = Arguments(trace, roots, written), trace.find(Place(Access.CALLEE), roots.callee)
    given.keywords((*kwargs,))
    given.add(call.function, Place(Access.INDEX, callee, 0))
    for position, spec in enumerate((*call.args, *dict(call.keywords).values())):
        given.add(spec, Place(Access.ARGUMENT, None, position))
    given.add(_GRID, Place(Access.INDEX, callee, 1))
    return given


def _raise(faulted: Faulted) -> None:
    raise faulted.fault.build(faulted.details) from None
