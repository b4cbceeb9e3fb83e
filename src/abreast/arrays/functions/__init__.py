"""NumPy's functions on lazy arrays. Importing them fills the table of `dispatch`."""

from abreast.arrays.functions import (
    fallback,
    indexing,
    methods,
    moments,
    products,
    reductions,
    ufunc_calls,
    views,
)

__all__ = [
    "fallback",
    "indexing",
    "methods",
    "moments",
    "products",
    "reductions",
    "ufunc_calls",
    "views",
]
