"""Sliding a short array of weights along a long one."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.functions.borrowing import implements_in_place
from abreast.arrays.functions.fallback import NeedsNumPy
from abreast.arrays.functions.primitives import generated, numbers

_MAX_WEIGHTS = 512
"""Products are added one after another, which for more would be less accurate than NumPy."""


@implements_in_place(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    """As `numpy.convolve`."""
    signal, weights = _checked(a, v, mode)
    if len(weights) > len(signal):
        signal, weights = weights, signal
    return _slid(signal, weights[::-1], mode)


@implements_in_place(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    """As `numpy.correlate`."""
    signal, weights = _checked(a, v, mode)
    if weights.dtype.kind == "c":
        weights = weights.conj()
    if len(weights) > len(signal):
        backwards: Array = _slid(weights, signal, mode)[::-1].copy()
        return backwards
    return _slid(signal, weights, mode)


def _checked(a: Any, v: Any, mode: Any) -> tuple[Array, Array]:
    first, second = numbers(a), numbers(v)
    if first.ndim != 1 or second.ndim != 1 or mode not in ("full", "same", "valid"):
        raise NeedsNumPy
    if not 0 < min(len(first), len(second)) <= _MAX_WEIGHTS:
        raise NeedsNumPy
    dtype = np.promote_types(first.dtype, second.dtype)
    return first.astype(dtype, copy=False), second.astype(dtype, copy=False)


def _slid(signal: Array, weights: Array, mode: str) -> Array:
    spare = len(weights) - 1
    lead, extra = {"full": (spare, spare), "same": (len(weights) // 2, 0), "valid": (0, -spare)}[
        mode
    ]
    result: Array = generated(
        functools.partial(_weighted_sum, signal, weights, lead), (len(signal) + extra,)
    )
    return result


def _weighted_sum(signal: Any, weights: Any, lead: int, i: int) -> Any:
    total = signal.dtype.type(0)
    for k in range(len(weights)):
        if 0 <= i - lead + k < len(signal):
            total += signal[i - lead + k] * weights[k]
    return total
