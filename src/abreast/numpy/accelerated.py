"""The calls of NumPy's own code that a device may make with a library of its own."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from abreast.frontend.tracing.values import members
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import BoxedArray, Given, IsArray, Literal
from abreast.ir.program.nodes import Library
from abreast.ir.program.words import boxes_in
from abreast.numpy.linalg import _lapack
from abreast.numpy.products import _large_product

TRANSFORMS = members(
    np.fft, "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
)
FACTORISATIONS = members(np.linalg, "solve inv cholesky qr eigh eigvalsh svd svdvals lstsq")
KINDS = {
    **dict.fromkeys(
        (_large_product, operator.matmul, np.matmul, np.dot, np.einsum), Library.PRODUCT
    ),
    **dict.fromkeys((np.sort, *TRANSFORMS), Library.TRANSFORM),
    **dict.fromkeys((_lapack, *FACTORISATIONS), Library.FACTORISATION),
}


def kind_of(call: ir.Call) -> Library | None:
    """The kind of a call that a device may make. Its arrays must be positional arguments."""
    function, args, keywords = function_of(call), call.call.args, call.call.keywords
    if call.has_effects or not any(isinstance(x, IsArray) for x in call.results):
        return None
    positional = args[: len(args) - len(keywords)]
    arrays = [x for x in boxes_in(args) if isinstance(x, BoxedArray | Given)]
    return KINDS.get(function) if arrays and all(x in positional for x in arrays) else None


def function_of(call: ir.Call) -> Any:
    return call.call.function.value if isinstance(call.call.function, Literal) else None
