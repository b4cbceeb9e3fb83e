"""A matrix product through tiles in shared memory. One kernel, barriers and all, on each device."""

import numpy as np

import abreast as ab
from abreast import simt

TILE = 16


@ab.kernel
def matmul(a, b, out):
    a_tile = simt.shared.array((TILE, TILE), out.dtype)
    b_tile = simt.shared.array((TILE, TILE), out.dtype)
    x, y = simt.threadIdx.x, simt.threadIdx.y
    column, row = simt.grid(2)
    (rows, inner), columns = a.shape, b.shape[1]

    total = 0.0
    for start in range(0, inner, TILE):
        a_tile[y, x] = a[row, start + x] if row < rows and start + x < inner else 0
        b_tile[y, x] = b[start + y, column] if start + y < inner and column < columns else 0
        simt.syncthreads()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        simt.syncthreads()

    if row < rows and column < columns:
        out[row, column] = total


def product(a, b):
    out = np.empty((a.shape[0], b.shape[1]), np.result_type(a, b))
    rows, columns = ((length + TILE - 1) // TILE for length in out.shape)
    matmul[(columns, rows), (TILE, TILE)](a, b, out)
    return out


def main():
    generator = np.random.default_rng(0)
    a, b = generator.random((200, 301), np.float32), generator.random((301, 250), np.float32)

    for device in ab.devices():
        with ab.on(device):
            result = product(a, b)
        assert np.allclose(result, a.astype(np.float64) @ b, rtol=1e-5)
        print(f"{device.name} multiplied {a.shape} by {b.shape}")


if __name__ == "__main__":
    main()
