"""The IR's types: NumPy's real scalars. Complex numbers and tuples are taken apart by capture."""

from __future__ import annotations

from typing import Any

import numpy as np

MAX_SIZE = 2**56
"""No array or index space has more elements. Knowing so proves much index arithmetic safe."""


class Type:
    """A scalar type. There is one instance of each, so types compare by identity."""

    def __init__(self, name: str, dtype: str) -> None:
        self.name = name
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.size = self.dtype.itemsize
        self.bits = 8 * self.size
        self.is_float = self.dtype.kind == "f"
        self.is_integer = self.dtype.kind in "iu"
        self.is_signed = self.dtype.kind == "i"
        self.min = -(2 ** (self.bits - 1)) if self.is_signed else 0
        self.max = self.min + 2**self.bits - 1 if self.is_integer else 1

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()


BOOL = Type("bool", "bool")
I8, U8 = Type("i8", "int8"), Type("u8", "uint8")
I16, U16 = Type("i16", "int16"), Type("u16", "uint16")
I32, U32 = Type("i32", "int32"), Type("u32", "uint32")
I64, U64 = Type("i64", "int64"), Type("u64", "uint64")
F32, F64 = Type("f32", "float32"), Type("f64", "float64")

FLOATS = frozenset({F32, F64})
INTEGERS = frozenset({I8, I16, I32, I64, U8, U16, U32, U64})
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {BOOL}
ALL = NUMBERS | {BOOL}

BY_DTYPE = {scalar.dtype: scalar for scalar in ALL}
UNSIGNED = {8: U8, 16: U16, 32: U32, 64: U64}
