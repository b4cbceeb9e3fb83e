"""From a traced kernel to a program, compiling only if no cache has it."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any, ParamSpec, TypeVar, cast

from abreast import config
from abreast.backends.device import Device, Program
from abreast.backends.threads import on_a_helper
from abreast.garbage import collector_paused
from abreast.ir.kernel.analyses.barriers import check_barriers
from abreast.ir.kernel.nodes import Function, Kernel, has_warp_ops, touched_buffers
from abreast.ir.kernel.passes.converge import converge
from abreast.ir.kernel.passes.dead_code import remove_dead_code
from abreast.ir.kernel.passes.emulate_warps import emulate_warps
from abreast.ir.kernel.passes.flatten import flatten_branches
from abreast.ir.kernel.passes.predicate import predicate_warps
from abreast.ir.kernel.passes.preempt import preempt_loops
from abreast.ir.kernel.passes.serialise import serialise_threads
from abreast.ir.kernel.passes.simplify import simplify
from abreast.ir.kernel.printer import fingerprint
from abreast.ir.kernel.verifier import verify
from abreast.locks import fork_safe_lock
from abreast.mathlib.expansion import expand_library_ops
from abreast.runtime import counters, disk_cache, timeline
from abreast.runtime.placement import machine

P = ParamSpec("P")
T = TypeVar("T")
Pass = Callable[[Function], Function]

_KEPT = 512

_programs: weakref.WeakValueDictionary[tuple[Device, str], Program] = weakref.WeakValueDictionary()
_compiling = fork_safe_lock()


def lower(kernel: Kernel, device: Device) -> Kernel:
    """The kernel as a back end takes it: optimised, and with only primitive ops."""
    pipeline: list[Pass] = [
        simplify,
        flatten_branches,
        *_thread_passes(kernel, device),
        expand_library_ops,
        simplify,
        remove_dead_code,
    ]
    function, check = kernel.function, verify if config.VERIFY.get() else lambda _: None
    check(function)
    for run_pass in pipeline:
        check(function := run_pass(function))
    return replace(kernel, function=function)


def _thread_passes(kernel: Kernel, device: Device) -> Iterator[Pass]:
    """The passes that fit a kernel's threads and barriers to what the device can do."""
    threads, lanes = kernel.threads, kernel.lanes
    has_warps = has_warp_ops(*kernel.function.body.statements)
    if has_warps and not device.has_warps:
        yield functools.partial(emulate_warps, threads=threads)
    has_locals = has_warps or touched_buffers(kernel.function, "local")
    if has_warps and device.has_warps:
        yield functools.partial(predicate_warps, threads=threads)
    elif device.vector_bytes and (threads != lanes or has_locals):
        yield functools.partial(converge, threads=threads)
        yield functools.partial(serialise_threads, threads=threads, lanes=lanes)
    else:
        yield functools.partial(check_barriers, threads=threads)
    if lanes > 1 and kernel.faults:
        yield functools.partial(preempt_loops, time_slice=device.time_slice)


def program_for(kernel: Kernel, device: Device) -> Program:
    """A kernel's program, shared with those of its structure, whatever they were traced from."""
    structure, started = fingerprint(kernel), perf_counter()
    with _compiling:
        program = _programs.get((device, structure)) or _restore_or_build(kernel, structure, device)
        _programs[device, structure] = program
    machine.overheads.seconds += perf_counter() - started
    return program


def _restore_or_build(kernel: Kernel, structure: str, device: Device) -> Program:
    key = disk_cache.key_of(structure, device.toolchain)
    if device.toolchain and (binary := disk_cache.load(key)):
        return device.restore(binary, kernel)
    started = perf_counter()
    program = _built(lower(kernel, device), device)
    counters.count("compiles")
    timeline.note("compile", device.name, started)
    if device.toolchain and program.binary:
        disk_cache.store(key, program.binary)
    return program


def _built(kernel: Kernel, device: Device) -> Program:
    """Build a kernel: off the main thread by way of a helper, which keeps the process small.

    Compilers lose a few bytes among their megabytes of scratch, and each thread has its own heap.
    No finaliser may run on the helper, since it could need a lock that the waiting thread holds.
    """
    if threading.current_thread() is threading.main_thread():
        return device.build(kernel)
    with collector_paused():
        return on_a_helper(functools.partial(device.build, kernel))


def compiled_once(function: Callable[P, T]) -> Callable[P, T]:
    """Cache a function that compiles. Of threads that miss together, only one does the work."""
    remembered: Any = functools.lru_cache(_KEPT)(function)

    @functools.lru_cache(_KEPT)
    @functools.wraps(function)
    def in_turn(*args: Any, **kwargs: Any) -> Any:
        with _compiling:
            return remembered(*args, **kwargs)

    return cast(Callable[P, T], in_turn)
