"""An external kernel's files, as text for a vendor's compiler.

Defines become lines of the text, never flags. OpenCL takes its flags as one string, which has no
safe way to hold a folder, and some drivers cache a program whatever its headers say. So there the
headers become part of the text too. NVRTC reads its own, unless one has a byte-order mark.
"""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from abreast.errors import ConfigError

Define = bool | int | float | str | np.generic | None

_DIRECTIVES = re.compile(
    r"""
      //[^\n]* | /\*.*?\*/ | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*'
    | ^[ \t]*\#[ \t]*(?:
          (?P<include>include)\b[ \t]*(?:"(?P<quoted>[^"\n]+)" | <(?P<angled>[^>\n]+)>)?
        | (?P<once>pragma[ \t]+once)\b
        | (?P<branch>else|endif|elif\b[^\n/\\]*)(?:[ \t]*(?://[^\n]*|/\*[^\n]*?\*/))*[ \t]*$
      )
    """,
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
"""The directives that matter. Comments and literals match only so that nothing in them does."""
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MARKS = (codecs.BOM_UTF8, *_WIDE_MARKS)
_ESCAPES_ITS_LINE = re.compile(r"[\n\r\0]|/\*|(\\|\?\?/)\s*$")


class Text(NamedTuple):
    code: str
    headers: tuple[str, ...] | None
    """All else that the compiler will read, or None if that cannot be known."""


def define_lines(defines: Mapping[str, Define]) -> str:
    return "".join(f"#define {name} {_spell(name, value)}\n" for name, value in defines.items())


def _spell(name: object, value: object) -> str:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise ConfigError(f"a define cannot be named {name!r}", remedy="Use a C identifier.")
    match value:
        case None:
            return ""
        case bool() | np.bool_() | int() | np.integer():
            return f"({value})" if value < 0 else str(int(value))
        case float() | np.floating() if math.isfinite(value):
            return f"({float(value)!r}{'f' * isinstance(value, np.float32)})"
        case str() if not _ESCAPES_ITS_LINE.search(value):
            return value
    remedy = "Give a finite number, None, or one line of C with no comment."
    raise ConfigError(f"the define {name} cannot be {value!r}", remedy=remedy)


def text_of(path: Path, defines: str, include: Sequence[Path], inline: bool = False) -> Text:
    if path.suffix.lower() == ".ptx":
        return Text(_decoded(_read(path)), ())
    files, is_opencl = _Files(path, include), path.suffix.lower() == ".cl"
    if inline or is_opencl or files.has_marked_header:
        code = files.inlined(path, ())
    else:
        code = f"{_line(1, path)}{files.texts[path]}\n"
    # A named header that is not found is NVRTC's own, but an OpenCL driver may look anywhere.
    is_open = bool(files.unfound) if is_opencl else None in files.unfound
    headers = tuple(f"{name}\n{text}" for name, text in files.texts.items())
    return Text(defines + code, None if is_open else headers)


class _Files:
    """A file, and every header that it may include, whichever way its conditions fall."""

    def __init__(self, path: Path, include: Sequence[Path]) -> None:
        self._include = include
        self.texts: dict[Path, str] = {}
        self.unfound: list[str | None] = []
        """The names of headers in none of the folders. None is for one that a macro names."""
        self.has_marked_header = False
        waiting = [path]
        while waiting:
            if (file := waiting.pop()) not in self.texts:
                self.texts[file] = _decoded(data := _read(file))
                self.has_marked_header |= file != path and data.startswith(_MARKS)
                for directive in self._directives(file):
                    if header := self._find(directive, file):
                        waiting.append(header)
                    elif directive["include"]:
                        self.unfound.append(directive["quoted"] or directive["angled"])

    def _directives(self, file: Path) -> Iterator[re.Match[str]]:
        return (match for match in _DIRECTIVES.finditer(self.texts[file]) if match.lastgroup)

    def _find(self, directive: re.Match[str], file: Path) -> Path | None:
        if not (name := directive["quoted"] or directive["angled"]):
            return None
        folders = [file.parent, *self._include] if directive["quoted"] else self._include
        return next((p.resolve() for f in folders if (p := f / name).is_file()), None)

    def inlined(self, file: Path, outer: tuple[Path, ...]) -> str:
        """A file with its headers in place. One that includes itself is taken to have a guard."""
        if file in outer:
            return ""
        text, position, has_guard = self.texts[file], 0, False
        pieces = [_line(1, file)]
        for directive in self._directives(file):
            pieces.append(text[position : directive.start()])
            position, replacement = directive.end(), directive[0]
            if directive["once"]:
                has_guard, replacement = True, ""
            elif directive["include"] or directive["branch"]:
                if header := self._find(directive, file):
                    replacement = self.inlined(header, (*outer, file))
                # A `#line` inside a branch that is not taken has no effect, so each branch has one.
                replacement += "\n" + _line(1 + text.count("\n", 0, position), file)
            pieces.append(replacement)
        whole = "".join([*pieces, text[position:], "\n"])
        guard = f"ABREAST_HEADER_{list(self.texts).index(file)}"
        return f"#ifndef {guard}\n#define {guard}\n{whole}\n#endif\n" if has_guard else whole


def _line(number: int, file: Path) -> str:
    name = re.sub(r'["\\\x00-\x1f\ud800-\udfff]', "?", file.as_posix())
    return f'#line {number} "{name}"\n'


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        remedy = "Check the file's name and permissions."
        raise ConfigError(f"{path} cannot be read: {error.strerror}", remedy=remedy) from None


def _decoded(data: bytes) -> str:
    """Decode a file leniently: bad bytes are in a comment, or else the compiler objects."""
    text = data.decode("utf-16" if data.startswith(_WIDE_MARKS) else "utf-8-sig", "replace")
    return re.sub(r"\r\n?", "\n", text).replace("\0", " ")
