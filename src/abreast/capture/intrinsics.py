"""What the kernel language has beyond Python and NumPy."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once, in the type to which NumPy would promote the three."""
    kind = np.result_type(a, b, c).type
    a, b, c = kind(a), kind(b), kind(c)
    with np.errstate(all="ignore"):
        if not (np.isfinite(a) and np.isfinite(b)):
            return a * b + c
        if not np.isfinite(c):
            return c
        exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
        if exact == 0:
            return a * b + c
        try:
            near = np.float64(float(exact))
        except OverflowError:
            return kind(np.inf if exact > 0 else -np.inf)
        if kind is np.float32 and Fraction(near) != exact and not near.view(np.int64) & 1:
            near = np.nextafter(near, np.inf if exact > Fraction(near) else -np.inf)
        return kind(near)


def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise` with both sides computed, so that nothing branches."""
    kind = np.result_type(chosen, otherwise).type
    return kind(chosen if condition else otherwise)
