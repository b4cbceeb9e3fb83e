"""The product of two stacks of matrices, by the best means that a device has.

One that is split among devices, or too large for one, goes in blocks from the host and back. A
device then keeps a panel of the right matrix's columns, while panels of the left one's rows pass.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from abreast.backends.device import Device, HostArray
from abreast.backends.matrices import Product, Stack
from abreast.patterns.matmul import kernels, tuning
from abreast.runtime import launching, registry
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.memory.streaming import Downloads, Task
from abreast.runtime.placement import trials
from abreast.runtime.placement.splitting import Division, Piece, share_out

_THINNEST_TILED = 17
_BUSY_THREADS = 2**18
_SUMS_IN_A_TILED_THREAD = 16
_SHORTEST_PIECE = 128
"""The least terms in one thread's part of a sum. Fewer do not repay another launch."""
_SHARES_OF_SPARE_ROOM = 8
"""The pieces' results take one such share, since other blocks can be on the device too."""
_UNITS = 16
_PANEL_EIGHTHS = 5
"""The most of a device's room that a panel takes. The rest is for two blocks of rows."""
_PIECES, _LEAST_ROWS = 16, 512
"""The blocks of rows that let copies overlap with work, and the rows that keep a GPU busy."""


class Operand(NamedTuple):
    """Matrices in the last two axes. The offset and the strides count elements."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def host(self) -> HostArray:
        buffer, offset, shape, strides = self
        size = buffer.dtype.itemsize
        steps = [stride * size for stride in strides]
        return np.ndarray(shape, buffer.dtype, buffer.host(), offset * size, steps)


class _Axis(NamedTuple):
    """An axis of the batch, with the stride of the left, the right and the result."""

    length: int
    steps: tuple[int, ...]


def multiply(left: Operand, right: Operand, device: Device) -> Buffer:
    """`left @ right` in C order. They have one dtype and one batch shape, and neither is empty."""
    *batch, m, k = left.shape
    n = right.shape[-1]
    out = Buffer.empty(math.prod(batch) * m * n, left.buffer.dtype, device)
    if not device.memory:
        first, second, started = left.host(), right.host(), perf_counter()
        with np.errstate(all="ignore"):
            np.matmul(first, second, out=out.host().reshape(*batch, m, n))
        launching.note_launch(device, started)
        return out
    a, b = (Stack(_resident(x.buffer), x.offset, 0, *x.strides[-2:]) for x in (left, right))
    steps = [m * n * math.prod(batch[axis + 1 :]) for axis in range(len(batch))]
    axes = map(_Axis, batch, zip(left.strides, right.strides, steps, strict=False))
    for product in _batches(Product(1, m, n, k, a, b, Stack(out, 0, 0, n, 1)), _merged(axes)):
        blas = device.blas(out.dtype) if product.suits_blas else None
        if blas:
            launching.launch_product(blas, product, device)
        else:
            _by_kernels(product, device)
    return out


def _resident(buffer: Buffer) -> Buffer:
    """A buffer, or a stand-in for the user's memory that travels once for all the launches."""
    return Buffer.holding(buffer.host()) if buffer.volatile and not buffer.anchor else buffer


def _merged(axes: Iterator[_Axis]) -> list[_Axis]:
    merged: list[_Axis] = []
    for length, steps in (axis for axis in axes if axis.length > 1):
        if merged and merged[-1].steps == tuple(length * step for step in steps):
            length *= merged.pop().length
        merged.append(_Axis(length, steps))
    return merged


def _batches(one: Product, axes: Sequence[_Axis]) -> Iterator[Product]:
    """The launches, each along the longest axis. Matrices that share a right are one tall one."""
    if axes and one.m == one.left.across == 1 and axes[-1].steps[1] == 0:
        one = one._replace(left=one.left._replace(down=axes[-1].steps[0]))
    if axes and axes[-1].steps == (one.m * one.left.down, 0, one.m * one.n):
        one, axes = one._replace(m=one.m * axes[-1].length), axes[:-1]
    *others, longest = sorted(axes) or [_Axis(1, (0, 0, 0))]
    for indices in itertools.product(*[range(axis.length) for axis in others]):
        product = _batched(one, longest)
        for index, axis in zip(indices, others, strict=True):
            product = _moved(product, index, axis.steps)
        yield product


def _batched(product: Product, axis: _Axis) -> Product:
    left, right, out = (x._replace(step=s) for x, s in zip(product.stacks, axis.steps, strict=True))
    return product._replace(batch=axis.length, left=left, right=right, out=out)


def _moved(product: Product, count: int, steps: Sequence[int]) -> Product:
    pairs = zip(product.stacks, steps, strict=True)
    left, right, out = (x._replace(offset=x.offset + count * step) for x, step in pairs)
    return product._replace(left=left, right=right, out=out)


def _by_kernels(product: Product, device: Device) -> None:
    """Multiply by our kernels: in pieces, if a few long sums would leave the device idle."""
    size, team = product.m * product.n, 1 if _is_tiled(product) else kernels.team_for(product)
    threads = size // _SUMS_IN_A_TILED_THREAD if _is_tiled(product) else size * team
    pieces = min(_BUSY_THREADS // threads, product.k // (team * _SHORTEST_PIECE))
    spare = pools.room(device) - sum([x.data.nbytes for x in product.stacks])
    pieces = min(pieces, spare // (_SHARES_OF_SPARE_ROOM * size * product.out.data.dtype.itemsize))
    if pieces < 2 * product.batch:
        _by_one_kernel(product, device)
        return
    for index in range(product.batch):
        one = _moved(product._replace(batch=1), index, [x.step for x in product.stacks])
        _in_pieces(one, pieces, device)


def _in_pieces(product: Product, pieces: int, device: Device) -> None:
    """Multiply the pieces of k as a batch, and add up their results by a row of ones."""
    _, m, n, k, left, right, out = product
    length, dtype = -(-k // pieces), out.data.dtype
    whole, rest = divmod(k, length)
    pieces = whole + bool(rest)
    parts = Stack(Buffer.empty(pieces * m * n, dtype, device), 0, 0, n, 1)
    first = product._replace(k=length, out=parts)
    steps = length * left.across, length * right.down, m * n
    _by_one_kernel(_batched(first, _Axis(whole, steps)), device)
    if rest:
        _by_one_kernel(_moved(first._replace(k=rest), whole, steps), device)
    ones = Stack(Buffer.holding(np.ones(1, dtype)), 0, 0, 0, 0)
    _by_kernels(Product(1, 1, m * n, pieces, ones, parts._replace(down=m * n), out), device)


def _by_one_kernel(product: Product, device: Device) -> None:
    if _is_tiled(product):
        kernels.by_tiles(product, tuning.tile_for(product, device), device)
    else:
        kernels.by_lines(product, kernels.team_for(product), device)


def _is_tiled(product: Product) -> bool:
    return min(product.m, product.n) >= _THINNEST_TILED


def product(left: Operand, right: Operand, device: Device) -> Buffer:
    """The product of two operands, on a team of devices or on a device of any size."""
    *batch, m, k = left.shape
    size, dtype = math.prod(batch) * m * right.shape[-1], left.buffer.dtype
    sizes = [left.buffer.nbytes, right.buffer.nbytes, size * dtype.itemsize]
    key = product, k.bit_length(), dtype, left.buffer.is_passing, right.buffer.is_passing

    def on(member: Device) -> Buffer:
        if not registry.is_team(member) and pools.fit(member, sizes):
            return multiply(left, right, member)
        return _in_blocks(left, right, member, key)

    def finished_on(member: Device) -> Buffer:
        result = on(member)
        if left.buffer.is_passing or right.buffer.is_passing:
            result.host()
        member.synchronize()
        return result

    return (
        trials.on_the_best(key, size, device, finished_on)
        if registry.is_team(device)
        else on(device)
    )


def _in_blocks(left: Operand, right: Operand, device: Device, key: Hashable) -> Buffer:
    *batch, m, k = left.shape
    n, dtype, devices = right.shape[-1], left.buffer.dtype, registry.members(device)
    out = pools.host_array(math.prod(batch) * m * n, dtype)
    room = min(pools.room(each) for each in devices) // dtype.itemsize
    columns = -(-n // -(-k * n * 8 // (room * _PANEL_EIGHTHS)))
    spare = (room - k * columns) * 3 // 8
    rows = max(min(spare // (k + columns), max(m // _PIECES, _LEAST_ROWS)), 1)
    unit = rows if len(devices) == 1 else max(min(m // (_UNITS * len(devices)), rows), 1)
    division = Division(m, unit, {x: rows if x.memory else m for x in devices})
    a, c = left.host(), out.reshape(*batch, m, n)
    for index in np.ndindex(*batch):
        for start in range(0, n, columns):
            part = np.s_[:, start : start + columns]
            if columns == n and right.buffer.size == k * n and not batch:
                panel = right._replace(buffer=_resident(right.buffer))
            else:
                panel = _operand(right.host()[index][part])
            share_out(key, division, functools.partial(_block, a[index], panel, c[index][part]))
    return Buffer.holding(out)


def _block(a: HostArray, panel: Operand, c: HostArray, device: Device, piece: Piece) -> list[Task]:
    rows = _operand(a[slice(*piece)])

    def launch(inputs: Sequence[Buffer]) -> Downloads:
        return [(multiply(rows._replace(buffer=inputs[0]), panel, device), c[slice(*piece)])]

    return [Task([rows.buffer], launch)]


def _operand(matrix: HostArray) -> Operand:
    buffer = Buffer.holding(matrix) if matrix.flags.c_contiguous else Buffer.copying(matrix)
    return Operand(buffer, 0, matrix.shape, (matrix.shape[1], 1))
