"""`cov` and `corrcoef`: the deviations from the means, and their product with themselves."""

from __future__ import annotations

from typing import Any

import numpy as np

from abreast.numpy import library, moments, primitives, products, views
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import FLOAT64, Tensor, as_index, python_int


@implements(np.cov)
def cov(
    t: Trace, m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None
) -> Any:
    rowvar, bias = library.option(t, (rowvar, bias))
    rows = _variables(t, m, rowvar)
    if y is not None:
        rows = t.call(np.concatenate, (rows, _variables(t, y, rowvar)))
    freedom = t.subtract(rows.extents[1], as_index(t, int(not bias) if ddof is None else ddof))
    t.check(t.all([t.less(0, freedom), t.less(0, rows.extents[1])]))  # Or NumPy warns.
    deviations = rows - moments.mean(t, rows, 1)[:, None]
    transposed = views.transpose(t, deviations)
    sums = products.matmul(t, deviations, products.conjugated(t, transposed))
    return t.call(np.squeeze, sums * (1 / python_int(t, freedom)))


def _variables(t: Trace, given: Any, are_rows: Any) -> Tensor:
    """A row of observations for each variable, in double precision."""
    if (rows := primitives.as_tensor(t, given)).ndim not in (1, 2):
        unsupported("this shape of observations is left to NumPy")
    if rows.ndim == 1:
        rows = rows[None]
    elif not are_rows:
        t.check(t.less(1, rows.extents[0]))  # Versions of NumPy differ about a single row.
        rows = views.transpose(t, rows)
    t.check(t.less(0, rows.extents[0]))
    dtype = np.promote_types(rows.dtype, FLOAT64)
    return rows if rows.dtype == dtype else primitives.cast(t, rows, dtype)


@implements(np.corrcoef)
def corrcoef(t: Trace, x: Any, y: Any = None, rowvar: Any = True) -> Any:
    if (c := cov(t, x, y, rowvar)).dtype.kind == "c":
        unsupported("the correlations of complex numbers are left to NumPy")
    if not c.ndim:
        return c / c
    deviations = t.call(np.sqrt, t.call(np.diagonal, c))
    return t.call(np.clip, c / deviations[:, None] / deviations, -1.0, 1.0)
