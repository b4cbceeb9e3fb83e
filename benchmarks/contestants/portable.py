"""Kernels that numba-cuda and abreast both compile. `cuda` is `numba.cuda` or `abreast.simt`."""

import numpy as np

TILE = 16


def in_tiles(kernel, side):
    """A launch with a thread for each element of a square."""
    tiles = -(-side // TILE)
    return kernel[(tiles, tiles), (TILE, TILE)]


def tiled_matmul(cuda):
    def matmul(out, a, b):
        a_tile = cuda.shared.array((TILE, TILE), np.float32)
        b_tile = cuda.shared.array((TILE, TILE), np.float32)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        column, row = cuda.grid(2)
        side = out.shape[0]
        total = np.float32(0)
        for tile in range(cuda.gridDim.x):
            a_column, b_row = tile * TILE + x, tile * TILE + y
            a_tile[y, x] = a[row, a_column] if row < side and a_column < side else np.float32(0)
            b_tile[y, x] = b[b_row, column] if b_row < side and column < side else np.float32(0)
            cuda.syncthreads()
            for k in range(TILE):
                total += a_tile[y, k] * b_tile[k, x]
            cuda.syncthreads()
        if row < side and column < side:
            out[row, column] = total

    return matmul
