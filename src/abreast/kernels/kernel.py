"""`@kernel`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar, overload

from abreast.arrays.array import Array
from abreast.arrays.recording import Recording
from abreast.backends.device import Device
from abreast.errors import ConfigError, TypingError, a_kind_of
from abreast.frontend.tracing.pickling import Picklable
from abreast.frontend.tracing.reflection import Reflector, Wrapper
from abreast.ir.kernel.printer import show
from abreast.kernels import operands
from abreast.kernels.geometry import Geometry
from abreast.kernels.specialising import Options, Signature, Specialised, specialise
from abreast.patterns.jobs import Real
from abreast.runtime.compiler import lower
from abreast.runtime.floating_point import traps
from abreast.runtime.launching import Faulted
from abreast.runtime.memory.buffers import Buffer

T = TypeVar("T")


class Kernel(Wrapper, Picklable):
    """A function that every thread of a grid runs: `kernel[blocks, threads](*args)`."""

    def __init__(self, function: types.FunctionType, options: Options) -> None:
        functools.update_wrapper(self, function)
        self._options = options

    def __getitem__(self, shape: Any) -> Launch:
        with Recording():
            return Launch(self, Geometry.parse(shape))

    def forall(self, count: int) -> Launch:
        """Shape a 1-D launch of at least `count` threads. Those past the end must do nothing."""
        with Recording():
            return Launch(self, Geometry.covering(count))

    def __call__(self, *args: object, **kwargs: object) -> None:
        with Recording():
            name = self.__wrapped__.__name__
            remedy = f"Write {name}[blocks, threads](...), or {name}.forall(n)(...)."
            raise ConfigError("a kernel needs the shape of its launch", remedy=remedy)


class Launch:
    """A kernel and the shape of a launch. Calling it runs the kernel."""

    def __init__(self, kernel: Kernel, geometry: Geometry) -> None:
        self._kernel, self._geometry = kernel, geometry

    def __call__(self, *args: object, **kwargs: object) -> None:
        with Recording():
            operands.deliver(self._placed(self._launch, args, kwargs))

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
    ) -> operands.Results:
        if not (blocks := self._geometry.blocks):
            return []
        launch = specialised.launcher(device)

        def start(buffers: list[Buffer]) -> None:
            given = iter(buffers)
            launch(blocks, [x if isinstance(x, Real) else next(given) for x in values])

        try:
            return operands.launch(specialised.uses(values), device, start)
        except Faulted as faulted:
            raise faulted.fault.build(faulted.details) from None

    def _placed(
        self,
        job: Callable[[Specialised, list[Any], Device], T],
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> T:
        geometry, reflector = self._geometry, Reflector()
        call = reflector.spec(functools.partial(self._kernel.__wrapped__, *args, **kwargs))
        rank = max([1, *(axis + 1 for axis in (1, 2) if geometry.grid[axis] > 1)])
        values: list[Any] = [*reflector.arguments, *(max(n, 1) for n in geometry.grid[:rank])]
        arrays: list[Array] = [value for value in values if not isinstance(value, Real)]
        signature = Signature(
            call, operands.same_as(arrays), geometry.block, rank, self._kernel._options, traps()
        )
        try:
            specialised = specialise(signature, values)
        except TypingError:
            _refuse_method(self._kernel.__wrapped__.__code__, len(args) + len(kwargs))
            raise
        threads, bound = (
            geometry.blocks * geometry.threads,
            functools.partial(job, specialised, values),
        )
        return operands.placed(
            (specialised, job.__qualname__), arrays, specialised.work, threads, bound
        )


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
