"""Calling NumPy's own code from a region, for what it does better or abreast does not do at all.

The types of a call's results are found by trying it on small read-only samples, which also shows
that it writes to no argument. They are guarded when the real call returns.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from abreast.capture.numbers import WEAK_DTYPES
from abreast.capture.values import PARTS, PYTHON_TYPES
from abreast.ir.nodes import ONE, Const, Value, Var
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
from abreast.numpy import primitives
from abreast.numpy.trace import Trace, unsupported
from abreast.numpy.values import Scalar, Tensor, describe, is_number


def _named(module: object, names: str) -> set[Any]:
    return {getattr(module, name) for name in names.split() if hasattr(module, name)}


PURE = {
    *_named(
        np.fft, "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
    ),
    *_named(np.fft, "fftfreq rfftfreq fftshift ifftshift"),
    *_named(np.linalg, "solve inv pinv cholesky det eigvalsh svdvals norm vector_norm matrix_norm"),
    *_named(np.linalg, "matrix_power matrix_rank multi_dot cond eigh qr svd slogdet lstsq"),
    *_named(np, "sort argsort partition argpartition lexsort unique unique_values searchsorted"),
    *_named(np, "unique_all unique_counts unique_inverse digitize interp isin intersect1d union1d"),
    *_named(np, "median percentile quantile nanmedian nanpercentile nanquantile setdiff1d"),
    *_named(np, "convolve correlate corrcoef cov cross einsum kron gradient trapezoid polyfit"),
    *_named(np, "choose compress delete insert geomspace ravel_multi_index unravel_index vander"),
    *_named(np, "histogram histogram2d bincount pad repeat unwrap tensordot inner dot matmul"),
    *_named(np, "triu_indices tril_indices linspace logspace average"),
}
"""Functions that have no effect, and never return a subclass."""

_LONGEST_SAMPLE = 64


def call(t: Trace, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a pure function, whatever its results turn out to be."""
    first, second = (_try(function, args, kwargs, size) for size in (3, 5))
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
    results = tuple(_with_ones(t, *each) for each in zip(results, first, second, strict=True))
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
    boxes = tuple(map(t.box, (*args, *kwargs.values())))
    called = Called(Literal(function), boxes, tuple(kwargs))
    t.emit(ir.Call(called, tuple(results), is_tuple, has_effects))


def array_from(
    t: Trace,
    function: Any,
    args: Sequence[Any],
    dtype: DType,
    shape: Sequence[Value],
    layout: Layout,
    has_effects: bool = False,
) -> Tensor:
    """Call a function that is sure to return an array of a certain shape."""
    guard = array_guard(t, dtype, layout)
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
    # Many functions keep the order of an argument, which the samples share only if it is dense.
    guard = array_guard(t, first.dtype, Layout(tuple(order), (), is_c or is_f, is_c or is_f, True))
    return guard, guard


def _with_ones(t: Trace, result: Any, first: Any, second: Any) -> Any:
    """An axis that had length 1 for both samples is there to be broadcast."""
    if not isinstance(result, IsArray):
        return result
    lengths = zip(result.array.shape, first.shape, second.shape, strict=True)
    shape = [primitives.same_extent(t, ONE, own) if a == b == 1 else own for own, a, b in lengths]
    return _with_shape(t, result, shape)


def _try(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], size: int) -> Any:
    given = [_sample(x, size) for x in args], {k: _sample(x, size) for k, x in kwargs.items()}
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return function(*given[0], **given[1])
    except (ArithmeticError, LookupError, TypeError, ValueError):
        unsupported(f"the types that {function.__name__} returns could not be found")


def _sample(value: Any, size: int) -> Any:
    """Rising numbers, or positive definite matrices, which most functions take."""
    if type(value) in (tuple, list):
        return type(value)(_sample(item, size) for item in value)
    if isinstance(value, Scalar):
        number = {"b": True, "i": size - 1, "u": size - 1}.get(value.dtype.kind, size / 8)
        return (PYTHON_TYPES[value.dtype.kind] if value.weak else value.dtype.type)(number)
    if not isinstance(value, Tensor):
        if not (is_number(value) or isinstance(value, str | type | np.dtype | None)):
            unsupported(f"{describe(value)} is given to NumPy")
        return value
    known = [x.value if isinstance(x, Const) else size for x in value.extents]
    shape = [length if length <= _LONGEST_SAMPLE else size for length in known]
    if len(shape) < 2:
        made = np.arange(int(np.prod(shape))).reshape(shape)
        made = (made + 1) / (made.size + 1) if value.dtype.kind in "fc" else made
    else:
        made = np.broadcast_to(1 + np.eye(*shape[-2:]), shape)
    sample = np.empty([shape[k] for k in value.order], value.dtype).transpose(
        np.argsort(value.order)
    )
    sample[...], sample.flags.writeable = made, False
    return sample
