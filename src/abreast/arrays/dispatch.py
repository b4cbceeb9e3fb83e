"""Which of abreast's functions stands for each of NumPy's.

`Array` answers NumPy and Python through this table. The functions need `Array` in their turn, so
they are imported, and fill the table, when it is first used.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from abreast.arrays.graph import Handle
from abreast.arrays.sites import calling_site
from abreast.runtime.floating_point import errors_are_acted_on

Function = Callable[..., Any]

IMPLEMENTATIONS: dict[object, Function] = {}
SHORTCUTS: dict[tuple[object, object], Function | None] = {}
"""What records a function of an array alone, such as `x.sum()`, by the function and its form."""
ON_NUMPY = "on NumPy"
"""The key of the function that runs any other on NumPy. It takes that, then its arguments."""


@functools.cache
def table() -> dict[object, Function]:
    importlib.import_module("abreast.arrays.functions")
    return IMPLEMENTATIONS


def implementation(original: object) -> Function:
    return table().get(original) or functools.partial(IMPLEMENTATIONS[ON_NUMPY], original)


def dispatched(original: Any) -> Function:
    """A method that calls whatever stands for `original`."""

    def method(self: Handle, *args: Any, **kwargs: Any) -> Any:
        shortcut = not (args or kwargs) and SHORTCUTS.get((original, self._form))
        if shortcut and not errors_are_acted_on():
            return shortcut(self._output, calling_site(2))
        return implementation(original)(self, *args, **kwargs)

    return method
