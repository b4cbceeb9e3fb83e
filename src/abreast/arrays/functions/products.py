"""`matmul` by a device's BLAS, and the products that are made of it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from abreast.arrays.array import Array
from abreast.arrays.creation import converted
from abreast.arrays.dispatch import IMPLEMENTATIONS
from abreast.arrays.functions.adapters import lazy_form
from abreast.arrays.functions.fallback import NeedsNumPy, implements
from abreast.arrays.functions.primitives import filled
from abreast.arrays.functions.ufunc_calls import call
from abreast.arrays.graph import Collective, Output, Whole
from abreast.arrays.memory import intake
from abreast.arrays.memory.layouts import Layout, contiguous
from abreast.arrays.recording import Recording, broadcast_shapes
from abreast.backends.device import HostArray
from abreast.backends.matrices import Stack
from abreast.errors import CompileError, ShapeError
from abreast.frontend.tracing.values import DType
from abreast.numpy import subscripts
from abreast.patterns import jobs
from abreast.patterns.jobs import Shape
from abreast.patterns.matmul.driver import Operand, product
from abreast.runtime import registry
from abreast.runtime.floating_point import errors_are_acted_on
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer

Factor = Array | HostArray

_THIN, _LONG = 32, 2**15
_as_sums = lazy_form(np.matmul)
"""A product with a vector, as sums that fuse with their operands."""

_einsum = lazy_form(np.einsum)


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    """As `numpy.matmul`. The last bits of a float result depend on the device's BLAS."""
    with Recording() as recording:
        a, b = _factors(x1, x2)
        _check(a, [-1], b, [-min(b.ndim, 2)])
        if a.ndim == b.ndim == 1:
            return _as_sums(a, b)
        if a.size and b.size and (a.ndim, b.ndim) in ((2, 1), (1, 2)):
            matrix = a if a.ndim == 2 else b
            if isinstance(matrix, Array) and _is_thin(matrix) and _needs_no_blocks(matrix):
                return _as_sums(a, b)
        dtype = np.result_type(a.dtype, b.dtype)
        batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
        shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
        if not (a.size and b.size):
            return filled(dtype.type(0), shape)
        left, of_left = _as_matrices(recording, a, dtype, batch, new_axis=0)
        right, of_right = _as_matrices(recording, b, dtype, batch, new_axis=1)
        additions = (8 if dtype.kind == "c" else 2) * math.prod(shape) * a.shape[-1]
        algorithm = functools.partial(_multiply, (of_left, of_right))
        verb = "multiplies matrices into"
        recipe = Collective(
            algorithm, (), arrays=(left, right), additions=additions, verb=verb, divides_itself=True
        )
        recording.settle(node := recording.node(shape, recipe, (dtype,)))
        return Array(Output(node))


def _is_thin(matrix: Array) -> bool:
    """Whether its product with a vector is better done as sums, which fuse, than by BLAS."""
    return min(matrix.shape) <= _THIN and max(matrix.shape) >= _LONG


def _needs_no_blocks(matrix: Array) -> bool:
    """Whether it fits its device, beside what it is made from. A sum cannot stream."""
    return all(pools.fit(x, [matrix.nbytes], spare=8) for x in registry.members(registry.chosen()))


def _in_place(a: Array, b: Any) -> Any:
    """Compute `a @= b`. `out` alone would repeat a vector's result in every row."""
    if len(b.shape if isinstance(b, Array) else np.shape(b)) < 2:
        raise ShapeError("`a @= b` needs a matrix on its right", remedy="Write `a = a @ b`.")
    return call(np.matmul, "__call__", a, b, out=(a,))


IMPLEMENTATIONS[operator.imatmul] = _in_place


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    """As `numpy.dot`."""
    a, b = _factors(a, b)
    if not (a.ndim and b.ndim):
        return call(np.multiply, "__call__", a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, axes=(-1, -2))


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    """As `numpy.inner`."""
    a, b = _factors(a, b)
    return dot(a, b.mT if a.ndim and b.ndim > 1 else b)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """As `numpy.tensordot`."""
    with Recording():
        a, b = _factors(a, b)
        summed = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
        of_a, of_b = (normalize_axis_tuple(x, y.ndim) for x, y in zip(summed, (a, b), strict=True))
        _check(a, of_a, b, of_b)
        (rows, left), (columns, right) = _as_lines(a, of_a), _as_lines(b, of_b)
        if not (rows or columns):
            return matmul(left[0], right[0])
        return matmul(left, right.T).reshape(rows + columns)


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False) -> Any:
    """As `numpy.einsum`. Large pairs are matrix products, and the rest are sums that fuse."""
    try:
        text, arrays = subscripts.with_text(operands)
    except CompileError:
        raise NeedsNumPy from None
    if optimize is not False and errors_are_acted_on():
        raise NeedsNumPy
    if len(arrays) > 2 and (optimize is True or optimize in ("greedy", "optimal")):
        optimize = _best_path(text, optimize, *map(np.shape, arrays))
    return _einsum(text, *arrays, optimize=optimize)


@functools.lru_cache(maxsize=256)
def _best_path(text: str, search: Any, *shapes: Shape) -> Any:
    try:
        phantoms = [np.broadcast_to(0.0, shape) for shape in shapes]
        return np.einsum_path(text, *phantoms, optimize=search)[0]
    except ValueError:
        raise NeedsNumPy from None


def _factors(*given: Any) -> list[Factor]:
    """A product's operands. NumPy's stay as they are, so that a large one is not copied."""
    factors = [x if isinstance(x, Array) else intake.as_numpy(x) for x in given]
    if any(intake.device_dtype(x.dtype).names for x in factors):
        raise NeedsNumPy
    return factors


def _check(a: Factor, of_a: Sequence[int], b: Factor, of_b: Sequence[int]) -> None:
    """Check that the axes which are summed over have equal lengths."""
    cause = f"arrays of shapes {a.shape} and {b.shape} cannot be multiplied"
    if (of_a and not a.ndim) or (of_b and not b.ndim):
        raise ShapeError(f"{cause}: one has no axes", remedy="Write `a * b` to scale an array.")
    ours, theirs = (
        tuple([x.shape[normalize_axis_index(axis, x.ndim)] for axis in axes])
        for x, axes in ((a, of_a), (b, of_b))
    )
    if ours != theirs:
        raise ShapeError(
            f"{cause}: the sums are over lengths {ours} in one and {theirs} in the other",
            remedy="Transpose one, or swap the two.",
        )


def _as_lines(x: Factor, summed: Sequence[int]) -> tuple[Shape, Any]:
    """The shape of the other axes, and a matrix with a row for each of their indices."""
    others = [axis for axis in range(x.ndim) if axis not in summed]
    shape, length = tuple([x.shape[i] for i in others]), math.prod([x.shape[i] for i in summed])
    return shape, x.transpose([*others, *summed]).reshape(math.prod(shape), length)


def _as_matrices(
    recording: Recording, x: Factor, dtype: DType, batch: Shape, new_axis: int
) -> tuple[Whole, Layout]:
    """Where a factor's elements lie, after a copy if BLAS could not take them."""
    if x.ndim == 1:
        x = x[:, None] if new_axis else x[None]
    swapped = isinstance(x, np.ndarray) and not x.flags.c_contiguous and x.mT.flags.c_contiguous
    array = recording.handle(x.mT if swapped else x)
    if array._lens:
        array = Array(recording.array(array))
    output, layout = array._owner._output, array._extent
    stack = Stack(None, 0, min(layout.strides[:-2], default=0), *layout.strides[-2:])
    if array.dtype != dtype:
        output, layout = converted(recording, array, dtype), contiguous(array.shape)
    elif not stack.suits_blas(*array.shape[-2:]):
        output, layout = recording.array(array), contiguous(array.shape)
    offset, _, strides = layout
    strides = (*strides[:-2], strides[-1], strides[-2]) if swapped else strides
    return Whole(output), Layout(offset, x.shape, strides).broadcast((*batch, *x.shape[-2:]))


def _multiply(layouts: Sequence[Layout], job: jobs.Job) -> tuple[Buffer, ...]:
    buffers = [x for x in job.captured if isinstance(x, Buffer)]
    left, right = (Operand(x, *layout) for x, layout in zip(buffers, layouts, strict=True))
    return (product(left, right, job.device),)
