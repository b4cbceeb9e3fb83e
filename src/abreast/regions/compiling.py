"""From a traced region to all that the entry needs of it, which is also what the disk cache keeps."""

from __future__ import annotations

from dataclasses import replace
from time import perf_counter

from abreast import transforms
from abreast.backends.cpu import regions, toolchain
from abreast.backends.cpu.device import least_streamed
from abreast.frontend.tracer import Region
from abreast.ir.nodes import Kernel
from abreast.ir.passes.contract import contract
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Exit, Literal
from abreast.regions.versions import Outcome, Version, are_apart
from abreast.runtime import compiler, counters, registry, timeline
from abreast.runtime.entry.abi import Context, Storage
from abreast.runtime.entry.entry import Interface
from abreast.transforms.scheduling import Schedule, Target


def left_to_python(region: Region, is_call: bool) -> Version:
    exits = [] if is_call else [Exit((), Literal(region.code))]
    return Version(Interface(region.inputs, exits), Outcome(region.lines, region.refusal))


def program_of(region: Region) -> tuple[ir.Program, set[int]]:
    """With the inputs that it may write to."""
    assert region.body
    program = ir.Program(tuple(region.inputs), region.body)
    written = Aliasing(program).written_inputs()
    apart = are_apart(region.inputs, region.objects, written)
    return transforms.optimise(replace(program, apart=apart)), written


def for_the_cpu(region: Region, fastmath: bool) -> Version:
    started, device, processor = perf_counter(), registry.find("cpu"), toolchain.host()
    schedules: list[Schedule] = []

    def lower(kernel: Kernel) -> Kernel:
        if fastmath and kernel.function.params and not kernel.function.done.params:
            kernel = replace(kernel, function=contract(kernel.function))
        return compiler.lower(kernel, device)

    program, written = program_of(region)
    program = transforms.lower_for_cpu(
        program, Target(processor.vector_bytes, least_streamed()), schedules
    )
    runtime = regions.Runtime(Context.WORDS.offset, Storage.DATA.offset, lower)
    made = regions.generate(program, processor, runtime, fastmath)
    has_loops = any(isinstance(each, ir.Poll) for each in ir.walk(program.body.statements))
    binaries = [
        toolchain.compile_object(made.main, processor, 2 if has_loops else 1, fully=has_loops)
    ]
    binaries += [toolchain.compile_object(made.kernels, processor)] if made.kernels else []
    counters.count("compiles")
    timeline.note("compile", device.name, started)
    interface = Interface(region.inputs, made.exits, made.calls, written, program.apart)
    outcome = Outcome(region.lines, region.refusal, "cpu", tuple(schedules))
    return Version(interface, outcome, tuple(binaries), tuple(made.symbols))
