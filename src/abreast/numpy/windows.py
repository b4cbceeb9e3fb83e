"""Functions of neighbouring elements: differences, convolutions and correlations."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.ir import ops
from abreast.ir.kernel.nodes import ZERO, Value
from abreast.ir.program.boundary import DType
from abreast.ir.program.builder import integer
from abreast.numpy import library, primitives, scalars
from abreast.numpy.primitives import as_tensor
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import Tensor, as_axis, as_index, as_scalar, is_number, scalar

_MOST_DIFFERENCES = 8
_MOST_TAPS = 64
"""The longest kernel that is slid more quickly than by NumPy's dot products."""
_MOST_TERMS = 512
"""The longest kernel on any target. A longer sum in order would be less accurate than NumPy's."""
_FEW_TAPS, _MOST_CACHED = 11, 2**19
"""The kernels that NumPy unrolls, and the length past which its loads outrun masked ones."""


@implements(np.diff)
def diff(
    t: Trace, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = ..., append: Any = ...
) -> Any:
    if not (hasattr(n, "__index__") and 0 <= (n := operator.index(n)) <= _MOST_DIFFERENCES):
        unsupported("this number of differences is left to NumPy")
    if not n:
        return a
    along = as_axis(axis, (a := as_tensor(t, a)).ndim)
    parts = [_slab(t, x, a, along) for x in (prepend, a, append) if x is not ...]
    a = t.call(np.concatenate, parts, along) if len(parts) > 1 else a
    before = (slice(None),) * along
    for _ in range(n):
        later, earlier = a[*before, 1:], a[*before, :-1]
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


def _slab(t: Trace, value: Any, array: Tensor, axis: int) -> Any:
    """What is joined to an array. A number is spread over the other axes."""
    if is_number(value):
        value = scalars.convert(t, value, as_scalar(t, value).dtype)
    if (value := as_tensor(t, value)).ndim:
        return value
    shape = [integer(1) if k == axis else extent for k, extent in enumerate(array.extents)]
    return primitives.stretched(value, shape)


@implements(np.convolve)
def convolve(t: Trace, a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = _signals(t, a, v)
    return _sliding(t, np.convolve, a, v, mode, v[::-1])


@implements(np.correlate)
def correlate(t: Trace, a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _signals(t, a, v)
    return _sliding(t, np.correlate, a, v, mode, t.call(np.conj, v) if v.dtype.kind == "c" else v)


def _signals(t: Trace, a: Any, v: Any) -> tuple[Tensor, Tensor]:
    a, v = as_tensor(t, a), as_tensor(t, v)
    if (a.ndim, v.ndim) != (1, 1):
        unsupported("it is compiled only for arrays with one axis")
    t.check(t.all([t.less(0, a.extents[0]), t.less(0, v.extents[0])]))
    return a, v


def _sliding(t: Trace, original: Any, a: Tensor, v: Tensor, mode: Any, taps: Tensor) -> Any:
    """The dot product of the taps with each window of `a`. NumPy takes a long kernel, if it can."""
    if not (isinstance(mode, str) and mode in ("valid", "same", "full")):
        unsupported("this `mode` is left to NumPy")
    (n,), (m,), dtype = a.extents, v.extents, np.result_type(a.dtype, v.dtype)
    longer, overhang = t.maximum(n, m), t.subtract(shorter := t.minimum(n, m), 1)
    margin, length = {
        "valid": (ZERO, t.subtract(longer, overhang)),
        "same": (t.apply(ops.SHIFT_RIGHT, shorter, integer(1)), longer),
        "full": (overhang, t.add(longer, overhang)),
    }[mode]
    shape = [t.count([length])]

    def slid(a: Tensor, taps: Tensor, margin: Value) -> Tensor:
        def element(i: Any) -> Any:
            start = t.subtract(as_index(t, i), margin)
            window = functools.partial(_window, t, a, taps, start, dtype)
            if mode == "valid":
                return scalar(t, window(True), dtype)
            is_whole = t.all([t.at_most(0, start), t.at_most(t.add(start, shorter), longer)])
            return scalar(t, t.choose(is_whole, lambda: window(True), lambda: window(False)), dtype)

        return primitives.tabulate(t, shape, element)

    def swapped() -> Tensor:
        """`a` slid along the taps. NumPy reverses such a correlation, and so its margins."""
        is_reversed = original is np.correlate and mode == "same"
        return slid(taps[::-1], a[::-1], t.subtract(overhang, margin) if is_reversed else margin)

    straight = functools.partial(slid, a, taps, margin)
    if not t.calls_numpy(original):
        t.check(t.at_most(shorter, _MOST_TERMS))
        return primitives.either(t, t.at_most(m, n), straight, swapped, dtype, shape)
    is_bound_by_memory = t.all([t.at_most(m, _FEW_TAPS), t.less(_MOST_CACHED, n)])
    is_small = t.all([t.at_most(m, n), t.at_most(m, _MOST_TAPS), t.negated(is_bound_by_memory)])
    large = library.Fallback(original, (a, v, mode), dtype, shape)
    return library.unless_small(t, is_small, straight, large)


def _window(
    t: Trace, a: Tensor, taps: Tensor, start: Value, dtype: DType, is_whole: bool
) -> Sequence[Value]:
    """One dot product. Unless the window is whole, the taps past either end are left out."""

    def step(k: Value, *total: Value) -> Sequence[Value]:
        def added() -> Sequence[Value]:
            x, tap = (scalars.convert(t, each, dtype) for each in (a.at(position), taps.at(k)))
            return as_scalar(t, scalar(t, total, dtype) + x * tap).parts

        position = t.add(start, k)
        if is_whole:
            return added()
        is_inside = t.all([t.at_most(0, position), t.less(position, a.extents[0])])
        return t.choose(is_inside, added, lambda: total)

    return t.repeat(taps.extents[0], as_scalar(t, dtype.type(0)).parts, step)
