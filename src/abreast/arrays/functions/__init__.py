"""NumPy's functions on lazy arrays. Importing them fills the table of `dispatch`."""

from abreast.arrays.functions import (  # noqa: F401
    conversion,
    cumulative,
    dtypes,
    elementwise,
    fallback,
    gathering,
    indexing,
    joining,
    methods,
    moments,
    norms,
    products,
    quantiles,
    reductions,
    searching,
    sorting,
    ufunc_calls,
    views,
)
