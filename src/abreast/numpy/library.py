"""Calling NumPy's own code from a region, for what it does better or abreast does not do at all.

The types of a call's results are found by trying it on small read-only samples, which also shows
that it writes to no argument. They are guarded when the real call returns.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.frontend.tracing.values import PARTS, members
from abreast.ir.kernel.nodes import ONE, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import (
    Array,
    Called,
    DType,
    Guard,
    IsArray,
    IsNumber,
    Layout,
    Literal,
)
from abreast.ir.program.builder import part_types
from abreast.ir.types import I64
from abreast.numpy import primitives, scalars
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import Scalar, Tensor, as_axis, describe, is_number, leaves, python_bool

PURE = {
    operator.matmul,
    *members(
        np.fft, "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
    ),
    *members(np.fft, "fftfreq rfftfreq fftshift ifftshift"),
    *members(
        np.linalg, "solve inv pinv cholesky det eigvalsh svdvals norm vector_norm matrix_norm"
    ),
    *members(np.linalg, "matrix_power matrix_rank multi_dot cond eigh qr svd slogdet lstsq"),
    *members(np, "sort argsort partition argpartition lexsort unique unique_values searchsorted"),
    *members(
        np, "unique_all unique_counts unique_inverse digitize interp isin intersect1d union1d"
    ),
    *members(np, "median percentile quantile nanmedian nanpercentile nanquantile setdiff1d"),
    *members(np, "convolve correlate corrcoef cov cross einsum kron gradient trapezoid polyfit"),
    *members(np, "choose compress delete insert geomspace ravel_multi_index unravel_index vander"),
    *members(np, "histogram histogram2d bincount pad repeat unwrap tensordot inner dot matmul"),
    *members(np, "triu_indices tril_indices linspace logspace average vdot vecdot trace"),
    *members(np, "sum prod min max mean var std any all argmin argmax ptp count_nonzero"),
    *members(np, "nansum nanprod nanmin nanmax nanmean nanvar nanstd nanargmin nanargmax"),
}
"""Functions that have no effect, and never return a subclass."""

_SELECTIONS = members(np, "compress delete intersect1d setdiff1d union1d") | {
    function for function in PURE if function.__name__.startswith("unique")
}
"""Functions with results whose lengths depend on the elements."""
_OPTIONS = {"axes", "axis", "ord", "rowvar"}
"""The parameters whose numbers decide the form of a result. So does any bool."""

_LONGEST_SAMPLE = 64
_LARGEST_SAMPLE = 2**20


class Fallback(NamedTuple):
    """A call that is sure to return a new array in C order, or with no axes a number of NumPy's."""

    function: Any
    args: Sequence[Any]
    dtype: DType
    shape: Sequence[Value] = ()

    def emit(self, t: Trace) -> Any:
        if self.shape:
            return array_from(t, *self)
        guard, number = number_guard(t, self.dtype, weak=False)
        emit(t, self.function, self.args, {}, [guard])
        return number


def unless_small(t: Trace, is_small: Value, small: Callable[[], Any], large: Fallback) -> Any:
    """A result that is compiled where that is quicker, and is elsewhere NumPy's."""
    if not t.calls_numpy(large.function):
        return small()
    if isinstance(is_small := t.settled(is_small), Const):
        return small() if is_small.value else large.emit(t)
    if not large.shape:
        return scalars.choose(t, python_bool(t, is_small), small, lambda: large.emit(t))
    return primitives.either(t, is_small, small, lambda: large.emit(t), large.dtype, large.shape)


def option(t: Trace, value: Any) -> Any:
    """The value of an argument that decides what is compiled, which is guarded from here on."""
    if type(value) in (tuple, list):
        return type(value)(option(t, item) for item in value)
    if isinstance(value, Tensor) or (isinstance(value, Scalar) and value.dtype.kind == "c"):
        unsupported(f"{describe(value)} is given as an option")
    return value.kind(t.specialise(value.parts[0])) if isinstance(value, Scalar) else value


def _with_options(
    t: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    def fixed(name: str, value: Any) -> Any:
        is_flag = isinstance(value, Scalar) and value.weak and value.dtype.kind == "b"
        return option(t, value) if is_flag or name in _OPTIONS else value

    names: list[str] = []
    with contextlib.suppress(ValueError):  # Some of NumPy's builtins have no signature.
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    positional = [*map(fixed, itertools.chain(names, itertools.repeat("")), args)]
    return positional, {name: fixed(name, value) for name, value in kwargs.items()}


def call(t: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a pure function, whatever its results turn out to be."""
    args, kwargs = _with_options(t, function, args, kwargs)
    if not (trials := [*itertools.islice(_trials(function, args, kwargs), 2)]):
        unsupported(f"the types that {function.__name__} returns could not be found")
    first, second = trials[0], trials[-1]
    kind = type(first)
    if is_tuple := isinstance(first, tuple | list):
        if kind is not type(second) or len(first) != len(second):
            unsupported(f"the number of results of {function.__name__} depends on its arguments")
    else:
        first, second = [first], [second]
    guards, results = zip(
        *(_expected(t, *pair) for pair in zip(first, second, strict=True)), strict=True
    )
    emit(t, function, args, kwargs, guards, is_tuple)
    are_telling = function not in _SELECTIONS
    results = tuple(
        _with_ones(t, x, samples if are_telling else []) if isinstance(x, IsArray) else x
        for x, *samples in zip(results, first, second, strict=True)
    )
    if not is_tuple:
        return results[0]
    return kind(results) if kind in (tuple, list) else kind(*results)


def emit(
    t: Trace,
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    results: Sequence[Guard] = (),
    is_tuple: bool = False,
    has_effects: bool = False,
) -> None:
    if not t.calls_numpy(function):
        unsupported(f"{function.__name__} is left to NumPy, which cannot be called from here")
    boxes = tuple(map(t.box, (*args, *kwargs.values())))
    called = Called(Literal(function), boxes, tuple(kwargs))
    t.emit(ir.Call(called, tuple(results), is_tuple, has_effects))


def array_from(
    t: Trace,
    function: Any,
    args: Sequence[Any],
    dtype: DType,
    shape: Sequence[Value],
    layout: Layout | None = None,
    has_effects: bool = False,
) -> Tensor:
    """Call a function that returns an array of a shape, by default a new one in C order."""
    in_c_order = Layout((*range(len(shape)),), (), contiguous=True, unit=bool(shape), writable=True)
    guard = array_guard(t, dtype, layout or in_c_order)
    emit(t, function, args, {}, [guard], has_effects=has_effects)
    return _with_shape(t, guard, shape)


def array_guard(t: Trace, dtype: DType, layout: Layout) -> IsArray:
    """A test that defines an array, with names for all that its layout leaves open."""
    rank = range(len(layout.order))
    shape = tuple(ONE if axis in layout.ones else t.size() for axis in rank)
    strides = tuple(ONE if layout.unit and k == layout.order[-1] else Var(I64) for k in rank)
    return IsArray(layout, Array(dtype, shape, strides, layout.order, layout.contiguous))


def number_guard(
    t: Trace, dtype: DType, weak: bool, small: bool = False
) -> tuple[IsNumber, Scalar]:
    parts = tuple(map(Var, part_types(dtype)))
    return IsNumber(dtype, weak, small, parts), Scalar(t, parts, dtype, weak)


def _with_shape(t: Trace, guard: IsArray, shape: Sequence[Value]) -> Tensor:
    """The same array, whose lengths are known by the names that they already had."""
    array = guard.array
    known = Array(array.dtype, tuple(shape), array.strides, array.order, array.contiguous)
    t.emit(ir.Alias(known, array, None))
    return Tensor(t, known, guard.layout.writable)


def _expected(t: Trace, first: Any, second: Any) -> tuple[Guard, Any]:
    if type(first) is not type(second) or getattr(first, "dtype", 0) != getattr(second, "dtype", 0):
        unsupported("the type of its result depends on the elements")
    if is_number(first):
        weak = type(first) in WEAK_DTYPES
        return number_guard(t, WEAK_DTYPES[type(first)] if weak else first.dtype, weak)
    if type(first) is not np.ndarray or first.dtype not in PARTS or first.ndim != second.ndim:
        unsupported(f"its result is {describe(first)}, which is left to Python")
    if not second.flags.writeable:
        unsupported("its result is a view, which is left to Python")
    is_c, is_f = second.flags.c_contiguous, second.flags.f_contiguous
    order = sorted(range(second.ndim), key=lambda axis: -abs(second.strides[axis]))
    order = sorted(order, reverse=not is_c) if is_c or is_f else order
    guard = array_guard(t, first.dtype, Layout(tuple(order), (), is_c or is_f, is_c or is_f, True))
    return guard, guard


def _with_ones(t: Trace, result: IsArray, samples: Sequence[Any]) -> Tensor:
    """The result, where an axis that had length 1 for every sample is there to be broadcast."""
    lengths = zip(result.array.shape, *(x.shape for x in samples), strict=True)
    shape = [
        primitives.same_extent(t, ONE, own) if {*seen} == {1} else own for own, *seen in lengths
    ]
    return _with_shape(t, result, shape)


# Samples


def _trials(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Any]:
    """The results for samples of each size that a function takes.

    Where the least are refused, a length may have to match a known one, or exceed an index.
    """
    items = leaves([*args, *kwargs.values()])
    arrays = [x for x in items if isinstance(x, Tensor)]
    known = [n.value for x in arrays for n in x.extents if isinstance(n, Const)]
    known += [len(x) for x in (*args, *kwargs.values()) if isinstance(x, tuple | list)]
    beyond = max((abs(x) for x in items if type(x) is int), default=0) + 2
    rank = max((x.ndim for x in arrays), default=1)
    for size in dict.fromkeys([3, 5, *known, beyond, beyond + 1]):
        if size < 2 or size**rank > _LARGEST_SAMPLE:
            continue
        given = [_sample(x, size) for x in args], {k: _sample(x, size) for k, x in kwargs.items()}
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                result = function(*given[0], **given[1])
        except (ArithmeticError, LookupError, TypeError, ValueError):
            continue
        yield result


def _sample(value: Any, size: int) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_sample(item, size) for item in value)
    if isinstance(value, Scalar):
        is_integer = value.dtype.kind in "biu"
        return value.kind(min(size - 1, _LONGEST_SAMPLE) if is_integer else 1 - 2 / size)
    if isinstance(value, Tensor):
        return _sample_array(value, size)
    if not (is_number(value) or isinstance(value, str | type | np.dtype | None)):
        unsupported(f"{describe(value)} is given to NumPy")
    return value


def _sample_array(array: Tensor, size: int) -> Any:
    """Rising numbers, or positive definite matrices, which most functions take.

    Many keep the order of an argument, and some only if it has no gaps, so both are the array's.
    """
    known = [x.value if isinstance(x, Const) else size for x in array.extents]
    shape = [length if length <= _LONGEST_SAMPLE else size for length in known]
    spacing = 1 if array.is_contiguous(array.order) else 2
    memory = np.empty([*(shape[k] for k in array.order), spacing], array.dtype)
    sample = memory[..., 0].transpose(np.argsort(array.order))
    if len(shape) < 2:
        rising = np.arange(count := math.prod(shape)).reshape(shape)
        sample[...] = (rising + 1) / (count + 1) if array.dtype.kind in "fc" else rising
    else:
        sample[...] = 1 + np.eye(shape[-2], shape[-1])
    sample.flags.writeable = False
    return sample


# Methods


def _as_method(function: Any) -> Callable[..., Any]:
    return lambda t, *args, **kwargs: t.call(function, *args, **kwargs)


for _function in (np.argsort, np.argpartition, np.searchsorted, np.dot):
    implements(method=_function.__name__)(_as_method(_function))


@implements(method="sort")
def _sort(t: Trace, a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    """Sort in place by way of a copy, since the passes take it that a call writes to no array."""
    primitives.assign(t, a, t.call(np.sort, a, as_axis(axis, a.ndim), kind, stable=stable))
