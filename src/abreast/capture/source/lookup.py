"""One definition for each code object, kept as long as the code object lives."""

from __future__ import annotations

import threading
import weakref
from types import CodeType

from abreast.capture.source.definition import Definition
from abreast.capture.source.search import find
from abreast.errors import SourceError
from abreast.span import Span

# By identity: hashing a code object is slow, and equal ones can come from different files.
_definitions: dict[int, Definition] = {}
_lock = threading.RLock()


def definition_of(code: CodeType) -> Definition:
    """The checked syntax of a function, lambda or generator expression. Raises `SourceError`."""
    return _definitions.get(id(code)) or _remember(code)


def _remember(code: CodeType) -> Definition:
    with _lock:
        if id(code) not in _definitions:
            _definitions[id(code)] = _define(code)
            weakref.finalize(code, _definitions.pop, id(code)).atexit = False
        return _definitions[id(code)]


def _define(code: CodeType) -> Definition:
    if definition := find(code):
        return definition
    span = Span(code.co_filename, code.co_name, code.co_firstlineno, text="")
    raise SourceError(f"the source of `{code.co_name}` cannot be found", span, "Put it in a file.")
