"""One definition for each code object, kept as long as the code object lives."""

from __future__ import annotations

import os
import weakref
from abc import ABC, abstractmethod
from types import CodeType

from abreast.errors import SourceError
from abreast.frontend.source.definition import Definition
from abreast.frontend.source.instructions import CO_ASYNC, CO_OPTIMIZED
from abreast.frontend.source.search import find
from abreast.garbage import collector_paused
from abreast.locks import fork_safe_lock
from abreast.span import Span

# By identity: hashing a code object is slow, and equal ones can come from different files.
_definitions: dict[int, Definition] = {}
_lock = fork_safe_lock()


class EmbeddedSite(ABC):
    """An offloading site, which a translation has put among a code object's constants."""

    __slots__ = ()

    @abstractmethod
    def original_of(self, code: CodeType) -> CodeType:
        """The code object from which `code`, which holds this at any depth, was translated."""


def untranslated(code: CodeType) -> CodeType:
    site = embedded_site(code)
    return site.original_of(code) if site else code


def embedded_site(code: CodeType) -> EmbeddedSite | None:
    pending = [code]
    while pending:
        for constant in pending.pop().co_consts:
            if isinstance(constant, EmbeddedSite):
                return constant
            pending += [constant] * isinstance(constant, CodeType)
    return None


def definition_of(code: CodeType) -> Definition:
    """The checked syntax of a function, lambda or generator expression. Raises `SourceError`."""
    return _definitions.get(id(code)) or _remember(code)


def _remember(code: CodeType) -> Definition:
    with _lock, collector_paused():
        if id(code) not in _definitions:
            _definitions[id(code)] = _define(untranslated(code))
            weakref.finalize(code, _definitions.pop, id(code)).atexit = False
        return _definitions[id(code)]


def _define(code: CodeType) -> Definition:
    if not code.co_flags & CO_OPTIMIZED or code.co_flags & CO_ASYNC:
        cause = "is not a plain function, lambda or generator expression"
        raise _error(code, cause, "Use a `def` without `async`.")
    try:
        return find(code) or _rebuild(code)
    except RecursionError:
        raise _error(code, "is nested too deeply", "Split its longest expression.") from None


def _rebuild(code: CodeType) -> Definition:
    # Most programs never get here, and should not pay for the import.
    from abreast.frontend.source.rebuild import RebuildError, rebuild  # noqa: PLC0415

    try:
        return rebuild(code)
    except RebuildError as reason:
        if os.path.isfile(code.co_filename):
            problem = "does not match its file"
            remedy = "If the file was edited, reload the module or restart Python."
        else:
            problem = "has no source"
            remedy = "Put the function in a file, and import or run that."
        cause = f"{problem}, and its bytecode cannot stand in because {reason}"
        raise _error(code, cause, remedy) from None


def _error(code: CodeType, cause: str, remedy: str) -> SourceError:
    """The error for a function with no usable source.

    It quotes no line, since whatever the file holds there now is not this function.
    """
    span = Span(code.co_filename, code.co_name, code.co_firstlineno, text="")
    return SourceError(f"`{code.co_name}` {cause}", span, remedy)
