"""The elementwise names in `ab`, as the functions of NumPy's arrays that they compile to."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from abreast.mathlib import special
from abreast.numpy.trace import FUNCTIONS, implements

_AS_IN_NUMPY = {
    *("angle", "clip", "imag", "isclose", "isneginf", "isposinf", "nan_to_num", "real", "round"),
    *("select", "sinc", "where"),
}


@dataclass(frozen=True)
class _Special:
    """A special function that NumPy lacks. SciPy has it, but may not be installed."""

    name: str

    def __call__(self, x: Any, /) -> Any:
        return getattr(sys.modules["abreast"], self.name)(x).numpy()[()]


for _name, _formula in special.BY_SCIPYS_NAME.items():
    implements(_Special(_name))(FUNCTIONS[_formula])


def counterpart(found: object) -> Any:
    """The function that stands for an object, if that is one of those names. Otherwise None."""
    names = vars(sys.modules["abreast"])
    name = (
        next((x for x, value in [*names.items()] if value is found), "") if callable(found) else ""
    )
    if name in special.BY_SCIPYS_NAME:
        return _Special(name)
    numpys = getattr(np, name, None)
    return numpys if name in _AS_IN_NUMPY or isinstance(numpys, np.ufunc) else None
