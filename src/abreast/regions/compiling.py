"""From a traced region to a version: all that the entry needs, and the disk cache keeps."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from abreast import transforms
from abreast.backends.cpu.regions import Generated
from abreast.frontend.tracing.reflection import DeviceArray
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import (
    Exit,
    Given,
    Input,
    IsArray,
    IsBitGenerator,
    Literal,
)
from abreast.ir.program.outcomes import DeviceSchedule, Note, Outcome, Side
from abreast.ir.program.words import boxes_in
from abreast.numpy import accelerated
from abreast.regions.suitability import gains_on_lazy_arrays
from abreast.regions.tracing import own_names
from abreast.regions.tracing.resuming import Form
from abreast.regions.tracing.tracer import TracedRegion
from abreast.regions.versions import Version, are_apart
from abreast.runtime.entry.abi import Mode
from abreast.runtime.entry.entry import Interface
from abreast.transforms.compiling import compile_modules, generate


def version_of(region: TracedRegion, mode: Mode, is_call: bool, fastmath: bool) -> Version:
    """A region's version: native code, which may launch kernels, or the choice of Python."""
    if not region.body:
        return _left_to_python(region, is_call, region.code == Form.AS_WRITTEN)
    program, written, apart = _program_of(region, region.body)
    lazy = _lazy_inputs(program, region.objects)
    interface = Interface(_for_the_entry(region), written=written, apart=apart)
    if lazy and not gains_on_lazy_arrays(region.body, program, is_call):
        region = region._replace(outcome=region.outcome._replace(is_lazy=True))
        return _left_to_python(region, is_call, not (fastmath or _has_loops(program)))
    notes: list[Note] = []
    if mode is Mode.NATIVE and not lazy:
        made, outcome = generate(program, fastmath, notes), region.outcome._replace(device="cpu")
    else:
        made, outcome = _with_a_session(program, region.outcome, mode, lazy, fastmath, notes)
    interface = interface._replace(exits=made.exits, calls=made.calls)
    outcome = outcome._replace(schedules=tuple(notes), is_lazy=bool(lazy))
    return Version(
        interface, outcome, compile_modules(made, _has_loops(program)), tuple(made.symbols)
    )


def _with_a_session(
    program: ir.Program,
    outcome: Outcome,
    mode: Mode,
    lazy: set[int],
    fastmath: bool,
    notes: list[Note],
) -> tuple[Generated, Outcome]:
    """The code of a region that may meet a device or lazy arrays. Only those import its passes."""
    from abreast.regions.devices.entering import Entering  # noqa: PLC0415
    from abreast.transforms.devices.lowering import lower_for_device  # noqa: PLC0415
    from abreast.transforms.devices.sides import Sides  # noqa: PLC0415

    sides = Sides(program, accelerated.kind_of)
    gains = program.apart and mode is not Mode.NATIVE and sides.gains()
    if not (gains and mode is Mode.DEVICE):
        if mode is Mode.DEVICE:
            why = "a device would have nothing to do" if program.apart else "its arguments overlap"
            notes.append(DeviceSchedule(frozenset(sorted(outcome.lines)[:1]), Side.CPU, why))
        entering = Entering(sides, lazy, is_on_a_device=False, asks=gains)
        return generate(program, fastmath, notes, entering), outcome._replace(device="cpu")
    entering = Entering(sides, lazy, is_on_a_device=True, asks=False)
    made = generate(lower_for_device(sides, fastmath, notes), fastmath, [], entering)
    return made, outcome._replace(device="device", remarks=entering.remarks)


def _program_of(region: TracedRegion, body: ir.Block) -> tuple[ir.Program, set[int], bool]:
    """A region's optimised program, the NumPy arrays that it may write, and whether they are apart.

    Apart means that they share no memory with the others. Lazy arrays have guards of their own.
    """
    used = {*ir.names_in(body)}
    used.update(
        x.array
        for box in _given_to_calls(body)
        for x in region.inputs[box.input].guards
        if isinstance(x, IsArray)
    )
    pairs = zip(region.inputs, _for_the_entry(region), strict=True)
    inputs = tuple(tested if used.isdisjoint(ir.names_in(each)) else each for each, tested in pairs)
    program = ir.Program(inputs, body)
    written, lazy = Aliasing(program).written_inputs(), _lazy_inputs(program, region.objects)
    apart = are_apart(_for_the_entry(region), region.objects, written - lazy)
    roots = collections.Counter(id(region.objects[index]._root) for index in lazy)
    is_shared = any(roots[id(region.objects[index]._root)] > 1 for index in written & lazy)
    program = replace(program, apart=apart and not is_shared)
    return transforms.optimise(program), written - lazy, apart


def _given_to_calls(body: ir.Block) -> list[Given]:
    calls = [each.call for each in ir.walk(body.statements) if isinstance(each, ir.Call)]
    return [box for box in boxes_in(calls) if isinstance(box, Given)]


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
