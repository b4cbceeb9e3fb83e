"""What a vendor's libraries of Fourier transforms and of factorisations do for a device.

Each routine queues its work on allocations of the device's own memory, and returns. It gets any
workspace from `scratch`, so that the pool and the memory limit cover that too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

Scratch = Callable[[int], Any]
"""A function that gives an allocation of so many bytes, which lasts for the routine's work."""


class Transform(NamedTuple):
    """A batch of unscaled Fourier transforms, each of an array in C order.

    If one of the dtypes is real, the other side has only `lengths[-1] // 2 + 1` of the last axis.
    """

    source: np.dtype[Any]
    result: np.dtype[Any]
    lengths: tuple[int, ...]
    """One to three lengths, none of them 1."""
    batch: int
    is_interleaved: bool = False
    """Whether the batch is the innermost axis, and not the outermost."""


class Fourier(ABC):
    """A library of fast Fourier transforms."""

    name: str

    @abstractmethod
    def transform(
        self, form: Transform, is_forward: bool, scratch: Scratch, source: Any, result: Any
    ) -> None:
        """Transform `source` into `result`. If that is real, the source is Hermitian, and lost."""


class Matrices(NamedTuple):
    """The form of a stack of column-major matrices with no gaps, of `float64` or `complex128`."""

    dtype: np.dtype[Any]
    batch: int
    rows: int
    columns: int

    @property
    def step(self) -> int:
        """The bytes from one matrix to the next."""
        return self.rows * self.columns * self.dtype.itemsize


Vectors = Literal["A", "S", "N"]
"""Which singular vectors are wanted: all, those that have a singular value, or none."""


class Lapack(ABC):
    """A library with LAPACK's routines of the same names, for each of a stack of matrices.

    They overwrite `a`. `info` gets an `int32` for each matrix, which is 0 unless that has failed.
    """

    name: str
    LARGEST_FOR_JACOBI = 32
    """The longest side of a matrix that `gesvdj` takes."""

    @abstractmethod
    def gesv(self, form: Matrices, sides: int, scratch: Scratch, a: Any, b: Any, info: Any) -> None:
        """Replace `b`, which has so many columns for each matrix, by the solutions."""

    @abstractmethod
    def potrf(self, form: Matrices, scratch: Scratch, a: Any, info: Any) -> None:
        """Replace the lower triangle by Cholesky's factor."""

    @abstractmethod
    def geqrf(self, form: Matrices, scratch: Scratch, a: Any, tau: Any) -> None:
        """Leave R in the upper triangle, and Householder's reflectors below it."""

    @abstractmethod
    def ungqr(self, form: Matrices, reflectors: int, scratch: Scratch, tau: Any, a: Any) -> None:
        """Replace the reflectors that are in the first columns by Q."""

    @abstractmethod
    def heevd(
        self, form: Matrices, with_vectors: bool, scratch: Scratch, a: Any, w: Any, info: Any
    ) -> None:
        """Put the rising eigenvalues of Hermitian matrices in `w`, and the vectors in `a`."""

    @abstractmethod
    def gesvd(self, form: Matrices, vectors: Vectors, scratch: Scratch, *arrays: Any) -> None:
        """Decompose matrices that are not wide. The arrays are `a`, `s`, `u`, `vh` and `info`."""

    @abstractmethod
    def gesvdj(self, form: Matrices, with_vectors: bool, scratch: Scratch, *arrays: Any) -> None:
        """As `gesvd`, for many small matrices. `u` is square, and it gives `v` and not `vh`."""
