"""From a fused program to the CPU's machine code, for a region or for a loop of the lazy graph."""

from __future__ import annotations

from dataclasses import replace
from time import perf_counter

from abreast.backends.cpu import regions, toolchain
from abreast.backends.cpu.device import least_streamed
from abreast.backends.cpu.scalars import Runtime
from abreast.ir.kernel.nodes import Kernel
from abreast.ir.kernel.passes.contract import contract
from abreast.ir.program import nodes as ir
from abreast.ir.program.outcomes import Note
from abreast.runtime import compiler, counters, registry, timeline
from abreast.runtime.entry.abi import Context, Storage
from abreast.transforms import Pass, lower_for_cpu, run
from abreast.transforms.launching import Target
from abreast.transforms.memory import plan_memory


def generate(
    program: ir.Program, fastmath: bool, notes: list[Note], wrap: Pass = lambda program: program
) -> regions.Generated:
    """Lower a program, and write it as LLVM. How each of its passes runs is added to the notes.

    `wrap` may change how the lowered program is entered and left.
    """
    device, processor = registry.find("cpu"), toolchain.host()

    def lower(kernel: Kernel, is_exact: bool) -> Kernel:
        if fastmath and not is_exact:
            kernel = replace(kernel, function=contract(kernel.function))
        return compiler.lower(kernel, device)

    target = Target(processor.vector_bytes, least_streamed())
    runtime = Runtime(Context.WORDS.offset, Storage.DATA.offset, lower)
    lowered = run(lower_for_cpu(program, target, notes), (wrap, plan_memory))
    return regions.generate(lowered, processor, runtime, fastmath)


def compile_modules(made: regions.Generated, has_loops: bool) -> tuple[bytes, ...]:
    """The object files of a program. Its scalars are optimised in full if they are in loops."""
    started, processor = perf_counter(), toolchain.host()
    binaries = [toolchain.compile_object(made.main, processor, 1 + has_loops, fully=has_loops)]
    binaries += [toolchain.compile_object(made.kernels, processor)] if made.kernels else []
    counters.count("compiles")
    timeline.note("compile", "cpu", started)
    return tuple(binaries)
