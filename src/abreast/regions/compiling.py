"""From a traced region to a version: all that the entry needs, and the disk cache keeps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from abreast import transforms
from abreast.frontend.tracing.reflection import DeviceArray
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import (
    UNBOUND,
    Called,
    Exit,
    Given,
    Input,
    IsArray,
    IsBitGenerator,
    Literal,
)
from abreast.ir.program.outcomes import Note
from abreast.regions.tracing import own_names
from abreast.regions.tracing.resuming import Form
from abreast.regions.tracing.tracer import TracedRegion
from abreast.regions.versions import DEVICE, Version, are_apart
from abreast.runtime.entry import guards
from abreast.runtime.entry.abi import Mode
from abreast.runtime.entry.entry import Interface
from abreast.transforms.compiling import compile_modules, generate


def version_of(region: TracedRegion, mode: Mode, is_call: bool, fastmath: bool) -> Version:
    """A region's version: native code, a call of the executor, or the decision to stay Python."""
    if not region.body:
        return _left_to_python(region, is_call, region.code == Form.AS_WRITTEN)
    program, written, apart = _program_of(region, region.body)
    is_lazy = bool(_lazy_inputs(program, region.objects))
    interface = Interface(_for_the_entry(region), written=written, apart=apart)
    if mode is Mode.DEVICE or is_lazy:
        # The lazy graph is imported only by those who use it.
        from abreast.arrays.programs import executor  # noqa: PLC0415
        from abreast.regions import suitability  # noqa: PLC0415

        gains = not is_lazy or suitability.gains_on_lazy_arrays(region.body, program)
        if gains and apart and suitability.suits_a_device(program):
            watched = guards.watched(region.inputs, region.objects)
            are_current = functools.partial(guards.are_current, program.inputs, watched)
            return _calling(
                executor.Executor(program, is_lazy, fastmath, are_current), region, interface
            )
    if is_lazy:
        region = region._replace(outcome=region.outcome._replace(is_lazy=True))
        return _left_to_python(region, is_call, not (fastmath or _has_loops(program)))
    return _for_the_cpu(program, region, interface, fastmath)


def _program_of(region: TracedRegion, body: ir.Block) -> tuple[ir.Program, set[int], bool]:
    """A region's optimised program, the NumPy arrays that it may write, and whether they are apart.

    Apart means that they share no memory with the others. No guard tells that of lazy arrays, so it
    is taken that they are not.
    """
    used = {*ir.names_in(body)}
    pairs = zip(region.inputs, _for_the_entry(region), strict=True)
    inputs = tuple(tested if used.isdisjoint(ir.names_in(each)) else each for each, tested in pairs)
    program = ir.Program(inputs, body)
    written, lazy = Aliasing(program).written_inputs(), _lazy_inputs(program, region.objects)
    apart = are_apart(_for_the_entry(region), region.objects, written - lazy)
    program = replace(program, apart=apart and not (written & lazy and len(lazy) > 1))
    return transforms.optimise(program), written - lazy, apart


def _lazy_inputs(program: ir.Program, objects: Sequence[Any]) -> set[int]:
    arrays = Aliasing(program).inputs.values()
    return {index for index in arrays if isinstance(objects[index], DeviceArray)}


def _for_the_entry(region: TracedRegion) -> list[Input]:
    """A region's inputs as the native entry tests them, which cannot unpack a lazy array."""
    return [
        _without(IsArray, each) if isinstance(found, DeviceArray) else each
        for each, found in zip(region.inputs, region.objects, strict=True)
    ]


def _without(kind: type, each: Input) -> Input:
    return replace(each, guards=tuple(x for x in each.guards if not isinstance(x, kind)))


def _has_loops(program: ir.Program) -> bool:
    return any(isinstance(each, ir.Poll) for each in ir.walk(program.body.statements))


def _left_to_python(region: TracedRegion, is_call: bool, may_be_plain: bool) -> Version:
    """The version that runs Python. A plain call has no regions inside, and no converted result."""
    exits = [] if is_call else [Exit((), Literal(region.code))]
    is_plain = is_call and may_be_plain and not any(map(own_names.counterpart, region.objects))
    inputs = [_without(IsBitGenerator, each) for each in _for_the_entry(region)]
    interface = Interface(inputs, exits, is_plain=is_plain)
    return Version(interface, region.outcome)


def _calling(executor: Callable[..., Any], region: TracedRegion, interface: Interface) -> Version:
    """A version with no code, whose one exit calls the executor and then what that returns."""
    given = (Literal(x) if x is UNBOUND else Given(i) for i, x in enumerate(region.objects))
    exit = Exit((), Called(Literal(executor), tuple(given)), resumes=True)
    return Version(interface._replace(exits=[exit]), region.outcome._replace(device=DEVICE))


def _for_the_cpu(
    program: ir.Program, region: TracedRegion, interface: Interface, fastmath: bool
) -> Version:
    schedules: list[Note] = []
    made = generate(program, fastmath, schedules)
    interface = interface._replace(exits=made.exits, calls=made.calls)
    outcome = region.outcome._replace(device="cpu", schedules=tuple(schedules))
    binaries = compile_modules(made, _has_loops(program))
    return Version(interface, outcome, binaries, tuple(made.symbols))
