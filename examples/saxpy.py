"""y = a * x + y, as a kernel with a grid-stride loop, which suits any length and any grid."""

import numpy as np

import abreast as ab
from abreast import simt


@ab.kernel
def saxpy(a, x, y):
    for i in range(simt.grid(1), len(x), simt.gridsize(1)):
        y[i] = a * x[i] + y[i]


def main():
    x, y = np.random.default_rng(0).random((2, 1_000_003), np.float32)

    for device in ab.devices():
        result = y.copy()
        with ab.on(device):
            saxpy[128, 256](2.5, x, result)
        assert np.array_equal(result, 2.5 * x + y)
        print(f"{device.name} updated {len(x):,} elements, to the same bits as NumPy")


if __name__ == "__main__":
    main()
