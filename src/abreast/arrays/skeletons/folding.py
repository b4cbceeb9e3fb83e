"""Reductions and scans by abreast's own functions, whose types are worked out only once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.arrays.array import Array, arrays_of, owning
from abreast.arrays.graph import Call, Collective, Scalar
from abreast.arrays.recording import Recording
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import NumberSpec, Spec, TupleSpec
from abreast.frontend.tracing.tracing import trace_call
from abreast.frontend.tracing.values import DType, limits
from abreast.patterns.jobs import Real
from abreast.patterns.reduce.axis_driver import Around, around, reduction
from abreast.patterns.scan.driver import scanning

Axes = tuple[int, ...]


class Fold(NamedTuple):
    """An associative function and its identity, to whose dtypes the elements are converted."""

    call: Call
    identity: tuple[np.generic, ...]
    words: tuple[Real, ...]
    """The identity, as a kernel takes it."""
    commutes: bool


def fold(combine: Callable[[Any, Any], Any], *identity: np.generic) -> Fold:
    """If the identity has several parts, `combine` takes tuples."""
    dtypes = tuple([part.dtype for part in identity])
    side: Spec = TupleSpec(tuple(map(NumberSpec, dtypes))) if dtypes[1:] else NumberSpec(dtypes[0])
    traced = trace_call(Reflector().spec(combine), (side, side), dtypes)
    return Fold(Call(traced), identity, _words(identity), isinstance(combine, np.ufunc))


def folded(
    how: Fold, arrays: Sequence[Array], axes: Axes, initial: Sequence[np.generic] = ()
) -> tuple[Array, ...]:
    """Reduce arrays of one shape over some axes, in rising order. Neighbours take one pass."""
    shape = arrays[0].shape
    if 0 in shape:
        kept = [length for axis, length in enumerate(shape) if axis not in axes]
        return tuple([owning(np.full(kept, start)) for start in initial or how.identity])
    earlier, last = _last_run(shape, axes)
    start = _words(initial) if initial and not earlier else how.words
    with Recording() as recording:
        operands = tuple([recording.array(array) for array in arrays])
        algorithm = reduction(how.call.traced, start, last, how.commutes)
        recipe = Collective(algorithm, operands, how.call)
        results = arrays_of(recording.node(last.kept, recipe))
    return folded(how, results, earlier, initial) if earlier else results


def scanned(how: Fold, array: Array, axis: int) -> Array:
    with Recording() as recording:
        algorithm = scanning(how.call.traced, around(array.shape, axis, axis + 1))
        recipe = Collective(algorithm, (recording.array(array),), how.call, verb="scans")
        return arrays_of(recording.node(array.shape, recipe))[0]


@functools.cache
def both_ends(dtype: DType) -> Fold:
    return fold(_wider, *reversed(limits(dtype)))


def _wider(a: Any, b: Any) -> Any:
    return np.minimum(a[0], b[0]), np.maximum(a[1], b[1])


def _words(numbers: Sequence[np.generic]) -> tuple[Real, ...]:
    return tuple([word for number in numbers for word in Scalar.of(number, number.dtype).parts])


@functools.lru_cache(maxsize=1024)
def _last_run(shape: tuple[int, ...], axes: Axes) -> tuple[Axes, Around]:
    """The axes that are left when the last that lie side by side have been taken, and those."""
    start = stop = axes[-1] + 1 if axes else 0
    while start - 1 in axes:
        start -= 1
    return axes[: len(axes) - (stop - start)], around(shape, start, stop)
