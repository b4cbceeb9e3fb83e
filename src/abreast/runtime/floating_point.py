"""Whether the user has asked to hear of floating-point errors, which only NumPy can report."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

error_state: Any = _extobj_contextvar
"""The context variable that `np.errstate` and `np.seterr` set, to a new object each time."""

_latest: tuple[object, object, bool] = (None, None, False)
"""The settings that were last asked about, and the answer. Every recorded operation asks."""


def errors_are_acted_on() -> bool:
    """Whether `np.errstate` or a filter of warnings would do more with one than show it."""
    global _latest
    state, filters, answer = _latest
    if error_state.get() is not state or warnings.filters != filters:
        state, filters = error_state.get(), [*warnings.filters]
        answer = _raises_warnings(filters) or not {*np.geterr().values()} <= {"ignore", "warn"}
        _latest = state, filters, answer
    return answer


def _raises_warnings(filters: list[Any]) -> bool:
    for action, message, category, module, line in filters:
        if issubclass(RuntimeWarning, category):
            if action == "error":
                return True
            if not (message or module or line):
                break
    return False
