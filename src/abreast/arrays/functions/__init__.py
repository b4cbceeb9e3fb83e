"""NumPy's functions on lazy arrays. Importing them fills the table of `dispatch`."""

from abreast.arrays.functions import (  # noqa: F401
    conversion,
    dtypes,
    elementwise,
    factorisations,
    fallback,
    fourier,
    gathering,
    indexing,
    joining,
    methods,
    products,
    quantiles,
    sorting,
    table,
    ufunc_calls,
    views,
)
