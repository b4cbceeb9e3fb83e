"""Decide whether two code objects do the same thing."""

from __future__ import annotations

from collections.abc import Hashable
from types import CodeType

_CALLING_FLAGS = 0x2AC


def same_behaviour(ours: CodeType, theirs: CodeType) -> bool:
    return _fingerprint(ours) == _fingerprint(theirs)


def _fingerprint(value: object) -> Hashable:
    match value:
        case CodeType():
            return (
                value.co_argcount,
                value.co_posonlyargcount,
                value.co_kwonlyargcount,
                value.co_flags & _CALLING_FLAGS,
                value.co_varnames,
                value.co_cellvars,
                value.co_freevars,
                value.co_names,
                value.co_code,
                value.co_exceptiontable,
                _fingerprint(value.co_consts),
            )
        case tuple():
            return tuple(map(_fingerprint, value))
        case frozenset():
            return frozenset(map(_fingerprint, value))
    return type(value), repr(value)
