"""Solve a linear system by conjugate gradients. The loop's test reads a value, as Python may."""

import numpy as np

import abreast as ab


@ab.fuse
def solve(matrix, b, tolerance=1e-10):
    x, residual = np.zeros_like(b), b.copy()
    direction, squares, steps = residual.copy(), residual @ residual, 0
    while squares > tolerance**2:
        image = matrix @ direction
        length = squares / (direction @ image)
        x += length * direction
        residual -= length * image
        squares, before = residual @ residual, squares
        direction = residual + squares / before * direction
        steps += 1
    return x, steps


def main():
    rng = np.random.default_rng(0)
    factor, b = rng.standard_normal((2, 1000, 1000))
    matrix, b = factor @ factor.T / 1000 + np.eye(1000), b[0]

    x, steps = solve(matrix, b)

    np.testing.assert_allclose(x, np.linalg.solve(matrix, b), atol=1e-9)
    print(f"Solved in {steps} steps, with {ab.stats().compiles} kernels compiled.")


if __name__ == "__main__":
    main()
