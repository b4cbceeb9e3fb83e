"""Which buffers a function touches, and how."""

from __future__ import annotations

from abreast.ir.kernel.nodes import Access, Atomic, Buffer, Function, Load, Space, Store, walk


def touched_buffers(function: Function, space: Space) -> list[Buffer]:
    touched = {s.buffer: None for s in walk(function.body) if isinstance(s, Access)}
    return [buffer for buffer in touched if buffer.space == space]


def written_buffers(function: Function) -> set[Buffer]:
    return {s.buffer for s in walk(function.body) if isinstance(s, Store | Atomic)}


def read_buffers(function: Function) -> set[Buffer]:
    return {s.buffer for s in walk(function.body) if isinstance(s, Load | Atomic)}


def bytes_in(function: Function, space: Space) -> int:
    return sum(buffer.length * buffer.element.size for buffer in touched_buffers(function, space))
