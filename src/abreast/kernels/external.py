"""`@external`: kernels written in CUDA C++, PTX or OpenCL C, launched on the same arrays."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, NoReturn

from abreast.arrays.array import Array
from abreast.backends.device import Device, ExternalProgram, ExternalSource, Missing
from abreast.errors import AbreastError, ConfigError, DeviceError, TypingError, public
from abreast.frontend.tracing.pickling import Picklable, State
from abreast.kernels import operands
from abreast.kernels.external_files import Define, Text, define_lines, text_of
from abreast.kernels.external_signature import In, InOut, Out, Signature
from abreast.kernels.geometry import Geometry
from abreast.kernels.operands import Use
from abreast.locks import fork_safe_lock
from abreast.runtime import counters, disk_cache, launching, registry, timeline
from abreast.runtime.launching import check_threads
from abreast.runtime.memory import residency
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement import placing
from abreast.span import Span

__all__ = ["External", "In", "InOut", "Out", "external"]

PathLike = str | os.PathLike[str]

_SUFFIXES = {"cuda": (".cu", ".ptx"), "opencl": (".cl",)}
_KERNEL_NAME = re.compile(r"[A-Za-z_$][\w$:]*(<[\w:<>,*\- ]*>)?", re.ASCII)
_compiling = fork_safe_lock()


class _Built(NamedTuple):
    program: ExternalProgram
    constant: bytes
    """Whether the source is known to leave each parameter as it is."""


@public
def external(
    *,
    cuda: PathLike | None = None,
    opencl: PathLike | None = None,
    name: str | None = None,
    defines: Mapping[str, Define] | None = None,
    include: PathLike | Sequence[PathLike] = (),
) -> Callable[[Callable[..., Any]], External]:
    """Declare a kernel whose code is in a `.cu` or `.ptx` file, a `.cl` file, or one of each.

    The function gives the kernel's name, unless `name` does, and its parameters: `In[dtype]`,
    `Out[dtype]` or `InOut[dtype]` for an array, and a NumPy type for a scalar. Its body never runs.
    `defines` are macros, and `include` names folders of headers. Paths are relative to the file
    that has the function. Launch it as `kernel[blocks, threads](...)`.
    """
    given = {kind: path for kind, path in (("cuda", cuda), ("opencl", opencl)) if path is not None}
    folders = (
        include if isinstance(include, Sequence) and not isinstance(include, str) else [include]
    )

    @public
    def declare(stub: Callable[..., Any]) -> External:
        if not inspect.isfunction(stub):
            raise TypingError(f"{stub!r} is not a function", remedy="Put @external above a `def`.")
        return External(stub, scope, given, name or stub.__name__, defines or {}, folders)

    scope = dict(sys._getframe(2).f_locals)  # The caller's, past `public`.
    return declare


class External(Picklable):
    """A kernel in a vendor's language. It is compiled for a device when it first runs there."""

    def __init__(
        self,
        stub: Callable[..., Any],
        scope: Mapping[str, Any],
        files: Mapping[str, PathLike],
        name: str,
        defines: Mapping[str, Define],
        include: Sequence[PathLike],
    ) -> None:
        functools.update_wrapper(self, stub)
        self._span = Span(stub.__code__.co_filename, stub.__name__, stub.__code__.co_firstlineno)
        self._signature = Signature(stub, scope, self._span)
        self._programs: dict[Device, _Built] = {}
        self._texts: dict[Path, Text] = {}
        """The sources of a copy from another process, which may have other files."""
        home = Path(stub.__globals__.get("__file__") or "interactive").absolute().parent
        with self._blamed():
            if not files:
                remedy = 'Write @ab.external(cuda="add.cu", opencl="add.cl"), with one or both.'
                raise ConfigError("the kernel has no file", remedy=remedy)
            if not (isinstance(name, str) and _KERNEL_NAME.fullmatch(name)):
                remedy = 'Give it as the source does: "add", or "ns::add<float>".'
                raise ConfigError(f"a kernel cannot be named {name!r}", remedy=remedy)
            if not isinstance(defines, Mapping):
                raise ConfigError(f"defines cannot be {defines!r}", remedy='Write {"TILE": 16}.')
            self._name, self._defines = name, define_lines(defines)
            self._files = {kind: _file(home, path, kind) for kind, path in files.items()}
            self._include = tuple(_folder(home, path) for path in include)

    @public
    def __getitem__(self, shape: Any) -> Callable[..., None]:
        """`kernel[blocks, threads]`, where each is a number or a tuple of up to three."""
        return functools.partial(self._launch, Geometry.parse(shape))

    @public
    def forall(self, count: int) -> Callable[..., None]:
        """A launch of at least `count` threads."""
        return functools.partial(self._launch, Geometry.covering(count))

    @public
    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        remedy = f"Write {self._span.function}[blocks, threads](...)."
        raise TypingError("a kernel is launched with its blocks and threads", remedy=remedy)

    def __getstate__(self) -> State:
        texts = self._texts or {
            path: text_of(path, self._defines, self._include, inline=True)
            for path in self._files.values()
        }
        return super().__getstate__() | {"_programs": {}, "_texts": texts}

    def __repr__(self) -> str:
        return f"<external kernel {self._name} from {', '.join(map(str, self._files.values()))}>"

    @public
    def _launch(self, geometry: Geometry, /, *args: Any, **kwargs: Any) -> None:
        arguments = self._signature.bind(args, kwargs)
        uses = [argument for argument in arguments if isinstance(argument, Use)]
        with self._blamed():
            device = self._place(uses)
            program, constant = self._programs.get(device) or self._compile(device)
            check_threads(geometry.threads, device)
            if not geometry.blocks:
                return
            pairs = zip(arguments, constant, strict=True)
            uses = [x._replace(at_risk=not safe) for x, safe in pairs if isinstance(x, Use)]

            def start(buffers: list[Buffer]) -> None:
                leases = residency.pinned(buffers, device)
                blocks = (lease.block for lease in leases)
                given = [next(blocks) if isinstance(x, Use) else x for x in arguments]
                started = perf_counter()
                program.launch(geometry.grid, geometry.block, given)
                launching.note_launch(device, started)

            operands.deliver(operands.launch(uses, device, start))

    def _place(self, uses: Sequence[Use]) -> Device:
        if (chosen := registry.chosen()) and not registry.is_team(chosen):
            return chosen
        for member in registry.members(chosen):
            if registry.kind_of(member) in self._files:
                return member
        needed = [use.array for use in uses if use.needed]
        inputs = [operands.stored(x) for x in needed if isinstance(x, Array)]
        if device := placing.place_among(tuple(self._files), inputs):
            return device
        missing = [x for x in map(registry.discover, self._files) if isinstance(x, Missing)]
        reasons = "; ".join(f"{kind.name} is not available: {kind.reason}" for kind in missing)
        remedy = "\n".join(kind.remedy for kind in missing)
        raise DeviceError(f"no device can run {self._name}. {reasons}", remedy=remedy)

    def _compile(self, device: Device) -> _Built:
        if not (path := self._files.get(registry.kind_of(device))):
            kinds = " or ".join(f'ab.on("{kind}")' for kind in self._files)
            remedy = f'Launch it under {kinds}, or let ab.on("auto") choose.'
            raise DeviceError(f"{self._name} has no source for {device.name}", remedy=remedy)
        with _compiling:
            if device not in self._programs:
                self._programs[device] = self._restore_or_build(path, device)
        return self._programs[device]

    def _restore_or_build(self, path: Path, device: Device) -> _Built:
        """Load or build a kernel. The key covers the declaration, which only a build can check."""
        text = self._texts.get(path) or text_of(path, self._defines, self._include)
        source = ExternalSource(path, text.code, self._name, self._include)
        count = len(declared := self._signature.parameters)
        identity = ascii((source, text.headers, declared, device.toolchain, _Built._fields))
        key = None if text.headers is None else hashlib.sha256(identity.encode()).hexdigest()
        if key and (entry := disk_cache.load(key)):
            return _Built(device.build_external(source, entry[count:]), entry[:count])
        started, program = perf_counter(), device.build_external(source)
        counters.count("compiles")
        timeline.note("compile", device.name, started)
        self._signature.check_against(program.parameters, f"{self._name} of {path}")
        constant = bytes(parameter.is_constant for parameter in program.parameters)
        if key and program.binary:
            disk_cache.store(key, constant + program.binary)
        return _Built(program, constant)

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        """Give the declaration as the place of any error that has none."""
        try:
            yield
        except AbreastError as error:
            error.span = error.span or self._span
            raise


def _file(home: Path, given: PathLike, kind: str) -> Path:
    path = _resolve(home, given)
    if path.suffix.lower() not in _SUFFIXES[kind]:
        remedy = f"Give the path of a {' or '.join(_SUFFIXES[kind])} file."
        raise ConfigError(f"{kind} cannot be {given!r}", remedy=remedy)
    if not os.path.isfile(path):
        raise ConfigError(f"there is no file {path}", remedy=f"Paths are relative to {home}.")
    return path


def _folder(home: Path, given: PathLike) -> Path:
    if not os.path.isdir(path := _resolve(home, given)):
        raise ConfigError(f"there is no folder {path}", remedy=f"Paths are relative to {home}.")
    return path


def _resolve(home: Path, given: PathLike) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ConfigError(f"{given!r} is not a path", remedy="Give a str or a pathlib.Path.")
    return home / given
