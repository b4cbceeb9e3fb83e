"""Places in the user's source, shown the way a traceback shows them."""

from __future__ import annotations

import linecache
import os
from types import FrameType
from typing import NamedTuple

OWN_FOLDER = os.path.dirname(__file__) + os.sep


class Span(NamedTuple):
    """A stretch of one line. Columns count UTF-8 bytes, as `ast` and `co_positions` do."""

    filename: str
    function: str
    line: int
    column: int | None = None
    end_column: int | None = None
    """None when the stretch runs on past its first line."""
    text: str | None = None
    """The line itself, for code whose source `linecache` cannot be trusted to hold."""

    def __str__(self) -> str:
        heading = f'  File "{self.filename}", line {self.line}, in {self.function}'
        text = linecache.getline(self.filename, self.line) if self.text is None else self.text
        if not text.strip():
            return heading
        quoted = f"{heading}\n    {text.strip()}"
        if self.column is None:
            return quoted
        encoded = text.rstrip().encode()
        before = encoded[: self.column].decode(errors="ignore").lstrip()
        marked = encoded[self.column : self.end_column].decode(errors="ignore")
        return f"{quoted}\n    {' ' * len(before)}{'^' * max(len(marked), 1)}"


def users_frame(frame: FrameType) -> FrameType:
    """The nearest outside abreast, from this one outwards, or else the outermost."""
    while frame.f_code.co_filename.startswith(OWN_FOLDER) and frame.f_back:
        frame = frame.f_back
    return frame
