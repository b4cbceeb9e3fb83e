"""Everyday functions that abreast leaves to NumPy. They run at once, and return lazy arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from abreast.arrays.dispatch import Function, implementation


def delegated(original: Function) -> Function:
    """It is abreast's own function after all, if one stands for the original."""

    @functools.wraps(original, assigned=("__name__", "__qualname__"), updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return implementation(original)(*args, **kwargs)

    function.__doc__ = f"As `{original.__module__}.{original.__name__}`, for lazy arrays too."
    return function


choose = delegated(np.choose)
compress = delegated(np.compress)
corrcoef = delegated(np.corrcoef)
cov = delegated(np.cov)
cross = delegated(np.cross)
delete = delegated(np.delete)
einsum = delegated(np.einsum)
fill_diagonal = delegated(np.fill_diagonal)
geomspace = delegated(np.geomspace)
gradient = delegated(np.gradient)
insert = delegated(np.insert)
kron = delegated(np.kron)
polyfit = delegated(np.polyfit)
put = delegated(np.put)
put_along_axis = delegated(np.put_along_axis)
ravel_multi_index = delegated(np.ravel_multi_index)
trapezoid = delegated(np.trapezoid)
unravel_index = delegated(np.unravel_index)
vander = delegated(np.vander)
