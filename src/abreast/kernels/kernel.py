"""`@kernel`, and the launches that indexing a kernel gives."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.recording import Recording
from abreast.backends.device import Device
from abreast.errors import ConfigError, TypingError, a_kind_of
from abreast.frontend.tracing.pickling import Picklable, State
from abreast.frontend.tracing.reflection import Reflector, Wrapper
from abreast.ir.kernel.printer import show
from abreast.kernels import operands
from abreast.kernels.geometry import Geometry
from abreast.kernels.specialising import Options, Signature, Specialised, specialise
from abreast.patterns.jobs import Real
from abreast.runtime import registry
from abreast.runtime.compiler import lower
from abreast.runtime.entry.sites import LaunchSite
from abreast.runtime.floating_point import traps
from abreast.runtime.launching import Faulted
from abreast.runtime.memory.buffers import Buffer

if TYPE_CHECKING:
    from abreast.runtime.entry.tracing import LaunchTrace

T = TypeVar("T")

_KEPT = 256
"""The shapes of one kernel's launches that are ready to be called again."""


class Kernel(Wrapper, Picklable):
    """A function that every thread of a grid runs: `kernel[blocks, threads](*args)`."""

    _options: Options

    def __init__(self, function: types.FunctionType, options: Options) -> None:
        functools.update_wrapper(self, function)
        self.__setstate__({"_options": options})

    def __getstate__(self) -> State:
        return super().__getstate__() | {"_shaped": None, "_sites": None}

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        self._shaped: Callable[..., Launch] = functools.lru_cache(_KEPT, typed=True)(self._launch)
        self._sites: dict[Hashable, LaunchSite] = {}
        """The native entries, by the shape of a block and the rank of a grid."""

    def _launch(self, parse: Callable[[Any], Geometry], *shape: Any) -> Launch:
        with Recording():
            return Launch(self, parse(shape))

    def __getitem__(self, shape: Any) -> Launch:
        if type(shape) is tuple:
            try:
                return self._shaped(Geometry.parse, *shape)
            except TypeError:  # A list cannot be a key.
                pass
        return self._launch(lambda _: Geometry.parse(shape))

    def forall(self, count: int) -> Launch:
        """Shape a 1-D launch of at least `count` threads. Those past the end must do nothing."""
        shaped = self._shaped if type(count) is int else self._launch
        return shaped(_covering, count)

    def __call__(self, *args: object, **kwargs: object) -> None:
        with Recording():
            name = self.__wrapped__.__name__
            remedy = f"Write {name}[blocks, threads](...), or {name}.forall(n)(...)."
            raise ConfigError("a kernel needs the shape of its launch", remedy=remedy)


def _covering(shape: tuple[Any]) -> Geometry:
    return Geometry.covering(*shape)


class Launch:
    """A kernel and the shape of a launch. Calling it runs the kernel."""

    if TYPE_CHECKING:
        __call__: Callable[..., None]
    else:
        __slots__ = ("__call__", "__dict__")  # The native entry goes there.

    def __init__(self, kernel: Kernel, geometry: Geometry) -> None:
        self._kernel, self._geometry = kernel, geometry
        self._rank = max([1, *(axis + 1 for axis in (1, 2) if geometry.grid[axis] > 1)])
        self._site = kernel._sites.setdefault((geometry.block, self._rank), LaunchSite())
        self._bind()

    def __reduce__(self) -> tuple[Any, ...]:
        return Launch, (self._kernel, self._geometry)

    def _bind(self) -> None:
        callee = self._kernel.__wrapped__, self._geometry.grid
        self.__call__ = self._site.entry(callee, self._in_python)

    def _in_python(self, /, *args: object, **kwargs: object) -> None:
        """Make a launch that no version of the site is for, and perhaps add one."""
        with Recording():
            results, device = self._placed(self._launch, args, kwargs)
            operands.deliver(results)
        if self._geometry.blocks and _may_be_warm(device, args):
            if trace := self._site.trace():
                self._add_version(trace, device, args, kwargs)
            self._bind()

    def _add_version(
        self, trace: LaunchTrace, device: Device, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        from abreast.kernels import native  # noqa: PLC0415 (it loads the compiler)

        function, grid = self._kernel.__wrapped__, self._geometry.grid
        launched = native.Launched(function, grid, args, kwargs, *self._specialised(args, kwargs))
        native.add_version(self._site, trace, launched, device)

    def ir(self, *args: object, **kwargs: object) -> str:
        """Return the optimised IR for these arguments, on the device that would be used."""

        def listed(specialised: Specialised, values: list[Any], device: Device) -> str:
            return show(lower(specialised.kernel_for(device), device).function)

        with Recording():
            return self._placed(listed, args, kwargs)

    def code(self, *args: object, **kwargs: object) -> str:
        """Return the generated code for these arguments: assembly on a CPU, and C on a GPU."""

        def listed(specialised: Specialised, values: list[Any], device: Device) -> str:
            return device.listing(lower(specialised.kernel_for(device), device))

        with Recording():
            return self._placed(listed, args, kwargs)

    def _launch(
        self, specialised: Specialised, values: list[Any], device: Device
    ) -> tuple[operands.Results, Device]:
        if not (blocks := self._geometry.blocks):
            return [], device
        launcher = specialised.launcher(device)

        def start(buffers: list[Buffer]) -> None:
            given = iter(buffers)
            args = [x if isinstance(x, Real) else next(given) for x in values]
            with specialised.log.kept(device) as log:
                launcher.launch(*specialised.grid(device, blocks, [*args, *log]))

        try:
            return operands.launch(specialised.uses(values), device, start), device
        except Faulted as faulted:
            raise faulted.fault.build(faulted.details) from None

    def _placed(
        self,
        job: Callable[[Specialised, list[Any], Device], T],
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> T:
        specialised, values = self._specialised(args, kwargs)
        arrays: list[Array] = [value for value in values if not isinstance(value, Real)]
        key = specialised if job == self._launch else (specialised, job.__qualname__)
        threads = self._geometry.blocks * self._geometry.threads
        bound = functools.partial(job, specialised, values)
        return operands.placed(key, arrays, specialised.work, threads, bound)

    def _specialised(
        self, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[Specialised, list[Any]]:
        """The kernel for some arguments, and a value for each of its parameters."""
        (grid, block), rank, reflector = self._geometry, self._rank, Reflector()
        call = reflector.spec(functools.partial(self._kernel.__wrapped__, *args, **kwargs))
        values: list[Any] = [*reflector.arguments, *(max(n, 1) for n in grid[:rank])]
        same_as = operands.same_as([value for value in values if not isinstance(value, Real)])
        signature = Signature(call, same_as, block, rank, self._kernel._options, traps())
        try:
            return specialise(signature, values), values
        except TypingError:
            _refuse_method(self._kernel.__wrapped__.__code__, len(args) + len(kwargs))
            raise


def _may_be_warm(device: Device, args: tuple[object, ...]) -> bool:
    """Whether a version could serve such a launch. A team's device, and any copy, need Python."""
    if registry.is_team(registry.chosen()):
        return False
    return np.ndarray not in map(type, args) if device.memory else device.name == "cpu"


def _refuse_method(code: types.CodeType, given: int) -> None:
    if code.co_varnames[:1] == ("self",) and given < code.co_argcount:
        raise TypingError(
            f"{code.co_qualname} is written as a method, but kernels do not bind `self`",
            remedy="Take `self` out of its parameters, and pass what it needs as arguments.",
        )


@overload
def kernel(function: Callable[..., None], /) -> Kernel: ...
@overload
def kernel(
    *, fastmath: bool = False, checks: bool = True
) -> Callable[[Callable[..., None]], Kernel]: ...


def kernel(
    function: Callable[..., None] | None = None, /, *, fastmath: bool = False, checks: bool = True
) -> Any:
    """Make a function a kernel, in which `abreast.simt` tells each thread who it is.

    `fastmath` lets a multiplication and an addition be fused. `checks=False` drops the checks of
    indices and of Python's integers, and then a wrong index can corrupt memory.
    """
    if function is None:
        return functools.partial(kernel, fastmath=fastmath, checks=checks)
    with Recording():
        if not isinstance(function, types.FunctionType):
            remedy = "Write @ab.kernel above a def. It takes no signature."
            raise ConfigError(f"{a_kind_of(function)} cannot be made a kernel", remedy=remedy)
        return Kernel(function, Options(bool(fastmath), bool(checks)))
