"""Calling a device's own library for one of NumPy's functions, or else NumPy on the host.

Such a call starts at once, as NumPy's would: its errors are raised at its line, and where its
arguments turn out to be decides who makes it.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.array import Array, evaluate
from abreast.arrays.creation import converted
from abreast.arrays.dispatch import IMPLEMENTATIONS, Function
from abreast.arrays.functions.fallback import F, NeedsNumPy, into, on_numpy
from abreast.arrays.graph import Node, Output, Ready
from abreast.arrays.nesting import leaves
from abreast.arrays.recording import Recording
from abreast.arrays.running import execution
from abreast.arrays.views import strided_access
from abreast.backends.device import Device
from abreast.errors import DTypeError, OutOfMemoryError
from abreast.frontend.tracing.values import DType
from abreast.patterns.jobs import Shape
from abreast.runtime import launching, registry
from abreast.runtime.floating_point import errors_are_acted_on
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer


class Need(NamedTuple):
    """A kind of library that a function needs."""

    find: Callable[[Device], Any]
    vendors: str
    """The name of CUDA's."""
    takes_out: bool


FOURIER = Need(lambda device: device.fourier(), "cuFFT", takes_out=True)
LAPACK = Need(lambda device: device.lapack(), "cuSOLVER", takes_out=False)


def by_library(need: Need, original: Function) -> Callable[[F], F]:
    """Make a function the one that runs for one of NumPy's, wherever there is a library for it.

    It gets the library and then NumPy's arguments, and runs under `on` that library's device. It
    raises `NeedsNumPy`, with the reason if there is one to give, for what it leaves to the host.
    """

    def register(function: F) -> F:
        def entry(*args: Any, **kwargs: Any) -> Any:
            try:
                device = _device_for(need, [*args, *kwargs.values()])
                library = need.find(device)
                with registry.on(device):
                    results = _called(need, function, (library, *args), kwargs)
                remark = f"{library.name} made np.{_name(original)}, on {device.name}."
            except (NeedsNumPy, DTypeError, OutOfMemoryError) as refusal:
                reason = _reason(refusal)
            else:
                return _remarked(results, remark)
            remark = f"NumPy made np.{_name(original)}, on the host: {reason}."
            return _remarked(on_numpy(original, *args, **kwargs), remark)

        IMPLEMENTATIONS[original] = entry
        return function

    return register


def _name(original: Function) -> str:
    return f"{original.__module__.split('.')[1]}.{original.__name__}"


def _device_for(need: Need, args: Sequence[Any]) -> Device:
    """The device that was asked for, or else one that holds an argument, if it has the library."""
    devices = [*registry.members(registry.chosen())]
    if not devices and (arrays := [x for x in args if isinstance(x, Array)]):
        if pools.pooled_devices():  # Where a formula is computed shows where its inputs are.
            evaluate(*arrays)
        devices = [y for x in arrays for y in registry.members(x.device)]
    for device in devices:
        if need.find(device) and device not in registry.set_aside:
            return device
    if any(registry.kind_of(device) == "cuda" for device in devices):
        raise NeedsNumPy(f"{need.vendors} is not installed. The `cuda` extra brings it")
    raise NeedsNumPy(f"it takes {need.vendors}, and the data is not on a CUDA device")


_signature = functools.cache(inspect.signature)


def _called(need: Need, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    options = {**kwargs}
    out = options.pop("out", None) if need.takes_out else None
    if errors_are_acted_on():
        raise NeedsNumPy("floating-point errors are to be acted on")
    try:
        _signature(function).bind(*args, **options)
    except TypeError:
        raise NeedsNumPy from None
    return into(out, function(*args, **options))


def _reason(refusal: Exception) -> str:
    if isinstance(refusal, OutOfMemoryError):
        return "the device has too little memory"
    return (type(refusal) is NeedsNumPy and str(refusal)) or "this form of the call is left to it"


def _remarked(results: Any, remark: str) -> Any:
    for result in leaves(results):
        if isinstance(result, Array):
            result._root._output.node.remark = remark
    return results


def stored(array: Array, dtype: DType) -> Array:
    """The elements in C order, in a buffer that has no others and is aligned as the pool's are."""
    if array.dtype != dtype or array._is_volatile:
        return disposable(array, dtype)
    with Recording() as recording:
        return Array(recording.array(array))


def disposable(array: Array, dtype: DType) -> Array:
    """A copy in C order, whose memory nothing else has, for a routine to overwrite."""
    with Recording() as recording:
        elements = converted(recording, array, dtype)
        return Array(strided_access.copied(elements, array.shape, recording.site))


def blank(shape: Shape, dtype: Any) -> Array:
    """An array for a routine to fill."""
    device, dtype = registry.chosen(), np.dtype(dtype)
    assert device
    buffer = Buffer.empty(math.prod(shape), dtype, device)
    return Array(Output(Node(shape, (dtype,), Ready((buffer,)))))


def launch(routine: Callable[..., None], *written: Array, read: Sequence[Array] = ()) -> None:
    """Call a routine on arrays that are `stored`, and then on those `disposable` or `blank`."""
    device = registry.chosen()
    assert device
    inputs, outputs = ([execution.read(x._output) for x in each] for each in (read, written))
    launching.launch_routine(routine, inputs, outputs, device)
