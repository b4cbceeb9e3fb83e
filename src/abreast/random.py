"""Random numbers that are computed inside the kernel that uses them, the same on every device.

A draw is a function of a seed, the number of its call and each element's position. So it is as lazy
as any other array, and a generator has nothing to keep but a count of its calls.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.columns import finished
from abreast.arrays.graph import Elementwise
from abreast.arrays.memory import intake
from abreast.arrays.recording import Recording, broadcast_shapes
from abreast.backends.device import HostArray
from abreast.errors import ConfigError, DTypeError, ShapeError
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import IndexSpec
from abreast.frontend.tracing.tracing import trace_call
from abreast.locks import fork_safe_lock
from abreast.mathlib import distributions
from abreast.mathlib.distributions import WORD, philox
from abreast.patterns.jobs import Shape

__all__ = ["Generator", "default_rng", "philox"]

Seed = int | Sequence[int] | HostArray | np.random.SeedSequence | None
Size = int | Sequence[int] | None
Distribution = Callable[..., Any]

_lock = fork_safe_lock()


def default_rng(seed: Seed | Generator = None) -> Generator:
    """Return a generator for a seed, or for fresh entropy. A generator is returned as it is."""
    return seed if isinstance(seed, Generator) else Generator(seed)


class Generator:
    """Methods of NumPy's `Generator`, which return lazy arrays of other numbers than NumPy's.

    Threads can share one. A pickle or a copy goes on from the call that the original had reached.
    """

    def __init__(self, seed: Seed = None) -> None:
        if not isinstance(seed, np.random.SeedSequence):
            seed = np.random.SeedSequence(seed)
        self._seed = seed
        first, second, low, high = seed.generate_state(4).tolist()
        self._key, self._call = (first, second), low + (high << 32)

    def spawn(self, n_children: int) -> list[Generator]:
        """Return new generators, independent of this one and of all that it has spawned."""
        with _lock:
            seeds = self._seed.spawn(n_children)
        return [Generator(seed) for seed in seeds]

    def random(self, size: Size = None, dtype: Any = np.float64, out: Any = None) -> Any:
        """Return floats that are uniform in [0, 1)."""
        with Recording() as recording:
            return self._standard(recording, distributions.fraction, size, dtype, out)

    def standard_normal(self, size: Size = None, dtype: Any = np.float64, out: Any = None) -> Any:
        """Return normal floats, with a mean of 0 and a standard deviation of 1."""
        with Recording() as recording:
            return self._standard(recording, distributions.gaussian, size, dtype, out)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> Array:
        """Return `low + (high - low) * random(size)`."""
        with Recording() as recording:
            low, high = _reals("low", low), _reals("high", high)
            shape = _shape(size, low, high)
            with np.errstate(all="ignore"):
                width = high - low
            if not np.isfinite(width).all():
                raise OverflowError("high - low is not finite")
            if np.signbit(width).any():
                raise ConfigError("high - low < 0", remedy="Give the lesser bound first.")
            return self._scaled(recording, distributions.fraction, shape, low, width)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> Array:
        """Return `loc + scale * standard_normal(size)`."""
        with Recording() as recording:
            stays_lazy = isinstance(loc, Array) and loc.dtype.kind in "biuf"
            loc, scale = loc if stays_lazy else _reals("loc", loc), _reals("scale", scale)
            shape = _shape(size, loc, scale)
            if (np.signbit(scale) & ~np.isnan(scale)).any():
                raise ConfigError("scale < 0", remedy="Give a standard deviation.")
            return self._scaled(recording, distributions.gaussian, shape, loc, scale)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Size = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Array:
        """Return integers from `low` up to `high`, or from 0 up to `low` if there is no `high`.

        `high` itself is left out, unless `endpoint` is true.
        """
        with Recording() as recording:
            kind = _kind(dtype, "biu", "an integer type or bool")
            low, high = map(_whole_numbers, (0, low) if high is None else (low, high))
            shape = _shape(size, low, high)
            bounds = _bounds(low, high, kind, endpoint) if all(shape) else (np.uint64(0),) * 2
            words = self._draw(recording, distributions.bits, shape)
            return _mapped(recording, partial(distributions.integer, kind), *bounds, *words)

    def _standard(
        self, recording: Recording, distribution: Distribution, size: Size, dtype: Any, out: Any
    ) -> Any:
        kind = _kind(dtype, "f", "float32 or float64")
        if out is None:
            return self._draw(recording, partial(distribution, kind), _shape(size))
        if not isinstance(out, np.ndarray) or out.dtype != kind:
            cause = f"`out` is not a NumPy array of {kind.__name__}"
            raise DTypeError(cause, remedy="Give one, or leave `out` out for a lazy array.")
        if size is not None and _shape(size) != out.shape:
            cause = f"`size` is {size}, but `out` has the shape {out.shape}"
            raise ShapeError(cause, remedy="Leave `size` out.")
        if not out.flags.writeable:
            raise ConfigError("`out` is read-only", remedy="Give a writable array.")
        out[...] = self._draw(recording, partial(distribution, kind), out.shape)
        return out

    def _scaled(
        self, recording: Recording, distribution: Distribution, shape: Shape, *parameters: Any
    ) -> Array:
        standard = self._draw(recording, partial(distribution, np.float64), shape)
        return _mapped(recording, distributions.scaled, *parameters, standard)

    def _draw(self, recording: Recording, distribution: Distribution, shape: Shape) -> Any:
        with _lock:
            call, self._call = self._call, (self._call + 1) % 2**64
        stream = tuple(map(np.uint32, (*self._key, call & WORD, call >> 32)))
        reflector = Reflector()
        function = reflector.spec(partial(distributions.draw, distribution, stream))
        draws = recording.call(trace_call(function, (IndexSpec(),)), reflector)
        recipe = Elementwise(draws, (), (math.prod(shape),))
        return finished(recording, recording.node(shape, recipe))


def _mapped(recording: Recording, function: Distribution, *operands: Any) -> Array:
    result: Array = finished(recording, recording.map(function, operands))
    return result


def _kind(dtype: Any, kinds: str, described: str) -> Any:
    if (found := intake.device_dtype(dtype)).kind not in kinds:
        raise DTypeError(f"this method cannot draw {found}", remedy=f"Ask for {described}.")
    return found.type


def _shape(size: Any, *parameters: Any) -> Shape:
    """A draw's shape: `size`, to which the parameters must broadcast, or else their own."""
    shapes = [parameter.shape for parameter in parameters]
    wanted = () if size is None else _lengths(size)
    try:
        shape = broadcast_shapes([wanted, *shapes])
    except ValueError:
        shape = None
    if shape is None or (size is not None and shape != wanted):
        target = "together" if size is None else f"to the size {wanted}"
        raise ShapeError(
            f"parameters of shapes {' and '.join(map(str, shapes))} cannot be broadcast {target}",
            remedy="Counting from the last axis, their lengths must be equal or 1.",
        )
    return shape


def _lengths(size: Any) -> Shape:
    try:
        lengths = tuple(map(operator.index, size if np.iterable(size) else [size]))
    except TypeError:
        raise DTypeError(f"{size!r} is not a size", remedy="Give integers.") from None
    if any(length < 0 for length in lengths):
        raise ShapeError(f"{size!r} is not a size", remedy="Give no negative length.")
    return lengths


def _reals(name: str, given: Any) -> Any:
    """A parameter as a float64 array, or as a scalar, which a kernel takes with no buffer."""
    array = intake.as_numpy(float(given) if isinstance(given, int) else given)
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"`{name}` cannot be of {array.dtype}", remedy="Give real numbers.")
    return array.astype(np.float64, copy=False)[()]


def _whole_numbers(given: Any) -> HostArray:
    """Bounds as an array: of Python's integers where a dtype may not hold them, as for 2**64."""
    array = intake.as_numpy(given)
    if array.dtype.kind in "iu":
        return array
    if array.dtype.kind not in "bfO":
        raise DTypeError(f"a bound cannot be of {array.dtype}", remedy="Give integers.")
    return np.asarray(np.frompyfunc(int, 1, 1)(np.asarray(given, object)), object)


def _bounds(low: HostArray, high: HostArray, kind: Any, endpoint: bool) -> tuple[Any, Any]:
    """The least integer, and how far above it the greatest is, both modulo 2**64."""
    least, greatest = (0, 1) if kind is np.bool_ else (np.iinfo(kind).min, np.iinfo(kind).max)
    excess = 0 if endpoint else 1
    for name, beyond in (
        ("low", int(low.min()) < least),
        ("high", int(high.max()) - excess > greatest),
    ):
        if beyond:
            remedy = f"Its values run from {least} to {greatest}."
            raise ConfigError(f"{name} is out of bounds for {np.dtype(kind)}", remedy=remedy)
    if np.any(low > high if endpoint else low >= high):
        cause = "low > high" if endpoint else "low >= high"
        raise ConfigError(cause, remedy="Give a range that has an integer in it.")
    start, stop = _wrapped(low), _wrapped(high)
    return start[()], np.subtract(np.subtract(stop, start), excess)


def _wrapped(integers: HostArray) -> HostArray:
    return np.asarray(integers % 2**64 if integers.dtype == object else integers).astype(np.uint64)
