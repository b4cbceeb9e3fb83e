"""LLVM, through llvmlite: from text to an object file, and from an object file to an address."""

from __future__ import annotations

import ctypes
import functools
import os
import re
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from abreast.errors import InternalError

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

if hasattr(os, "register_at_fork"):
    # A fork waits for any thread that is inside LLVM, or the child would find it locked for good.
    _inside = llvm.ffi.lib._lock._lock
    os.register_at_fork(
        before=_inside.acquire, after_in_parent=_inside.release, after_in_child=_inside.release
    )

VERSION = f"llvmlite {llvmlite.__version__} LLVM {llvm.llvm_version_info}"

_PASSES = (
    # Dead code goes first: the generator writes each condition both as a vector and as a mask.
    "sroa",
    "aggressive_dce",
    "simplify_cfg",
    "instruction_combine",
    "jump_threading",
    "simplify_cfg",
)
_HUGE = 2**19
"""The length of source, in characters, that gets fewer passes.

Combining instructions takes time that is quadratic in a long row of checks.
"""


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16


@functools.cache
def host() -> Processor:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _machine(processor: Processor, effort: int) -> Any:
    """A new target machine.

    Its code model allows for code and constants that are loaded far apart, as in a process that has
    mapped gigabytes.
    """
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        cpu=processor.name,
        features=processor.features,
        opt=effort,
        reloc="static" if processor.triple.startswith("x86") else "default",
        codemodel="jitdefault",
        jit=True,
    )


_compiler = functools.cache(_machine)


@functools.cache
def _pass_manager(is_huge: bool) -> Any:
    """The passes for vector code, shared among modules since llvmlite never frees a manager."""
    manager = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        if not (is_huge and name == "instruction_combine"):
            getattr(manager, f"add_{name}_pass")()
    return manager


def _optimised(source: str, machine: Any, fully: bool = False) -> Any:
    try:
        module = llvm.parse_assembly(source, llvm.create_context())
    except RuntimeError as error:
        raise InternalError(f"LLVM rejects the generated code: {error}") from None
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # A builder cannot serve twice: a run leaves callbacks in it that point into that run's stack.
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    if fully and len(source) <= _HUGE:
        builder.getModulePassManager().run(module, builder)
    else:
        _pass_manager(len(source) > _HUGE).run(module, builder)
    return module


def compile_object(
    source: str, processor: Processor, effort: int = 2, fully: bool = False
) -> bytes:
    """An object file from LLVM text. Scalar code is optimised `fully`, by LLVM's own pipeline."""
    machine = _compiler(processor, effort)
    return bytes(machine.emit_object(_optimised(source, machine, fully)))


def assembly(source: str, processor: Processor) -> str:
    machine = _compiler(processor, 2)
    return str(machine.emit_assembly(_optimised(source, machine)))


def export(name: str, function: Any) -> None:
    """Let code that is loaded later call a ctypes function, or an address, by name."""
    llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)


class Loaded:
    """Object files in executable memory, which stay mapped for as long as this lives."""

    def __init__(self, *binaries: bytes) -> None:
        # An engine takes its machine for its own, so it cannot be given a shared one.
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        for binary in binaries:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))

    def global_address(self, symbol: str) -> int:
        return int(self._engine.get_global_value_address(symbol))


def load_support(source: str, effort: int = 0, binary: bytes | None = None) -> Loaded:
    """Load hand-written code, which may call Python's API, and still be running at the exit."""
    for name in set(re.findall(r"@(Py\w+)", source)):
        export(name, ctypes.pythonapi[name])
    code = Loaded(binary or compile_object(source, host(), effort))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    return code
