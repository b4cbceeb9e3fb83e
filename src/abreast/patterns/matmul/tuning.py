"""Choosing a tile by trying each on the device, once there has been enough work to repay that.

All tiles give the same bits, so neither the choice nor the moment when it is made can be observed.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from time import monotonic, perf_counter
from typing import NamedTuple

import numpy as np

from abreast.backends.device import Device, HostArray
from abreast.backends.matrices import Product, Stack
from abreast.errors import DeviceError, OutOfMemoryError
from abreast.frontend.tracing.values import DType
from abreast.patterns.matmul import kernels
from abreast.patterns.matmul.gemm import Contiguity, Tile, shared_bytes
from abreast.runtime import disk_cache
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement import payoff

DEFAULTS = Tile(64, 64, 8, 4, 4), Tile(32, 32, 8, 4, 4)
"""The tiles for small products, and until there is a winner. The first that fits is used."""
CANDIDATES = (
    Tile(128, 128, 8, 8, 8),
    Tile(128, 128, 8, 8, 16),
    Tile(64, 128, 16, 8, 8),
    Tile(128, 128, 16, 8, 8),
    Tile(128, 256, 8, 8, 16),
    Tile(64, 128, 8, 4, 8),
    Tile(64, 64, 16, 4, 4),
)
"""The tiles to try, the most promising first since time may run out."""

_LARGE_RESULT = 2**21
"""The least size of result that is tuned for. A smaller has too few tiles to fill a device."""
_LIMIT_SECONDS = 10.0
"""The time after which no further candidate is begun."""
_TRIAL_SECONDS = 0.04
_SHORTEST_K = 64
_MAX_SUM_BYTES = 512
"""The most bytes of sums that a thread can keep in registers."""
_FORMAT = "matrix tile 1"


class _Kind(NamedTuple):
    """Products that have one winner."""

    device: Device
    dtype: DType
    contiguity: Contiguity

    @property
    def key(self) -> str:
        return disk_cache.key_of(_FORMAT, self.device.toolchain, self.dtype.str, self.contiguity)


_winners: dict[_Kind, Tile | None] = {}
_accounts = defaultdict[_Kind, payoff.Account](lambda: payoff.Account(payoff.TUNING_OPERATIONS))


def tile_for(product: Product, device: Device) -> Tile:
    """The best tile known for a product. Tuning may write anything to the product's result."""
    kind = _Kind(device, product.out.data.dtype, kernels.contiguity(product))
    default = next((tile for tile in DEFAULTS if fits(tile, kind.dtype, device)), DEFAULTS[-1])
    size = product.batch * product.m * product.n
    if size < _LARGE_RESULT or not device.toolchain:
        return default
    if kind not in _winners:
        _winners[kind] = _remembered(kind)
    _accounts[kind].note_loss(2 * size * product.k)
    if not _winners[kind] and _accounts[kind].repays():
        _, winner = min(_trials(product, default, kind))
        _winners[kind] = winner
        disk_cache.store(kind.key, repr(winner).encode())
    return _winners[kind] or default


def fits(tile: Tile, dtype: DType, device: Device) -> bool:
    return (
        tile.threads <= device.max_threads
        and shared_bytes(tile, dtype.itemsize) <= device.max_shared_bytes
        and tile.own_rows * tile.own_columns * max(dtype.itemsize, 4) <= _MAX_SUM_BYTES
    )


def is_correct(tile: Tile, dtype: DType, contiguity: Contiguity, device: Device) -> bool:
    """Whether a tile multiplies small integers right, on whole and partial tiles.

    Their sums are exact in any order.
    """
    m, n, k = tile.rows + 3, tile.columns + 5, 3 * tile.depth + 1
    random = np.random.default_rng(tile)
    a, b = (random.integers(0, 8, (lines, k)).astype(dtype) for lines in (m, n))
    out = Stack(Buffer.empty(m * n, dtype, device), 0, 0, n, 1)
    left, right = _laid_out(a, contiguity.left), _laid_out(b, contiguity.right).transposed
    kernels.by_tiles(Product(1, m, n, k, left, right, out), tile, device)
    return np.array_equal(out.data.host().reshape(m, n), a @ b.T)


def _laid_out(matrix: HostArray, by_rows: bool) -> Stack:
    if not by_rows:
        return _laid_out(matrix.T, by_rows=True).transposed
    return Stack(Buffer.holding(np.ascontiguousarray(matrix)), 0, 0, matrix.shape[1], 1)


def _remembered(kind: _Kind) -> Tile | None:
    entry = disk_cache.load(kind.key)
    return next((tile for tile in (*DEFAULTS, *CANDIDATES) if repr(tile).encode() == entry), None)


def _trials(product: Product, default: Tile, kind: _Kind) -> Iterator[tuple[float, Tile]]:
    """The time of each tile that works, on as much of the product as can be timed well."""
    device, deadline = kind.device, monotonic() + _LIMIT_SECONDS
    trial = product._replace(k=min(product.k, _SHORTEST_K))
    _seconds(trial, default, device)  # It compiles, and the operands travel.
    while (seconds := _seconds(trial, default, device)) < _TRIAL_SECONDS and trial.k < product.k:
        trial = trial._replace(k=min(2 * trial.k, product.k))
    repeats = math.ceil(_TRIAL_SECONDS / seconds)
    yield _seconds(trial, default, device, repeats), default
    for tile in CANDIDATES:
        if monotonic() < deadline and fits(tile, kind.dtype, device):
            # A driver may refuse a kernel for its registers, and only when it is launched.
            with contextlib.suppress(DeviceError, OutOfMemoryError):
                if is_correct(tile, kind.dtype, kind.contiguity, device):
                    yield min(_seconds(trial, tile, device, repeats) for _ in range(2)), tile


def _seconds(product: Product, tile: Tile, device: Device, repeats: int = 1) -> float:
    device.synchronize()
    started = perf_counter()
    for _ in range(repeats):
        kernels.by_tiles(product, tile, device)
    device.synchronize()
    return perf_counter() - started
