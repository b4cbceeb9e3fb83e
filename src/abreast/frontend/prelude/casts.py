"""From floats to integers."""

import numpy as np

from abreast.frontend.prelude.generic import Generic
from abreast.frontend.tracing.intrinsics import select, unchecked_cast


def truncate(x: Generic, dtype: Generic) -> Generic:
    """NumPy leaves out-of-range values to the processor. Every device does what x86-64 does."""
    if dtype == np.uint64:
        high = _truncate_or_least(x - 2.0**63, np.int64).view(np.uint64) ^ 2**63
        return select(x >= 2.0**63, high, _truncate_or_least(x, np.int64).view(np.uint64))
    wide = np.int32 if dtype.itemsize < 4 or dtype == np.int32 else np.int64
    return dtype.type(_truncate_or_least(x, wide))


def _truncate_or_least(x: Generic, kind: Generic) -> Generic:
    least = np.iinfo(kind).min
    return select(abs(x) < -float(least), unchecked_cast(x, kind), least)


def truncate_or_raise(x: Generic, dtype: Generic) -> Generic:
    """`int(x)`, in 64 bits."""
    fits = (x > -1.0) & (x < 2.0**64) if dtype == np.uint64 else (x >= -(2.0**63)) & (x < 2.0**63)
    if x != x:
        raise ValueError("cannot convert float NaN to integer")
    if not fits:
        raise OverflowError(f"cannot convert {x} to a 64-bit integer")
    return unchecked_cast(x, dtype)
