"""Factorisations by cuSOLVER, and by cuBLAS's batched routines.

Many small matrices are one call of a batched routine. Large ones are a call each.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from ctypes import c_byte, c_int, c_void_p
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from abreast.backends.cuda.cublas import LETTERS, Cublas
from abreast.backends.cuda.driver import Context
from abreast.backends.cuda.libraries import LibraryWithHandles, load
from abreast.backends.libraries import Lapack, Matrices, Scratch, Vectors

_INT, _REAL = 4, 8
"""The bytes of a pivot or a status, and of an eigenvalue or a singular value."""
_LOWER = _AS_IT_IS = 0
_LARGEST_BATCHED = 256
"""The longest side of a matrix that cannot keep the GPU busy by itself."""
_FOR_REALS = {"ungqr": "orgqr", "heevd": "syevd", "heevjBatched": "syevjBatched"}


def library() -> ctypes.CDLL | None:
    return load("cusolver", "cusolverDnZgesvdjBatched")


def _name(form: Matrices, routine: str) -> str:
    routine = routine if form.dtype.kind == "c" else _FOR_REALS.get(routine, routine)
    return f"cusolverDn{LETTERS[form.dtype]}{routine}"


def _is_batched(form: Matrices, longest: int = _LARGEST_BATCHED) -> bool:
    return form.batch > 1 and max(form.rows, form.columns) <= longest


def _each(form: Matrices, *arrays: tuple[int, int]) -> Iterator[list[c_void_p]]:
    """For each matrix, its addresses in some arrays, which are given by start and step."""
    for i in range(form.batch):
        yield [c_void_p(start + i * step) for start, step in arrays]


class Cusolver(LibraryWithHandles, Lapack):
    name, _ALLOCATION_FAILED = "cuSOLVER", 2
    _CREATE, _SET_STREAM = "cusolverDnCreate", "cusolverDnSetStream"

    def __init__(self, functions: ctypes.CDLL, context: Context, cublas: Cublas) -> None:
        super().__init__(functions, context)
        self._cublas = cublas

    def gesv(self, form: Matrices, sides: int, scratch: Scratch, a: int, b: int, info: int) -> None:
        n, batch, of_b = form.rows, form.batch, form._replace(columns=sides).step
        pivots = c_void_p(scratch(batch * n * _INT))
        if _is_batched(form):
            lu, x = self._table(form, scratch, a, form.step), self._table(form, scratch, b, of_b)
            self._batched(form, "getrf", n, lu, n, pivots, c_void_p(info))
            unused = ctypes.byref(c_int())
            self._batched(form, "getrs", _AS_IT_IS, n, sides, lu, n, pivots, x, n, unused)
            return
        work, _ = self._workspace(form, "getrf", scratch, n, n, c_void_p(a), n)
        unused_status = c_void_p(scratch(_INT))
        for lu, x, status in _each(form, (a, form.step), (b, of_b), (info, _INT)):
            self._run(form, "getrf", n, n, lu, n, work, pivots, status)
            self._run(form, "getrs", _AS_IT_IS, n, sides, lu, n, pivots, x, n, unused_status)

    def potrf(self, form: Matrices, scratch: Scratch, a: int, info: int) -> None:
        n = form.rows
        if _is_batched(form):
            table = self._table(form, scratch, a, form.step)
            self._run(form, "potrfBatched", _LOWER, n, table, n, c_void_p(info), form.batch)
            return
        work = self._workspace(form, "potrf", scratch, _LOWER, n, c_void_p(a), n)
        for matrix, status in _each(form, (a, form.step), (info, _INT)):
            self._run(form, "potrf", _LOWER, n, matrix, n, *work, status)

    def geqrf(self, form: Matrices, scratch: Scratch, a: int, tau: int) -> None:
        dtype, _, m, n = form
        arrays = (a, form.step), (tau, min(m, n) * dtype.itemsize)
        if _is_batched(form):
            matrices, factors = (self._table(form, scratch, *each) for each in arrays)
            self._batched(form, "geqrf", m, n, matrices, m, factors, ctypes.byref(c_int()))
            return
        work = self._workspace(form, "geqrf", scratch, m, n, c_void_p(a), m)
        unused_status = c_void_p(scratch(_INT))
        for matrix, factors in _each(form, *arrays):
            self._run(form, "geqrf", m, n, matrix, m, factors, *work, unused_status)

    def ungqr(self, form: Matrices, reflectors: int, scratch: Scratch, tau: int, a: int) -> None:
        m, sizes = form.rows, (form.rows, form.columns, reflectors)
        work = self._workspace(form, "ungqr", scratch, *sizes, c_void_p(a), m, c_void_p(tau))
        unused_status = c_void_p(scratch(_INT))
        for matrix, factors in _each(form, (a, form.step), (tau, reflectors * form.dtype.itemsize)):
            self._run(form, "ungqr", *sizes, matrix, m, factors, *work, unused_status)

    def heevd(
        self, form: Matrices, with_vectors: bool, scratch: Scratch, a: int, w: int, info: int
    ) -> None:
        n, job = form.rows, (int(with_vectors), _LOWER, form.rows)
        whole = *job, c_void_p(a), n, c_void_p(w)
        if _is_batched(form, self.LARGEST_FOR_JACOBI):
            last = self._options("Syevj"), form.batch
            work = self._workspace(form, "heevjBatched", scratch, *whole, last=last)
            self._run(form, "heevjBatched", *whole, *work, c_void_p(info), *last)
            return
        work = self._workspace(form, "heevd", scratch, *whole)
        for matrix, values, status in _each(form, (a, form.step), (w, n * _REAL), (info, _INT)):
            self._run(form, "heevd", *job, matrix, n, values, *work, status)

    def gesvd(self, form: Matrices, vectors: Vectors, scratch: Scratch, *arrays: Any) -> None:
        (dtype, _, m, n), job = form, c_byte(ord(vectors))
        of_u, of_vh = {"A": (m * m, n * n), "S": (m * n, n * n), "N": (0, 0)}[vectors]
        steps = form.step, n * _REAL, of_u * dtype.itemsize, of_vh * dtype.itemsize, _INT
        work = *self._workspace(form, "gesvd", scratch, m, n), c_void_p(scratch(5 * n * _REAL))
        for a, s, u, vh, status in _each(form, *zip(arrays, steps, strict=True)):
            self._run(form, "gesvd", job, job, m, n, a, m, s, u, m, vh, n, *work, status)

    def gesvdj(self, form: Matrices, with_vectors: bool, scratch: Scratch, *arrays: Any) -> None:
        (_, batch, m, n), (a, s, u, v, info) = form, map(c_void_p, arrays)
        whole, last = (
            (int(with_vectors), m, n, a, m, s, u, m, v, n),
            (self._options("Gesvdj"), batch),
        )
        work = self._workspace(form, "gesvdjBatched", scratch, *whole, last=last)
        self._run(form, "gesvdjBatched", *whole, *work, info, *last)

    def _run(self, form: Matrices, routine: str, *args: object) -> None:
        with self.handle() as handle:
            self.call(_name(form, routine), handle, *args)

    def _batched(self, form: Matrices, routine: str, *args: object) -> None:
        name = f"cublas{LETTERS[form.dtype]}{routine}Batched"
        with self._cublas.handle() as handle:
            self._cublas.call(name, handle, *args, form.batch)

    def _workspace(
        self, form: Matrices, routine: str, scratch: Scratch, *args: object, last: Any = ()
    ) -> tuple[c_void_p, c_int]:
        """The address and the length of the workspace that a routine asks for."""
        length, name = c_int(), f"{_name(form, routine)}_bufferSize"
        with self.handle() as handle:
            self.call(name, handle, *args, ctypes.byref(length), *last)
        return c_void_p(scratch(length.value * form.dtype.itemsize)), length

    def _table(self, form: Matrices, scratch: Scratch, start: int, step: int) -> c_void_p:
        """An array of the addresses of all the matrices, which is what a batched routine takes."""
        addresses = np.arange(start, start + form.batch * step, step, dtype=np.uint64)
        table, size = scratch(addresses.nbytes), addresses.nbytes
        self._context.call(
            cu.cuMemcpyHtoDAsync, table, addresses.ctypes.data, size, self._context.stream
        )
        return c_void_p(table)

    @functools.cache  # noqa: B019 (a device's libraries last as long as the process)
    def _options(self, method: str) -> c_void_p:
        """The defaults of one of Jacobi's methods: full precision, and sorted results."""
        self.call(f"cusolverDnCreate{method}Info", ctypes.byref(options := c_void_p()))
        return options
