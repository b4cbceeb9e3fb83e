"""Decide whether two code objects do the same thing.

The answer may be no for equivalent code, but is never yes for code that differs in a name, a
constant, an operation, or the order and conditions under which operations run.
"""

from __future__ import annotations

from collections.abc import Hashable
from types import CodeType

from abreast.frontend.source.flow import Step, flow_of
from abreast.frontend.source.instructions import CO_ASYNC, CO_GENERATOR, CO_VARARGS, CO_VARKEYWORDS


def same_behaviour(ours: CodeType, theirs: CodeType) -> bool:
    """Whether two code objects take the same arguments and do the same with them."""
    if fingerprint(ours) == fingerprint(theirs):
        return True
    return _interface(ours) == _interface(theirs) and _same_flow(flow_of(ours), flow_of(theirs))


def _interface(code: CodeType) -> Hashable:
    stars = code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars.bit_count()]
    kinds = code.co_posonlyargcount, code.co_argcount, stars
    resumes = code.co_flags & (CO_GENERATOR | CO_ASYNC)
    return parameters, kinds, resumes, code.co_cellvars, code.co_freevars


def fingerprint(value: object) -> Hashable:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0, but not one place from another."""
    match value:
        case CodeType():
            program = value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames
            return _interface(value), program, fingerprint(value.co_consts)
        case tuple():
            return tuple(map(fingerprint, value))
        case frozenset():
            return frozenset(map(fingerprint, value))
        case float() | complex() | slice():
            return type(value).__name__, repr(value)
    return type(value), value


def _same_flow(ours: Step, theirs: Step) -> bool:
    """Whether two flow graphs match, step by step.

    One may hold several copies of what the other holds once.
    """
    pending = [(ours, theirs)]
    seen = set()
    while pending:
        pair = pending.pop()
        if pair in seen:
            continue
        seen.add(pair)
        if not _same_step(*pair):
            return False
        left, right = pair
        pending += zip(left.successors, right.successors, strict=True)
        if left.handler and right.handler:
            pending.append((left.handler, right.handler))
    return True


def _same_step(ours: Step, theirs: Step) -> bool:
    if (ours.name, ours.keeps, not ours.handler) != (theirs.name, theirs.keeps, not theirs.handler):
        return False
    if isinstance(ours.argument, CodeType) and isinstance(theirs.argument, CodeType):
        return same_behaviour(ours.argument, theirs.argument)
    return fingerprint(ours.argument) == fingerprint(theirs.argument)
