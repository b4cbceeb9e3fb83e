"""Let heat spread over a plate. Each time step is one kernel, with no array in between."""

import numpy as np

import abreast as ab


@ab.fuse
def diffuse(u, steps, rate=0.2):
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += rate * (around - 4 * u[1:-1, 1:-1])


def main():
    plate = np.zeros((400, 400))
    plate[0] = 100
    expected = plate.copy()

    diffuse(plate, steps=200)

    diffuse.__wrapped__(expected, steps=200)
    np.testing.assert_array_equal(plate, expected)
    print(f"Ten cells from the hot edge, the plate is at {plate[10, 200]:.1f} degrees.")
    print(ab.explain(diffuse))


if __name__ == "__main__":
    main()
