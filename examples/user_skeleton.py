"""A new skeleton, `stencil`, made from a kernel that takes functions. They are inlined."""

import numpy as np

import abreast as ab
from abreast import simt


@ab.kernel
def apply_stencil(rule, edge, cells, out):
    column, row = simt.grid(2)
    rows, columns = cells.shape

    def at(down, right):
        return cells[edge(row + down, rows), edge(column + right, columns)]

    if row < rows and column < columns:
        out[row, column] = rule(at)


def clamp(index, length):
    return min(max(index, 0), length - 1)


def wrap(index, length):
    return index % length


def stencil(rule, cells, edge=clamp):
    """Return `rule(at)` for each cell, where `at(down, right)` reads a neighbour."""
    out = np.empty_like(cells)
    rows, columns = cells.shape
    apply_stencil[((columns + 31) // 32, (rows + 7) // 8), (32, 8)](rule, edge, cells, out)
    return out


def life(at):
    around = sum(at(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)) - at(0, 0)
    return around == 3 or (around == 2 and at(0, 0) == 1)


def main():
    image, weight = np.random.default_rng(0).random((300, 500), np.float32), 0.25
    blurred = stencil(lambda at: weight * (at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1)), image)
    padded = np.pad(image, 1, "edge")
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    assert np.array_equal(blurred, weight * around)
    print(f"Blurred {image.size:,} pixels with a lambda")

    start = np.zeros((10, 10), np.uint8)
    start[:3, :3] = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]
    world = start
    for _ in range(36):
        world = stencil(life, world, wrap)
    assert np.array_equal(world, np.roll(start, (9, 9), (0, 1)))
    print("A glider has moved 9 cells in 36 generations, over the edge of its world")


if __name__ == "__main__":
    main()
