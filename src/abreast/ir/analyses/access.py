"""Which buffers a function touches, and how."""

from __future__ import annotations

from abreast.ir.nodes import Buffer, Function, Load, Store, walk


def written_buffers(function: Function) -> set[Buffer]:
    return {s.buffer for s in walk(function.body) if isinstance(s, Store)}


def shared_buffers(function: Function) -> list[Buffer]:
    touched = {s.buffer: None for s in walk(function.body) if isinstance(s, Load | Store)}
    return [buffer for buffer in touched if buffer.shared_length is not None]
