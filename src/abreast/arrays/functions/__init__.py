"""NumPy's functions on lazy arrays. Importing them fills the table of `dispatch`."""

from abreast.arrays.functions import (  # noqa: F401
    conversion,
    creation,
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
    ordering,
    products,
    quantiles,
    reductions,
    searching,
    sets,
    ufunc_calls,
    views,
)
