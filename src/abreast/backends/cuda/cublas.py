"""Matrix products by cuBLAS.

It is column-major, so it sees each matrix transposed, and is asked for `out.T = right.T @ left.T`.
A new handle's math mode never rounds float32 to TF32.
"""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_int64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from abreast.backends.cuda.libraries import LibraryWithHandles, load
from abreast.backends.matrices import Product, Stack

LETTERS = {np.dtype(code): letter for code, letter in zip("fdFD", "SDCZ", strict=True)}
"""For each dtype that it has, the letter in the names of its functions."""


def library() -> ctypes.CDLL | None:
    return load("cublas", "cublasSgemm_v2_64")


class _Operand(NamedTuple):
    """Matrices that are read as `x.T`, which takes an operation only if `x` is not row-major."""

    operation: c_int
    address: c_void_p
    pitch: c_int64
    step: c_int64

    @staticmethod
    def of(x: Stack, rows: int, columns: int, itemsize: int) -> _Operand:
        own = x.pitch(rows, columns)
        pitch = own or x.transposed.pitch(columns, rows)
        assert pitch is not None
        address = c_void_p(x.data + x.offset * itemsize)
        return _Operand(c_int(not own), address, c_int64(pitch), c_int64(x.step))


def _as_gemm(p: Product, itemsize: int, one: c_void_p, zero: c_void_p) -> tuple[str, list[Any]]:
    a, b = _Operand.of(p.right, p.k, p.n, itemsize), _Operand.of(p.left, p.m, p.k, itemsize)
    c = _Operand.of(p.out, p.m, p.n, itemsize)
    head = [a.operation, b.operation, c_int64(p.n), c_int64(p.m), c_int64(p.k), one]
    if p.batch == 1:
        return "gemm_v2", [*head, a.address, a.pitch, b.address, b.pitch, zero, c.address, c.pitch]
    return "gemmStridedBatched", [*head, *a[1:], *b[1:], zero, *c[1:], c_int64(p.batch)]


def _as_gemv(p: Product, itemsize: int, one: c_void_p, zero: c_void_p) -> tuple[str, list[Any]]:
    """The call of `gemv` for `out = matrix.T @ column`, whichever side the vector is on."""
    matrix, column = (p.right, p.left.transposed) if p.m == 1 else (p.left.transposed, p.right)
    size = p.m * p.n
    a, x = _Operand.of(matrix, p.k, size, itemsize), _Operand.of(column, p.k, 1, itemsize)
    y = _Operand.of(p.out._replace(down=1), size, 1, itemsize)
    stored = map(c_int64, (p.k, size) if a.operation else (size, p.k))
    arrays = [a.address, a.pitch, x.address, x.pitch, zero, y.address, y.pitch]
    return "gemv_v2", [a.operation, *stored, one, *arrays]


class Cublas(LibraryWithHandles):
    name, _ALLOCATION_FAILED = "cuBLAS", 3
    _CREATE, _SET_STREAM = "cublasCreate_v2", "cublasSetStream_v2"

    def multiply(self, dtype: np.dtype[Any], product: Product) -> None:
        factors = np.array([1, 0], dtype)
        one, zero = (c_void_p(factors.ctypes.data + i * dtype.itemsize) for i in (0, 1))
        by_vector = product.batch == 1 and 1 in (product.m, product.n)
        name, args = (_as_gemv if by_vector else _as_gemm)(product, dtype.itemsize, one, zero)
        with self.handle() as handle:
            self.call(f"cublas{LETTERS[dtype]}{name}_64", handle, *args)
