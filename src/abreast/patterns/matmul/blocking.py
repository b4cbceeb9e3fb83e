"""A product in blocks, from the host and back: split among devices, or too large for one.

A device keeps a panel of the right matrix's columns, while panels of the left one's rows pass by.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from abreast.backends.device import Device, HostArray
from abreast.patterns.matmul.driver import Operand, multiply
from abreast.runtime import registry
from abreast.runtime.memory import copying, pools
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement.splitting import GPU_WORKERS, Member, share_out

_UNITS = 16


def product(left: Operand, right: Operand, device: Device) -> Buffer:
    """The product of two operands, on a team of devices or on a device of any size."""
    *batch, m, k = left.shape
    n, dtype = right.shape[-1], left.buffer.dtype
    sizes = [left.buffer.nbytes, right.buffer.nbytes, math.prod(batch) * m * n * dtype.itemsize]
    if not registry.is_team(device) and pools.fit(device, sizes):
        return multiply(left, right, device)
    devices, out = registry.members(device), pools.host_array(sizes[-1] // dtype.itemsize, dtype)
    room = min(pools.room(each) for each in devices) // dtype.itemsize
    columns = -(-n // -(-k * n * 2 // room))
    rows = max(room * 3 // 8 // (GPU_WORKERS * (k + columns)), 1)
    members = [Member(x, GPU_WORKERS, rows) if x.memory else Member(x, 1, m) for x in devices]
    unit = max(min(m // (_UNITS * len(members)), rows), 1)
    a, b, c = left.host(), right.host(), out.reshape(*batch, m, n)
    for index in np.ndindex(*batch):
        for start in range(0, n, columns):
            part = np.s_[:, start : start + columns]
            work = functools.partial(_block, a[index], _operand(b[index][part]), c[index][part])
            share_out((product, k, columns, dtype), m, unit, members, work)
    return Buffer.holding(out)


def _block(
    a: HostArray, panel: Operand, c: HostArray, device: Device, start: int, stop: int
) -> None:
    result, rows = multiply(_operand(a[start:stop]), panel, device), c[start:stop]
    if rows.flags.c_contiguous:
        result.write_back(rows)
    else:
        copying.copy_into(rows, result.host().reshape(rows.shape))


def _operand(matrix: HostArray) -> Operand:
    buffer = Buffer.holding(matrix) if matrix.flags.c_contiguous else Buffer.copying(matrix)
    return Operand(buffer, 0, matrix.shape, (matrix.shape[1], 1))
