"""Which expression of the user's is running. Errors are placed by it, and loops are found by it."""

from __future__ import annotations

import ast
import dis
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from abreast.span import OWN_FOLDER, Span, users_frame

_MAX_CODES = 4096


class Site:
    """An expression of the user's. Every run of it has the same site, compared by identity."""

    written: object = None
    """The part of an array that it last wrote to."""
    eager_writes = 0
    """How many of its next writes are not worth deferring, since the last were in no loop."""

    def __init__(self, span: Span, code: types.CodeType, offset: int) -> None:
        self.span, self._code, self._offset = span, code, offset

    @functools.cached_property
    def is_a_call(self) -> bool:
        earlier = [x for x in dis.get_instructions(self._code) if x.offset <= self._offset]
        return "CALL" in earlier[-1].opname

    @functools.cached_property
    def is_in_a_loop(self) -> bool:
        """Whether a loop of its own function encloses it."""
        jumps = (x for x in dis.get_instructions(self._code) if "JUMP_BACKWARD" in x.opname)
        return any(jump.argval <= self._offset <= jump.offset for jump in jumps)


class _Sites(dict[int, Site]):
    """A code's sites by instruction offset, which moves as CPython specialises an expression."""

    def __init__(self, code: types.CodeType) -> None:
        self._code, self._positions = code, list(code.co_positions())
        self._by_position: dict[object, Site] = {}

    def __missing__(self, offset: int) -> Site:
        code, position = self._code, self._positions[offset // 2]
        span = Span(code.co_filename, code.co_name, position[0] or code.co_firstlineno)
        site = self[offset] = self._by_position.setdefault(position, Site(span, code, offset))
        return site


_by_code: dict[int, _Sites] = {}
"""The sites of the user's code objects, by identity, since hashing one reads all of it."""


def calling_site(depth: int) -> Site:
    """The site of the nearest frame outside abreast, from `depth` calls above this one."""
    frame = sys._getframe(depth)
    if (sites := _by_code.get(id(frame.f_code))) is None:
        frame = users_frame(frame)
        if (sites := _by_code.get(id(code := frame.f_code))) is None:
            sites = _Sites(code)
            if len(_by_code) >= _MAX_CODES:
                _by_code.clear()
            if not code.co_filename.startswith(OWN_FOLDER):
                _by_code[id(code)] = sites
    return sites[frame.f_lasti]


def call_from_users_line(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call one of NumPy's functions so that its warnings, and filters, see the user's line."""
    frame = users_frame(sys._getframe(1))
    code = _call_at(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno or 1)
    return eval(code, frame.f_globals, {"function": function, "args": args, "kwargs": kwargs})


@functools.lru_cache(maxsize=256)
def _call_at(filename: str, name: str, line: int) -> types.CodeType:
    tree = ast.parse("function(*args, **kwargs)", mode="eval")
    for node in ast.walk(tree):
        vars(node).update(lineno=line, end_lineno=line, col_offset=-1, end_col_offset=-1)
    return compile(tree, filename, "eval").replace(co_name=name)
