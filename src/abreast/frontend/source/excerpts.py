"""Source that travels with a function, to a process that may not have its file."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import CodeType, FunctionType

from abreast.frontend.source.instructions import nested_in
from abreast.frontend.source.lookup import untranslated
from abreast.frontend.source.search import Excerpt, find, receive, statement_around


def excerpt_of(code: CodeType) -> Excerpt | None:
    """The outermost statement that defines some code, or None if it has no source."""
    return _excerpt_of(untranslated(code), code.co_filename)


@functools.lru_cache(maxsize=1024)
def _excerpt_of(code: CodeType, filename: str) -> Excerpt | None:
    """The cache of `excerpt_of`, keyed by file name too: code from different files can be equal."""
    try:
        definition = find(code)
    except RecursionError:
        return None
    return statement_around(definition) if definition else None


class Sources:
    """A token whose unpickling makes known the source of a function, and of its helpers."""

    def __init__(self, function: object) -> None:
        self._function = function

    def __reduce__(self) -> tuple[object, ...]:
        excerpts = dict.fromkeys(excerpt_of(x.__code__) for x in _with_helpers(self._function))
        return _Received, tuple(filter(None, excerpts))


class _Received:
    """Unpickled source, which can be sent on, as a scheduler sends a task to a worker."""

    def __init__(self, *excerpts: Excerpt) -> None:
        self._excerpts = excerpts
        for excerpt in excerpts:
            receive(excerpt)

    def __reduce__(self) -> tuple[object, ...]:
        return _Received, self._excerpts


def _with_helpers(function: object) -> list[FunctionType]:
    """A function and those that it names, but not those that the receiver can import."""
    found = [function] if isinstance(function, FunctionType) else []
    for caller in found:
        for value in _named_by(caller):
            if isinstance(value, FunctionType) and value not in found:
                is_local = value.__module__ in (caller.__module__, "__main__")
                found += [value] * (is_local or "<" in value.__qualname__)
    return found


def _named_by(function: FunctionType) -> Iterator[object]:
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    codes = [function.__code__]
    for code in codes:
        codes += nested_in(code)
        yield from map(function.__globals__.get, code.co_names)
