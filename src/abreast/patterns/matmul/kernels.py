"""Launching the kernels of `gemm`."""

from __future__ import annotations

from collections.abc import Callable

from abreast.backends.device import Device
from abreast.backends.matrices import Product
from abreast.frontend.tracing.specs import IndexSpec, IntegerSpec, KnownSpec, TupleSpec
from abreast.frontend.tracing.values import DType
from abreast.ir.types import MAX_SIZE
from abreast.patterns.compiling import Column, compile_pattern, indices_in
from abreast.patterns.matmul.gemm import (
    Contiguity,
    Lines,
    Sizes,
    Tile,
    multiply_lines,
    multiply_tiles,
)
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Launcher

_THREADS = 128
_TEAM = 32


def contiguity(product: Product) -> Contiguity:
    left, right = product.left, product.right
    return Contiguity(abs(left.across) <= abs(left.down), abs(right.down) <= abs(right.across))


def team_for(product: Product) -> int:
    """The threads that share a sum in `by_lines`, so that the larger operand is read in order."""
    along = contiguity(product)[product.n > product.m] or product.m == product.n == 1
    return _TEAM if along and product.k >= _TEAM else 1


def by_tiles(product: Product, tile: Tile, device: Device) -> None:
    blocks = product.batch * -(-product.m // tile.rows) * -(-product.n // tile.columns)
    known = tile, contiguity(product)
    _launch(multiply_tiles, known, blocks, tile.threads, product, device)


def by_lines(product: Product, team: int, device: Device) -> None:
    blocks = -(-product.batch * product.m * product.n * team // _THREADS)
    _launch(multiply_lines, (_THREADS, team), blocks, _THREADS, product, device)


def _launch(
    pattern: Callable[..., None],
    known: tuple[object, ...],
    blocks: int,
    threads: int,
    product: Product,
    device: Device,
) -> None:
    batch, m, n, k, left, right, out = product
    launcher = _compiled(pattern, known, threads, out.data.dtype, device)
    launcher.launch(blocks, [batch, m, n, k, *left, *right.transposed, *out])


@compiled_once
def _compiled(
    pattern: Callable[..., None],
    known: tuple[object, ...],
    threads: int,
    dtype: DType,
    device: Device,
) -> Launcher:
    stride = IntegerSpec(-MAX_SIZE, MAX_SIZE)
    lines = TupleSpec((Column(dtype), IndexSpec(), stride, stride, stride), Lines)
    args = [*map(KnownSpec, known), indices_in(Sizes), lines, lines, lines]
    return compile_pattern(pattern, args, threads, device)
