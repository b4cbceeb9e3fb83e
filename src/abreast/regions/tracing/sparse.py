"""SciPy's matrices in compressed sparse rows, which are known by their classes' names.

The arrays that a matrix holds are inputs like any other attribute. Its pattern is checked once,
when the region is entered, and so not in each turn of a solver's loop.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import DECLINED
from abreast.numpy import sparse
from abreast.numpy.trace import unsupported
from abreast.numpy.values import Tensor, as_index, describe
from abreast.regions.tracing.objects import Objects
from abreast.regions.tracing.values import Method, Reference

_PRODUCTS = {"csr_array": (operator.matmul,), "csr_matrix": (operator.matmul, operator.mul)}
"""The operators that are the matrix product, for each class."""
ATTRIBUTES = "dot", "shape"
_OPENINGS = ir.Checkpoint, ir.Scope


def is_csr(value: Any) -> bool:
    kind = type(value.object if isinstance(value, Reference) else None)
    return kind.__name__ in _PRODUCTS and kind.__module__.startswith("scipy.sparse.")


def is_product(function: Any, args: Sequence[Any]) -> bool:
    is_on_the_left = len(args) == 2 and is_csr(args[0])
    return is_on_the_left and function in _PRODUCTS[type(args[0].object).__name__]


class SparseProducts(Objects):
    def __init__(self) -> None:
        super().__init__()
        self._patterns: dict[object, sparse.Pattern] = {}
        """The patterns that the region uses, by their inputs."""

    def sparse_attribute(self, matrix: Reference, name: str) -> Any:
        if name == "shape":
            return self.resolved(self.attribute_of(matrix, "_shape"))

        def dot(*args: Any, **kwargs: Any) -> Any:
            if len(args) != 1 or kwargs:
                unsupported("this is not how a sparse matrix's `dot` is called")
            return self.sparse_product(matrix, *args)

        return Method(matrix, name, dot)

    def sparse_product(self, matrix: Reference, x: Any) -> Any:
        if not isinstance(x, Tensor):
            unsupported(f"a sparse matrix is multiplied by {describe(x)}")
        names, shape = ("indptr", "indices", "data"), self.sparse_attribute(matrix, "shape")
        indptr, indices, data = arrays = [self.attribute_of(matrix, name) for name in names]
        are_rows = all(isinstance(each, Tensor) and each.ndim == 1 for each in arrays)
        if not (are_rows and len(shape) == 2 and indptr.dtype.kind == indices.dtype.kind == "i"):
            unsupported("this form of sparse matrix is left to SciPy")
        if None in (key := (*map(self.inputs.source_of, (indptr, indices, shape[1])),)):
            unsupported("it changes the pattern of a sparse matrix")
        pattern = self._patterns[key] = sparse.Pattern(indptr, indices, as_index(self, shape[1]))
        return sparse.product(self, pattern, data, as_index(self, shape[0]), x)

    def with_patterns_checked(self, body: ir.Block) -> ir.Block:
        """A region's body, which first leaves to Python any call whose patterns are malformed."""
        if not self._patterns:
            return body
        self.dirty, self.line, self.latest = False, None, DECLINED

        def write() -> None:
            for pattern in self._patterns.values():
                sparse.check(self, pattern)

        return _begun_with(self.block(write).statements, body)


def _begun_with(statements: Sequence[ir.Statement], block: ir.Block) -> ir.Block:
    """A block with some statements after its first checkpoint, which may be in an inlined call."""
    position, first = next(x for x in enumerate(block.statements) if isinstance(x[1], _OPENINGS))
    if isinstance(first, ir.Scope):
        first, statements = replace(first, body=_begun_with(statements, first.body)), ()
    before, after = block.statements[:position], block.statements[position + 1 :]
    return ir.Block((*before, first, *statements, *after), block.exit)
