"""The calls that abreast could compute, and leaves to NumPy since it would do something more."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from abreast.arrays.graph import Handle
from abreast.arrays.interop import pandas

_TOTALS = "sum prod mean var std cumsum cumprod median percentile quantile"
ARITHMETIC = {
    *_TOTALS.split(),
    *[f"nan{name}" for name in _TOTALS.split()],
    *["nanmin", "nanmax", "cumulative_sum", "cumulative_prod", "average", "ptp", "trace", "diff"],
    *["matmul", "dot", "inner", "outer", "vdot", "vecdot", "tensordot", "convolve", "correlate"],
    *["norm", "vector_norm", "matrix_norm", "round", "sinc", "isclose", "allclose", "polyval"],
    *["clip", "where", "nan_to_num", "interp", "histogram", "linspace", "logspace"],
    *["full", "full_like"],
}
"""NumPy's functions that can report a floating-point error, other than by a ufunc or a cast."""

BY_METHOD = {"sum", "prod", "mean", "var", "std", "cumsum", "cumprod", "ptp"}
BY_METHOD |= {"min", "max", "argmin", "argmax", "any", "all"}
"""NumPy's functions that call their argument's own method, which in pandas skips NaN."""

_QUIET: set[np.ufunc] = {
    np.equal,
    np.not_equal,
    np.less,
    np.less_equal,
    np.greater,
    np.greater_equal,
}
_QUIET |= {np.logical_and, np.logical_or, np.logical_not, np.isnan, np.isinf, np.isfinite}
_QUIET |= {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.minimum, np.maximum}
_QUIET_FOR_INTEGERS = {np.add, np.subtract, np.multiply, np.negative, np.absolute, np.square}
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def can_report(ufunc: np.ufunc, inputs: Sequence[Any]) -> bool:
    """Whether NumPy could find a floating-point error in a ufunc's call, or in its numbers."""
    if any(type(x) in (int, float) and _FLOAT32_MAX < abs(x) < np.inf for x in inputs):
        return True
    return not (ufunc in _QUIET or (ufunc in _QUIET_FOR_INTEGERS and all(map(_is_whole, inputs))))


def _is_whole(operand: Any) -> bool:
    is_typed = isinstance(operand, Handle | np.ndarray | np.generic)
    return operand.dtype.kind in "biu" if is_typed else isinstance(operand, int)


def are_aligned(inputs: Sequence[Any]) -> bool:
    """Whether pandas would match a ufunc's operands by their labels."""
    return len(inputs) > 1 and all(map(pandas.is_labelled, inputs))
