"""The places that may hold the text which a code object was compiled from."""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Callable, Iterator
from importlib.util import decode_source
from types import CodeType, ModuleType
from typing import NamedTuple


class Excerpt(NamedTuple):
    """Whole statements from a file."""

    line: int
    text: str

    def may_define(self, code: CodeType) -> bool:
        covers = 0 <= code.co_firstlineno - self.line <= self.text.count("\n")
        return covers or f"def {code.co_name}(" in self.text


_received: dict[Excerpt, None] = {}


def receive(excerpt: Excerpt) -> None:
    """Keep source that has come from another process."""
    _received[excerpt] = None


def texts_of(code: CodeType) -> Iterator[str]:
    """Each distinct text that might define `code`, likeliest first. Any of them may be wrong."""
    seen = {""}
    for read in _READERS:
        try:
            text = read(code).replace("\r\n", "\n").replace("\r", "\n")
        except (OSError, ImportError, SyntaxError, ValueError):  # missing, or not decodable
            continue
        if text not in seen:
            seen.add(text)
            yield text
    for excerpt in reversed(list(_received)):
        if excerpt.may_define(code):
            yield "\n" * (excerpt.line - 1) + excerpt.text


def _from_disk(code: CodeType) -> str:
    if _is_placeholder(code.co_filename):
        return ""
    with open(code.co_filename, "rb") as file:
        return decode_source(file.read())


def _from_linecache(code: CodeType) -> str:
    """Notebook cells, doctests, the 3.13.0 shell, and files as they were before an edit."""
    return "".join(linecache.getlines(code.co_filename))


def _from_shell(code: CodeType) -> str:
    """Later shells keep their input by code object, since all of it has one file name."""
    lines_of = getattr(linecache, "_getlines_from_code", None)
    return "".join(lines_of(code)) if lines_of else ""


def _from_loader(code: CodeType) -> str:
    """Modules that come from a zip file or some other importer."""
    if _is_placeholder(code.co_filename):
        return ""
    for module in list(sys.modules.values()):
        if not issubclass(type(module), ModuleType):
            continue
        # Plain attribute access would make a lazy module load itself.
        spec = object.__getattribute__(module, "__dict__").get("__spec__")
        if getattr(spec, "origin", None) != code.co_filename:
            continue
        if hasattr(spec.loader, "get_data"):  # zipimport's `get_source` ignores coding lines
            return decode_source(spec.loader.get_data(spec.origin))
        if hasattr(spec.loader, "get_source"):
            return spec.loader.get_source(spec.name) or ""
    return ""


def _from_command_line(code: CodeType) -> str:
    """The argument of `python -c`, which may be joined to the flag, as in `-Icprint()`."""
    if code.co_filename != "<string>":
        return ""
    arguments = iter(sys.orig_argv)
    for argument in arguments:
        if flag := re.match(r"-[bBdEiIOPqRsSuvx]*c", argument):
            return argument[flag.end() :] or next(arguments, "")
    return ""


def _is_placeholder(filename: str) -> bool:
    return filename.startswith("<") and filename.endswith(">")


# The disk comes before `linecache`, which is stale once a module has been edited and reloaded.
_READERS: tuple[Callable[[CodeType], str], ...] = (
    _from_disk,
    _from_linecache,
    _from_shell,
    _from_loader,
    _from_command_line,
)
