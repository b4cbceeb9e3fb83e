"""Where signed integers meet `uint64` in a reduction or a scan, and no type holds both.

One of the two is chosen, and whatever has the other is checked to fit it, so nothing wraps.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.graph import Output
from abreast.arrays.recording import Recording
from abreast.capture.specs import NumberSpec
from abreast.capture.values import INT64, UINT64, DType

OPPOSITE: dict[DType, DType] = {INT64: UINT64, UINT64: INT64}


def clash(a: DType, b: DType) -> bool:
    return {a.kind, b.kind} == {"i", "u"} and UINT64 in (a, b)


def overflows(numbers: Any, dtype: DType) -> bool:
    """Whether a scalar or an array has a value that `dtype` lacks. That may take a pass over it."""
    if not (isinstance(numbers, np.integer | Array) and clash(numbers.dtype, dtype)):
        return False
    return bool(numbers.size and (numbers.min() < 0 if dtype == UINT64 else numbers.max() >= 2**63))


def elements_overflow(output: Output, element: NumberSpec, dtype: DType) -> bool:
    """Python's ints are not asked: they take the type that they meet, or raise."""
    return not element.weak and clash(output.dtype, dtype) and overflows(Array(output), dtype)


def fitted_start(start: Any, dtype: DType) -> Any:
    return int(start) if overflows(start, dtype) else start


def fitted(
    recording: Recording, outputs: Sequence[Output], dtypes: Sequence[DType]
) -> tuple[Output, ...]:
    """A pattern casts its elements to `dtypes` itself, but as NumPy does."""
    return tuple(
        converted(recording, output, dtype) if clash(output.dtype, dtype) else output
        for output, dtype in zip(outputs, dtypes, strict=True)
    )


def converted(recording: Recording, output: Output, dtype: DType) -> Output:
    if output.dtype == dtype:
        return output
    if not clash(output.dtype, dtype):
        return Output(recording.map(dtype.type, [Array(output)]))
    return Output(recording.map(functools.partial(_checked, dtype), [Array(output)]))


def _checked(dtype: DType, x: Any) -> Any:
    return dtype.type(int(x))
