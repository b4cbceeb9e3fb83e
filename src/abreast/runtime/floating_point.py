"""The floating-point settings: `fastmath`, and whether the user has asked to hear of errors."""

from __future__ import annotations

import warnings
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

from abreast.frontend.tracing.context import Traps
from abreast.frontend.tracing.traps import Trapped

T = TypeVar("T")

fastmath = ContextVar("abreast.fastmath", default=False)
"""Whether the nodes that are recorded may have the last bits that `fastmath=True` allows.

A fused function's Python records them with operators, so there is no call to pass this through.
"""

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


def traps() -> Traps:
    """The errors that a device function is to raise. It cannot call, log or print one instead."""
    if not errors_are_acted_on():
        return ()
    exceptions: dict[str, type[Exception]]
    exceptions = dict.fromkeys(("raise", "call", "log", "print"), FloatingPointError)
    exceptions |= {"warn": RuntimeWarning} if _raises_warnings([*warnings.filters]) else {}
    return tuple([(kind, exceptions[x]) for kind, x in np.geterr().items() if x in exceptions])


def trapped(function: T) -> T | Trapped:
    """A user's function, as a skeleton is to trace it now."""
    return Trapped(function, now) if (now := traps()) else function


def _raises_warnings(filters: list[Any]) -> bool:
    for action, message, category, module, line in filters:
        if issubclass(RuntimeWarning, category):
            if action == "error":
                return True
            if not (message or module or line):
                break
    return False
