"""A matrix product, as a BLAS or a kernel is told of it. All lengths and strides count elements."""

from __future__ import annotations

from typing import Any, NamedTuple


class Stack(NamedTuple):
    """Equally spaced matrices in one buffer."""

    data: Any
    """A buffer, or for a back end its allocation."""
    offset: int
    step: int
    """The stride from one matrix to the next."""
    down: int
    """The stride from one row to the next."""
    across: int

    @property
    def transposed(self) -> Stack:
        return self._replace(down=self.across, across=self.down)

    def pitch(self, rows: int, columns: int) -> int | None:
        """BLAS's leading dimension, if the rows are contiguous, in order and apart."""
        if columns > 1 and self.across != 1:
            return None
        return columns if rows == 1 else self.down if self.down >= columns else None

    def suits_blas(self, rows: int, columns: int) -> bool:
        pitch = self.pitch(rows, columns) or self.transposed.pitch(columns, rows)
        return pitch is not None and self.step >= 0


class Product(NamedTuple):
    """`out[i] = left[i] @ right[i]`, of m by k and k by n. Each result is in C order."""

    batch: int
    m: int
    n: int
    k: int
    left: Stack
    right: Stack
    out: Stack

    @property
    def stacks(self) -> tuple[Stack, Stack, Stack]:
        return self.left, self.right, self.out

    @property
    def suits_blas(self) -> bool:
        return self.left.suits_blas(self.m, self.k) and self.right.suits_blas(self.k, self.n)
