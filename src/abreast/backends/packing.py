"""A launch's arguments as machine code reads them: one 8-byte slot each."""

from __future__ import annotations

import struct
from collections.abc import Iterable

from abreast.ir.kernel.nodes import Buffer, Var
from abreast.ir.types import BOOL, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64

SLOT = 8

_CODES = {BOOL: "?", F32: "f", F64: "d", I8: "b", I16: "h", I32: "i", I64: "q"}
_CODES |= {U8: "B", U16: "H", U32: "I", U64: "Q"}


def slots(params: Iterable[Var | Buffer]) -> struct.Struct:
    """A buffer's slot holds its address."""
    types = (U64 if isinstance(param, Buffer) else param.type for param in params)
    return struct.Struct("=" + "".join(f"{_CODES[t]}{SLOT - t.size}x" for t in types))
