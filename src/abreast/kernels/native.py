"""A kernel's launch as a program for the native entry: guards, and then one dispatch.

On a device with memory of its own, the guards find the launch's numbers and its `ab.Array`s, and a
little Python finds their buffers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from abreast.arrays.running import execution
from abreast.arrays.views import writing
from abreast.backends.device import Device
from abreast.frontend.tracing.specs import NumberSpec, PartialSpec, TupleSpec
from abreast.frontend.tracing.values import INT64
from abreast.ir.program import boundary
from abreast.ir.program.boundary import Access, Place
from abreast.kernels.geometry import Extent
from abreast.kernels.specialising import Specialised
from abreast.patterns.jobs import Real
from abreast.runtime import registry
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


def add_version(site: LaunchSite, trace: LaunchTrace, launched: Launched, device: Device) -> None:
    """Let later launches with such arguments skip reflection, if guards can tell which they are."""
    specialised = launched.specialised
    places = [i for i, value in enumerate(launched.values) if not isinstance(value, Real)]
    uses = dict(zip(places, specialised.uses(launched.values), strict=True))
    firsts = dict(zip(places, [places[i] for i in specialised.signature.same_as], strict=True))
    written = {i for i in places if uses[firsts[i]].written}
    given = _guarded(trace, launched, written, on_host=not device.memory)
    if specialised.log.calls or not trace.is_whole:
        return
    for position in specialised.fixed:
        trace.pin(given.values[position])
    blocks = math.prod(given.values[-3:])
    trace.is_whole &= blocks > 0
    grid = specialised.grid(device, blocks, given.values[: len(launched.values)])
    arity = len(launched.args) + len(launched.kwargs)
    if not device.memory:
        apart = _guard_for_cpu(trace, given, firsts, written, specialised, blocks)
        trace.dispatch(specialised.launcher(device), *grid)
        site.add(trace, boundary.Literal(None), arity, apart if written else ())
    elif (key := (specialised, device, registry.chosen(), *launched.kwargs)) not in site.covered:
        site.covered.add(key)
        arrays = {place: given.values[place].input for place in places}
        for earlier, later in itertools.combinations(places, 2):
            if (same := firsts[earlier] == firsts[later]) or written & {earlier, later}:
                trace.guard(arrays[later], boundary.IsInput(arrays[earlier], same))
        launch, args = _OnDevice(specialised, device, places, written), (*grid[1],)
        trace.require_call(True, launch.is_possible, blocks, args)
        site.add(trace, trace.call(launch.start, grid[0], args), arity)


class _OnDevice:
    """The launch of a kernel on `ab.Array`s that are in a device's memory already."""

    def __init__(
        self, specialised: Specialised, device: Device, arrays: list[int], written: set[int]
    ) -> None:
        """`arrays` and `written` are positions among the kernel's arguments."""
        self._specialised, self._device, self._chosen = specialised, device, registry.chosen()
        self._launcher, self._arrays, self._written = specialised.launcher(device), arrays, written

    def is_possible(self, blocks: int, args: tuple[Any, ...]) -> bool:
        """Whether it belongs on the device, and no array has to be computed, moved or copied."""
        device = self._device
        if registry.chosen() is not self._chosen:
            return False
        for place in self._arrays:
            if not writing.is_resident(args[place], device, place in self._written):
                return False
        threads = blocks * math.prod(self._specialised.signature.block)
        return self._chosen is device or placing.reused(self._specialised, threads) is device

    def start(self, blocks: int, args: tuple[Any, ...]) -> None:
        given = [*args]
        for place in self._arrays:
            given[place] = execution.read(given[place]._output)
        try:
            self._launcher.launch(blocks, given)
        except Faulted as faulted:
            _raise(faulted)
        finally:
            for place in self._written:
                given[place].keep_only(self._device)


def _guard_for_cpu(
    trace: LaunchTrace,
    given: Arguments,
    firsts: dict[int, int],
    written: set[int],
    specialised: Specialised,
    blocks: int,
) -> list[tuple[int, bool]]:
    """Guard a launch on the CPU. Return the arrays that must be apart, and which are written."""
    apart = []
    for place, array in given.arrays.items():
        if (first := given.arrays[firsts[place]]) is array:
            apart.append((array.memory, place in written))
        else:
            trace.is_whole &= trace.objects[array.input] is trace.objects[first.input]
            trace.guard(array.input, boundary.IsInput(first.input, same=True))

    work = specialised.work
    additions = blocks * (math.prod(specialised.signature.block) * work.cost)
    traffic = sum(array.buffer.nbytes for array in given.arrays.values())
    if work.loops or additions + traffic > placing.TINY:
        trace.require_call(True, placing.has_no_choice)
        trace.is_whole &= placing.has_no_choice()
    trace.expect(additions, work.loops)
    trace.on_fault = _raise
    return apart


def _guarded(trace: LaunchTrace, launched: Launched, written: set[int], on_host: bool) -> Arguments:
    """The function's values, those of its arguments, and then the three lengths of the grid."""
    function, grid, args, kwargs, specialised, _ = launched
    call = specialised.signature.call
    assert isinstance(call, PartialSpec)
    roots = Roots((function, grid), (*args, *kwargs.values(), (*kwargs,)))
    given = Arguments(trace, roots, written, on_host)
    callee = trace.find(Place(Access.CALLEE), roots.callee)
    given.keywords((*kwargs,))
    given.add(call.function, Place(Access.INDEX, callee, 0))
    for position, spec in enumerate((*call.args, *dict(call.keywords).values())):
        given.add(spec, Place(Access.ARGUMENT, None, position))
    given.add(_GRID, Place(Access.INDEX, callee, 1))
    return given


def _raise(faulted: Faulted) -> None:
    raise faulted.fault.build(faulted.details) from None
