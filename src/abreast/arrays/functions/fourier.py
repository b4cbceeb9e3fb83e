"""`numpy.fft`'s transforms by a device's library.

The library takes up to three neighbouring axes at once, and scales nothing. The rest is formulas,
so padding fuses with what comes before, and scaling with what comes after.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.dispatch import Function
from abreast.arrays.functions.fallback import NeedsNumPy
from abreast.arrays.functions.joining import pad
from abreast.arrays.functions.libraries import (
    FOURIER,
    blank,
    by_library,
    disposable,
    launch,
    stored,
)
from abreast.arrays.functions.primitives import copied, generated, numbers
from abreast.arrays.views import orders
from abreast.backends.libraries import Fourier, Transform

Lengths = dict[int, int]
"""The number of points along each axis that is transformed. Real data are along the last given."""

_MOST_AXES = 3
_POWERS = {None: (1, 0), "backward": (1, 0), "ortho": (0.5, 0.5), "forward": (0, 1)}
"""The power of the number of points that divides an inverse transform, and a forward one."""


def _transformed(
    library: Fourier, a: Array, lengths: Lengths, norm: Any, is_forward: bool, is_real: bool
) -> Array:
    """Any of the transforms, scaled, and in the memory order of its argument."""
    if not (norm is None or isinstance(norm, str)) or norm not in _POWERS or not a.size:
        raise NeedsNumPy
    if order := orders.of_copy(a):
        moved = {order.index(axis): length for axis, length in lengths.items()}
        result = _transformed(library, a.transpose(order), moved, norm, is_forward, is_real)
        return orders.restored(result, order)
    if not is_real:
        result = _of_complex(library, _resized(a, lengths), [*lengths], is_forward)
    else:
        result = (_of_real if is_forward else _to_real)(library, a, lengths)
    if orders.of_copy(result):
        result = copied(result)
    power = _POWERS[norm][is_forward]
    return result * math.prod(lengths.values()) ** -power if power else result


def _resized(a: Array, lengths: Lengths) -> Array:
    """An array cut short, or padded with zeros."""
    wanted = tuple([lengths.get(axis, own) for axis, own in enumerate(a.shape)])
    if wanted != a.shape:
        a = a[tuple(map(slice, wanted))]
    if wanted != a.shape:
        a = pad(a, [(0, length - own) for length, own in zip(wanted, a.shape, strict=True)])
    return a


def _of_complex(library: Fourier, a: Array, axes: Sequence[int], is_forward: bool) -> Array:
    dtype = np.result_type(a.dtype, 1j)
    moving = [axis for axis, length in enumerate(a.shape) if length > 1]
    if not (axes := [axis for axis in moving if axis in axes]):
        return copied(a, dtype)
    for start in range(0, len(axes), _MOST_AXES):
        group = axes[start : start + _MOST_AXES]
        is_interleaved = group == moving[: len(group)] != moving
        order = () if is_interleaved else _with_last(a, group)
        source, lengths = stored(orders.permuted(a, order), dtype), (*(a.shape[k] for k in group),)
        form = Transform(dtype, dtype, lengths, a.size // math.prod(lengths), is_interleaved)
        result = blank(source.shape, dtype)
        launch(functools.partial(library.transform, form, is_forward), result, read=[source])
        a = orders.restored(result, order)
    return a


def _of_real(library: Fourier, a: Array, lengths: Lengths) -> Array:
    if a.dtype.kind == "c":
        raise NeedsNumPy
    a, (group, others) = _resized(a, lengths), _split(lengths)
    if not group:
        return _of_complex(library, a, others, True)
    order, sides = _with_last(a, group), (*(lengths[axis] for axis in group),)
    source = stored(orders.permuted(a, order), np.result_type(a.dtype, 1.0))
    result = blank((*source.shape[:-1], sides[-1] // 2 + 1), np.result_type(a.dtype, 1j))
    form = Transform(source.dtype, result.dtype, sides, a.size // math.prod(sides))
    launch(functools.partial(library.transform, form, True), result, read=[source])
    result = orders.restored(result, order)
    return _of_complex(library, result, others, True) if others else result


def _to_real(library: Fourier, a: Array, lengths: Lengths) -> Array:
    (last, length), (group, others) = [*lengths.items()][-1], _split(lengths)
    a = _of_complex(library, _resized(a, lengths | {last: length // 2 + 1}), others, False)
    if not group:
        return copied(a.real)
    order, sides = _with_last(a, group), (*(lengths[axis] for axis in group),)
    moved = orders.permuted(a, order)
    blocks = stored(moved, a.dtype).reshape(-1, *(1, 1, *sides[:-1])[-2:], a.shape[last])
    nyquist = 0 if length % 2 else length // 2
    spectrum = generated(functools.partial(_hermitian, blocks, nyquist), blocks.shape)
    result = blank((*moved.shape[:-1], length), np.finfo(a.dtype).dtype)
    form = Transform(a.dtype, result.dtype, sides, len(blocks))
    launch(functools.partial(library.transform, form, False), disposable(spectrum, a.dtype), result)
    return orders.restored(result, order)


def _hermitian(blocks: Any, nyquist: int, block: int, i: int, j: int, k: int) -> Any:
    """An element, less what no real array could give. NumPy ignores that, and cuFFT may not."""
    z = blocks[block, i, j, k]
    real, imag = z.real, z.imag
    if k == 0 or k == nyquist:
        opposite_i, opposite_j = -i % blocks.shape[1], -j % blocks.shape[2]
        w = blocks[block, opposite_i, opposite_j, k]
        real, imag = 0.5 * real + 0.5 * w.real, 0.5 * imag - 0.5 * w.imag
        if opposite_i == i and opposite_j == j:
            return complex(z.real, 0.0)
    return complex(real, imag)


def _split(lengths: Lengths) -> tuple[list[int], list[int]]:
    """The axes that one real transform takes, with its own last, and those that are left over."""
    *others, last = lengths
    if lengths[last] == 1:
        return [], others
    joined = sorted(axis for axis in others if lengths[axis] > 1)[1 - _MOST_AXES :]
    return [*joined, last], [axis for axis in others if axis not in joined]


def _with_last(a: Array, axes: list[int]) -> orders.Order:
    """The order in which some axes come last."""
    order = (*(axis for axis in range(a.ndim) if axis not in axes), *axes)
    return () if order == tuple(range(a.ndim)) else order


# NumPy's arguments


def _points(a: Array, s: Sequence[Any], axes: Sequence[Any], is_halved: bool) -> Lengths:
    """The lengths that are asked for. By default, half a spectrum is of an even number of reals."""
    lengths: Lengths = {}
    for position, (length, given) in enumerate(zip(s, axes, strict=True), 1):
        own = a.shape[axis := _axis(a, given)]
        if length is None:
            length = 2 * (own - 1) if is_halved and position == len(axes) else own
        if axis in lengths or not (_is_integer(length) and length > 0):
            raise NeedsNumPy
        lengths[axis] = int(length)
    return lengths


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _axis(a: Array, axis: Any) -> int:
    if not (_is_integer(axis) and -a.ndim <= axis < a.ndim):
        raise NeedsNumPy
    return int(axis) % a.ndim


def _along_one(is_forward: bool, is_real: bool) -> Function:
    def function(library: Fourier, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        lengths = _points(a := numbers(a), [n], [axis], is_real and not is_forward)
        return _transformed(library, a, lengths, norm, is_forward, is_real)

    return function


def _along_several(is_forward: bool, is_real: bool, usual: Any) -> Function:
    def function(
        library: Fourier, a: Any, s: Any = None, axes: Any = usual, norm: Any = None
    ) -> Any:
        a = numbers(a)
        axes = range(a.ndim) if axes is None and s is None else axes
        if not (isinstance(axes, tuple | list | range) and axes):
            raise NeedsNumPy
        if s is None:
            s = [None] * len(axes)
        elif isinstance(s, tuple | list) and len(s) == len(axes) and all(map(_is_integer, s)):
            s = [a.shape[_axis(a, k)] if n == -1 else n for n, k in zip(s, axes, strict=True)]
        else:
            raise NeedsNumPy
        lengths = _points(a, s, axes, is_real and not is_forward)
        return _transformed(library, a, lengths, norm, is_forward, is_real)

    return function


for _name in ("fft", "ifft", "rfft", "irfft"):
    _kind = _name[0] != "i", "r" in _name
    by_library(FOURIER, getattr(np.fft, _name))(_along_one(*_kind))
    by_library(FOURIER, getattr(np.fft, f"{_name}2"))(_along_several(*_kind, (-2, -1)))
    by_library(FOURIER, getattr(np.fft, f"{_name}n"))(_along_several(*_kind, None))


@by_library(FOURIER, np.fft.hfft)
def hfft(library: Fourier, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return _along_one(False, True)(library, np.conjugate(numbers(a)), n, axis, _swapped(norm))


@by_library(FOURIER, np.fft.ihfft)
def ihfft(library: Fourier, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return np.conjugate(_along_one(True, True)(library, a, n, axis, _swapped(norm)))


def _swapped(norm: Any) -> Any:
    return "forward" if norm in (None, "backward") else "backward" if norm == "forward" else norm
