"""`histogram` and `bincount`. NumPy chooses the edges, and a device counts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from abreast.arrays.array import Array, owning
from abreast.arrays.dispatch import implementation
from abreast.arrays.graph import Call, Collective, Elementwise, Output
from abreast.arrays.memory import intake
from abreast.arrays.recording import Recording
from abreast.arrays.skeletons import operands
from abreast.arrays.skeletons.reducing import reduce
from abreast.backends.device import HostArray
from abreast.errors import ConfigError, DTypeError, ShapeError, UnsupportedError
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import NumberSpec
from abreast.frontend.tracing.tracing import trace_call
from abreast.frontend.tracing.values import INT64, DType, limits
from abreast.patterns.compiling import Trusting
from abreast.patterns.histogram import Counting, even_bin, searched_bin

Finder = Callable[[Any], Any]


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> Any:
    """Return how many elements fall in each bin, and the bins' edges, as `np.histogram` does.

    `bins` is the number of equal bins in `range`, which by default spans the elements, or an array
    of edges. A bin includes its left edge, and the last one its right edge too.
    """
    if weights is not None:
        return implementation(np.histogram)(a, bins, range, density, weights)
    with Recording() as recording:
        if isinstance(bins, str):
            remedy = "Give the edges that np.histogram_bin_edges finds."
            raise UnsupportedError(f"histogram has no rule {bins!r} for bins", remedy=remedy)
        numbers = _numbers(recording, a, "biuf", "histogram counts real numbers")
        if type(bins) is int and type(range) is tuple and {*map(type, range)} <= {int, float}:
            edges, finder = _usual_bins(numbers.dtype, bins, *range)
        else:
            spans = np.ndim(bins) == 0 and range is None
            sample = _extremes(numbers) if spans else np.empty(0, numbers.dtype)
            edges, finder = _bins(sample, bins, range)
        if finder is None:
            return owning(np.zeros(0, np.float64 if density else INT64)), owning(edges)
        found_in = recording.node(numbers.node.shape, Elementwise(finder, (numbers,)))
        counts = _counted(recording, Output(found_in), len(edges) - 1)
        if density:
            found = counts.numpy()
            with np.errstate(all="ignore"):
                counts = owning(found / np.diff(edges).astype(float) / found.sum())
        return counts, owning(edges.copy())


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    """Return how often each integer from 0 to the largest is in a 1-D array, as NumPy does."""
    if weights is not None:
        return implementation(np.bincount)(x, weights, minlength)
    with Recording() as recording:
        if not isinstance(minlength, int | np.integer):
            raise DTypeError(f"minlength cannot be {minlength!r}", remedy="Give an integer.")
        if minlength < 0:
            raise ConfigError("minlength must not be negative", remedy="Give 0 or more.")
        given = np.zeros(0, INT64) if isinstance(x, list | tuple) and not x else x
        numbers = _numbers(recording, given, "biu", "bincount counts integers")
        if len(shape := numbers.node.shape) != 1:
            cause = f"bincount needs a 1-D array, not one of shape {shape}"
            raise ShapeError(cause, remedy="Flatten it first.")
        least, most = _extremes(numbers).tolist() or (0, -1)
        if least < 0:
            cause = f"bincount cannot count a negative element, such as {least}"
            raise ConfigError(cause, remedy="Subtract the least element first, or use histogram.")
        return _counted(recording, numbers, max(most + 1, int(minlength)))


def _numbers(recording: Recording, data: object, kinds: str, purpose: str) -> Output:
    outputs, element, _ = operands.take(recording, data)
    if not isinstance(element, NumberSpec) or element.dtype.kind not in kinds:
        found = element.dtype if isinstance(element, NumberSpec) else "tuples or records"
        raise DTypeError(f"{purpose}, not {found}", remedy="Convert the elements with ab.map.")
    is_bool = element.dtype.kind == "b"
    return Output(recording.map(np.uint8, [Array(outputs[0])])) if is_bool else outputs[0]


def _extremes(output: Output) -> HostArray:
    """The least and the greatest, if there are any."""
    if not (numbers := Array(output)).size:
        return np.empty(0, numbers.dtype)
    found = reduce(_wider, (numbers, numbers), limits(numbers.dtype)[::-1], associative=True)
    return np.array([end.item() for end in found], numbers.dtype)


def _wider(a: Any, b: Any) -> Any:
    return np.minimum(a[0], b[0]), np.maximum(a[1], b[1])


def _bins(sample: HostArray, bins: Any, bounds: Any) -> tuple[HostArray, Call | None]:
    """The edges, and the function that finds an element's bin if there are any."""
    if len(edges := _edges(sample, bins, bounds)) < 2:
        return edges, None
    finder = _even(edges, bounds) if np.ndim(bins) == 0 else _searched(edges, sample.dtype)
    reflector, element = Reflector(), NumberSpec(sample.dtype)
    traced = trace_call(reflector.spec(finder), (element,), (), Trusting)
    return edges, Recording().call(traced, reflector)


@functools.lru_cache(maxsize=16, typed=True)
def _usual_bins(dtype: DType, bins: int, *bounds: float) -> tuple[HostArray, Call | None]:
    """Equal bins, cached: making and sending them takes as long as a GPU's 10**8 elements."""
    return _bins(np.empty(0, dtype), bins, bounds)


def _edges(sample: HostArray, bins: Any, bounds: Any) -> HostArray:
    remedy = "Give a positive number of bins and a finite range, or an array of rising edges."
    try:
        with np.errstate(all="ignore"):
            edges = np.histogram_bin_edges(sample, bins, bounds)
    except ValueError as error:
        raise ConfigError(str(error), remedy=remedy) from None
    except TypeError as error:
        raise DTypeError(str(error), remedy=remedy) from None
    if edges.dtype.kind == "c":
        raise DTypeError("the edges of bins cannot be complex", remedy=remedy)
    if np.ndim(bins) == 0 and not np.isfinite(edges).all():
        raise ConfigError(f"the width of the range overflows {edges.dtype}", remedy=remedy)
    return np.array(edges, intake.device_dtype(edges.dtype))


def _number_of_bins(edges: HostArray) -> Any:
    """The number of bins, in the type that the bins' numbers will have."""
    return (np.int32 if len(edges) < 2**30 else np.int64)(len(edges) - 1)


def _even(edges: HostArray, bounds: Any) -> Finder:
    """The finder for equal bins. As in NumPy, it compares with the bounds before rounding."""
    if bounds is None or bounds[0] == bounds[1]:
        bounds = edges[0], edges[-1]
    low, high = (x if type(x) in (int, float) else np.asarray(x)[()] for x in bounds)
    with np.errstate(all="ignore"):
        scale = (len(edges) - 1) / (edges[-1] - edges[0])
        slack = np.abs((edges - edges[0]) * scale - np.arange(len(edges))).max()
        margin = np.nextafter(edges.dtype.type(slack), 1)
    if not slack < 0.5:
        return _searched(edges, edges.dtype)
    scaling = edges[0], scale, margin
    return functools.partial(even_bin, owning(edges), low, high, scaling, _number_of_bins(edges))


def _searched(edges: HostArray, dtype: DType) -> Finder:
    common = owning(edges.astype(np.promote_types(edges.dtype, dtype)))
    return functools.partial(searched_bin, common, _number_of_bins(edges))


def _counted(recording: Recording, numbers: Output, bins: int) -> Array:
    recipe = Collective(Counting(numbers.dtype, bins), (numbers,), verb="counts")
    node = recording.node((bins,), recipe, (INT64,))
    recording.settle(node)
    return Array(Output(node))
